"""Integrate a large problem piece by piece from the host, which can show progress and stop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from geodesics._discrete.level import Level
from geodesics._discrete.schemes import Euler, RungeKutta4
from geodesics._model.activations import ReLU
from geodesics._model.chunks import added, chunk_size, gathered, nothing, on_chunk, within
from geodesics._model.problem import Problem
from solvekit import Optimise, kernel, precisely

_LAYERS, _CONTINUOUS = Level(Euler(), 1, 1), Level(RungeKutta4(), 1, 1)
_LAYERS_COST, _CONTINUOUS_COST = 4, 80  # of a certificate, in gradients
_KINKS_COST = 3000  # in gradients of one interval: whatever the mesh, each kink takes short steps
_LONG = 3.0  # the nominal seconds from which a certificate is worth breaking up
_ENTRIES, _FEWEST_SAMPLES = 2**14, 64  # of one A in a piece, on a processor


def gradient_work(problem: Problem, intervals: Any, finite: bool) -> Any:
    """In the nominal seconds of `Level.work`."""
    return (_LAYERS if finite else _CONTINUOUS).work(problem, intervals)


def certificate_work(problem: Problem, intervals: float, finite: bool) -> float:
    kinks = _KINKS_COST * isinstance(problem.activation, ReLU)
    passes = _LAYERS_COST * intervals if finite else _CONTINUOUS_COST * intervals + kinks
    return gradient_work(problem, passes, finite)


class Pieces(NamedTuple):
    """`look` is called between steps with the share of the pass that is done, and may raise."""

    size: int
    look: Callable[[float], None]

    @classmethod
    def of(
        cls, problem: Problem, intervals: float, finite: bool, look: Callable[[float], None]
    ) -> "Pieces | None":
        """None for a problem whose certificate is soon over."""
        if certificate_work(problem, intervals, finite) < _LONG:
            return None
        if finite or problem.shards:  # the one is quick, and the other is in pieces already
            return cls(problem.samples, look)
        if jax.default_backend() != "cpu":
            return cls(chunk_size(problem), look)
        return cls(min(max(_ENTRIES // problem.width, _FEWEST_SAMPLES), problem.samples), look)

    def gathered(
        self, function: jax.tree_util.Partial, problem: Problem, *columns: Array, copies: int = 1
    ) -> tuple:
        """As `gathered`."""
        if self.size == problem.samples:
            return _whole(function, problem, *columns, copies=copies)
        count, so_far = math.ceil(problem.samples / self.size), ()
        for index in range(count):
            found = _piece(function, problem, columns, self.size, jnp.int32(index), copies)
            jax.block_until_ready(found)
            self.look((index + 1) / count)  # before the large arrays, which may then not be needed
            so_far = _added(so_far or _nothing(found, problem.samples), found, jnp.int32(index))
        return so_far


def staged(function: Callable[..., Any], optimise: Any = Optimise.QUICKLY) -> Callable[..., Any]:
    """One kernel if the last argument is None. With `Pieces` there, the host runs its kernels."""
    whole = kernel(function, optimise)
    return lambda *given: (whole if given[-1] is None else precisely(function))(*given)


def _on_piece(
    function: Callable, problem: Problem, columns: tuple, size: int, index: Array, copies: int
) -> tuple[Any, Any]:
    return on_chunk(within(function, copies), problem, columns, size, index)


_whole = kernel(gathered, Optimise.FULLY)
_piece = kernel(_on_piece, Optimise.FULLY)
_nothing = kernel(nothing)
_added = jax.jit(added, donate_argnums=0)
