"""The host's driver, with a progress bar, a deadline, a checkpoint and someone who watches."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from geodesics._base.deadline import OutOfTimeError
from geodesics._result.geodesic import Geodesic, trimmed
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.unchecked import Best, unchecked
from geodesics._search.checkpoint import Checkpoint
from geodesics._search.method import Run, Status
from geodesics._search.pace import NEGLIGIBLE_WORK, Pace
from geodesics._search.record import Phase

# Is shown the best path so far, and whether long work is about to begin that cannot improve it.
Keeper = Callable[[Best | Geodesic, bool], None]
# Is shown the run before each round, and says whether to stop it.
Watcher = Callable[[Run], object]

_ROUND_SECONDS = 0.5  # of compiled work between looks at the clock and the keyboard
_LONGEST_ROUND = 5000  # evaluations


def drive(
    run: Run,
    tol: float,
    pace: Pace,
    refine: Callable[[Geodesic], Geodesic] | None = None,
    checkpoint: Checkpoint | None = None,
    keep: Keeper | None = None,
    watch: Watcher | None = None,
) -> Geodesic:
    """Finish the run, and then `refine` its result if there is still time.

    Work that would not end in time is left out, even if that is the certificate.
    """
    run = searched(run, pace, checkpoint, keep, watch)
    if run.status().phase != Phase.DONE:
        return trimmed(unchecked(pace.problem, run.best(), tol, pace.reason))

    found, keep = run.result(), keep or (lambda *_: None)
    del run  # with its own hold on the large arrays
    if refine and not (pace.over() or found.outcome.failed):
        keep(found, False)
        pace.display.show("solving for A and B", 0.9)
        found = refine(found)
    size = int(np.count_nonzero(found.weights.lengths)), found.finite
    keep(found, pace.checking(*size) > NEGLIGIBLE_WORK)
    pace.display.show("fitting the momenta", 0.95)
    with contextlib.suppress(OutOfTimeError):
        pace.require_pass(pace.checking(*size) / 2, *size)  # the fit measures half as much
        pieces = pace.pieces(*size, "fitting the momenta")
        found = with_fitted_momenta(found, pace.fitting(), pieces)
    return trimmed(found)


def searched(
    run: Run,
    pace: Pace,
    checkpoint: Checkpoint | None = None,
    keep: Keeper | None = None,
    watch: Watcher | None = None,
) -> Run:
    """The run when it is done, or when there is no time for more."""
    stopping = False
    with contextlib.suppress(OutOfTimeError):
        while True:
            status = run.status()
            pace.display.show(status.text, status.share)
            if watch and watch(run):
                pace.stopped = True
            if status.phase == Phase.DONE:
                return run
            certifying, checking = status.phase == Phase.CERTIFY, pace.checking(*status.size)
            if keep:
                keep(run.best(), certifying and checking > NEGLIGIBLE_WORK)

            left = pace.searching(*status.size)
            if left <= 0 and not stopping:
                if checkpoint:  # what follows is only a quick way to an answer
                    checkpoint.offer(run, urgent=True)
                run, stopping, checkpoint = run.stopped(pace.reason), True, None
            elif certifying:
                pace.require_pass(checking, *status.size)
                run = run.certified(pace.pieces(*status.size, "certifying"))
            else:
                pace.require(status.step_work)
                # With a checkpoint, a later run has time for what this one leaves.
                if math.isfinite(left) and not (checkpoint or stopping):
                    run = run.paced(pace.speed * left)
                run = _round(run, status, pace, min(max(left, 0.01), _ROUND_SECONDS))
            if checkpoint:
                checkpoint.offer(run)
    if checkpoint:
        checkpoint.offer(run, urgent=True)
    return run


def _round(run: Run, status: Status, pace: Pace, seconds: float) -> Run:
    """Advance for a moment, and update the estimate of this machine's speed."""
    cost, before = status.evaluation_work, pace.deadline.worked()
    run = run.advanced(math.ceil(min(seconds * pace.speed / cost, _LONGEST_ROUND)))
    work = (run.status().evaluations - status.evaluations) * cost
    measured = work / max(pace.deadline.worked() - before, 1e-6)
    # Rounds differ, so one can move the estimate only so far.
    pace.speed *= min(max(measured / pace.speed, 0.5), 2) ** 0.2
    return run
