"""What a checkpoint holds of a run: a core that any release can use, and optional parts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geodesics._base.files import plain
from geodesics._discrete.passes import Path
from geodesics._result.history import History
from solvekit import Mesh

Arrays = dict[str, Any]  # of NumPy

_ADDED_DTYPE = 2  # NumPy's `isbuiltin` for one that a library has registered


class Snapshot(NamedTuple):
    stage: dict[str, Any]  # in plain values
    arrays: Arrays  # named by their place in `path`, `best`, `history` or an optional part

    @classmethod
    def of(
        cls, stage: dict[str, Any], path: Path, best: Path, history: History, **parts: Any
    ) -> "Snapshot":
        return cls(plain(stage), _arrays({"path": path, "best": best, "history": history} | parts))

    @property
    def paths(self) -> list[Path]:
        """The current one and the best."""
        names = ".mesh.nodes", ".mesh.count", ".variables"
        found = ([self.arrays[path + name][()] for name in names] for path in ("path", "best"))
        return [Path(Mesh(nodes, count), variables) for nodes, count, variables in found]

    @property
    def capacity(self) -> int:
        return max(path.mesh.capacity for path in self.paths)

    @property
    def history(self) -> History:
        return History(*(self.arrays[f"history.{name}"] for name in History.__dataclass_fields__))

    def part[Tree](self, name: str, like: Tree) -> Tree | None:
        """An optional part, if all of it is there with the shapes of `like`."""
        wanted = _arrays({name: like})
        if all(
            key in self.arrays and self.arrays[key].shape == wanted[key].shape for key in wanted
        ):
            return self.leafwise(name, like)
        return None

    def leafwise[Tree](self, name: str, like: Tree) -> Tree:
        """`like`, with the stored values of all leaves that fit. A number fits any shape."""

        def filled(place: tuple, leaf: Any) -> Any:
            stored, shape = self.arrays.get(_name(place)), _stored(leaf).shape
            if stored is None or stored.shape not in (shape, ()):
                return leaf
            return _restored(np.broadcast_to(stored, shape), leaf)

        return jax.tree.map_with_path(filled, {name: like})[name]


def _name(place: tuple) -> str:
    return jax.tree_util.keystr(place, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(tree: Any) -> Arrays:
    return {_name(place): _stored(leaf) for place, leaf in jax.tree.leaves_with_path(tree)}


def _stored(leaf: Any) -> np.ndarray:
    """A key as its numbers, and a dtype that NumPy lacks, such as bfloat16, as its bytes."""
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == _ADDED_DTYPE else array


def _restored(values: Any, like: Any) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(values, impl=jax.random.key_impl(like))
    if getattr(like, "weak_type", False) and not like.ndim:  # it takes the dtype of what it meets
        return jax.device_put(values.item())
    return (values.view(like.dtype) if values.dtype.kind == "V" else values.astype(like.dtype))[()]
