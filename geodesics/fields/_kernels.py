"""Compile what is done with a field at each of many points."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array

from geodesics._base.kernels import entries, optimise_for
from solvekit import Optimise, kernel


def _optimise(field: Callable, points: Array, *_: Any) -> Optimise:
    return optimise_for(points.size + entries(field) * math.prod(points.shape[:-1]))


def pointwise_kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a function of a field, of points (*n, d), and of anything else."""
    compiled = kernel(function, _optimise)

    def called(field: Any, points: Array, *others: Any) -> Array:
        # A plain function may read variables that have changed, so no earlier program can serve it.
        field = field if isinstance(field, eqx.Module) else functools.partial(field)
        return compiled(field, points, *others)

    return called
