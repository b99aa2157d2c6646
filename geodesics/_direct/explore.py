"""The coarse level: run a stage and, when it ends, judge it and set up the next."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from bvpax.control import replace, select, when
from geodesics._activations import ReLU
from geodesics._direct import attempts
from geodesics._direct.attempts import Move
from geodesics._direct.discrete import Path
from geodesics._direct.moves import deepened, pruned
from geodesics._direct.refinement import demand
from geodesics._direct.stage import Inspection, Setting, Stage
from geodesics._direct.state import (
    OBJECTIVE_ERROR,
    Agenda,
    Attempt,
    Candidate,
    Phase,
    Progress,
    Search,
    choose,
)
from geodesics._direct.transfer import relayered
from geodesics._outcome import Reason

# Gradients to reach: on the way, when comparing attempts, and before polishing.
_ROUGH, _COMPARABLE, _SETTLED = 3e-2, 3e-3, 1e-3
_STAGE_EVALUATIONS = 200
_CONTENDER = 1.01  # an attempt within this factor of the best gets a finer stage
_LAST_ADAPTATION = 12  # the stage of settling after which adaptive steps stay
_SHARPENING = 0.6
_LEAST_SHARPENING = 0.3  # of the first width, whatever J shows: its change can cross zero
_KINK_ERROR, _MESH_ERROR = OBJECTIVE_ERROR / 2, OBJECTIVE_ERROR / 2  # the aims for its two parts
_MOST_GROWTH = 2.5  # of the mesh, from one stage to the next
_SETTLED_MESH = 0.02  # the most of B σ(A)ᵀ that a settling mesh may miss
# With ReLU, settling ends when stages gain less than this share of J, or less if they are cheap.
_RELU_RESOLUTION = 3e-4
_DRAFT_RESOLUTION = 2e-3  # a draft ends with the first stage that gains less


def explore(search: Search, evaluations: Array) -> Search:
    stage = search.coarse.run(search.problem, evaluations, search.stage_key(), search.settling)
    search = replace(search, coarse=stage)
    return when(stage.finished, _review, search)


def begin(search: Search, setting: Setting, path: Path, sharp: Array | bool = False) -> Stage:
    """The stage that `search.attempt` or the settling calls for. A `sharp` kink stays as it is."""
    level, attempt = search.plan.coarse, search.attempt
    settling, refining = search.settling, attempt.stage > attempt.last
    # No polish follows for a finite network, so settling has to reach the certificate.
    settled = search.goal if level.steps else _SETTLED
    target = jnp.where(settling, settled, jnp.where(refining, _COMPARABLE, _ROUGH))
    work = jnp.where(settling, search.budget - search.work, search.budget / (2 * attempt.last + 8))
    work = jnp.where(settling & search.exhausted, search.overtime_left / 2, work)
    # Once the problem no longer changes, long stages keep the optimiser's memory.
    long = (settling | refining) & (sharp | (not search.plan.sharpens)) & ~search.best.misjudged
    most = jnp.where(long, 4 * _STAGE_EVALUATIONS, _STAGE_EVALUATIONS)
    limit = search.affordable(level, path.mesh.count, jnp.where(search.stopping, 0, work), most)
    return Stage.begin(search.problem, level, setting, path, limit, target)


def _review(search: Search) -> Search:
    stage, attempt, old = search.coarse, search.attempt, search.best
    if isinstance(search.problem.activation, ReLU) and not search.plan.sharpens:
        stage = stage.calmed(search.problem)
        search = replace(search, coarse=stage)
    seen = stage.inspected(search.problem)
    candidate = search.judged(stage, seen)
    settling, arrived = search.settling, search.arrived
    succeeds = candidate.succeeds(old)
    if search.plan.coarse.steps:
        # New steps may raise J, and are still the ones that were asked for.
        succeeds |= stage.converged
    better = arrived & jnp.where(settling, succeeds, candidate.score < old.score)
    unpruned = better & (candidate.rank != old.rank)
    search = replace(
        search.after_stage(stage, search.plan.coarse),
        best=select(better, candidate, old),
        agenda=search.agenda._replace(pruned=search.agenda.pruned & ~unpruned),
    )

    contender = (attempt.stage == attempt.last) & (candidate.score < _CONTENDER * old.score)
    going_on = settling | ~arrived | contender
    following = select(going_on, _continued(search, seen, candidate), _restarted(search))
    # A first attempt that is stopped on the way still jumps to the problem's depth.
    stopped = search.stopping & (arrived | (attempt.number > 0))
    search = replace(
        search,
        phase=choose((stopped, Phase.CERTIFY), otherwise=following.phase),
        reason=jnp.where(search.stopping, search.reason, following.reason),
        attempt=following.attempt,
        agenda=following.agenda,
        progress=following.progress,
    )
    return replace(search, coarse=begin(search, following.setting, following.path, following.sharp))


class _Next(NamedTuple):
    setting: Setting
    path: Path
    phase: Array
    reason: Array
    attempt: Attempt
    agenda: Agenda
    progress: Progress
    sharp: Array


def _continued(search: Search, seen: Inspection, candidate: Candidate) -> _Next:
    """The next stage of the same path, on a new mesh."""
    problem, stage, attempt = search.problem, search.coarse, search.attempt
    settling, arrived = search.settling, search.arrived
    attempt = attempt._replace(stage=jnp.where(search.stopping, attempt.last, attempt.stage + 1))
    sharp = settling & _sharp_enough(search, seen, candidate)
    smoothing = jnp.where(sharp, 1, _SHARPENING) * stage.setting.smoothing
    sharper = stage.setting._replace(smoothing=smoothing)
    setting = select(
        settling & search.plan.sharpens, sharper, attempts.setting_of(problem, attempt)
    )

    if steps := search.plan.coarse.steps:
        # New steps move the minimum, so in the end only weights that have converged get any.
        adapting = ~settling | (stage.converged & (attempt.stage <= _LAST_ADAPTATION))
        path = select(adapting, relayered(seen.halved, steps, setting.depth), stage.path)
        settling &= ~adapting | search.exhausted | jnp.all(path.mesh.nodes == stage.mesh.nodes)
    else:
        path = _remeshed(stage, seen, setting.depth, arrived, settling)

    unchanged = search.phase, search.reason, search.progress
    phase, reason, progress = select(settling, _settled(search, candidate, sharp), unchanged)
    return _Next(setting, path, phase, reason, attempt, search.agenda, progress, sharp)


def _sharp_enough(search: Search, seen: Inspection, candidate: Candidate) -> Array:
    """A kink that is narrower than J needs only lets the optimiser exploit it between the steps."""
    if search.plan.coarse.steps:  # layers have nothing in between
        return jnp.bool(False)
    narrow = _LEAST_SHARPENING * attempts.final_setting(search.problem).smoothing
    unseen = jnp.abs(candidate.score - seen.objective) <= _KINK_ERROR * candidate.score
    return unseen & (candidate.smoothing <= narrow)


def _remeshed(
    stage: Stage, seen: Inspection, depth: Array, arrived: Array, settling: Array
) -> Path:
    halved, objective, errors = seen
    path = deepened(halved.problem, stage.path, halved.states[1::2], depth)
    # On the way, there is no use in a mesh that is much more accurate than the optimiser.
    gradient = jnp.nan_to_num(stage.gradient)
    tol = jnp.clip(0.1 * gradient, jnp.where(arrived, 0.003, 0.03), 0.1)
    weights_tol = jnp.maximum(
        jnp.where(settling, jnp.minimum(tol, _SETTLED_MESH), tol), 0.05 * gradient
    )
    wanted = demand(errors, path.mesh, stage.scheme, depth, weights_tol, 0.3 * tol)
    # In the end the mesh must resolve J, however rough the gradient is. Kinks lower the order.
    excess = jnp.nan_to_num(jnp.abs(stage.objective / objective - 1) / _MESH_ERROR)
    needed = demand(errors, path.mesh, stage.scheme, depth, weights_tol, jnp.sum(errors.states))
    growth = jnp.clip(excess ** (1 / 3), 1, _MOST_GROWTH)
    needed *= growth * path.mesh.count.astype(depth.dtype) / jnp.sum(needed)
    wanted = jnp.where(settling & (jnp.sum(needed) > jnp.sum(wanted)), needed, wanted)
    remeshed = path.onto(path.mesh.equidistribute(wanted, path.mesh.capacity), path.degree)
    # A new mesh moves the minimum, so one that is nearly right is kept.
    nearly_right = jnp.where(settling, excess < 1, arrived) & (jnp.max(wanted) < 1.25)
    return select(nearly_right, path, remeshed)


def _settled(search: Search, candidate: Candidate, sharp: Array) -> tuple[Array, Array, Progress]:
    """Whether to settle further, polish, or certify what there is, and why."""
    stage = search.coarse
    if search.plan.draft:
        gained = candidate.score < (1 - _DRAFT_RESOLUTION) * search.progress.objective
        progress, over = search.progress._replace(objective=candidate.score), ~gained
        reason = search.reason
    elif search.plan.sharpens:
        worthwhile = _RELU_RESOLUTION * jnp.clip(search.work / 20, 0.05, 1)
        progress = search.progress.after(candidate.score, search.progress.gradient, worthwhile)
        over = (progress.idle >= 3) | (sharp & stage.converged)
        reason = choose((over, Reason.KINK), otherwise=Reason.BUDGET)
    else:
        progress = search.progress.after(candidate.score, stage.gradient, search.resolution)
        over = stage.converged | stage.descent.stuck | (progress.idle >= 2)
        stalled = replace(search, progress=progress).stall_reason
        if isinstance(search.problem.activation, ReLU):
            stalled = Reason.KINK
        reason = choose((over & ~search.exhausted, stalled), otherwise=Reason.BUDGET)

    # A path that its mesh does not resolve is not done with, unless the polish takes it over.
    unresolved = search.best.misjudged & (search.overtime_left > 0)
    unresolved &= not (search.plan.draft or search.plan.coarse.steps)
    ending, full = over | search.exhausted, stage.mesh.count == stage.mesh.capacity
    polishing = (over & ~search.exhausted) | (ending & unresolved & full)
    phase = choose(
        (polishing & bool(search.plan.fine), Phase.PROMOTE),
        (ending & (~unresolved | full), Phase.CERTIFY),
        otherwise=Phase.SETTLE,
    )
    if not search.plan.fine:
        reason = choose((ending & unresolved & full, Reason.MESH_FULL), otherwise=reason)
    return phase, reason, progress


def _restarted(search: Search) -> _Next:
    """The first stage of another attempt or, if none is left, of settling the best."""
    problem, level, agenda = search.problem, search.plan.coarse, search.agenda
    move = attempts.next_move(search)
    fresh, prune, zero, settle = (move == int(kind) for kind in Move)
    start, path = attempts.fresh_start(problem, level, agenda.fresh, ~fresh, search.key)
    best, beaten = level.fit(search.best.path), settle & (search.best.score > agenda.rival)
    return _Next(
        setting=start,
        path=select(settle, best, select(prune, pruned(best, search.best.rank), path)),
        phase=choose((beaten, Phase.DONE), (settle, Phase.SETTLE), otherwise=Phase.EXPLORE),
        reason=search.reason,
        attempt=attempts.attempt_from(problem, level, search.attempt.number + 1, start),
        agenda=agenda._replace(
            fresh=agenda.fresh + fresh, pruned=agenda.pruned | prune, zeroed=agenda.zeroed | zero
        ),
        progress=search.progress,
        sharp=jnp.bool(False),
    )
