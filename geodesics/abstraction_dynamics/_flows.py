"""Gradient flow on a network's first weights, as a flow of its kernel Q.

The readout is always at its optimum, which leaves the loss (γ/2) tr(Σy (K + γ)⁻¹) + (λ/2)‖W‖².
"""

from typing import Any

import jax
import jax.numpy as jnp
import optimistix
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.arrays import checked_array, library_for
from geodesics._base.kernels import flow_kernel
from geodesics._model.trajectory import checked_times, integrated, reached
from geodesics.abstraction_dynamics._modes import Eigenvalues, eigenvalues, kernel_with, modes_of
from geodesics.abstraction_dynamics._nonlinear import Kernel, Nonlinearity


def penalties(ridge: ArrayLike, weight_decay: ArrayLike, like: Array) -> tuple[Array, Array]:
    checks.non_negative("weight_decay", weight_decay)
    return checks.positive("ridge", ridge, like.dtype), checked_array(
        "weight_decay", weight_decay, like.dtype
    )


def _given(x: Any, y: Any, t: Any, scale: ArrayLike) -> tuple[Array, Array, Array, Array]:
    x, y = eigenvalues("x", x), eigenvalues("y", y)
    return x, y, checked_times("t", t, x.dtype), checks.positive("scale", scale, x.dtype)


def _each_layer(x: Eigenvalues, log_gain: Array, layers: int) -> Float[Array, "*t layers 5"]:
    """Balanced layers share the gain equally."""
    return x * jnp.exp(log_gain[..., None, :] * jnp.arange(1, layers + 1)[:, None] / layers)


def linear_flow(
    x: Any,
    y: Any,
    t: Any,
    *,
    scale: ArrayLike = 0.01,
    ridge: ArrayLike = 1.0,
    weight_decay: ArrayLike = 0.0,
    layers: int = 1,
) -> Float[Array, "*t layers 5"]:
    """The eigenvalues of each hidden layer's kernel in a linear network, at the times t.

    Args:
        x, y: the eigenvalues of the inputs' and the targets' kernels.
        scale: κ. Each layer starts as a multiple of the identity, and the last kernel as κ·x. The
            start is rich if κ·x ≪ γ, and lazy if κ·x ≫ γ.
        ridge: γ, the readout's penalty.
        weight_decay: λ, that of the other layers.
    """
    (x, y, t, scale), layers = _given(x, y, t, scale), checks.count("layers", layers)
    return reached(_linear_flow(x, y, t, scale, *penalties(ridge, weight_decay, x), layers))


@flow_kernel
def _linear_flow(
    x: Array, y: Array, t: Array, scale: Array, ridge: Array, decay: Array, layers: int
) -> Array:
    def field(_: Array, log_gain: Array) -> Array:
        """Of ln(q/x), which is smooth over the many decades that q crosses."""
        pull = ridge * x * y * jnp.exp(log_gain * (1 - 1 / layers))
        return 2 * layers * (pull / (x * jnp.exp(log_gain) + ridge) ** 2 - decay)

    return _each_layer(x, integrated(field, jnp.full_like(x, jnp.log(scale)), t), layers)


def implicit_solution(
    x: Any, y: Any, t: Any, *, scale: ArrayLike = 0.01, ridge: ArrayLike = 1.0, layers: int = 1
) -> Float[Array, "*t layers 5"]:
    """`linear_flow` without weight decay, from the integral F(q) that grows at a constant rate."""
    (x, y, t, scale), layers = _given(x, y, t, scale), checks.count("layers", layers)
    return _implicit_solution(x, y, t, scale, checks.positive("ridge", ridge, x.dtype), layers)


@flow_kernel
def _implicit_solution(
    x: Array, y: Array, t: Array, scale: Array, ridge: Array, layers: int
) -> Array:
    a = 1 / layers

    def grown(power: float, log_growth: Array) -> Array:
        """∫ u^(power − 1) du from 1 to the growth."""
        return jnp.expm1(power * log_growth) / power if power else log_growth

    def log_growth(x: Array, y: Array, t: Array) -> Array:
        q, goal = scale * x, 2 * layers * ridge * x * y * t * scale ** (1 - a)
        # F(q(t)) − F(q(0)), over q(0)^(a − 1), is a sum of three increasing terms.
        terms = (q**2, 1 + a), (2 * ridge * q, a), (ridge**2, a - 1)
        upper = jnp.log1p((1 + a) * goal / jnp.where(q > 0, q**2, 1)) / (1 + a)

        def excess(share: Array, _: None) -> Array:
            reached = sum(factor * grown(power, share * upper) for factor, power in terms)
            return reached / jnp.where(goal > 0, goal, 1) - jnp.where(goal > 0, 1, share)

        eps, ends = float(jnp.finfo(x.dtype).eps), {"lower": 0 * q, "upper": 2 + 0 * q}
        solver = optimistix.Bisection(eps, eps, flip=False)
        found = optimistix.root_find(excess, solver, 1 + 0 * q, options=ends, throw=False)
        return found.value * upper

    each_mode = jax.vmap(log_growth, (0, 0, None))
    growths = jax.vmap(each_mode, (None, None, 0))(x, y, t.ravel()).reshape(*t.shape, 5)
    return _each_layer(x, jnp.log(scale) + growths, layers)


