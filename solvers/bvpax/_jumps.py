"""Find jumps of f that move with the arguments, since automatic derivatives do not see them."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from bvpax._piecewise import CHUNK, Piecewise, Values
from bvpax._system import Scalar, System, Vector, time_at
from solvekit import replace

Bracket = Float[Array, " 2"]  # of positions from 0 to 1

_WIDER = 16  # a steep slope changes f this much more across a wider bracket, and a jump no more


def a_jump_moves(
    system: System, curve: Piecewise, direction: System, derivative: Values, tol: Scalar
) -> Bool[Array, ""]:
    """Whether f jumps along the solution, at a place that a step in `direction` changes."""
    mesh, limits = curve.mesh, jnp.finfo(tol.dtype)
    step, resolution = limits.eps ** (1 / 3), system.resolution(mesh)
    moved_system = eqx.apply_updates(system, jax.tree.map(lambda x: step * x, direction))
    moved = moved_system, replace(curve, values=curve.values + step * derivative)
    sizes = 1 + jnp.max(jnp.abs(curve.values), axis=(0, 1))

    def changes(positions: Array, system: System = system, curve: Piecewise = curve) -> Vector:
        """Of the slope from each position to the next, in sizes of y for the whole interval."""
        slopes = jax.vmap(lambda s: system.slope(time_at(system.frame, s), curve(s)))(positions)
        return jnp.diff(slopes, axis=0) * system.span / sizes

    def worse_half(_: Array, bracket: Bracket) -> Bracket:
        points = jnp.stack([bracket[0], bracket.mean(), bracket[1]])
        left, right = jnp.max(jnp.abs(changes(points)), axis=1)
        return jnp.where(left > right, points[:2], points[1:])

    def moves(s: Scalar, width: Scalar) -> Bool[Array, ""]:
        around = s + width * jnp.array([-_WIDER, -1, 1, _WIDER], s.dtype)
        (before, jump, after), (_, remaining, _) = changes(around), changes(around, *moved)
        size = jnp.abs(jump)
        is_jump = (size > tol) & (jnp.abs(before) + jnp.abs(after) < size / 10)
        inside = (around[0] > 0) & (around[-1] < 1)
        return inside & jnp.any(is_jump & (jnp.abs(remaining) < size / 2))

    def in_interval(i: Array) -> Bool[Array, ""]:
        """The mesh has either a node on a jump, or an interval so short that the jump dominates."""
        ends = lax.dynamic_slice_in_dim(mesh.nodes, i, 2)
        steepest = lax.fori_loop(0, limits.nmant, worse_half, ends).mean()
        return jax.vmap(moves, (0, None))(jnp.stack([ends[1], steepest]), resolution[i] / 8).any()

    return mesh.map(in_interval, CHUNK).any()
