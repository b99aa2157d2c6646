"""The coarse level: run a stage and, when it ends, judge it and set up the next."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from geodesics._discrete.moves import deepened, pruned
from geodesics._discrete.passes import Path
from geodesics._discrete.refinement import demand
from geodesics._discrete.transfer import relayered
from geodesics._model.activations import ReLU
from geodesics._search import attempts, settle
from geodesics._search.attempts import Move
from geodesics._search.stage import Inspection, Setting, Stage
from geodesics._search.state import Agenda, Attempt, Candidate, Phase, Progress, Search
from solvekit import Mesh, choose, replace, select, when

# Gradients to reach: on the way, when comparing attempts, and before polishing.
_ROUGH, _COMPARABLE, _SETTLED = 3e-2, 3e-3, 1e-3
_STAGE_EVALUATIONS = 200
_CONTENDER = 1.01  # an attempt within this factor of the best gets a finer stage
_HOPEFUL_STAGES = 3
_FLATTERY = 1.03  # the most by which a finer mesh may raise the best J
_LAST_ADAPTATION = 12  # the stage of settling after which adaptive steps stay
_SHARPENING = 0.6
_SETTLED_MESH = 0.02  # the most of B σ(A)ᵀ that a settling mesh may miss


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
    else:
        # Even the halved mesh can flatter J, and a finer one knows better.
        finer = stage.mesh.count > old.path.mesh.count
        succeeds |= finer & (candidate.score < _FLATTERY * old.score)
    better = arrived & jnp.where(settling, succeeds, candidate.score < old.score)
    unpruned = better & (candidate.rank != old.rank)
    search = replace(
        search.after_stage(stage, search.plan.coarse),
        best=select(better, candidate, old),
        agenda=search.agenda._replace(pruned=search.agenda.pruned & ~unpruned),
    )

    contender = (attempt.stage == attempt.last) & (candidate.score < _CONTENDER * old.score)
    # Steep growth magnifies a mesh's error, so what beats collapse on its own gets finer ones too.
    hopeful = old.collapsed & ~better & (_CONTENDER * stage.objective < old.score)
    contender |= hopeful & (attempt.stage < attempt.last + _HOPEFUL_STAGES)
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
    sharp = settling & settle.sharp_enough(search, seen, candidate)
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
        # Kinks ripple J on any one mesh, so a minimum counts only if it survives another.
        shaken = sharp & stage.converged & search.plan.sharpens
        path = _remeshed(stage, seen, setting.depth, arrived, settling, shaken)
        # A stage that only exploited its mesh is undone: the new mesh gets the best path.
        undone = settling & candidate.misjudged & (candidate.score > search.best.score)
        path = select(
            undone, search.plan.coarse.fit(search.best.path).onto(path.mesh, path.degree), path
        )

    unchanged = search.phase, search.reason, search.progress
    verdict = settle.verdict(search, seen, candidate, sharp)
    phase, reason, progress = select(settling, verdict, unchanged)
    return _Next(setting, path, phase, reason, attempt, search.agenda, progress, sharp)


def _remeshed(
    stage: Stage, seen: Inspection, depth: Array, arrived: Array, settling: Array, shaken: Array
) -> Path:
    halved, _, errors = seen
    path = deepened(halved.problem, stage.path, halved.states[1::2], depth)
    mesh, gradient = path.mesh, jnp.nan_to_num(stage.gradient)
    # On the way, there is no use in a mesh that is much more accurate than the optimiser.
    tol = jnp.clip(0.1 * gradient, jnp.where(arrived, 0.003, 0.03), 0.1)
    weights_tol = jnp.minimum(tol, jnp.where(settling, _SETTLED_MESH, tol))
    weights_tol = jnp.maximum(weights_tol, 0.05 * gradient)
    wanted = demand(errors, mesh, stage.scheme, depth, weights_tol, 0.3 * tol)
    # A settling mesh never shrinks. It evens its errors out, and grows as J needs.
    growth = jnp.where(settling, settle.mesh_growth(stage, seen), 0)
    even = demand(errors, mesh, stage.scheme, depth, weights_tol, jnp.sum(errors.states))
    even *= growth * mesh.count.astype(depth.dtype) / jnp.sum(even)
    wanted = jnp.where(jnp.sum(even) > jnp.sum(wanted), even, wanted)
    new = mesh.equidistribute(wanted, mesh.capacity)
    remeshed = path.onto(select(shaken, _staggered(new), new), path.degree)
    # A new mesh moves the minimum, so one that is nearly right is kept.
    return select(arrived & ~shaken & (growth <= 1) & (jnp.max(wanted) < 1.25), path, remeshed)


def _staggered(mesh: Mesh) -> Mesh:
    """With the inner nodes moved by up to half an interval."""
    position = jnp.arange(mesh.capacity, dtype=mesh.nodes.dtype) / mesh.count.astype(
        mesh.nodes.dtype
    )
    moves = mesh.lengths * jnp.sin(jnp.pi * position) / 2
    return Mesh(mesh.nodes + jnp.pad(moves, (0, 1)), mesh.count)


def _restarted(search: Search) -> _Next:
    """The first stage of another attempt or, if none is left, of settling the best."""
    problem, level, agenda = search.problem, search.plan.coarse, search.agenda
    move = attempts.next_move(search)
    fresh, prune, zero, settling = (move == int(kind) for kind in Move)
    lean = attempts.lean_rescue(search)
    start, path = attempts.fresh_start(problem, level, agenda.fresh, ~fresh, search.key, lean)
    best, beaten = level.fit(search.best.path), settling & (search.best.score > agenda.rival)
    return _Next(
        setting=start,
        path=select(settling, best, select(prune, pruned(best, search.best.rank), path)),
        phase=choose((beaten, Phase.DONE), (settling, Phase.SETTLE), otherwise=Phase.EXPLORE),
        reason=search.reason,
        attempt=attempts.attempt_from(problem, level, search.attempt.number + 1, start),
        agenda=agenda._replace(
            fresh=agenda.fresh + fresh, pruned=agenda.pruned | prune, zeroed=agenda.zeroed | zero
        ),
        progress=search.progress,
        sharp=jnp.bool(False),
    )