def _pull(Q: Kernel, targets: Kernel, ridge: Array, nonlinearity: Nonlinearity | None) -> Kernel:
    """M = −2 ∂loss/∂Q."""
    K = nonlinearity.kernel(Q) if nonlinearity else Q
    inverse = jnp.linalg.inv(K + ridge * jnp.eye(len(Q), dtype=Q.dtype))
    M = ridge * inverse @ targets @ inverse
    if nonlinearity is None:
        return M
    first, second = nonlinearity.slopes(Q)
    return M * first + jnp.diag(jnp.sum(M * second, axis=1))


def kernel_flow(
    input_kernel: Any,
    target_kernel: Any,
    start: Any,
    t: Any,
    *,
    nonlinearity: Nonlinearity | None = None,
    ridge: ArrayLike = 1.0,
    weight_decay: ArrayLike = 0.0,
) -> Float[Array, "*t n n"]:
    """dQ/dt = Σx M Q + Q M Σx − 2λQ for one hidden layer, whether or not the kernels are symmetric.

    Args:
        nonlinearity: as in `closure_flow`. Without one, the flow is exact.
    """
    given = {"input_kernel": input_kernel, "target_kernel": target_kernel, "start": start}
    kernels = [checked_array(name, values) for name, values in given.items()]
    if {K.shape for K in kernels} != {kernels[0].shape[:1] * 2}:
        raise ValueError(f"The kernels must be square and alike, not {[K.shape for K in kernels]}.")
    kernels = jax.device_put(library_for(kernels).stack(kernels))
    t, rates = checked_times("t", t, kernels.dtype), penalties(ridge, weight_decay, kernels)
    return reached(_kernel_flow(kernels, t, *rates, nonlinearity))


@flow_kernel
def _kernel_flow(
    kernels: Array, t: Array, ridge: Array, decay: Array, nonlinearity: Nonlinearity | None
) -> Array:
    inputs, targets, start = kernels

    def field(_: Array, Q: Kernel) -> Kernel:
        half = inputs @ _pull(Q, targets, ridge, nonlinearity) @ Q - decay * Q
        return half + half.T

    return integrated(field, start, t, size=jnp.max(jnp.abs(start)) + jnp.finfo(t.dtype).tiny)


def closure_flow(
    x: Any,
    y: Any,
    t: Any,
    nonlinearity: Nonlinearity,
    *,
    scale: ArrayLike = 0.01,
    ridge: ArrayLike = 1.0,
    cell_size: int = 1,
) -> tuple[Float[Array, "*t 5"], Float[Array, "*t 5"]]:
    """The eigenvalues of Q and K, before and after one infinitely wide nonlinear layer.

    It takes the neurons to stay Gaussian, which a real network's do only early on.
    """
    (x, y, t, scale), cell_size = _given(x, y, t, scale), checks.count("cell_size", cell_size)
    return reached(
        _closure_flow(
            x, y, t, scale, checks.positive("ridge", ridge, x.dtype), nonlinearity, cell_size
        )
    )


@flow_kernel
def _closure_flow(
    x: Array,
    y: Array,
    t: Array,
    scale: Array,
    ridge: Array,
    nonlinearity: Nonlinearity,
    cell_size: int,
) -> tuple[Array, Array]:
    def field(_: Array, log_gain: Array) -> Array:
        Q, targets = kernel_with(jnp.stack([x * jnp.exp(log_gain), y]), cell_size)
        return 2 * x * modes_of(_pull(Q, targets, ridge, nonlinearity))[0]

    def after(q: Array) -> Array:
        return modes_of(nonlinearity.kernel(kernel_with(q, cell_size)))[0]

    q = x * jnp.exp(integrated(field, jnp.full_like(x, jnp.log(scale)), t))
    return q, jnp.vectorize(after, signature="(m)->(m)")(q)
