"""The result of a solve."""

import math
import textwrap
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from bvpax._piecewise import Piecewise
from bvpax._result import NAMES, RESULTS
from bvpax._system import Unravel, time_at
from solvekit import is_traced


class Stats(NamedTuple):
    nodes: Int[Array, ""]  # of the final mesh
    meshes: Int[Array, ""]  # that were solved on
    iterations: Int[Array, ""]  # of Newton's method, on all of them
    hardest_at: Float[Array, ""]  # the t of the largest local error, or where f is not finite


class Solution(eqx.Module):
    """A solution, or the last iterate of a solve that failed. Print it for a summary.

    Attributes:
        result: one of `RESULTS`.
        error: an estimate of the largest |error| / (1 + |y|), which is normally generous. It is
            infinite if the solve ended before it could be estimated.
        interval: the first and last of `ts`.
    """

    result: RESULTS
    error: Float[Array, ""]
    stats: Stats
    interval: Float[Array, " 2"]
    curve: Piecewise
    unravel: Unravel = eqx.field(static=True)

    @property
    def success(self) -> Bool[Array, ""]:
        return self.result == RESULTS.successful

    @property
    def unknowns(self) -> PyTree:
        """The unknown parameters, or None if there are none."""
        return _unknowns(self)

    @property
    def ts(self) -> Float[Array, " nodes"]:
        """The final mesh. Under a trace or in a batch, it repeats its last node up to max_nodes."""
        nodes = self.curve.mesh.nodes
        if not is_traced(nodes) and nodes.ndim == 1:
            nodes = nodes[: int(self.stats.nodes)]
        return time_at(jnp.moveaxis(self.interval, -1, 0)[..., None], nodes)

    @property
    def ys(self) -> PyTree:
        """y at `ts`."""
        return _evaluate(self, self.ts, True)

    def evaluate(self, t: ArrayLike) -> PyTree:
        """y at a time or an array of times, whose axes come after those of a batch.

        It is NaN outside the interval.
        """
        return _evaluate(self, jnp.asarray(t, self.interval.dtype), False)

    def __repr__(self) -> str:
        return eqx.tree_pformat(self) if is_traced(self) else _summary(self)


def _member(solution: Solution, t: Array) -> PyTree:
    if t.ndim:
        return jax.vmap(_member, (None, 0))(solution, t)
    start, end = lax.stop_gradient(solution.interval)
    s = (t - start) / (end - start)
    slack = 4 * jnp.finfo(s.dtype).eps * (jnp.abs(start) + jnp.abs(end)) / jnp.abs(end - start)
    inside = (s >= -slack) & (s <= 1 + slack)
    return solution.unravel(jnp.where(inside, solution.curve(jnp.where(inside, s, 0)), jnp.nan))[0]


@eqx.filter_jit
def _evaluate(solution: Solution, t: Array, for_each_member: bool) -> PyTree:
    if not solution.error.ndim:
        return _member(solution, t)
    axes = (0, 0 if for_each_member else None)
    return jax.vmap(lambda s, t: _evaluate(s, t, for_each_member), axes)(solution, t)


def _unknowns(solution: Solution) -> PyTree:
    if solution.error.ndim:
        return jax.vmap(_unknowns)(solution)
    return solution.unravel(solution.curve.values[0, 0])[1]


def _summary(solution: Solution) -> str:
    counts = {name: int(np.sum(solution.result == getattr(RESULTS, name))) for name in NAMES}
    if solution.error.ndim:
        tally = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        return f"Solutions, a batch of shape {solution.error.shape}: {tally}"
    stats, (start, end) = solution.stats, solution.interval.tolist()
    rows = {
        "interval": f"from {start:g} to {end:g}, {solution.interval.dtype}",
        "nodes": f"{stats.nodes}",
        "error": f"{solution.error:.1e}" if math.isfinite(solution.error) else "unknown",
        "work": f"{stats.iterations} Newton iterations on {stats.meshes} meshes",
    }
    if not solution.success:
        rows["advice"] = advice(solution)
    lines = (
        textwrap.fill(text, 88, initial_indent=f"  {name:<10}", subsequent_indent=" " * 12)
        for name, text in rows.items()
    )
    return "\n".join([f"Solution: {max(counts, key=counts.__getitem__)}", *lines])


def advice(solution: Solution) -> str:
    """For one concrete solution."""
    text, where = RESULTS[solution.result], float(solution.stats.hardest_at)
    located = (RESULTS.node_limit, RESULTS.non_finite, RESULTS.precision)
    if np.isfinite(where) and any(solution.result == result for result in located):
        text += f" The trouble is near t = {where:.6g}."
    return text
