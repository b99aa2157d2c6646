"""The fixed shapes of a search, and what a step of it costs."""

import dataclasses
import math
from typing import Any, TypeVar

import jax.numpy as jnp
from jaxtyping import Array

from bvpax.control import is_traced
from geodesics import _checks as checks
from geodesics._activations import ReLU
from geodesics._chunks import chunk_size, per_device, survey_size
from geodesics._direct.discrete import Path
from geodesics._direct.schemes import Euler, Gauss, RungeKutta4, Scheme
from geodesics._direct.sketch import sketch_rows
from geodesics._problem import Problem
from geodesics._steps import Steps

_Count = TypeVar("_Count", float, Array)

_USUAL_CAPACITY = 64
_LARGE_WORK = 4e-3
_SKETCH_ROWS = 512
# Fewer samples converge without a sketch, and its Gram matrix grows with the square of the width.
_FEWEST_SKETCHED, _WIDEST_SKETCHED = 64, 24
_WIDEST_POLISHED = 128  # beyond it a polish would need gigabytes, and hours to converge


@dataclasses.dataclass(frozen=True)
class Level:
    """A discretisation, and the sizes of the optimiser's arrays for it."""

    scheme: Scheme
    capacity: int
    matrix_size: int
    steps: Steps | None = None  # of a finite network. Otherwise the mesh follows its own error.
    bold: bool = False  # whether to precondition for a quick fall, and not for convergence
    rows: int = 0  # of the sketch that preconditions its settling, if there is one

    @classmethod
    def of_layers(cls, problem: Problem, steps: Steps) -> "Level":
        return cls(Euler(), steps.layers, problem.width * problem.columns, steps)

    def for_width(self, problem: Problem) -> "Level":
        return dataclasses.replace(self, matrix_size=problem.width * problem.columns)

    @property
    def size(self) -> int:
        return self.capacity * (self.scheme.degree + 1) * self.matrix_size

    @property
    def pairs(self) -> int:
        """The L-BFGS memory: as long as stays cheap to read at every iteration."""
        longest = 20 if self.bold else 30 if isinstance(self.scheme, RungeKutta4) else 50
        return min(max(4_000_000 // self.size, 10), longest)

    def fit(self, path: Path) -> Path:
        return path.resized(self.capacity, self.scheme.degree)

    def work(self, problem: Problem, intervals: _Count, settling: Any = False) -> _Count:
        """The cost of one iteration, in nominal seconds.

        Budgets count this and not the clock, so that a solve gives the same result every time.
        The constants are fitted to two cores of a recent x86 processor.
        """
        words = problem.dtype.itemsize / 4
        entries = problem.samples * problem.width
        velocity = 4e-6 + 3.7e-11 * words * entries * (48 + problem.width)
        memory = 5e-10 * words * self.pairs * self.size
        # A sketch is applied in every iteration, and its Gram matrix is formed in every fiftieth.
        sketch = 2e-6 + 7e-9 * words * self.capacity * (problem.width + 2)
        sketch = self.rows * (sketch + 4e-10 * words * intervals * self.matrix_size)
        return intervals * (self.scheme.evaluations * velocity) + memory + settling * sketch

    def typical_work(self, problem: Problem) -> float:
        return self.work(problem, self.capacity / (1 if self.steps else 2))

    def is_large(self, problem: Problem) -> bool:
        """Whether the search takes long enough to repay more compilation."""
        return self.typical_work(problem) > _LARGE_WORK

    def floats(self, problem: Problem) -> int:
        """About how many numbers the search holds at once, counting copies and the halved mesh."""
        samples = max(chunk_size(problem), per_device(problem, survey_size(problem)))
        saved = self.scheme.degree + 1 if isinstance(self.scheme, Gauss) else 0
        nodes = self.capacity * samples * problem.width
        sketch = 12 * self.capacity * self.rows * (problem.width + problem.columns)
        return (6 * self.pairs + 20) * self.size + sketch + (8 + 2 * saved) * nodes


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
