"""The devices over which a problem's samples are spread, and the processes that own them."""

import dataclasses
import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from jaxtyping import Array, ArrayLike

from solvekit import is_traced

AXIS = "samples"


def digest(*trees: Any) -> str:
    """Of the types, shapes and values of all leaves."""
    state = hashlib.sha256()
    for leaf in map(np.ascontiguousarray, jax.tree.leaves(trees)):
        state.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
    return state.hexdigest()


def placed(whole: np.ndarray, sharding: Sharding) -> Array:
    """Each process hands its own devices their part, so nothing is sent."""
    return jax.make_array_from_callback(whole.shape, sharding, lambda part: whole[part or ()])


@dataclasses.dataclass(frozen=True)
class Shards:
    mesh: Mesh
    samples: int  # without the padding that makes the shards equal

    @property
    def count(self) -> int:
        return self.mesh.size

    @property
    def leads(self) -> bool:
        """Whether this process is the one that writes files."""
        return self.mesh.devices[0].process_index == jax.process_index()

    def spread(self, rows: ArrayLike) -> Array:
        sharding = NamedSharding(self.mesh, PartitionSpec(AXIS))
        if is_traced(rows):
            return jax.lax.with_sharding_constraint(rows, sharding)
        return placed(np.asarray(rows), sharding)

    def collected(self, array: Array) -> np.ndarray:
        """In this process's main memory. Every process must ask."""
        if not (array.is_fully_addressable or array.is_fully_replicated):
            array = jax.device_put(array, NamedSharding(self.mesh, PartitionSpec()))
        return np.asarray(array)

    def least(self, *values: float) -> list[float]:
        """Of each value over the processes, which then all decide alike. Every process must ask."""
        if not self.mesh.is_multi_process:
            return list(values)
        return jnp.min(self.spread(np.array([values] * self.count, np.float32)), axis=0).tolist()

    def require_same(self, what: str, *trees: Any) -> None:
        if self.mesh.is_multi_process:
            ours = list(bytes.fromhex(digest(*trees)))
            ends = np.abs(self.least(*ours, *(-byte for byte in ours))).reshape(2, -1)
            if np.any(ends[0] != ends[1]):
                raise ValueError(f"The processes differ in {what}. Give each the same.")
