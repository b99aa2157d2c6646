"""The points of a sweep, and the jobs that are done for them."""

import dataclasses
import itertools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from geodesics._base import checks
from geodesics._model.problem import Problem

AXES = "depth", "weight_decay", "width", "seed"
_MOST_POINTS = 10**6

Start = Literal["alone", "shallower", "deeper"]


class Point(NamedTuple):
    depth: float
    weight_decay: float
    width: int
    seed: int


class Job(NamedTuple):
    """A point's own search, or one attempt from the path of a neighbour in depth."""

    point: Point
    start: Start = "alone"


@dataclasses.dataclass(frozen=True)
class Grid:
    values: dict[str, list]  # of each axis, in the order given
    dimensions: tuple[str, ...]  # the axes that were given as sequences

    @classmethod
    def of(cls, problem: Problem, **given: Any) -> "Grid":
        # As printed, so that the label 0.01 finds a float32 problem's own weight decay.
        own = float(str(problem.depth)), float(str(problem.weight_decay)), problem.width, 0
        values = {
            name: _axis(problem, name, default if given[name] is None else given[name])
            for name, default in zip(AXES, own, strict=True)
        }
        if (size := math.prod(map(len, values.values()))) > _MOST_POINTS:
            raise ValueError(f"This grid has {size:,} points. Split it into sweeps of a million.")
        return cls(values, tuple(name for name in AXES if np.ndim(given[name])))

    @property
    def points(self) -> list[Point]:
        return list(itertools.starmap(Point, itertools.product(*self.values.values())))

    def neighbour(self, job: Job) -> Point | None:
        """The point whose path the job starts from."""
        depths = sorted(self.values["depth"], reverse=job.start == "deeper")
        index = depths.index(job.point.depth)
        return job.point._replace(depth=depths[index - 1]) if index else None

    def exchanges(self, point: Point) -> list[Job]:
        jobs = Job(point, "shallower"), Job(point, "deeper")
        return [job for job in jobs if self.neighbour(job)]


def _axis(problem: Problem, name: str, given: Any) -> list:
    array = np.asarray(given)
    if array.ndim > 1 or array.size == 0 or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a number or a list of numbers, not {given!r}.")
    values = array.ravel().tolist()
    if name in ("depth", "weight_decay"):
        values = [float(str(value)) for value in array.ravel()]
        for value in values:
            checks.positive(name, value, problem.dtype)
    elif not all(0 <= value < 2**32 and value % 1 == 0 for value in values):
        raise ValueError(f"Each {name} must be a whole number from 0 to 2³² − 1, not {given!r}.")
    else:
        values = list(map(int, values))
    if name == "width":
        checks.width(int(min(values)), problem.inputs.shape[1], problem.targets.shape[1])
    if len(set(values)) < len(values):
        raise ValueError(
            f"{name} lists a value twice, so its labels would be ambiguous: {given!r}."
        )
    return values
