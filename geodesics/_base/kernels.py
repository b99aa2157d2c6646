"""Kernels for measurements, which on small arrays take far longer to compile than to run."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from solvekit import Optimise, kernel

# Entries. On a probe of this size, optimising costs a second and saves some 50 ms in each call.
_SMALL = 200_000
_USUAL_STEPS = 100


def entries(*trees: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(trees) if eqx.is_array(leaf))


def optimise_for(work: int) -> Optimise:
    """For a kernel that goes over so many entries."""
    return Optimise.NOT if work <= _SMALL else Optimise.QUICKLY


def sized_kernel[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """A `solvekit.kernel` that is optimised only for large arguments."""
    return kernel(function, lambda *given: optimise_for(entries(given)))


def flow_kernel[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """The same for one that integrates, and so goes over its arguments at each step."""
    return kernel(function, lambda *given: optimise_for(_USUAL_STEPS * entries(given)))
