"""A mesh of [0, 1] whose number of intervals can change inside a compiled program."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_max
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from solvekit._control import select
from solvekit._kernels import Optimise, kernel
from solvekit._legendre import gauss_rule, legendre_basis
from solvekit._numpy import namespace, xp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)  # far quicker on the host than an Equinox module
class Mesh:
    """`count` intervals that cover [0, 1], then empty ones at 1 up to a fixed capacity.

    A mesh of NumPy's arrays does its arithmetic in NumPy, which compiles nothing.
    """

    nodes: Float[Array, " capacity+1"]
    count: Int[Array, ""]

    @classmethod
    def uniform(cls, count: ArrayLike, capacity: int, dtype: DTypeLike) -> "Mesh":
        used = xp.clip(xp.asarray(count), 1, capacity).astype(np.int32)
        index = np.arange(capacity + 1, dtype=jax.dtypes.canonicalize_dtype(dtype))
        return cls(xp.where(index < used, index / used.astype(dtype), 1), used)

    @property
    def capacity(self) -> int:
        return self.nodes.shape[-1] - 1

    @property
    def lengths(self) -> Float[Array, " capacity"]:
        return self.nodes[..., 1:] - self.nodes[..., :-1]

    @property
    def active(self) -> Bool[Array, " capacity"]:
        return self.count > np.arange(self.capacity, dtype=np.int32)

    def locate(self, t: ArrayLike) -> tuple[Int[Array, "..."], Float[Array, "..."]]:
        """The interval that holds `t`, closed on the left, and the position in it from 0 to 1."""
        library = namespace(self.nodes, t)
        nodes, t = library.asarray(self.nodes), library.asarray(t)
        if self.capacity <= 128:  # a search would be a loop to compile
            passed = library.sum(nodes <= library.expand_dims(t, -1), axis=-1, dtype=np.int32)
        else:
            passed = library.searchsorted(nodes, t, side="right")
        index = library.clip(passed - 1, 0, self.count - 1)
        return index, (t - nodes[index]) / (nodes[index + 1] - nodes[index])

    def scan[Carry, Row](
        self,
        cross: Callable[[Int[Array, ""], Carry], tuple[Carry, Row]],
        carry: Carry,
        reverse: bool = False,
        reversible: bool = False,
    ) -> tuple[Carry, Row]:
        """`lax.scan` over the indices of the intervals in use. The others get rows of zeros.

        Only a `reversible` scan has a reverse mode. It does the work of the whole capacity.
        """
        cross = jax.jit(cross)  # so that it is traced once

        def step(carry: Carry, index: Array) -> tuple[Carry, Row]:
            crossed = cross(jnp.minimum(index, self.count - 1), carry)
            idle = carry, jax.tree.map(jnp.zeros_like, crossed[1])
            return select(index < self.count, crossed, idle)

        if reversible:
            indices = jnp.arange(self.capacity, dtype=self.count.dtype)
            return lax.scan(jax.checkpoint(step), carry, indices, reverse=reverse)  # pyright: ignore

        shapes = jax.eval_shape(cross, self.count, carry)[1]
        empty = jax.tree.map(lambda row: jnp.zeros((self.capacity, *row.shape), row.dtype), shapes)
        # A batch shares one loop. With a bound for each member, every step would copy all rows.
        bound = unvmap_max(self.count)

        def body(done: Array, state: tuple[Carry, Row]) -> tuple[Carry, Row]:
            index = bound - 1 - done if reverse else done
            carry, row = step(state[0], index)
            return carry, jax.tree.map(
                lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, index, 0),
                state[1],
                row,
            )

        return lax.fori_loop(jnp.zeros_like(bound), bound, body, (carry, empty))

    def map[Row](self, function: Callable[[Int[Array, ""]], Row], chunk: int = 1) -> Row:
        """`scan` with nothing to carry, on `chunk` intervals at a time.

        Reverse mode works only if one chunk covers the capacity.
        """
        if chunk == 1 < self.capacity:
            return self.scan(lambda index, _: (None, function(index)), None)[1]

        @jax.jit
        @jax.vmap
        def several(index: Array) -> Row:
            row = function(jnp.minimum(index, self.count - 1))
            return select(index < self.count, row, jax.tree.map(jnp.zeros_like, row))

        offsets = jnp.arange(min(chunk, self.capacity), dtype=jnp.int32)
        if chunk >= self.capacity:
            return several(offsets)

        def body(done: Array, rows: Row) -> Row:
            start = jnp.minimum(done * chunk, self.capacity - chunk)
            return jax.tree.map(
                lambda rows, new: lax.dynamic_update_slice_in_dim(rows, new, start, 0),
                rows,
                several(start + offsets),
            )

        empty = jax.tree.map(
            lambda rows: jnp.zeros((self.capacity, *rows.shape[1:]), rows.dtype),
            jax.eval_shape(several, offsets),
        )
        return lax.fori_loop(jnp.int32(0), -(-unvmap_max(self.count) // chunk), body, empty)

    def padded(self, capacity: int) -> "Mesh":
        """The same mesh, with more or less room to spare."""
        extra = max(capacity - self.capacity, 0)
        return Mesh(xp.pad(self.nodes[: capacity + 1], (0, extra), mode="edge"), self.count)

    def bisected(self) -> "Mesh":
        left = self.nodes[:-1]
        nodes = jnp.stack([left, left + self.lengths / 2], axis=1).ravel()
        return Mesh(jnp.append(nodes, self.nodes[-1]), 2 * self.count)

    def equidistribute(self, demand: Float[Array, " capacity"], capacity: int) -> "Mesh":
        """A mesh that puts about `demand[i]` intervals where interval i is, as capacity allows."""
        total = xp.cumsum(xp.append(xp.zeros_like(demand[:1]), demand * self.active))
        even = Mesh.uniform(xp.ceil(total[-1]), capacity, self.nodes.dtype)
        index, s = Mesh(total / total[-1], self.count).locate(even.nodes)
        nodes = self.nodes[index] + s * self.lengths[index]
        return Mesh(xp.where(even.nodes < 1, nodes, 1), even.count)

    def resampled(self, count: int, shares: Float[Array, " capacity"] | None = None) -> "Mesh":
        """Exactly `count` intervals, spread over these equally or in proportion to `shares`."""
        shares = self.active * (jnp.ones_like(self.lengths) if shares is None else shares)
        # Half an interval short, so that rounding up gives `count`.
        return self.equidistribute(shares * ((count - 0.5) / jnp.sum(shares)), count)

    def shortened(self, longest: ArrayLike, capacity: int) -> "Mesh":
        """With the intervals split until none is longer, or as they are if there is no room."""
        parts = jnp.maximum(jnp.ceil(self.lengths / longest), 1) * self.active
        return self.equidistribute(jnp.where(jnp.sum(parts) <= capacity, parts, 1), capacity)

    def project(
        self, coefficients: Float[Array, "capacity terms *shape"], target: "Mesh", degree: int
    ) -> Float[Array, "target_capacity degree+1 *shape"]:
        """The L² projection of piecewise polynomials onto `target`, in orthonormal bases."""
        terms, dtype = coefficients.shape[1], self.nodes.dtype
        points, weights = (x.astype(dtype) for x in gauss_rule(max(terms, degree + 1)))
        # On each piece between the nodes of both meshes, each has one polynomial.
        edges = xp.sort(xp.append(self.nodes[:-1], target.nodes[1:]))
        left, overlap = edges[:-1, None], xp.diff(edges)[:, None]

        def basis(mesh: Mesh, degree: int) -> tuple[Array, Array]:
            index, _ = mesh.locate(edges[:-1])
            start, length = mesh.nodes[index, None], mesh.lengths[index, None]
            length = xp.where(length > 0, length, 1)
            values = legendre_basis(
                xp.clip((left - start + overlap * points) / length, 0, 1), degree
            )
            return index, values * xp.sqrt(weights * overlap / length)[..., None]

        (sources, old), (targets, new) = basis(self, terms - 1), basis(target, degree)
        maps = xp.sum(new[..., None] * old[:, :, None], axis=1)
        return _projected(coefficients, maps, sources, targets, target.capacity)


def _sum_of_pieces(
    coefficients: Array,
    maps: Float[Array, "pieces new old"],
    sources: Array,
    targets: Array,
    capacity: int,
) -> Array:
    pieces = jnp.einsum("ikl,il...->ik...", maps, coefficients[sources])
    return jax.ops.segment_sum(pieces, targets, capacity, indices_are_sorted=True)


_projected = kernel(_sum_of_pieces, lambda coefficients, *_: Optimise.for_size(coefficients.size))
