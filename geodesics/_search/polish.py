"""The fine level: descend and remesh until the certificate should pass, then ask for it."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from geodesics._base.outcome import Reason
from geodesics._discrete.passes import Path
from geodesics._discrete.refinement import demand
from geodesics._model.chunks import gathered
from geodesics._result.certificate import Certificate
from geodesics._result.layer_certificate import verify_layers
from geodesics._result.path_certificate import verify
from geodesics._search.attempts import final_setting
from geodesics._search.stage import Stage
from geodesics._search.state import Phase, Progress, Search
from solvekit import choose, kernel, replace, select, when

_STAGE_EVALUATIONS = 600
_FIRST_TARGET = 3e-4  # enough to see what mesh the path needs
FIRST_GOAL, _TIGHTEST_GOAL = 0.2, 1e-3  # as shares of the tolerance


def begin(search: Search, path: Path, target: Array) -> Stage:
    level = search.plan.last
    left = search.budget - search.work
    limit = search.affordable(level, path.mesh.count, left, _STAGE_EVALUATIONS)
    return Stage.begin(search.problem, level, final_setting(search.problem), path, limit, target)


def polish(search: Search, evaluations: Array) -> Search:
    search = when(search.phase == Phase.PROMOTE, _promote, search)
    assert search.fine is not None
    stage = search.fine.run(search.problem, evaluations, search.stage_key())
    return when(stage.finished, _review, replace(search, fine=stage))


def _promote(search: Search) -> Search:
    stage = begin(search, search.best.path, jnp.maximum(search.goal, _FIRST_TARGET))
    phase = jnp.int32(Phase.POLISH)
    return replace(search, phase=phase, fine=stage, progress=Progress.none(search.tol))


def _review(search: Search) -> Search:
    problem, stage, goal = search.problem, search.fine, search.goal
    assert stage is not None
    mesh = stage.mesh
    seen = stage.inspected(problem)
    candidate, errors = search.judged(stage, seen), seen.errors
    progress = search.progress.after(candidate.score, stage.gradient, search.resolution)
    search = replace(
        search.after_stage(stage, search.plan.last),
        best=select(candidate.succeeds(search.best), candidate, search.best),
        progress=progress._replace(idle=jnp.where(stage.converged, 0, progress.idle)),
    )

    states_goal = jnp.maximum(goal / problem.amplification(), 3 * search.resolution * mesh.count)
    resolved = (jnp.linalg.norm(errors.weights) <= goal) & (jnp.sum(errors.states) <= states_goal)
    last_mesh = resolved | (mesh.count == mesh.capacity)
    converged = stage.gradient <= goal
    stalled = (search.progress.idle >= 2) | (stage.descent.stuck & last_mesh)
    over = search.stopping | search.exhausted | stalled | (converged & last_mesh)
    reason = choose(
        (search.stopping, search.reason),
        (converged & resolved, Reason.CERTIFIED),
        (converged & last_mesh, Reason.MESH_FULL),
        (stalled, search.stall_reason),
        otherwise=Reason.BUDGET,
    )

    wanted = demand(errors, mesh, stage.scheme, problem.depth, goal / 2, states_goal / 2)
    # Every new mesh is larger, so remeshing comes to an end.
    wanted *= jnp.maximum(1.1 * mesh.count.astype(goal.dtype) / jnp.sum(wanted), 1)
    refined = stage.path.onto(mesh.equidistribute(wanted, mesh.capacity), stage.path.degree)
    return replace(
        search,
        phase=choose((over, Phase.CERTIFY), otherwise=Phase.POLISH),
        reason=reason,
        fine=begin(search, select(last_mesh, stage.path, refined), goal),
    )


def certify(search: Search, gather: Callable = gathered) -> Search:
    problem, best = search.problem, search.best
    weights = best.path.weights(problem.depth)
    # A tighter goal tightens the integration too, in case its own error was what failed.
    expected = jnp.maximum(best.error, search.goal / FIRST_GOAL)
    if search.plan.coarse.steps:
        verified = verify_layers(problem, weights, best.objective, best.smoothing, search.tol)
    else:
        given = best.objective, best.smoothing, expected, search.tol
        verified = verify(problem, weights, *given, gather)
    return replace(_judged(search, verified.objective, verified.certificate), verified=verified)


@kernel
def _judged(search: Search, objective: Array, certificate: Certificate) -> Search:
    """End the search, unless the mesh's own estimates were hopeful and a tighter goal may do."""
    missed = ~certificate.passed & (search.reason == Reason.CERTIFIED)
    again = missed & (search.goal > _TIGHTEST_GOAL * search.tol) & ~search.stopping
    doubtful = certificate.passed & search.plan.warm & ~search.stopping
    return replace(
        search,
        phase=choose((again, Phase.PROMOTE), (doubtful, Phase.INSPECT), otherwise=Phase.DONE),
        reason=choose(
            (~jnp.isfinite(objective), Reason.NON_FINITE),
            (certificate.passed, Reason.CERTIFIED),
            (missed, search.stall_reason),
            otherwise=search.reason,
        ),
        goal=search.goal * jnp.clip(0.4 * search.tol / certificate.worst, 0.03, 0.5),
    )
