"""Activations, as modules that carry their name."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from solvekit import is_traced

Activation = Callable[[Array], Array]


@jax.custom_jvp
def _softplus(z: Array) -> Array:
    # log(1 + e) = 2 artanh(e / (2 + e)). The series vectorises; XLA's float64 logarithm does not.
    e = jnp.exp(-jnp.abs(z))
    u = e / (2 + e)
    series = jnp.zeros_like(u)
    for k in reversed(range(math.ceil(-math.log(jnp.finfo(u.dtype).eps, 9)))):
        series = series * (u * u) + 2 / (2 * k + 1)
    return jnp.maximum(z, 0) + u * series


_softplus.defjvps(lambda tangent, _, z: tangent * jax.nn.sigmoid(z))


class Softplus(eqx.Module):
    """softplus(sharpness·z) / sharpness, which tends to ReLU as the sharpness grows."""

    sharpness: float = eqx.field(static=True, default=1.0, converter=float)

    def __check_init__(self) -> None:
        if not 0 < self.sharpness < math.inf:
            raise ValueError(f"sharpness must be positive and finite, not {self.sharpness}.")

    def __call__(self, z: Array) -> Array:
        return _softplus(self.sharpness * z) / self.sharpness


class ReLU(eqx.Module):
    def __call__(self, z: Array) -> Array:
        return jax.nn.relu(z)


class SmoothedReLU(eqx.Module):
    """ReLU, with the kink replaced on [−width, width] by a quartic that joins it twice smoothly."""

    width: Float[Array, ""]

    def __call__(self, z: Array) -> Array:
        return _smoothed_relu(z, self.width)


@jax.custom_jvp
def _smoothed_relu(z: Array, width: Array) -> Array:
    inside = jnp.maximum(1 - jnp.abs(z) * (1 / width), 0)
    return jnp.maximum(z, 0) + width / 16 * inside**3 * (4 - inside)


def _smoothed_relu_jvp(tangent: Array, _: Array, z: Array, width: Array) -> Array:
    u = jnp.clip(z * (1 / width), -1, 1)
    return tangent * (0.5 + u * (0.75 - 0.25 * u * u))


_smoothed_relu.defjvps(_smoothed_relu_jvp, None)


class Tanh(eqx.Module):
    def __call__(self, z: Array) -> Array:
        return jnp.tanh(z)


class Identity(eqx.Module):
    def __call__(self, z: Array) -> Array:
        return z


@dataclasses.dataclass(frozen=True, eq=False)
class _Held:
    """Compiled programs are looked up by it, so what has no hash goes by its identity."""

    value: Any

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and self._key == other._key

    @property
    def _key(self) -> Any:
        try:
            hash(self.value)
        except TypeError:
            return id(self.value)
        return type(self.value), self.value


class Entrywise(eqx.Module):
    """A user's function or module, with all but its arrays held static, as loops and files need."""

    arrays: list[Array | None]
    others: tuple = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, function: Activation) -> None:
        leaves, self.structure = jax.tree.flatten(function)
        self.arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        self.others = tuple(None if eqx.is_array(leaf) else _Held(leaf) for leaf in leaves)

    @property
    def function(self) -> Activation:
        pairs = zip(self.arrays, self.others, strict=True)
        return self.structure.unflatten(held.value if held else array for array, held in pairs)

    def __call__(self, z: Array) -> Array:
        return self.function(z)


NAMED: dict[str, type] = {"relu": ReLU, "softplus": Softplus, "tanh": Tanh, "identity": Identity}


def as_activation(activation: str | Activation) -> Activation:
    if isinstance(activation, eqx.nn.Lambda):
        return as_activation(activation.fn)
    only_arrays = all(map(eqx.is_array, jax.tree.leaves(activation)))
    if isinstance(activation, eqx.Module) and callable(activation) and only_arrays:
        return activation
    if activation is jax.nn.relu:
        return ReLU()
    if callable(activation):
        return Entrywise(activation)
    if isinstance(activation, str) and activation.lower() in NAMED:
        return NAMED[activation.lower()]()
    raise ValueError(
        f"Unknown activation {activation!r}. Use one of {', '.join(NAMED)}, or pass a function."
    )


def describe(activation: Activation) -> str:
    if isinstance(activation, Softplus):
        return f"softplus({activation.sharpness:g})"
    if isinstance(activation, Entrywise):
        activation = activation.function
    activation = getattr(activation, "func", activation)  # of a partial
    return getattr(activation, "__name__", type(activation).__name__.lower())


def probed(activation: Activation, dtype: DTypeLike) -> tuple[Array, Array]:
    """Arguments of many sizes, and the values there, by which to know a function again."""
    sizes = np.geomspace(1e-3, 1e3, 61)
    points = jnp.asarray(np.concatenate([-sizes[::-1], [0], sizes]), dtype)
    return points, activation(points[None])[0]


def smoothed(activation: Activation, width: ArrayLike) -> Activation:
    """What the search differentiates: ReLU with its kink rounded, and anything else as it is."""
    if not isinstance(activation, ReLU):
        return activation
    # A width of zero, which may be traced, gives ReLU itself to within 1e-30.
    return SmoothedReLU(jnp.maximum(width, 1e-30))


def entrywise(activation: Activation, dtype: DTypeLike) -> None:
    """The solvers lay samples out as they like, so a function that mixes entries would mislead."""
    if type(activation) in NAMED.values():
        return
    grid = jnp.array([[-1.5, -0.25, 0.5], [0.75, 1.25, 2.0]], dtype)
    whole = activation(grid)
    fits = jnp.shape(whole) == grid.shape and jnp.result_type(whole) == grid.dtype
    if fits and not is_traced(whole):
        apart = jnp.stack([activation(entry) for entry in grid.reshape(-1, 1, 1)])
        fits = np.allclose(np.ravel(whole), np.ravel(apart), rtol=1e-4, atol=1e-6, equal_nan=True)
    if not fits:
        raise ValueError(
            "activation must act on each entry alone, and keep the shape and dtype of its argument."
        )
