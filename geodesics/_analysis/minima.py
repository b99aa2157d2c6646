"""The distinct local minima that different starts lead to."""

import operator
import warnings

import jax
from jaxtyping import PRNGKeyArray

from geodesics._analysis.curvature import curvature
from geodesics._base import checks
from geodesics._base.deadline import deadline_in
from geodesics._base.outcome import Reason
from geodesics._base.progress import tracked
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._search.direct import Direct
from geodesics._search.host import drive
from geodesics._search.solve import solve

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
        searches = method.lone_searches(problem, best.weights, starts, tol, key)
        for begin in tracked(searches, "starts", progress):
            if deadline.interrupt:
                break
            found.append(drive(method, begin, problem, tol, deadline, False))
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
