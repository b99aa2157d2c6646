"""Compile a solver's functions quickly and at full precision, and keep only so many programs."""

import contextlib
import enum
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.backend import backends
from jax.extend.core import find_top_trace

from solvekit._numpy import is_traced

# A program takes a few hundred memory maps, and Linux usually ends a process that has 65,530.
_MOST_PROGRAMS = 128
_FEW_ENTRIES = 50_000


class Optimise(enum.Enum):
    """How hard the compiler tries on a processor. Under a caller's `jit`, the caller decides."""

    NOT = enum.auto()  # for code that hardly runs: it compiles up to 4 times sooner, runs 3 slower
    QUICKLY = enum.auto()  # for many small operations
    FULLY = enum.auto()  # for large arrays

    @classmethod
    def for_size(cls, entries: int) -> "Optimise":
        """For a few passes over an array, now and then."""
        return cls.NOT if entries < _FEW_ENTRIES else cls.QUICKLY


def _options(optimise: Optimise) -> dict[str, Any] | None:
    if optimise is Optimise.FULLY or jax.default_backend() != "cpu":
        return None
    # YNNPACK is slow on arrays with short axes.
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
    if jax.__version_info__ < (0, 11):  # the last with the older emitters, which are quicker
        options |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    if optimise is Optimise.NOT:
        options |= {"xla_backend_optimization_level": 0}
    return options


def full_precision() -> str:
    """What a matrix product must ask for, to keep its dtype's precision.

    A processor always keeps it, and asking there makes small products up to five times slower.
    Under a caller's transformation, only a kernel around it knows that it is not being exported.
    """
    unexported = not _transformed() or jax.config.jax_default_matmul_precision == "default"  # pyright: ignore
    return "default" if unexported and backends().keys() == {"cpu"} else "highest"


def precisely[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """The same function, with `full_precision` for all of its matrix products."""

    @functools.wraps(function)
    def precise(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision(full_precision()):
            return function(*args, **kwargs)

    return precise


def _transformed() -> bool:
    return type(find_top_trace(())).__name__ != "EvalTrace"


def tracing() -> bool:
    """Whether the caller is being staged out, as under `jit`, even if its values are concrete."""
    return _transformed() and is_traced(jax.device_put(False))


class _Shape(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


@jax.tree_util.register_static
class _Outline(NamedTuple):
    """A pytree with shapes in place of its arrays."""

    tree: Any
    leaves: tuple[Hashable, ...]
    types: tuple[type, ...]  # since 1, 1.0 and True are equal

    def filled(self, arrays: list) -> Any:
        given = iter(arrays)
        leaves = [next(given) if type(leaf) is _Shape else leaf for leaf in self.leaves]
        return self.tree.unflatten(leaves)


def _split(tree: Any) -> tuple[_Outline, list]:
    leaves, structure = jax.tree.flatten(tree)
    arrays, outline = [], []
    for leaf in leaves:
        if isinstance(leaf, jax.Array | np.ndarray | np.generic):
            arrays.append(leaf)
            leaf = _Shape(leaf.shape, leaf.dtype)
        outline.append(leaf)
    return _Outline(structure, tuple(outline), tuple(map(type, outline))), arrays


@functools.lru_cache(_MOST_PROGRAMS)
def _program(function: Callable, outline: _Outline, optimise: Optimise, precision: str) -> Callable:
    """JAX keeps a program for as long as its function lives, so each gets a function of its own."""

    def flat(*arrays: Any) -> tuple[_Outline, list]:
        args, kwargs = outline.filled(list(arrays))
        with jax.default_matmul_precision(precision):
            return _split(function(*args, **kwargs))

    flat.__name__ = getattr(function, "__name__", "kernel")
    jitted, lock = jax.jit(flat, compiler_options=_options(optimise)), threading.RLock()

    def called(*arrays: Any) -> tuple[_Outline, list]:
        with lock:  # so that a thread waits for another's compilation, and does not repeat it
            return jitted(*arrays)

    return called


def kernel[**Arguments, Result](
    function: Callable[Arguments, Result],
    optimise: Optimise | Callable[..., Optimise] = Optimise.QUICKLY,
) -> Callable[Arguments, Result]:
    """Compile a function for the shapes of its arrays and the values of its other arguments.

    Its matrix products keep the dtype's precision on any accelerator. `optimise` may be a function
    of the positional arguments.
    """

    @functools.wraps(function)
    def compiled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        outline, arrays = _split((args, kwargs))
        if _transformed():  # only an outermost `jit` takes options
            chosen = Optimise.FULLY
        else:
            chosen = optimise(*args) if callable(optimise) else optimise
        outline, arrays = _program(function, outline, chosen, full_precision())(*arrays)
        return outline.filled(arrays)

    return compiled


@functools.lru_cache(_MOST_PROGRAMS // 16)
def _first_time(*_: Hashable) -> Iterator[bool]:
    return iter([True])


@contextlib.contextmanager
def rehearsing[Given](given: Given, *rehearsals: Callable[[Given], object]) -> Iterator[None]:
    """Have other cores compile kernels that the block will need later, by calling them early.

    That happens once for each shape of `given`. Any error is left for the block to meet.
    """
    double, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # pyright: ignore

    def with_our_settings(rehearsal: Callable[[Given], object]) -> None:
        with jax.enable_x64(double), jax.default_device(device):
            rehearsal(given)

    with ThreadPoolExecutor() as threads:
        if next(_first_time(rehearsals, _split(given)[0]), False):
            for rehearsal in rehearsals:
                threads.submit(with_our_settings, rehearsal)
        yield
