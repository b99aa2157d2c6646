"""Helpers for pytrees and branches that behave the same on the host, under jit and under vmap."""

import copy
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Int

from solvekit._numpy import is_traced, namespace


def when[State](condition: ArrayLike, update: Callable[[State], State], state: State) -> State:
    """`update(state)` if the condition holds, and `state` otherwise."""
    if not is_traced(condition):
        return update(state) if condition else state
    # Under vmap, `cond` always runs both branches; a loop is skipped when no member needs it.
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.bool(False), update(carry[1])),
        (jnp.asarray(condition), state),
    )[1]


def repeat[State](
    condition: Callable[[State], ArrayLike], update: Callable[[State], State], state: State
) -> State:
    """`update` the state while the condition holds. On the host, the loop is not compiled."""
    if is_traced(state):
        return lax.while_loop(condition, update, state)
    while condition(state):
        state = update(state)
    return state


def select[State](condition: ArrayLike, if_true: State, if_false: State) -> State:
    """`jnp.where` for whole pytrees. One of NumPy's booleans or Python's just picks a side."""
    if isinstance(condition, bool | np.bool_):
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


type Lazy[State] = State | Callable[[], State]


def first[State](*cases: tuple[ArrayLike, Lazy[State]], otherwise: Lazy[State]) -> State:
    """The value of the first case whose condition holds.

    A value may be a function that gives it. The host calls only the one that it picks.
    """
    if not cases:
        return cast(State, otherwise() if callable(otherwise) else otherwise)
    (condition, value), *rest = cases
    if isinstance(condition, bool | np.bool_):
        return first(otherwise=value) if condition else first(*rest, otherwise=otherwise)
    return select(condition, first(otherwise=value), first(*rest, otherwise=otherwise))


def frozen[State](tree: State) -> State:
    """With no derivatives. Concrete values stay concrete, since they may set shapes."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


def with_dtype[State](tree: State, dtype: DTypeLike) -> State:
    """Its arrays of real numbers in another precision."""
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree)


def replace[Module](module: Module, **changes: Any) -> Module:
    """A copy of a module with some fields changed, without running its `__init__`."""
    changed = copy.copy(module)
    for name, value in changes.items():
        getattr(module, name)  # raises for a field that it does not have
        object.__setattr__(changed, name, value)
    return changed


def typed_like[State](like: State, tree: State) -> State:
    """With the dtypes of `like`, as a loop's state must keep them."""

    def typed(old: Any, new: Any) -> Any:
        if type(new) is old.dtype.type:  # as most are, on the host
            return new
        return namespace(old, new).asarray(new, old.dtype)[()]

    return jax.tree.map(typed, like, tree)


def choose(*cases: tuple[ArrayLike, ArrayLike], otherwise: ArrayLike) -> Int[Array, ""]:
    """The code of the first case whose condition holds."""
    return first(*((test, jnp.int32(code)) for test, code in cases), otherwise=jnp.int32(otherwise))
