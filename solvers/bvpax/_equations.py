"""The discrete equations on a whole mesh, and their Jacobian in factored form.

A residual has the shape of the values. Row 0 of an interval is the gap to the interval before, or
for the first one the boundary conditions; its other rows are the method's.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvpax._chain import Chain, Rows
from bvpax._method import Accuracy, Linearised, Method, Stages
from bvpax._piecewise import CHUNK, Points, Values, end_weights, interpolate
from bvpax._system import Field, System, Vector
from solvekit import Mesh

Inner = Float[Array, "capacity stages size"]


def chunk_for(size: int) -> int:
    """Small systems are worked on many intervals at a time, to save the loop's overhead."""
    return max(min(CHUNK, 128 // size), 2)


def _stacked(mesh: Mesh, conditions: Vector, gaps: Rows, inner: Inner) -> Values:
    """`gaps[i]` is at the right end of interval i."""
    first = jnp.where(mesh.active[:, None], jnp.vstack([conditions, gaps[:-1]]), 0)
    return jnp.concatenate([first[:, None], inner], axis=1)


def _of_next(mesh: Mesh, rows: Rows, last: Rows | float) -> Rows:
    """For each interval the next one's row, and `last` where there is none."""
    return jnp.where(jnp.append(mesh.active[1:], False)[:, None], jnp.roll(rows, -1, 0), last)


class Jacobian(eqx.Module):
    """The values inside each interval are eliminated, which leaves a chain of those at the nodes.

    Attributes:
        scale: the unit in which the chain counts each component on each interval.
        magnitude: of the terms that cancel in each equation.
        growth: the most that a change grows across each interval.
    """

    chain: Chain
    local: Linearised
    scale: Rows
    magnitude: Values
    growth: Float[Array, " capacity"]
    points: Points = eqx.field(static=True)

    @property
    def _end(self) -> Float[Array, " stages"]:
        return end_weights(self.points)[1:].astype(self.scale.dtype)  # pyright: ignore

    def _times(self, subscripts: str, matrices: Array | None, vectors: Array) -> Array:
        if matrices is None:
            return vectors
        chunk = chunk_for(vectors.shape[-1])
        return self.chain.mesh.map(lambda i: jnp.einsum(subscripts, matrices[i], vectors[i]), chunk)

    def solve_inside(self, inner: Inner) -> Inner:
        """The response of each interval by itself, with its left value held."""
        return self._times("jakb,kb->ja", self.local.inverse, inner)

    def solve(self, residual: Values) -> Values:
        mesh, inside = self.chain.mesh, self.solve_inside(residual[:, 1:])
        jumps = self._end @ inside + _of_next(mesh, residual[:, 0], 0.0)
        jumps /= _of_next(mesh, self.scale, self.scale)
        left = self.scale * self.chain.solve(jumps, residual[0, 0])
        inside += self._times("jab,b->ja", self.local.spread, left)
        return jnp.concatenate([left[:, None], inside], axis=1)

    def solve_transposed(self, change: Values) -> Values:
        mesh = self.chain.mesh
        left = change[:, 0] + self._times("jab,ja->b", self.local.spread, change[:, 1:])
        jumps, conditions = self.chain.solve_transposed(self.scale * left)
        jumps /= _of_next(mesh, self.scale, self.scale)
        inside = change[:, 1:] + self._end[:, None] * jumps[:, None]
        inner = self._times("jakb,ja->kb", self.local.inverse, inside)
        return _stacked(mesh, conditions, jumps, inner)


class Equations(eqx.Module):
    system: System
    method: Method
    mesh: Mesh
    accuracy: Accuracy

    def field(self, i: Array) -> Field:
        return self.system.across(self.mesh.nodes[i], self.mesh.nodes[i + 1])

    def ends(self, values: Values) -> tuple[Vector, Vector]:
        """The state at the interval's ends, which only differ from the frame's in derivative."""
        system, points, last = self.system, self.method.points, self.mesh.count - 1
        beyond = (system.ends - system.frame) / system.span
        return (
            interpolate(points, values[0], beyond[0] / self.mesh.lengths[0]),
            interpolate(points, values[last], 1 + beyond[1] / self.mesh.lengths[last]),
        )

    def _with_gaps(self, values: Values, inner: Inner) -> Values:
        increments = values - values[:, :1]
        end = end_weights(self.method.points).astype(values.dtype) @ increments
        gaps = jnp.roll(values[:, 0], -1, 0) - values[:, 0] - end
        return _stacked(self.mesh, self.system.conditions(*self.ends(values)), gaps, inner)

    def residual(self, values: Values, chunk: int | None = None) -> Values:
        inner = self.mesh.map(
            lambda i: self.method.residual(self.field(i), values[i], self.accuracy),
            chunk or chunk_for(values.shape[-1]),
        )
        return self._with_gaps(values, inner)

    def defect(self, values: Values) -> Values:
        mesh, system = self.mesh, self.system
        singular = system.singular_ends(*self.ends(values))
        resolution = system.resolution(mesh)

        def interval(i: Array) -> Stages:
            # Rounding in t must not cross a jump on a node, nor a singular term magnify y's.
            wide = singular & jnp.stack([i == 0, i == mesh.count - 1])
            margin = jnp.minimum(resolution[i] / mesh.lengths[i] / 16, 0.02)
            margin = jnp.maximum(margin, wide * jnp.finfo(margin.dtype).eps ** (1 / 3))
            edges = jnp.stack([margin[0], 1 - margin[1]])
            return self.method.defect(self.field(i), values[i], edges)

        inner = mesh.map(interval, CHUNK)
        return jnp.pad(inner, ((0, 0), (1, 0), (0, 0)))

    def linearise(self, values: Values) -> tuple[Values, Jacobian]:
        """The residual, and its Jacobian."""
        mesh, points, size = self.mesh, self.method.points, values.shape[-1]
        scale = self.accuracy.floor + jnp.max(jnp.abs(values), axis=1)
        following = _of_next(mesh, scale, scale)
        end = end_weights(points).astype(values.dtype)

        def interval(i: Array) -> tuple[Linearised, Array]:
            local = self.method.linearise(self.field(i), values[i], self.accuracy, scale[i])
            transfer = end[0] * jnp.eye(size, dtype=end.dtype)
            transfer += jnp.tensordot(end[1:], local.spread, axes=1)
            return local, transfer * scale[i] / following[i][:, None]

        local, transfers = mesh.map(interval, chunk_for(size))
        conditions = jnp.hstack(jax.jacfwd(self.system.conditions, (0, 1))(*self.ends(values)))
        conditions *= jnp.append(scale[0], scale[mesh.count - 1])
        jacobian = Jacobian(
            chain=Chain.factor(mesh, transfers, conditions),
            local=local,
            scale=scale,
            magnitude=_stacked(mesh, jnp.abs(conditions).sum(axis=1), scale, local.magnitude),
            growth=jnp.max(jnp.abs(transfers), axis=(1, 2)),
            points=points,
        )
        return self._with_gaps(values, local.residual), jacobian
