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

from geodesics._base.arrays import checked_array, library_for
from geodesics._base.kernels import sized_kernel
from geodesics._model.activations import Activation, as_activation
from solvekit import is_traced

Vector = Float[Array, " d"]


@sized_kernel
def _random(sizes: list[int], key: PRNGKeyArray, dtype: DTypeLike) -> list[Array]:
    """With a variance of 1 over the fan-in."""
    shapes, keys = itertools.pairwise(sizes), jax.random.split(key, len(sizes) - 1)
    return [
        jax.random.normal(k, (m, n), dtype) / n**0.5 for k, (n, m) in zip(keys, shapes, strict=True)
    ]


def _zeros(length: int, like: Array) -> Array:
    return jax.device_put(np.zeros(length, like.dtype))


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
        zeros = [_zeros(len(W), W) for W in self.weights]
        self.biases = zeros if biases is None else [checked_array("biases", b) for b in biases]
        if [b.shape for b in self.biases] != [b.shape for b in zeros]:
            raise ValueError(f"biases must have the shapes {[b.shape for b in zeros]}.")

    def point(self, x: Any, finite: bool = False) -> Vector:
        advice = "A field takes one point. For a batch, use jax.vmap(field)."
        return checked_array("x", x, shape=self.weights[0].shape[1:], advice=advice, finite=finite)

    def __call__(self, x: Float[ArrayLike, " d"]) -> Float[Array, " width"]:
        values = self.point(x)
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
        self.offset = _zeros(len(self.readout), self.readout)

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
        *weights, readout = _random([*map(int, (dimension, *widths, dimension))], key, dtype)
        return cls(weights, readout, activation=activation)

    def __call__(self, x: Float[ArrayLike, " d"]) -> Vector:
        return _explicit(self, self.hidden.point(x))


class TiedField(eqx.Module):
    """ψ(x) = Wᵀ diag(s) σ(W x + b) + c: one hidden layer, and a gradient whatever W is."""

    hidden: Hidden
    gains: Float[Array, " width"]
    offset: Vector

    def __init__(
        self, W: Any, gains: Any, bias: Any = None, activation: str | Activation = jax.nn.silu
    ) -> None:
        self.hidden = Hidden([W], None if bias is None else [bias], activation)
        (matrix,) = self.hidden.weights
        self.gains, self.offset = self.hidden.readout(gains), _zeros(matrix.shape[1], matrix)

    @property
    def readout(self) -> Float[Array, "d width"]:
        return self.hidden.weights[0].T * self.gains

    def __call__(self, x: Float[ArrayLike, " d"]) -> Vector:
        return _explicit(self, self.hidden.point(x))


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
            curvatures = _curvatures(self.hidden.activation)
        if not is_traced(curvatures) and not np.asarray(curvatures).any():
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
        *weights, readout = _random([*map(int, (dimension, *widths, 1))], key, dtype)
        return cls(weights, library_for(readout).asarray(readout)[0], activation=activation)

    def potential(self, x: Float[ArrayLike, " d"]) -> Float[Array, ""]:
        """φ, which only its gradient determines, and so has no constant."""
        return _potential(self, self.hidden.point(x))

    def __call__(self, x: Float[ArrayLike, " d"]) -> Vector:
        return _implicit(self, self.hidden.point(x, finite=True))


@sized_kernel
def _explicit(field: ExplicitField | TiedField, x: Vector) -> Vector:
    return field.readout @ field.hidden(x) + field.offset


@sized_kernel
def _potential(field: ImplicitField, x: Vector) -> Float[Array, ""]:
    return field.readout @ field.hidden(x)


@sized_kernel
def _implicit(field: ImplicitField, x: Vector) -> Vector:
    return jax.grad(field.potential)(x)


@sized_kernel
def _curvatures(activation: Activation) -> Float[Array, " 8"]:
    return jax.vmap(jax.grad(jax.grad(activation)))(jnp.linspace(-2, 2, 8))
