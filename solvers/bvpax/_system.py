"""The user's problem as functions of one flat vector: the state, then the unknown parameters."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from solvekit import Mesh

Vector = Float[Array, " size"]
Scalar = Float[Array, ""]
Unravel = Callable[[Vector], tuple[PyTree, PyTree]]
Field = Callable[[Scalar, Vector], Vector]


class System(eqx.Module):
    """A problem or, with a `distance` or a `slowing`, another one on the way to it.

    Attributes:
        functions: (t, z, za, zb, distance) → (slope, conditions). Whatever the user's functions
            close over is among its leaves, so that it has derivatives too.
        ends: of the interval.
        frame: the same numbers, to lay the mesh on. They have no derivative: when an end moves,
            the nodes stay where they are, and the last polynomial reaches a little further.
        slowing: what each component of the field is multiplied by.
        force: added to the field, in the two `force_shapes`, to probe the conditioning.
    """

    functions: Callable[..., tuple[Vector, Vector]]
    ends: Float[Array, " 2"]
    frame: Float[Array, " 2"]
    distance: Scalar
    slowing: Vector
    force: Float[Array, "2 size"] | None = None

    @classmethod
    def of(
        cls,
        f: Callable,
        bc: Callable,
        ends: Array,
        args: Any,
        example: Vector,
        unravel: Unravel,
        earlier: Any,
    ) -> "System":
        """At distance 1 the arguments are the `earlier` ones, if there are any."""

        def functions(t: Scalar, z: Vector, za: Vector, zb: Vector, distance: Scalar) -> tuple:
            y, unknowns = unravel(z)
            now = args
            if earlier is not None:
                now = jax.tree.map(lambda a, b: _towards(a, b, distance), args, earlier)
            rest = (now,) if unknowns is None else (now, unknowns)
            slope = _slope(f(t, y, *rest), y).astype(z.dtype)
            (ya, unknowns), (yb, _) = unravel(za), unravel(zb)
            rest = (now,) if unknowns is None else (now, unknowns)
            conditions = _conditions(bc(ya, yb, *rest), len(slope), len(z))
            return jnp.pad(slope, (0, len(z) - len(slope))), conditions.astype(z.dtype)

        zero = jnp.zeros_like(ends[0])
        converted = eqx.filter_closure_convert(functions, zero, example, example, example, zero)
        return cls(converted, ends, lax.stop_gradient(ends), zero, jnp.ones_like(example))

    @property
    def span(self) -> Scalar:
        return self.frame[1] - self.frame[0]

    def slope(self, t: Scalar, z: Vector) -> Vector:
        slope = self.slowing * self.functions(t, z, z, z, self.distance)[0]
        if self.force is None:
            return slope
        return slope + self.force_shapes((t - self.frame[0]) / self.span) @ self.force

    @staticmethod
    def force_shapes(s: Array) -> Float[Array, "... 2"]:
        """They vanish at the ends, where a singular term allows no force."""
        return 4 * (s * (1 - s))[..., None] * jnp.stack([jnp.ones_like(s), s**2], axis=-1)

    def conditions(self, za: Vector, zb: Vector) -> Vector:
        return self.functions(self.frame[0], za, za, zb, self.distance)[1]

    def singular_ends(self, za: Vector, zb: Vector) -> Bool[Array, " 2"]:
        """At which ends the field is not finite."""
        return ~jnp.isfinite(jax.vmap(self.slope)(self.frame, jnp.stack([za, zb]))).all(axis=1)

    def resolution(self, mesh: Mesh) -> Float[Array, " capacity"]:
        """The shortest that each interval can be, for its points to differ from each other."""
        eps = jnp.finfo(self.frame.dtype).eps
        return 64 * eps * (mesh.nodes[1:] + jnp.abs(self.frame[0] / self.span) + eps)

    def across(self, left: Scalar, right: Scalar) -> Field:
        """The field between two nodes of a mesh, in a coordinate that runs from 0 to 1 there."""
        start, step = time_at(self.frame, left), (right - left) * self.span
        return lambda s, z: step * self.slope(start + s * step, z)


def time_at(ends: Float[Array, " 2"], s: Array) -> Array:
    """Exact at both ends."""
    return (1 - s) * ends[0] + s * ends[1]


def _towards(value: Any, earlier: Any, share: Scalar) -> Any:
    """By equal ratios where the signs allow, as suits a parameter that spans decades."""
    if not eqx.is_inexact_array(value):
        return value
    here, earlier = lax.stop_gradient((value, earlier))
    alike = jnp.sign(here) * jnp.sign(earlier) > 0
    geometric = here * jnp.expm1(share * jnp.log(jnp.where(alike, earlier / here, 1)))
    change = jnp.where(alike, geometric, share * (earlier - here))
    return value + jnp.where((share > 0) & (here != earlier), change, 0).astype(value.dtype)


def _real(name: str, tree: PyTree) -> Vector:
    flat = ravel_pytree(tree)[0]
    if jnp.iscomplexobj(flat):
        raise ValueError(f"{name} returns complex numbers. Solve for the real and imaginary parts.")
    return flat


def _slope(slope: PyTree, y: PyTree) -> Vector:
    if eqx.is_array(y) and isinstance(slope, list | tuple):
        slope = jnp.asarray(slope)
    given, wanted = (jax.tree.map(jnp.shape, tree) for tree in (slope, y))
    if jax.tree.structure(slope) != jax.tree.structure(y) or given != wanted:
        raise ValueError(
            f"f must return the structure and shapes of y, {wanted}, but it returns {given}."
        )
    return _real("f", slope)


def _conditions(conditions: PyTree, states: int, size: int) -> Vector:
    flat = _real("bc", conditions)
    if len(flat) != size:
        raise ValueError(
            f"bc returns {len(flat)} conditions, but there must be {size}: one for each of the "
            f"{states} entries of y and the {size - states} of unknowns."
        )
    return flat
