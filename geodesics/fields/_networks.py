"""Vector fields as networks. Each maps one point (d,) to one vector (d,)."""

import itertools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from geodesics._base.arrays import checked_array
from geodesics._model.activations import Activation, as_activation
from solvekit import is_traced

Vector = Float[Array, " d"]


def _random(sizes: Sequence[int], key: PRNGKeyArray, dtype: DTypeLike) -> list[Array]:
    """With a variance of 1 over the fan-in."""
    shapes, keys = itertools.pairwise(sizes), jax.random.split(key, len(sizes) - 1)
    return [
        jax.random.normal(k, (m, n), dtype) / n**0.5 for k, (n, m) in zip(keys, shapes, strict=True)
    ]


class Hidden(eqx.Module):
    """σ(z_H), from z_1 = W_1 x + b_1 and z_(k+1) = W_(k+1) σ(z_k) + b_(k+1)."""

    weights: list[Float[Array, "outputs inputs"]]
    biases: list[Float[Array, " outputs"]]
    activation: Activation

    def __init__(self, weights: Sequence, biases: Sequence | None, activation: str | Activation):
        self.weights = [checked_array("weights", W) for W in weights]
        self.activation = as_activation(activation)
        shapes = [W.shape for W in self.weights]
        chained = all(first[:1] == then[1:] for first, then in itertools.pairwise(shapes))
        if {len(shape) for shape in shapes} != {2} or not chained:
            raise ValueError(
                f"weights must be matrices (outputs, inputs) that chain, not {shapes}."
            )
        zeros = [jnp.zeros_like(W[:, 0]) for W in self.weights]
        self.biases = zeros if biases is None else [checked_array("biases", b) for b in biases]
        if [b.shape for b in self.biases] != [b.shape for b in zeros]:
            raise ValueError(f"biases must have the shapes {[b.shape for b in zeros]}.")

    def __call__(self, x: Float[ArrayLike, " d"]) -> Float[Array, " width"]:
        advice = "A field takes one point. For a batch, use jax.vmap(field)."
        values = checked_array("x", x, shape=self.weights[0].shape[1:], advice=advice, finite=False)
        for W, b in zip(self.weights, self.biases, strict=True):
            values = self.activation(W @ values + b)
        return values

    def readout(self, values: Any, *rows: int) -> Array:
        return checked_array("The readout", values, shape=(*rows, len(self.weights[-1])))


class ExplicitField(eqx.Module):
    """ψ(x) = V σ(z_H) + c. With two or more hidden layers, it is in general no gradient."""

    hidden: Hidden
    readout: Float[Array, "d width"]
    offset: Vector

    def __init__(
        self,
        weights: Sequence,
        readout: Any,
        biases: Sequence | None = None,
        activation: str | Activation = jax.nn.silu,
    ) -> None:
        self.hidden = Hidden(weights, biases, activation)
        self.readout = self.hidden.readout(readout, self.hidden.weights[0].shape[1])
        self.offset = jnp.zeros_like(self.readout[:, 0])

    @classmethod
    def init(
        cls,
        dimension: int,
        widths: Sequence[int],
        *,
        key: PRNGKeyArray,
        activation: str | Activation = jax.nn.silu,
        dtype: DTypeLike = float,
    ) -> "ExplicitField":
        *weights, readout = _random([dimension, *widths, dimension], key, dtype)
        return cls(weights, readout, activation=activation)

    def __call__(self, x: Float[ArrayLike, " d"]) -> Vector:
        return self.readout @ self.hidden(x) + self.offset


class TiedField(eqx.Module):
    """ψ(x) = Wᵀ diag(s) σ(W x + b) + c: one hidden layer, and a gradient whatever W is."""

    hidden: Hidden
    gains: Float[Array, " width"]
    offset: Vector

    def __init__(
        self, W: Any, gains: Any, bias: Any = None, activation: str | Activation = jax.nn.silu
    ) -> None:
        self.hidden = Hidden([W], None if bias is None else [bias], activation)
        self.gains, self.offset = (
            self.hidden.readout(gains),
            jnp.zeros_like(self.hidden.weights[0][0]),
        )

    @property
    def readout(self) -> Float[Array, "d width"]:
        return self.hidden.weights[0].T * self.gains

    def __call__(self, x: Float[ArrayLike, " d"]) -> Vector:
        return self.readout @ self.hidden(x) + self.offset


class ImplicitField(eqx.Module):
    """∇φ for φ(x) = vᵀσ(z_H): a gradient at any depth and width. σ must be curved."""

    hidden: Hidden
    readout: Float[Array, " width"]

    def __init__(
        self,
        weights: Sequence,
        readout: Any,
        biases: Sequence | None = None,
        activation: str | Activation = jax.nn.silu,
    ) -> None:
        self.hidden = Hidden(weights, biases, activation)
        self.readout = self.hidden.readout(readout)
        with jax.ensure_compile_time_eval():
            curvatures = jax.vmap(jax.grad(jax.grad(self.hidden.activation)))(
                jnp.linspace(-2, 2, 8)
            )
        if not is_traced(curvatures) and not np.any(curvatures):
            raise ValueError(
                "With a piecewise linear activation such as ReLU, ∇φ is piecewise constant, and "
                "its biases get no gradient. Use SiLU, softplus or tanh."
            )

    @classmethod
    def init(
        cls,
        dimension: int,
        widths: Sequence[int],
        *,
        key: PRNGKeyArray,
        activation: str | Activation = jax.nn.silu,
        dtype: DTypeLike = float,
    ) -> "ImplicitField":
        *weights, readout = _random([dimension, *widths, 1], key, dtype)
        return cls(weights, readout[0], activation=activation)

    def potential(self, x: Float[ArrayLike, " d"]) -> Float[Array, ""]:
        """φ, which only its gradient determines, and so has no constant."""
        return self.readout @ self.hidden(x)

    def __call__(self, x: Float[ArrayLike, " d"]) -> Vector:
        return jax.grad(self.potential)(checked_array("x", x))
