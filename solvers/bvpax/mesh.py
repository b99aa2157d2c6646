"""A mesh of [0, 1] whose number of intervals can change inside a compiled program."""

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from bvpax.legendre import gauss_rule, legendre_basis

_Carry = TypeVar("_Carry")
_Row = TypeVar("_Row")


class Mesh(eqx.Module):
    """`count` intervals that cover [0, 1], then empty ones at 1 up to a fixed capacity."""

    nodes: Float[Array, " capacity+1"]
    count: Int[Array, ""]

    @classmethod
    def uniform(cls, count: ArrayLike, capacity: int, dtype: DTypeLike) -> "Mesh":
        count = jnp.clip(jnp.asarray(count), 1, capacity).astype(jnp.int32)
        index = jnp.arange(capacity + 1, dtype=dtype)
        return cls(jnp.where(index < count, index / count.astype(dtype), 1), count)

    @property
    def capacity(self) -> int:
        return self.nodes.shape[-1] - 1

    @property
    def lengths(self) -> Float[Array, " capacity"]:
        return jnp.diff(self.nodes)

    @property
    def active(self) -> Bool[Array, " capacity"]:
        return jnp.arange(self.capacity) < self.count

    def locate(self, t: ArrayLike) -> tuple[Int[Array, "..."], Float[Array, "..."]]:
        """The interval that holds `t`, closed on the left, and the position in it from 0 to 1."""
        passed = jnp.searchsorted(self.nodes, t, side="right", method="compare_all")
        index = jnp.clip(passed - 1, 0, self.count - 1)
        return index, (jnp.asarray(t) - self.nodes[index]) / self.lengths[index]

    def scan(
        self,
        cross: Callable[[Int[Array, ""], _Carry], tuple[_Carry, _Row]],
        carry: _Carry,
        reverse: bool = False,
    ) -> tuple[_Carry, _Row]:
        """`lax.scan` over the indices of the intervals in use. The others get rows of zeros."""
        cross = jax.jit(cross)  # so that it is traced once
        shapes = jax.eval_shape(cross, self.count, carry)[1]
        empty = jax.tree.map(lambda row: jnp.zeros((self.capacity, *row.shape), row.dtype), shapes)

        def body(done: Array, state: tuple[_Carry, _Row]) -> tuple[_Carry, _Row]:
            index = self.count - 1 - done if reverse else done
            carry, row = cross(index, state[0])
            return carry, jax.tree.map(lambda rows, row: rows.at[index].set(row), state[1], row)

        return jax.lax.fori_loop(jnp.zeros_like(self.count), self.count, body, (carry, empty))

    def map(self, function: Callable[[Int[Array, ""]], _Row]) -> _Row:
        """`scan` with nothing to carry."""
        return self.scan(lambda index, _: (None, function(index)), None)[1]

    def bisected(self) -> "Mesh":
        left = self.nodes[:-1]
        nodes = jnp.stack([left, left + self.lengths / 2], axis=1).ravel()
        return Mesh(jnp.append(nodes, self.nodes[-1]), 2 * self.count)

    def equidistribute(self, demand: Float[Array, " capacity"], capacity: int) -> "Mesh":
        """A mesh that puts about `demand[i]` intervals where interval i is, as capacity allows."""
        total = jnp.cumsum(jnp.concatenate([jnp.zeros_like(demand[:1]), demand * self.active]))
        even = Mesh.uniform(jnp.ceil(total[-1]), capacity, self.nodes.dtype)
        index, s = Mesh(total / total[-1], self.count).locate(even.nodes)
        nodes = self.nodes[index] + s * self.lengths[index]
        return Mesh(jnp.where(even.nodes < 1, nodes, 1), even.count)

    def projection(
        self, degree: int, target: "Mesh", target_degree: int
    ) -> Float[Array, "target_capacity target_degree+1 capacity degree+1"]:
        """The L² projection of piecewise polynomials onto `target`, in orthonormal bases."""
        dtype = self.nodes.dtype
        points, weights = gauss_rule(max(degree, target_degree) + 1)
        left = jnp.maximum(target.nodes[:-1, None], self.nodes[:-1])
        overlap = jnp.maximum(jnp.minimum(target.nodes[1:, None], self.nodes[1:]) - left, 0)

        def basis(start: Array, length: Array, degree: int) -> Array:
            length = jnp.where(length > 0, length, 1)[..., None]
            offset = (left - start)[..., None] + overlap[..., None] * points.astype(dtype)
            values = legendre_basis(jnp.clip(offset / length, 0, 1), degree)
            return values * jnp.sqrt(overlap[..., None] / length)[..., None]

        new = basis(target.nodes[:-1, None], target.lengths[:, None], target_degree)
        old = basis(self.nodes[:-1], self.lengths, degree)
        return jnp.einsum(
            "ijqk,ijql->ikjl", new * weights.astype(dtype)[:, None], old, precision="highest"
        )
