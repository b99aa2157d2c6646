"""Control flow that runs in Python on concrete values, and in the compiled program on traced ones.

One piece of logic thus serves both drivers, and the host compiles only the kernels that it reaches.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.core import Tracer
from jaxtyping import ArrayLike

_Arguments = ParamSpec("_Arguments")
_State = TypeVar("_State")
_Module = TypeVar("_Module", bound=eqx.Module)

# The search is hundreds of small fusions, which this release's older CPU emitters compile in little
# over half the time. Only an outermost `jit` takes options.
_COMPILER_OPTIONS = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
)


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def when(condition: ArrayLike, update: Callable[[_State], _State], state: _State) -> _State:
    """`update(state)` if the condition holds, and `state` otherwise."""
    if not is_traced(condition):
        return update(state) if condition else state
    # Under vmap, `cond` always runs both branches; a loop is skipped when no member needs it.
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.bool(False), update(carry[1])),
        (condition, state),
    )[1]


def tracing() -> bool:
    """Whether the caller is being staged out, as under `jit`, even if its values are concrete."""
    return is_traced(jax.device_put(False))


def kernel(function: Callable[_Arguments, _State]) -> Callable[_Arguments, _State]:
    """Compile a function whose matrix products keep the dtype's precision on any accelerator."""

    @functools.wraps(function)
    def precise(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _State:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    nested = eqx.filter_jit(precise)
    outermost = eqx.filter_jit(precise, compiler_options=_COMPILER_OPTIONS)  # pyright: ignore

    @functools.wraps(function)
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _State:
        return (nested if is_traced(args, kwargs) or tracing() else outermost)(*args, **kwargs)

    return compiled


def select(condition: ArrayLike, if_true: _State, if_false: _State) -> _State:
    """`jnp.where` for whole pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def replace(module: _Module, **changes: Any) -> _Module:
    """A copy of a module with some fields changed, without running its `__init__`."""
    return eqx.tree_at(
        lambda m: [getattr(m, name) for name in changes],
        module,
        list(changes.values()),
        is_leaf=lambda node: node is None,
    )
