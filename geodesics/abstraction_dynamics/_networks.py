"""Networks that are really trained, by gradient flow on their weights, to check the theory on."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._base.kernels import flow_kernel
from geodesics._model.trajectory import checked_times, integrated, reached
from geodesics.abstraction_dynamics._flows import penalties


def trained_layers(
    inputs: Any,
    targets: Any,
    weights: Sequence[Any],
    t: Any,
    *,
    nonlinearity: Callable[[Array], Array] | None = None,
    ridge: ArrayLike = 1.0,
    weight_decay: ArrayLike = 0.0,
    readout: Any = None,
    tol: float | None = None,
) -> list[Float[Array, "*t n width"]]:
    """Each linear layer's features at the times t of training.

    The loss is ½‖Y − R·H‖² + (γ/2)‖R‖² + (λ/2) Σ‖W‖², summed over the samples.

    Args:
        weights: each layer's first matrix, as (outputs, inputs).
        nonlinearity: after the last layer. H is then divided by the root of the width, and time
            runs faster by the width, so that a wide network has a limit.
        readout: the first R, if it is to be trained too; γ may then be 0. By default R is always at
            its optimum.
        tol: the integrator's. With a kink, 1e-5 is far quicker than the default.
    """
    inputs, targets = checks.data(inputs, targets, classify=False)
    matrices = [checked_array("weights", W, inputs.dtype) for W in weights]
    sizes = [inputs.shape[1], *map(len, matrices)]
    if not matrices or [W.shape[::-1] for W in matrices] != list(itertools.pairwise(sizes)):
        shapes = [W.shape for W in matrices]
        raise ValueError(f"Matrices of shapes {shapes} do not chain from {sizes[0]} inputs.")
    if readout is None:
        ridge, weight_decay = penalties(ridge, weight_decay, inputs)
    else:
        readout = checked_array("readout", readout, inputs.dtype)
    rates = checked_array("ridge and weight_decay", [ridge, weight_decay], inputs.dtype)
    t = checked_times("t", t, inputs.dtype)
    tol = checks.optional_float(tol)
    return reached(_trained(inputs, targets, (matrices, readout), t, rates, nonlinearity, tol))


@flow_kernel
def _trained(
    inputs: Array,
    targets: Array,
    start: tuple,
    t: Array,
    rates: Array,
    nonlinearity: Callable | None,
    tol: float | None,
) -> list[Array]:
    (ridge, decay), width = rates, len(start[0][-1]) if nonlinearity else 1

    def layers(matrices: list[Array]) -> list[Array]:
        return list(itertools.accumulate(matrices, lambda Z, W: Z @ W.mT, initial=inputs))[1:]

    def loss(parameters: tuple) -> Array:
        matrices, R = parameters
        H = (
            nonlinearity(layers(matrices)[-1]) / width**0.5
            if nonlinearity
            else layers(matrices)[-1]
        )
        if R is None:
            damped = H @ H.T + ridge * jnp.eye(len(H), dtype=H.dtype)
            R = jax.lax.stop_gradient(jnp.linalg.solve(damped, targets).T @ H)
        fit = jnp.sum((targets - H @ R.T) ** 2) + ridge * jnp.sum(R**2)
        return (width * fit + decay * sum(jnp.sum(W**2) for W in matrices)) / 2

    def field(_: Array, parameters: tuple) -> tuple:
        return jax.tree.map(jnp.negative, jax.grad(loss)(parameters))

    size = jnp.max(jnp.abs(start[0][0])) + jnp.finfo(t.dtype).tiny
    return layers(integrated(field, start, t, tol, size)[0])
