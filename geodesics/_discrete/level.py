"""A discretisation, the sizes of its arrays, and what a step on it costs."""

import dataclasses
from typing import Any, NamedTuple

from geodesics._discrete.passes import Path
from geodesics._discrete.preconditioner import CAUTIOUS, EAGER, Damping
from geodesics._discrete.schemes import Euler, Gauss, RungeKutta4, Scheme
from geodesics._model.chunks import chunk_size, per_device, subsample_size
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps

_LARGE_WORK = 4e-3


class Cost(NamedTuple):
    """Of one iteration, in nominal seconds."""

    per_interval: Any
    fixed: Any

    def of(self, intervals: Any) -> Any:
        return intervals * self.per_interval + self.fixed


@dataclasses.dataclass(frozen=True)
class Level:
    """A discretisation, and the sizes of the optimiser's arrays for it."""

    scheme: Scheme
    capacity: int
    matrix_size: int
    steps: Steps | None = None  # of a finite network. Otherwise the mesh follows its own error.
    damping: Damping = CAUTIOUS  # of the Kronecker-factored preconditioner
    rows: int = 0  # of a sketch that preconditions in its place

    @classmethod
    def of_layers(cls, problem: Problem, steps: Steps) -> "Level":
        return cls(Euler(), steps.layers, problem.width * problem.columns, steps)

    @property
    def size(self) -> int:
        return self.capacity * (self.scheme.degree + 1) * self.matrix_size

    @property
    def pairs(self) -> int:
        """The L-BFGS memory: as long as stays cheap to read at every iteration."""
        usual = 30 if isinstance(self.scheme, RungeKutta4) else 50
        return min(max(4_000_000 // self.size, 10), 20 if self.damping == EAGER else usual)

    def fit(self, path: Path) -> Path:
        return path.resized(self.capacity, self.scheme.degree)

    def cost(self, problem: Problem) -> Cost:
        """Budgets count this and not the clock, so that a solve gives the same result every time.

        The constants are fitted to two cores of a recent x86 processor.
        """
        words = problem.dtype.itemsize / 4
        entries = problem.samples * problem.width
        velocity = 4e-6 + 3.7e-11 * words * entries * (48 + problem.width)
        memory = 5e-10 * words * self.pairs * self.size
        # A sketch is applied in every iteration, and its Gram matrix is formed in every fiftieth.
        applying = self.rows * (2e-6 + 7e-9 * words * self.capacity * (problem.width + 2))
        forming = self.rows * 4e-10 * words * self.matrix_size
        return Cost(self.scheme.evaluations * velocity + forming, memory + applying)

    def work(self, problem: Problem, intervals: Any) -> Any:
        return self.cost(problem).of(intervals)

    def typical_work(self, problem: Problem) -> float:
        return self.work(problem, self.capacity / (1 if self.steps else 2))

    def is_large(self, problem: Problem) -> bool:
        """Whether the search takes long enough to repay more compilation."""
        return self.typical_work(problem) > _LARGE_WORK

    def floats(self, problem: Problem) -> int:
        """About how many numbers the search holds at once, counting copies and the halved mesh."""
        samples = max(chunk_size(problem), per_device(problem, subsample_size(problem)))
        saved = self.scheme.degree + 1 if isinstance(self.scheme, Gauss) else 0
        nodes = self.capacity * samples * problem.width
        sketch = 12 * self.capacity * self.rows * (problem.width + problem.columns)
        return (6 * self.pairs + 20) * self.size + sketch + (8 + 2 * saved) * nodes
