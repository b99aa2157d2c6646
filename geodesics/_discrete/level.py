"""A discretisation, the sizes of its arrays, and what a step on it costs."""

import dataclasses
from typing import Any, TypeVar

from jaxtyping import Array

from geodesics._discrete.passes import Path
from geodesics._discrete.schemes import Euler, Gauss, RungeKutta4, Scheme
from geodesics._model.chunks import chunk_size, per_device, survey_size
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps

_Count = TypeVar("_Count", float, Array)

_LARGE_WORK = 4e-3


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
