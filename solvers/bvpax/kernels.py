"""Compile a solver's functions quickly, and at full precision."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import equinox as eqx
import jax

from bvpax.control import is_traced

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
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    usual = eqx.filter_jit(precise)
    hasty = eqx.filter_jit(precise, compiler_options=_COMPILER_OPTIONS)  # pyright: ignore

    @functools.wraps(function)
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _State:
        nested = is_traced(args, kwargs) or tracing()
        return (usual if nested or runs_long(*args) else hasty)(*args, **kwargs)

    return compiled
