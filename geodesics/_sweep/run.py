"""`sweep`: check the arguments, run what is missing, and show how far it is."""

import contextlib
import datetime
import operator
import time
from os import PathLike
from typing import Any

import jax.numpy as jnp
import xarray as xr
from jaxtyping import ArrayLike

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._base.interrupts import Interrupt, deferred_interrupt
from geodesics._base.progress import Display
from geodesics._base.shards import digest
from geodesics._model.problem import Problem
from geodesics._search.direct import Direct
from geodesics._search.layers import Layers
from geodesics._search.settings import settings_of
from geodesics._sweep.batch import Study
from geodesics._sweep.dataset import dataset_of
from geodesics._sweep.folder import opened
from geodesics._sweep.grid import Grid, Job
from geodesics._sweep.measures import Rows
from geodesics._sweep.schedule import Schedule
from geodesics._sweep.workers import Cluster, ThisProcess
from solvekit import is_traced, tracing

Values = ArrayLike | list | tuple | range | None

_ATTEMPT_COST = 0.2  # of a neighbour's attempt, in a point's own searches, to estimate the time


def sweep(
    problem: Problem,
    *,
    depth: Values = None,
    weight_decay: Values = None,
    width: Values = None,
    seed: Values = None,
    held_out: tuple[Any, Any] | None = None,
    method: Direct | Layers | None = None,
    tol: float | None = None,
    warm_start: bool = True,
    keep_paths: bool = False,
    folder: str | PathLike[str] | None = None,
    client: Any = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Solve a problem at every point of a grid, and tabulate the results.

    Each point gets the search of `solve(..., key=jax.random.key(seed))`. A point that fails is
    recorded as such. Ctrl-C returns the points so far, with the outcome "missing" for the others.

    Args:
        depth, weight_decay, width, seed: a list makes a dimension of the dataset. By default they
            are the problem's own, and seed 0.
        held_out: inputs and targets for `test_error`.
        method, tol: as in `solve`; the method is `Direct` or `Layers`.
        warm_start: whether each point then also starts from its two neighbours in depth, and keeps
            the best.
        keep_paths: whether to include the weights and the data, for `geodesic_at`.
        folder: where to store points as they end. The same call then does only what is missing.
        client: a `dask.distributed.Client`, whose workers do the solving.
        batch_size: the most points to run at once in a process. By default it suits the devices.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"sweep takes a Problem(inputs, targets), not {type(problem).__name__}.")
    if is_traced(problem) or tracing():
        raise ValueError("sweep needs the host. Under jit, vmap or grad, map `solve` instead.")
    if problem.shards:
        raise ValueError("A sweep spreads its points over the devices. Do not shard its problem.")
    if not isinstance(method := method or Direct(), Direct | Layers):
        raise TypeError(f"A sweep's method must be Direct() or Layers(...), not {method!r}.")
    if batch_size is not None and operator.index(batch_size) < 1:
        raise ValueError(f"batch_size must be 1 or more, not {batch_size}.")
    if client is not None and not hasattr(client, "submit"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}.")
    grid = Grid.of(problem, depth=depth, weight_decay=weight_decay, width=width, seed=seed)
    tol = checks.tolerance(tol, problem.dtype)
    study = Study(problem, None if held_out is None else _held_out(problem, *held_out), method, tol)
    deepest = max(grid.points)
    if isinstance(method, Layers):
        method.check(study.problem_at(deepest))
    settings = settings_of(problem, study.search_at(deepest), tol) | grid.values
    settings |= {
        "held_out": study.held_out and digest(study.held_out),
        "warm_start": bool(warm_start),
    }

    with opened(folder, settings) as store:
        schedule = Schedule(study, grid, store, warm_start)
        complete = _completed(schedule, client, batch_size, Display(progress))
        dataset = dataset_of(schedule, keep_paths)
    return dataset.assign_attrs(complete=int(complete))


def _held_out(problem: Problem, inputs: Any, targets: Any) -> Rows:
    classify = problem.loss == "cross_entropy"
    try:
        inputs, rows = checks.data(inputs, targets, classify)
    except ValueError as error:
        raise ValueError(f"In held_out, {error}") from None
    if classify and jnp.size(jnp.asarray(targets)) == len(rows):  # the last classes may be absent
        rows = jnp.pad(rows, ((0, 0), (0, max(problem.targets.shape[1] - rows.shape[1], 0))))
    given, needed = (
        (x.shape[1], y.shape[1]) for x, y in [(inputs, rows), (problem.inputs, problem.targets)]
    )
    if given != needed:
        raise ValueError(
            f"held_out has {given[0]} inputs and {given[1]} outputs or classes, but the problem "
            f"has {needed[0]} and {needed[1]}."
        )
    inputs, rows = (
        checked_array("held_out", x, problem.dtype, samples=True) for x in (inputs, rows)
    )
    return inputs, rows


class _InterruptedError(Exception):
    pass


class _Watch:
    """Shows the jobs done and the time left, and notices Ctrl-C."""

    def __init__(self, display: Display, interrupt: Interrupt) -> None:
        self.display, self.interrupt, self.began = display, interrupt, time.monotonic()
        self.worked = 0.0  # in this run, in points
        self.begin("points", 0, 1, 1, 0)

    def begin(self, what: str, done: int, total: int, cost: float, later: float) -> None:
        self.what, self.done, self.total, self.cost, self.later = what, done, total, cost, later

    def count(self) -> None:
        self.done, self.worked = self.done + 1, self.worked + self.cost

    def __call__(self) -> None:
        text = f"{self.done} of {self.total} {self.what}"
        if self.worked:
            left = (self.total - self.done) * self.cost + self.later
            seconds = round((time.monotonic() - self.began) * left / self.worked)
            text += f", about {datetime.timedelta(seconds=seconds)} left"
        self.display.show(text, self.done / self.total)
        if self.interrupt:
            raise _InterruptedError


def _completed(schedule: Schedule, client: Any, batch_size: int | None, display: Display) -> bool:
    if all(map(schedule.record, schedule.own + schedule.attempts())):
        return True
    with deferred_interrupt() as interrupt, display.bar, contextlib.suppress(_InterruptedError):
        watch = _Watch(display, interrupt)

        def begin(what: str, jobs: list[Job], cost: float, later: list[Job]) -> list[Job]:
            done = sum(schedule.record(job) is not None for job in jobs)
            watch.begin(what, done, len(jobs), cost, _ATTEMPT_COST * len(later))
            return jobs

        def run(jobs: list[Job]) -> None:
            for _ in schedule.run(jobs, workers, sizes):
                watch.count()

        begin("points", schedule.own, 1, schedule.attempts())
        study = schedule.study
        workers = ThisProcess(study, watch) if client is None else Cluster(study, watch, client)
        sizes = schedule.sizes(workers, batch_size)
        run(schedule.own)
        run(begin("starts from neighbours", schedule.attempts(), _ATTEMPT_COST, []))
        return True
    return False
