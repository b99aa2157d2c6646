"""Choose the next mesh. Only half the capacity is used, so that every mesh can be halved."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from bvpax._system import System
from solvekit import Mesh

Demand = Float[Array, " capacity"]  # how many intervals each one should become

_MOST_COARSENING, _MOST_REFINEMENT = 0.5, 8.0
FEWEST_INTERVALS = 8  # lest a solution that is only seen at a few points pass for smooth
_GRADING = (1 / 4, 1 / 16, 1 / 64)


class Plan(NamedTuple):
    demand: Demand
    moves: Bool[Array, ""]  # whether it gives up the old nodes to save intervals
    full: Bool[Array, ""]  # whether it wants more room than there is


def room(mesh: Mesh) -> int:
    return mesh.capacity // 2


def plan(mesh: Mesh, excess: Demand, order: int, growth: Array, may_move: Array) -> Plan:
    """Split the intervals whose error is in `excess`, or move all nodes if that needs far fewer.

    Splitting is sure to end, even at a kink. The number of intervals grows by `growth` at most.
    """
    wanted = 1.2 * jnp.minimum(excess, 1e30) ** (1 / order) * mesh.active
    wanted *= jnp.minimum(growth * mesh.count.astype(wanted.dtype) / jnp.sum(wanted), 1)
    least = jnp.clip(FEWEST_INTERVALS / mesh.count.astype(wanted.dtype), _MOST_COARSENING, 1)
    wanted = jnp.clip(jnp.nan_to_num(wanted), least, _MOST_REFINEMENT) * mesh.active
    split = jnp.where(excess > 1, jnp.maximum(jnp.ceil(wanted), 2), 1) * mesh.active
    full = jnp.sum(split) > room(mesh)
    saves = may_move & (jnp.sum(wanted) < 0.8 * jnp.minimum(jnp.sum(split), room(mesh)))
    filling = wanted * room(mesh) / jnp.sum(wanted)
    return Plan(jnp.where(saves, wanted, jnp.where(full, filling, split)), saves, full & ~saves)


def remeshed(mesh: Mesh, demand: Demand, grade: ArrayLike, system: System) -> Mesh:
    """The mesh that meets the demand; if `grade`, with ever shorter intervals towards both ends.

    A boundary layer that no interval resolves spreads its error over the whole mesh, so the error
    cannot show where it is. One interval of about its width is enough to contain it.
    """
    most = jnp.maximum(jnp.floor(mesh.lengths / system.resolution(mesh)), 1)
    new = mesh.equidistribute(jnp.minimum(demand, most), room(mesh))
    shares, last = jnp.array(_GRADING, demand.dtype), new.count - 1
    left, right = (shares * new.lengths[i] for i in (0, last))
    shortest = system.resolution(new)
    usable = jnp.append(left > shortest[0], right > shortest[last])
    usable &= grade & (new.count + len(usable) <= new.capacity)
    extra = jnp.where(usable, jnp.append(left, 1 - right), 1)
    nodes = jnp.sort(jnp.append(new.nodes, extra))[: new.capacity + 1]
    return Mesh(nodes, new.count + jnp.sum(usable, dtype=jnp.int32)).padded(mesh.capacity)


def halved(mesh: Mesh) -> Mesh:
    return Mesh(mesh.nodes[: room(mesh) + 1], jnp.minimum(mesh.count, room(mesh))).bisected()
