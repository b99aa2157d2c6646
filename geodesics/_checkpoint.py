"""The state of a search in a file, from which it goes on exactly as it would have."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from geodesics._certificate import Verified
from geodesics._files import (
    check_format,
    check_writable,
    exclusive,
    header_of,
    read_arrays,
    write_arrays,
)
from geodesics._method import Method, State
from geodesics._problem import Problem
from geodesics._settings import Settings, require_same
from geodesics._shards import Shards, placed
from solvekit import Sketch

FORMAT, FORMAT_VERSION = "representation-geodesic-checkpoint", 2

_WHAT = "a checkpoint of a solve"
_LEAST_SECONDS = 30.0  # between writes
_WRITING_SHARE = 0.05  # of the time, at most


def _is_rebuilt(node: Any) -> bool:
    """The key never changes. Without the arrays of samples, any number of devices can resume."""
    is_key = isinstance(node, jax.Array) and jax.numpy.issubdtype(node.dtype, jax.dtypes.prng_key)
    return is_key or isinstance(node, Problem | Verified | Sketch)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _arrays(state: Any) -> dict[str, Any]:
    return {
        _name(path): leaf
        for path, leaf in jax.tree.leaves_with_path(state, _is_rebuilt)
        if not _is_rebuilt(leaf)
    }


def _filled(state: State, arrays: dict[str, np.ndarray]) -> State:
    def stored(path: tuple, leaf: Any) -> Any:
        if _is_rebuilt(leaf):
            return leaf
        # Placed like the leaf that it replaces, it needs no compilation of its own.
        values = arrays[_name(path)]
        return placed(values, leaf.sharding) if leaf.committed else jax.device_put(values)

    return jax.tree.map_with_path(stored, state, is_leaf=_is_rebuilt)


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
        require_same(self.settings, header["settings"], self.path)
        self.enlargements = header["enlargements"]
        for _ in range(self.enlargements):
            state = method.enlarged(state)
        if header.get("format_version") == 1:
            arrays |= _sketch_points(_arrays(state), arrays)
        ours, theirs = ({n: a.shape for n, a in side.items()} for side in (_arrays(state), arrays))
        if ours != theirs:
            raise ValueError(f"{self.path} is damaged: its arrays do not fit its settings.")
        return _filled(state, arrays)
