"""Compile a solver's functions quickly, and at full precision."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import equinox as eqx
import jax

from solvekit._control import is_traced

_Arguments = ParamSpec("_Arguments")
_State = TypeVar("_State")

# A solver is hundreds of small fusions, which this release's older CPU emitters compile in little
# over half the time. Its YNNPACK is slow on arrays with short axes. Only an outermost `jit` takes
# options.
_COMPILER_OPTIONS = (
    {"xla_cpu_use_fusion_emitters": False, "xla_cpu_experimental_ynn_fusion_type": ""}
    if jax.__version_info__ < (0, 11)
    else None
)

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_FULL = 0.7  # of those
_newly_traced = threading.Event()


def keep_room_for_programs() -> None:
    """Forget compiled programs before Linux ends the process for having too many memory maps.

    A solve of one shape takes some 2,500, and the usual limit is 65,530.
    """
    if _MOST_MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _FULL * int(
        _MOST_MAPS.read_text()
    ):
        jax.clear_caches()


def tracing() -> bool:
    """Whether the caller is being staged out, as under `jit`, even if its values are concrete."""
    return is_traced(jax.device_put(False))


def kernel(
    function: Callable[_Arguments, _State], runs_long: Callable[..., bool] = lambda *_: False
) -> Callable[_Arguments, _State]:
    """Compile a function whose matrix products keep the dtype's precision on any accelerator.

    `runs_long` tells from the arguments whether faster code would repay a slower compilation.
    """

    @functools.wraps(function)
    def precise(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _State:
        _newly_traced.set()
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    usual = eqx.filter_jit(precise)
    hasty = eqx.filter_jit(precise, compiler_options=_COMPILER_OPTIONS)  # pyright: ignore

    @functools.wraps(function)
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _State:
        nested = is_traced(args, kwargs) or tracing()
        if _newly_traced.is_set() and not nested:
            _newly_traced.clear()
            keep_room_for_programs()
        return (usual if nested or runs_long(*args) else hasty)(*args, **kwargs)

    return compiled
