"""Small arithmetic that runs in NumPy on the host, where JAX would compile every operation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def on_host[Tree](tree: Tree) -> Tree:
    """With NumPy's arrays and scalars, unless it is traced."""
    return tree if is_traced(tree) else jax.tree.map(lambda leaf: np.asarray(leaf)[()], tree)


def on_device[Tree](tree: Tree) -> Tree:
    """With JAX's arrays. Those that it has already stay where they are."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else jax.device_put(x), tree)


def namespace(*values: Any) -> Any:
    """`numpy` if that is where the arrays among the values come from, and otherwise `jax.numpy`."""
    found = jnp
    for value in values:
        if isinstance(value, np.ndarray | np.generic):
            found = np
        elif isinstance(value, jax.Array):
            return jnp
    return found


class _Dispatcher:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        def dispatched(*args: Any, **options: Any) -> Any:
            return getattr(namespace(*args), name)(*args, **options)

        return vars(self).setdefault(name, dispatched)


xp = _Dispatcher()  # `xp.where(...)` is that of its arguments' `namespace`
