"""The host's driver: the same search, with a progress bar, a deadline and a checkpoint."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from geodesics._base.deadline import Deadline, OutOfTimeError
from geodesics._base.progress import Display
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic, trimmed
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.unchecked import Best, unchecked
from geodesics._search.method import Method, State
from geodesics._search.pace import NEGLIGIBLE_WORK, Pace

if TYPE_CHECKING:
    from geodesics._search.checkpoint import Checkpoint

# Is shown the best path so far, and whether long work is about to begin that cannot improve it.
Keeper = Callable[[Best | Geodesic, bool], None]

_ROUND_SECONDS = 0.5  # of compiled work between looks at the clock and the keyboard


def drive(
    method: Method[State],
    begin: Callable[[], State],
    problem: Problem,
    tol: float,
    deadline: Deadline,
    progress: bool | None,
    refine: Callable[[Geodesic], Geodesic] | None = None,
    checkpoint: "Checkpoint | None" = None,
    keep: Keeper = lambda *_: None,
) -> Geodesic:
    """Run the search that `begin` makes, and then `refine` its result if there is still time.

    Work that would not end in time is left out, even if that is the certificate.
    """
    display = Display(progress)
    pace = Pace(problem, deadline, display)
    with display.bar:
        display.show("compiling", 0)
        search = checkpoint.resumed(method, begin()) if checkpoint else begin()
        found = _searched(method, search, pace, checkpoint, keep)
        if isinstance(found, Best):
            return trimmed(unchecked(problem, found, tol, pace.reason))

        if refine and not (pace.over() or found.outcome.failed):
            keep(found, False)
            display.show("solving for A and B", 0.9)
            found = refine(found)
        size = int(np.count_nonzero(found.weights.lengths)), found.finite
        keep(found, pace.checking(*size) > NEGLIGIBLE_WORK)
        display.show("fitting the momenta", 0.95)
        with contextlib.suppress(OutOfTimeError):
            pace.require_pass(pace.checking(*size) / 2, *size)  # the fit measures half as much
            pieces = pace.pieces(*size, "fitting the momenta")
            found = with_fitted_momenta(found, pace.fitting(), pieces)
        return trimmed(found)


def _searched(
    method: Method[State], search: State, pace: Pace, checkpoint: "Checkpoint | None", keep: Keeper
) -> Geodesic | Best:
    stopping = False
    try:
        while True:
            best, certifying = method.best(search), method.certifying(search)
            size = int(best.path.mesh.count), best.finite
            keep(best, certifying and pace.checking(*size) > NEGLIGIBLE_WORK)
            if certifying:
                pace.require_pass(pace.checking(*size), *size)
            if method.done(search):
                return method.finish(search)

            left = pace.searching(*size)
            if left <= 0 and not stopping:
                if checkpoint:  # what follows is only a quick way to an answer
                    checkpoint.offer(method, search, urgent=True)
                search, stopping, checkpoint = method.stopped(search, pace.reason), True, None
                continue
            if math.isfinite(left) and not (checkpoint or stopping):  # a later run may have time
                search = method.paced(search, pace.speed * left)
            if certifying and (pieces := pace.pieces(*size, "certifying")):
                search = method.certified(search, pieces)
            else:
                pace.require(0 if certifying else method.step_work(search))
                seconds = min(max(left, 0.01), _ROUND_SECONDS)
                search, pace.speed = _round(method, search, pace.speed, seconds)
            if not stopping and method.cramped(search):
                search = method.enlarged(search)
                if checkpoint:
                    checkpoint.enlargements += 1
            if checkpoint:
                checkpoint.offer(method, search)
            pace.display.show(*method.status(search))
    except OutOfTimeError:
        if checkpoint:
            checkpoint.offer(method, search, urgent=True)
        return method.best(search)


def _round(
    method: Method[State], search: State, speed: float, seconds: float
) -> tuple[State, float]:
    """Advance for a moment, and update the estimate of this machine's speed."""
    cost, before = method.evaluation_work(search), time.monotonic()
    spent = method.evaluations(search)
    search = method.advance(search, math.ceil(min(seconds * speed / cost, 5000)))
    measured = (method.evaluations(search) - spent) * cost / (time.monotonic() - before)
    # A round that compiled says little, so one round can move the estimate only so far.
    return search, speed * min(max(measured / speed, 0.5), 2) ** 0.2
