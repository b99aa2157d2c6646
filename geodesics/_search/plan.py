"""The shapes of a search: its levels, and the smaller problem on which a large one is drafted."""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp

from geodesics._base import checks
from geodesics._discrete.level import Level
from geodesics._discrete.preconditioner import CAUTIOUS, EAGER
from geodesics._discrete.schemes import Gauss, RungeKutta4
from geodesics._discrete.sketch import sketch_rows
from geodesics._model.activations import NAMED, ReLU
from geodesics._model.chunks import per_device, subsample
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps
from solvekit import is_traced, with_dtype

_USUAL_CAPACITY, _MOST_CAPACITY = 64, 256
_SKETCH_ROWS = 512
# Fewer samples converge without a sketch, and its Gram matrix grows with the square of the width.
_FEWEST_SKETCHED, _WIDEST_SKETCHED = 64, 24
_WIDEST_POLISHED = 128  # beyond it a polish would need gigabytes, and hours to converge
_LEAST_SAVING = 1.7  # for a draft to repay its compilation
_NARROWEST_DRAFT = 32
_NEURONS_PER_COLUMN = 2  # of the data. ReLU needs two for a number that may have either sign.


@dataclasses.dataclass(frozen=True)
class Plan:
    """The levels to explore on, to settle on and, if a certificate is within reach, to polish on.

    They have one capacity. Between stages, paths are kept in the shapes of the last level.
    """

    levels: tuple[Level, ...]
    grows: bool = False  # whether the host may enlarge it

    @classmethod
    def continuous(cls, problem: Problem, intervals: int | None) -> "Plan":
        capacity = (
            checks.count("intervals", intervals, most=checks.MOST_STEPS)
            if intervals
            else _capacity(problem)
        )
        coarse = Level(RungeKutta4(), capacity, problem.width * problem.columns)
        sketched = problem.samples >= _FEWEST_SKETCHED and problem.width <= _WIDEST_SKETCHED
        levels = (
            coarse,
            dataclasses.replace(coarse, rows=sketched * sketch_rows(problem, _SKETCH_ROWS)),
        )
        if not isinstance(problem.activation, ReLU) and problem.width <= _WIDEST_POLISHED:
            scheme = Gauss(5 if problem.dtype == jnp.float64 else 3)
            levels += (dataclasses.replace(coarse, scheme=scheme),)
        return cls(levels, grows=intervals is None)

    @classmethod
    def finite(cls, problem: Problem, steps: Steps) -> "Plan":
        return cls((Level.of_layers(problem, steps),) * 2)

    @property
    def first(self) -> Level:
        return self.levels[0]

    @property
    def last(self) -> Level:
        return self.levels[-1]

    @property
    def polishes(self) -> bool:
        return len(self.levels) > 2

    def holding(self, intervals: int) -> "Plan":
        """With its capacity doubled until so many fit, as far as it may grow."""
        capacity = self.last.capacity
        while self.grows and capacity < min(intervals, _MOST_CAPACITY):
            capacity *= 2
        levels = tuple(dataclasses.replace(level, capacity=capacity) for level in self.levels)
        return Plan(levels, self.grows)

    def draft(self, problem: Problem) -> "Plan | None":
        """For `reduced(problem)`, if exploring that saves time."""
        if not self.first.is_large(problem):
            return None
        small = eqx.filter_eval_shape(reduced, problem)
        spare = small.width >= _NEURONS_PER_COLUMN * small.data_width
        changes = {"matrix_size": small.width * small.columns}
        level = dataclasses.replace(self.first, **changes)
        if self.first.typical_work(problem) <= _LEAST_SAVING * level.typical_work(small):
            return None
        changes["damping"] = EAGER if spare else CAUTIOUS
        return Plan(tuple(dataclasses.replace(level, **changes) for level in self.levels[:2]))

    def bytes(self, problem: Problem) -> int:
        """On each device."""
        searching = sum(level.floats(problem) for level in set(self.levels[1:]))
        # The result holds A and B on every interval, and a few more such arrays pass by.
        # Fitting B makes two more of it, and with ReLU there is a rounded A as well.
        arrays = 4 + isinstance(problem.activation, ReLU)
        entries = per_device(problem, problem.samples) * problem.width
        result = (arrays * self.last.capacity + 8) * entries
        return problem.dtype.itemsize * (searching + result)


def _capacity(problem: Problem) -> int:
    if is_traced(problem.depth):
        return _USUAL_CAPACITY
    needed = 16 * math.ceil((1.25 * float(problem.depth) + 12) / 16)
    # Spare capacity costs little in a narrow network, and saves compiling again.
    return max(needed, _USUAL_CAPACITY if problem.width <= 16 else 32)


def reduced(problem: Problem) -> Problem:
    """Fewer neurons, fewer samples and single precision.

    The early work finds which directions to carry, and that needs none of them in full.
    """
    enough = 16 * math.ceil(_NEURONS_PER_COLUMN * problem.data_width / 16)
    small = subsample(problem).narrowed(min(problem.width, max(enough, _NARROWEST_DRAFT)))
    # A user's activation may insist on double precision.
    return with_dtype(small, jnp.float32) if type(problem.activation) in NAMED.values() else small
