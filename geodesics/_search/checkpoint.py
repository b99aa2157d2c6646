"""The state of a search in a file, from which it goes on exactly as it would have."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from geodesics._base.files import (
    check_format,
    check_writable,
    exclusive,
    header_of,
    read_arrays,
    write_arrays,
)
from geodesics._base.shards import Shards, placed
from geodesics._model.problem import Problem
from geodesics._result.certificate import Verified
from geodesics._search.method import Method, State
from geodesics._search.settings import Settings, require_same
from solvekit import Sketch

FORMAT, FORMAT_VERSION = "representation-geodesic-checkpoint", 3

_WHAT = "a checkpoint of a solve"
_LEAST_SECONDS = 30.0  # between writes
_WRITING_SHARE = 0.05  # of the time, at most
_ADDED_DTYPE = 2  # NumPy's `isbuiltin` for one that a library has registered
_MEMORY = "optimizer_states."


def _is_rebuilt(node: Any) -> bool:
    """Without the arrays of samples, any number of devices can resume."""
    return isinstance(node, Problem | Verified | Sketch)


def _is_key(leaf: jax.Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _leaves(state: Any) -> dict[str, jax.Array]:
    return {
        _name(path): leaf
        for path, leaf in jax.tree.leaves_with_path(state, _is_rebuilt)
        if not _is_rebuilt(leaf)
    }


def _stored(leaf: jax.Array) -> np.ndarray:
    """A key as its numbers, and a dtype that NumPy lacks, such as bfloat16, as its bytes."""
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == _ADDED_DTYPE else array


def _arrays(state: Any) -> dict[str, np.ndarray]:
    return {name: _stored(leaf) for name, leaf in _leaves(state).items()}


def _restored(values: np.ndarray, like: jax.Array) -> jax.Array:
    """Typed and placed like the leaf that it replaces, it needs no compilation of its own."""
    if _is_key(like):
        numbers = _restored(values, jax.random.key_data(like))
        return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(like))
    if like.weak_type and not like.ndim:  # a Python number, which takes the dtype of what it meets
        return jax.device_put(values.item(), like.sharding if like.committed else None)
    values = values.view(like.dtype) if values.dtype.kind == "V" else values
    return placed(values, like.sharding) if like.committed else jax.device_put(values)


def _filled(state: State, arrays: dict[str, np.ndarray]) -> State:
    def filled(path: tuple, leaf: Any) -> Any:
        return leaf if _is_rebuilt(leaf) else _restored(arrays[_name(path)], leaf)

    return jax.tree.map_with_path(filled, state, is_leaf=_is_rebuilt)


def _first_keys(state: Any) -> dict[str, np.ndarray]:
    """Format versions 1 and 2 held no keys. Only an optimiser's ever changes."""
    return {name: _stored(leaf) for name, leaf in _leaves(state).items() if _is_key(leaf)}


def _layerwise_memory(
    wanted: dict[str, np.ndarray], stored: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Until format version 3, optimisers saw one stack. What no longer fits starts afresh."""
    arrays = {name: array for name, array in stored.items() if not name.startswith(_MEMORY)}
    for name, fresh in wanted.items():
        if name.startswith(_MEMORY):
            fits = name in stored and stored[name].shape in (fresh.shape, ())
            arrays[name] = np.broadcast_to(stored[name], fresh.shape) if fits else fresh
    return arrays


def _sketch_points(wanted: dict[str, Any], stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format version 1 had no sketch, so the first is made where the descent stands."""
    sources = {
        name: name.replace("sketching", "descent").replace("variables", "point.x")
        for name in wanted
        if ".sketching." in name
    }
    return {name: stored[source] for name, source in sources.items() if source in stored}


class Checkpoint:
    """It is written when a phase ends, when the search is stopped, and twice a minute."""

    def __init__(self, path: str | PathLike[str], settings: Settings, shards: Shards | None):
        self.path, self.settings, self.shards = check_writable(path), settings, shards
        self.writes = shards is None or shards.leads
        self.enlargements, self.phase, self.due = 0, -1, 0.0

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with (
            exclusive(self._beside("lock"), self.path) if self.writes else contextlib.nullcontext()
        ):
            yield

    def resumed(self, method: Method[State], state: State) -> State:
        """The stored state or, if there is none yet, the given one."""
        found = self.path.exists()
        state = self._read(method, state) if found else state
        if self.shards:
            self.shards.require_same("the checkpoint that they see", method.evaluations(state))
        self.phase, self.due = int(method.phase(state)), time.monotonic() + _LEAST_SECONDS
        if not found:
            self._write(state)  # a place that cannot hold it shows before any work is done
        return state

    def offer(self, method: Method[State], state: State, urgent: bool = False) -> None:
        phase = int(method.phase(state))
        if not method.resumable(state):
            return
        if urgent or phase != self.phase or time.monotonic() > self.due:
            start = time.monotonic()
            try:
                self._write(state)
            except OSError as error:
                warnings.warn(
                    f"{error}. The solve goes on, and the older checkpoint stays.", stacklevel=1
                )
            pause = max(_LEAST_SECONDS, (time.monotonic() - start) / _WRITING_SHARE)
            self.phase, self.due = phase, time.monotonic() + pause

    def _write(self, state: Any) -> None:
        header = header_of(FORMAT, FORMAT_VERSION)
        header |= {"settings": self.settings, "enlargements": self.enlargements}
        if self.writes:
            write_arrays(self.path, header, _arrays(state), self._beside("partial"))

    def _read(self, method: Method[State], state: State) -> State:
        header, arrays = read_arrays(self.path, _WHAT)
        check_format(header, self.path, FORMAT, FORMAT_VERSION, _WHAT)
        version, theirs = header.get("format_version", 0), header["settings"]
        restacked = version < 3 and "layerwise" in self.settings and "optimizers" in theirs
        if restacked:  # its probe is of another rule, which cannot be compared
            theirs |= {name: self.settings[name] for name in ("layerwise", "optimizers")}
        require_same(self.settings, theirs, self.path)
        self.enlargements = header["enlargements"]
        for _ in range(self.enlargements):
            state = method.enlarged(state)
        wanted = _arrays(state)
        if version == 1:
            arrays |= _sketch_points(wanted, arrays)
        if version < 3:
            arrays = _first_keys(state) | arrays
        if restacked:
            arrays = _layerwise_memory(wanted, arrays)
            warnings.warn(
                f"In {self.path}, the optimiser saw all layers as one array. Training goes on from "
                "its weights, with a matrix for each layer.",
                stacklevel=1,
            )
        ours, theirs = ({n: a.shape for n, a in side.items()} for side in (wanted, arrays))
        if ours != theirs:
            raise ValueError(f"{self.path} is damaged: its arrays do not fit its settings.")
        return _filled(state, arrays)
