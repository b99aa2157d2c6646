"""Tell a saddle from a minimum, and leave it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from geodesics._base.outcome import Reason
from geodesics._discrete.hessian import hessian, path_of
from geodesics._discrete.passes import Path, per_interval
from geodesics._model.problem import Problem
from geodesics._search import attempts, explore
from geodesics._search.state import Phase, Progress, Search
from solvekit import Eigenpair, least_eigenpair, replace, select

_ESCAPE = 0.1  # how far to move, relative to the weights
_MOST_ESCAPES = 4


def least_curvature(problem: Problem, smoothing: Array, path: Path) -> Eigenpair:
    shape, dtype = path.variables.shape, problem.dtype
    start = jax.random.normal(jax.random.key(0), shape, dtype) * per_interval(path.mesh.active)
    tol = 1e-5 if dtype == jnp.float64 else 1e-3
    return least_eigenpair(hessian(problem, smoothing, path), start, tol)


def is_downhill(curvature: Array, stationarity: Array) -> Bool[Array, ""]:
    """Along a symmetry the curvature is zero, but only to within the path's own error."""
    return curvature < -jnp.clip(30 * stationarity, 1e-4, 0.1)


def inspect(search: Search) -> Search:
    """End a search whose certified path is a minimum. From a saddle, begin another attempt."""
    assert search.verified
    problem, best, agenda = search.problem, search.best, search.agenda
    path = path_of(best.path.weights(problem.depth), problem.depth, best.path.degree == 0)
    curvature, _, direction = least_curvature(problem, best.smoothing, path)
    moved = Path(path.mesh, path.variables + _ESCAPE * path.size(problem.depth) * direction)
    setting = attempts.final_setting(problem)
    again = replace(
        search,
        phase=jnp.int32(Phase.EXPLORE),
        reason=jnp.int32(Reason.BUDGET),
        attempt=attempts.attempt_from(
            problem, search.plan.coarse, search.attempt.number + 1, setting
        ),
        # The way down may be the worse of two, so a fresh start follows it.
        agenda=agenda._replace(
            wanted=jnp.maximum(agenda.wanted, agenda.fresh + 1),
            cheap_work=2 * search.work + agenda.cheap_work,
            pruned=jnp.bool(False),
            escapes=agenda.escapes + 1,
        ),
        progress=Progress.none(search.tol),
        best=best._replace(score=jnp.full_like(best.score, jnp.inf)),
    )
    moved = attempts.for_level(moved, search.plan.coarse, problem.depth)
    again = replace(again, coarse=explore.begin(again, setting, moved))
    saddle = is_downhill(curvature, search.verified.certificate.stationarity)
    reason = jnp.where(saddle, Reason.SADDLE, search.reason).astype(jnp.int32)
    ended = replace(search, phase=jnp.int32(Phase.DONE), reason=reason)
    return select(saddle & (agenda.escapes < _MOST_ESCAPES) & ~search.exhausted, again, ended)
