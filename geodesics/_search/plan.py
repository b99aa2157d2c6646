"""The fixed shapes of a search, and what a step of it costs."""

import dataclasses
import math

import jax.numpy as jnp

from geodesics._base import checks
from geodesics._discrete.level import Level
from geodesics._discrete.schemes import Gauss, RungeKutta4
from geodesics._discrete.sketch import sketch_rows
from geodesics._model.activations import ReLU
from geodesics._model.chunks import per_device
from geodesics._model.problem import Problem
from solvekit import is_traced

_USUAL_CAPACITY = 64
_SKETCH_ROWS = 512
# Fewer samples converge without a sketch, and its Gram matrix grows with the square of the width.
_FEWEST_SKETCHED, _WIDEST_SKETCHED = 64, 24
_WIDEST_POLISHED = 128  # beyond it a polish would need gigabytes, and hours to converge


@dataclasses.dataclass(frozen=True)
class Plan:
    """A cheap level to explore on and, where a certificate is within reach, one to polish on."""

    coarse: Level
    fine: Level | None
    warm: bool  # whether the start is given. Unlike a random one, it may lie on a saddle.
    sharpens: bool = False  # whether settling narrows ReLU's rounded kink
    draft: bool = False  # whether a search of a larger problem will go on from this one

    @classmethod
    def choose(cls, problem: Problem, intervals: int | None, warm: bool = False) -> "Plan":
        if intervals is None:
            intervals = _USUAL_CAPACITY
            if not is_traced(problem.depth):
                needed = 16 * math.ceil((1.25 * float(problem.depth) + 12) / 16)
                # Spare capacity costs little in a narrow network, and saves compiling again.
                intervals = max(needed, _USUAL_CAPACITY if problem.width <= 16 else 32)
        else:
            intervals = checks.count("intervals", intervals, most=checks.MOST_STEPS)
        matrix_size = problem.width * problem.columns
        sketched = problem.samples >= _FEWEST_SKETCHED and problem.width <= _WIDEST_SKETCHED
        rows = sketched * sketch_rows(problem, _SKETCH_ROWS)
        coarse = Level(RungeKutta4(), intervals, matrix_size, rows=rows)
        if isinstance(problem.activation, ReLU) or problem.width > _WIDEST_POLISHED:
            return cls(coarse, None, warm)
        degree = 5 if problem.dtype == jnp.float64 else 3
        return cls(coarse, Level(Gauss(degree), intervals, matrix_size), warm)

    @property
    def last(self) -> Level:
        return self.fine or self.coarse

    def bytes(self, problem: Problem) -> int:
        """On each device."""
        levels = {self.coarse, self.last}
        searching = sum(level.floats(problem) for level in levels)
        # The result holds A and B on every interval, and a few more such arrays pass by.
        # Fitting B makes two more of it, and with ReLU there is a rounded A as well.
        arrays = 4 + isinstance(problem.activation, ReLU)
        entries = per_device(problem, problem.samples) * problem.width
        result = (arrays * self.last.capacity + 8) * entries
        return problem.dtype.itemsize * (searching + result)
