"""The distinct local minima that different starts lead to."""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from geodesics._analysis.curvature import curvature
from geodesics._base import checks
from geodesics._base.deadline import deadline_in
from geodesics._base.outcome import Reason
from geodesics._base.progress import Display, tracked
from geodesics._model.collapse import live_directions
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._search import policy
from geodesics._search.direct import Direct
from geodesics._search.host import drive
from geodesics._search.method import Run
from geodesics._search.minimisation import Minimisation
from geodesics._search.pace import Pace
from geodesics._search.record import Origin
from geodesics._search.solve import solve
from geodesics._search.starts import Given
from solvekit import replace

_SAME_IF_APPROXIMATE = 5e-3  # in J; ReLU's smoothing alone leaves differences of a tenth of this


def minima(
    problem: Problem,
    starts: int = 8,
    *,
    method: Direct | None = None,
    tol: float | None = None,
    key: PRNGKeyArray | None = None,
    progress: bool | None = None,
) -> list[Geodesic]:
    """Follow each of several starts to its own end, and list what they find from the best down.

    Beside the random starts, it tries `solve` itself, zero weights, and the best path with one
    direction of its bottleneck after another removed. Paths with the same J, such as those that
    differ by a permutation of the neurons, count as one. Saddles are left out. Each start costs up
    to a whole solve; Ctrl-C returns those found so far, with a warning.
    """
    if operator.index(starts) < 0:
        raise ValueError(f"starts must be 0 or more, not {starts}.")
    method, key = method or Direct(), jax.random.key(0) if key is None else key
    with deadline_in(None) as deadline:
        best = solve(problem, method=method, tol=tol, key=key, progress=progress)
        tol, found = checks.tolerance(tol, problem.dtype), [best]
        runs = _single_attempts(problem, method, best, starts, tol, key)
        for run in tracked(runs, "starts", progress):
            if deadline.interrupt:
                break
            found.append(drive(run(), tol, Pace(problem, deadline, Display(False))))
    if deadline.interrupt:
        warnings.warn("Interrupted: these are only the minima found so far.", stacklevel=2)

    distinct: list[Geodesic] = []
    usable = [g for g in found if not g.outcome.failed and g.outcome.code != Reason.INTERRUPTED]
    # Certified paths come first, so that they stand for any rougher copies of themselves.
    for path in sorted(usable or [best], key=lambda g: (not g.certified, float(g.objective))):
        margin = max(10 * tol**2, 1e-3 * tol) + 2 * path.certificate.objective_error
        margin += 0 if path.certified else _SAME_IF_APPROXIMATE
        known = any(abs(path.objective - g.objective) <= margin * g.objective for g in distinct)
        if not known and not (path.certified and curvature(path).is_saddle):
            distinct.append(path)
    return sorted(distinct, key=lambda g: float(g.objective))


def _single_attempts(
    problem: Problem, method: Direct, best: Geodesic, starts: int, tol: float, key: PRNGKeyArray
) -> Sequence[Callable[[], Run]]:
    """From random starts, from zero, and from `best` at lower ranks."""
    plan, request = method.plan(problem), method.request(problem, tol, warm=False)
    run = Minimisation.blank(plan, problem, request._replace(single=True), key)
    facts, record = run.facts, run.record._replace(best=run.record.best._replace(score=np.inf))
    pruning = replace(
        run, best_path=Given.of(best.model, problem).on(problem, plan.first, plan.last)
    )
    with np.errstate(all="ignore"):
        records = [policy.random_start(facts, record, np.int32(k)) for k in range(starts)]
        records.append(policy.attempting(facts, record, Origin.ZERO, facts.setting))
    ranks = range(2, int(live_directions(problem, best.weights)) + 1)
    return [partial(run.ordered, each) for each in records] + [
        partial(pruning.ordered, policy.pruning(facts, record, rank)) for rank in ranks
    ]
