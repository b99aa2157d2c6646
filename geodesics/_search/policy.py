"""The recipe: from the record of finished stages to the next stage.

1. Explore: take several starts to the problem by continuation, and keep the best.
2. Settle that path, on a mesh that resolves J, narrowing ReLU's kink.
3. Polish it with a scheme of high order, if a certificate is within reach.
4. Certify it. If it came from a given start, inspect whether it is a saddle.

There is no `if` here, so that the same lines serve the host and a trace: `first` picks a case.
"""

import math

import jax
import numpy as np

from geodesics._base.outcome import Reason
from geodesics._discrete.refinement import Remeshing
from geodesics._discrete.setting import Setting
from geodesics._search import tuning
from geodesics._search.record import (
    Attempt,
    Facts,
    Origin,
    Phase,
    Progress,
    Record,
    Review,
    Scalar,
    Stage,
    Tried,
)
from solvekit import first, select, xp

_NO_PROGRESS = Progress(np.inf, np.inf, 0)


def blank(facts: Facts, best: Review) -> Record:
    """Before any stage, with a path that every attempt must beat."""
    zero, none, no = 0 * facts.tol, np.int32(0), np.False_
    remeshing = Remeshing(zero, zero, zero, zero, no)
    return Record(
        phase=none,
        stage=Stage(none, facts.setting, zero, zero, none, remeshing, none, zero, no),
        attempt=Attempt(none - 1, facts.setting, none, none),
        tried=Tried(none + 1, no, no, none, zero),
        progress=Progress(zero + np.inf, zero + np.inf, none),
        best=best,
        improved=no,
        goal=tuning.FIRST_GOAL * facts.tol,
        evaluations=none,
        work=zero,
        stopping=no,
        reason=np.int32(Reason.BUDGET),
    )


def after_stage(facts: Facts, record: Record, review: Review) -> Record:
    spent = review.evaluations + tuning.REVIEW_EVALUATIONS
    record = record._replace(
        evaluations=record.evaluations + spent,
        work=record.work + spent * cost(facts, record, review.intervals),
    )
    return first(
        (record.phase == Phase.EXPLORE, lambda: _explored(facts, record, review)),
        (record.phase == Phase.SETTLE, lambda: _settled(facts, record, review)),
        otherwise=lambda: _polished(facts, record, review),
    )


# 1. Explore


def attempting(facts: Facts, record: Record, origin: Scalar, start: Setting) -> Record:
    """Begin a continuation from `start` to the problem's own setting."""
    end = facts.setting
    stages = xp.maximum(
        abs(xp.log(end.depth / start.depth)) / math.log(tuning.DEPTH_RATIO),
        abs(xp.log(end.weight_decay / start.weight_decay)) / math.log(tuning.DECAY_RATIO),
    )
    fewest = xp.maximum(facts.adaptations, start.smoothing > end.smoothing)
    last = xp.maximum(xp.fmin(xp.ceil(stages), tuning.MOST_STAGES), fewest)
    attempt = Attempt(record.attempt.number + 1, start, last, 0)
    record = record._replace(phase=Phase.EXPLORE, attempt=attempt)
    return _ordered(record, origin, start, tuning.ROUGH, _allowance(facts, attempt))


def random_start(facts: Facts, record: Record, number: Scalar, lean: Scalar = False) -> Record:
    row = select(lean, number - tuning.RESCUES + 1, number % len(tuning.STARTS))
    depth, share, noise = xp.take(tuning.STARTS.astype(facts.tol.dtype), row, axis=0)
    end, wider = facts.setting, tuning.FIRST_SMOOTHING / tuning.LAST_SMOOTHING
    start = Setting(xp.minimum(depth, end.depth), share * end.weight_decay, wider * end.smoothing)
    stage = record.stage._replace(number=number, noise=noise, lean=lean)
    return attempting(facts, record._replace(stage=stage), Origin.RANDOM, start)


def pruning(facts: Facts, record: Record, rank: Scalar) -> Record:
    record = record._replace(stage=record.stage._replace(number=rank))
    return attempting(facts, record, Origin.PRUNED, facts.setting)


def _explored(facts: Facts, record: Record, review: Review) -> Record:
    attempt, old = record.attempt, record.best
    arrived = attempt.stage >= attempt.last
    record = _compared(record, review, arrived & (review.score < old.score))

    contender = (attempt.stage == attempt.last) & (review.score < tuning.CONTENDER * old.score)
    # Steep growth magnifies a mesh's error, so what beats collapse on its own gets finer ones too.
    hopeful = old.collapsed & ~record.improved & (tuning.CONTENDER * review.objective < old.score)
    hopeful &= attempt.stage < attempt.last + tuning.HOPEFUL_STAGES
    # A first attempt that is stopped on the way still jumps to the problem's setting.
    stopped = record.stopping & (arrived | (attempt.number > 0))
    return first(
        (stopped, record._replace(phase=Phase.CERTIFY)),
        (~arrived | contender | hopeful, lambda: _continued(facts, record, review, arrived)),
        otherwise=lambda: _next_attempt(facts, record),
    )


def _continued(facts: Facts, record: Record, review: Review, arrived: Scalar) -> Record:
    """The attempt's next stage, a geometric step nearer to the problem."""
    attempt = record.attempt
    attempt = attempt._replace(stage=select(record.stopping, attempt.last, attempt.stage + 1))
    left = xp.maximum(attempt.last - attempt.stage, 0) / xp.maximum(attempt.last, 1)
    setting = jax.tree.map(
        lambda start, end: end * select(end > 0, start / end, 1.0) ** left,
        attempt.start,
        facts.setting,
    )
    refining = attempt.stage > attempt.last
    return _ordered(
        record._replace(attempt=attempt),
        Origin.PREVIOUS,
        setting,
        target=select(refining, tuning.COMPARABLE, tuning.ROUGH),
        work=_allowance(facts, attempt),
        most=_stage_length(record, steady=refining & ~facts.sharpens),
        remeshing=_coarse_mesh(review, arrived, np.inf),
    )


def _allowance(facts: Facts, attempt: Attempt) -> Scalar:
    """The work for each of its stages, so that an attempt takes less than half the budget."""
    return facts.budget / (2 * attempt.last + 8)


def _next_attempt(facts: Facts, record: Record) -> Record:
    """Another random start, the best path pruned, or no weights at all; and then settling."""
    tried, best = record.tried, record.best
    # The way down from a saddle may be the worse of two, so a random start follows it.
    cheap_work = facts.cheap_work + 2 * tried.renewed
    cheap = record.work < xp.minimum(cheap_work, facts.budget / 2)
    wanted = cheap & (tried.starts < facts.starts + tried.escapes)
    rescue = (best.collapsed | ~xp.isfinite(best.score)) & (tried.starts < tuning.RESCUES)
    lean = best.collapsed & (facts.growth > 0) & (tried.starts >= tuning.RESCUES)
    lean &= tried.starts < tuning.RESCUES + tuning.LEAN_RESCUES
    prune = ~tried.pruned & (best.rank > 0) & (facts.setting.depth > tuning.SHALLOW)
    prune &= (record.work < facts.budget) & ((record.work < 2 * cheap_work) | best.wasteful)
    zero = ~tried.zero & ~best.collapsed & (best.score > facts.constant_cost / 2)

    def noting(**changes: Scalar) -> Record:
        return record._replace(tried=tried._replace(**changes))

    others, following = ~facts.single, record.attempt._replace(number=record.attempt.number + 1)
    return first(
        (
            others & (wanted | rescue | lean),
            random_start(facts, noting(starts=tried.starts + 1), tried.starts, lean),
        ),
        (others & prune, pruning(facts, noting(pruned=True), best.rank)),
        (others & zero, attempting(facts, noting(zero=True), Origin.ZERO, facts.setting)),
        (best.score > facts.rival, record._replace(phase=Phase.DONE)),
        otherwise=settling(facts, record._replace(attempt=following), facts.setting.smoothing),
    )


# 2. Settle


def settling(facts: Facts, record: Record, smoothing: Scalar) -> Record:
    """Begin to settle the best path."""
    attempt = Attempt(record.attempt.number, facts.setting, 0, 0)
    record = record._replace(phase=Phase.SETTLE, attempt=attempt, progress=_NO_PROGRESS)
    return _settling_stage(facts, record, Origin.BEST, smoothing, steady=~facts.sharpens)


def _settling_stage(
    facts: Facts, record: Record, origin: Origin, smoothing: Scalar, steady: Scalar
) -> Record:
    left = facts.budget - record.work
    return _ordered(
        record,
        origin,
        facts.setting._replace(smoothing=smoothing),
        target=xp.maximum(record.goal, facts.noise_floor),
        work=select(left > 0, left, (facts.overtime * facts.budget - record.work) / 2),
        most=_stage_length(record, steady),
    )


def _settled(facts: Facts, record: Record, review: Review) -> Record:
    old, converged = record.best, review.gradient <= record.stage.target
    # Adaptive layers may raise J, and are still the ones that were asked for.
    adapted = converged & (facts.adaptations > 0)
    record = _compared(record, review, (review.score < tuning.TIE * old.score) | adapted)
    record = record._replace(attempt=record.attempt._replace(stage=record.attempt.stage + 1))
    exhausted = record.work >= facts.budget

    # J's error has two causes, the kink and the mesh, and each may take half. A kink that is
    # narrower than that only lets the optimiser exploit it between the steps.
    allowed = tuning.OBJECTIVE_ERROR / 2
    sharp = review.smoothing <= tuning.LEAST_SHARPENING * facts.setting.smoothing
    sharp &= abs(review.score - review.refined) <= allowed * review.score
    narrowing = facts.sharpens & ~sharp
    excess = xp.nan_to_num(abs(review.objective / review.refined - 1) / allowed)
    growth = xp.clip(excess ** (1 / 3), 1, tuning.MOST_GROWTH)  # kinks lower the order from 4
    adapting = review.misplaced & converged & ~exhausted
    adapting &= record.attempt.stage <= tuning.MOST_ADAPTATIONS

    progress, level = _levelled_off(facts, record, review, converged)
    record = record._replace(progress=select(adapting, record.progress, progress))
    # Until the mesh resolves both J and W, settling goes on, into overtime if it must.
    rough = review.weights_error > tuning.WEIGHTS_ERROR * xp.maximum(review.gradient, 1)
    owing = (_misjudged(record.best) | rough) & (progress.idle < tuning.MOST_IDLE)
    owing &= record.work < facts.overtime * facts.budget
    ending = (level | exhausted) & ~adapting
    full = ending & owing & (review.intervals == facts.capacity) & (rough | (growth > 1))
    reason = first(
        (full, Reason.MESH_FULL),
        (exhausted, _why(facts, record, Reason.BUDGET)),
        (facts.kinked, Reason.KINK),
        otherwise=_why(facts, record, Reason.STALLED),
    )

    smoothing = select(narrowing, tuning.SHARPENING, 1.0) * review.smoothing
    onward = _settling_stage(facts, record, Origin.PREVIOUS, smoothing, steady=~narrowing)
    mesh = _coarse_mesh(review, True, tuning.SETTLED_MESH)
    mesh = mesh._replace(  # a settling mesh never shrinks: it evens its errors out
        states_tol=xp.minimum(mesh.states_tol, review.states_error),
        growth=growth,
        slack=select(growth > 1, 0.0, mesh.slack),
        relocate=adapting,
    )
    return first(
        (record.stopping, record._replace(phase=Phase.CERTIFY)),
        (facts.polishes & (full | (ending & ~exhausted)), polishing(facts, record)),
        (full | (ending & ~owing), record._replace(phase=Phase.CERTIFY, reason=reason)),
        otherwise=onward._replace(stage=onward.stage._replace(remeshing=mesh)),
    )


def _levelled_off(
    facts: Facts, record: Record, review: Review, converged: Scalar
) -> tuple[Progress, Scalar]:
    """The progress, and whether further descent has nothing to gain."""
    gain, patience = first(
        (facts.draft, (tuning.DRAFT_GAIN, 1)),
        (facts.sharpens, (tuning.KINK_GAIN, tuning.PATIENCE + 1)),
        otherwise=(facts.rounding, tuning.PATIENCE),
    )
    exact = ~facts.draft & ~facts.sharpens  # whether the aim is the minimum of this very stage
    progress = _progressed(record, review.score, select(exact, review.gradient, np.inf), gain)
    return progress, (progress.idle >= patience) | (exact & (converged | review.stuck))


# 3. Polish


def polishing(facts: Facts, record: Record) -> Record:
    """Begin to polish the best path."""
    record = record._replace(phase=Phase.POLISH, progress=_NO_PROGRESS)
    target, left = xp.maximum(record.goal, tuning.FIRST_POLISH), facts.budget - record.work
    return _ordered(record, Origin.BEST, facts.setting, target, left, tuning.POLISHING_STAGE)


def _polished(facts: Facts, record: Record, review: Review) -> Record:
    goal, left = record.goal, facts.budget - record.work
    progress = _progressed(record, review.score, review.gradient, facts.rounding)
    progress = progress._replace(idle=progress.idle * (review.gradient > record.stage.target))
    record = _compared(record, review, review.score < tuning.TIE * record.best.score)
    record = record._replace(progress=progress)

    states_goal = xp.maximum(goal / facts.amplification, 3 * facts.rounding * review.intervals)
    resolved = (review.weights_error <= goal) & (review.states_error <= states_goal)
    last_mesh, converged = resolved | (review.intervals == facts.capacity), review.gradient <= goal
    stalled = (progress.idle >= tuning.PATIENCE) | (review.stuck & last_mesh)
    slack = select(last_mesh, np.inf, 0.0)
    mesh = Remeshing(goal / 2, states_goal / 2, tuning.LEAST_GROWTH, slack, False)

    def certifying(reason: Scalar) -> Record:
        return record._replace(phase=Phase.CERTIFY, reason=reason)

    return first(
        (record.stopping, certifying(record.reason)),
        (converged & resolved, certifying(Reason.CERTIFIED)),
        (converged & last_mesh, certifying(Reason.MESH_FULL)),
        (stalled, certifying(_why(facts, record, Reason.STALLED))),
        (left <= 0, certifying(_why(facts, record, Reason.BUDGET))),
        otherwise=_ordered(
            record, Origin.PREVIOUS, facts.setting, goal, left, tuning.POLISHING_STAGE, mesh
        ),
    )


# 4. Certify, and inspect


def after_certificate(facts: Facts, record: Record, objective: Scalar, error: Scalar) -> Record:
    """End, unless the mesh's own estimates were hopeful and a tighter goal may do."""
    passed = error <= facts.tol
    missed = ~passed & (record.reason == Reason.CERTIFIED)
    again = missed & (record.goal > tuning.TIGHTEST_GOAL * facts.tol) & ~record.stopping
    reason = first(
        (~xp.isfinite(objective), Reason.NON_FINITE),
        (passed, Reason.CERTIFIED),
        (missed, _why(facts, record, Reason.STALLED)),
        otherwise=record.reason,
    )
    record = record._replace(reason=reason)
    tighter = record.goal * xp.clip(0.4 * facts.tol / error, 0.03, 0.5)
    return first(
        (again, polishing(facts, record._replace(goal=tighter))),
        (passed & facts.inspects & ~record.stopping, record._replace(phase=Phase.INSPECT)),
        otherwise=record._replace(phase=Phase.DONE),
    )


def after_inspection(facts: Facts, record: Record, saddle: Scalar) -> Record:
    """From a saddle, explore again, beginning with the way down."""
    tried = record.tried
    escape = saddle & (tried.escapes < tuning.MOST_ESCAPES) & (record.work < facts.budget)
    anew = record._replace(
        tried=tried._replace(pruned=False, escapes=tried.escapes + 1, renewed=record.work),
        best=record.best._replace(score=np.inf),
        reason=Reason.BUDGET,
    )
    ended = record._replace(phase=Phase.DONE, reason=select(saddle, Reason.SADDLE, record.reason))
    return select(escape, attempting(facts, anew, Origin.GIVEN, facts.setting), ended)


# From outside


def stopped(record: Record, reason: Reason, under_way: bool) -> Record:
    """A stage that is under way ends at once, and the search with the best path so far."""
    needless = (record.phase > Phase.EXPLORE) | (record.attempt.number > 0)
    phase = select(
        needless & (not under_way), xp.maximum(record.phase, Phase.CERTIFY), record.phase
    )
    stage = record.stage._replace(most=0)
    return record._replace(phase=phase, stopping=True, reason=reason, stage=stage)


def resumed(
    facts: Facts,
    record: Record,
    phase: Phase,
    setting: Setting,
    attempt: int,
    starts: int,
    evaluations: int,
    work: float,
) -> Record:
    """Go on from a path at this setting, knowing only so much of the stages before."""
    record = record._replace(
        attempt=record.attempt._replace(number=attempt),
        tried=record.tried._replace(starts=starts),
        evaluations=evaluations,
        work=np.float64(work),
    )
    before = record._replace(attempt=record.attempt._replace(number=attempt - 1))
    return first(
        (phase == Phase.EXPLORE, attempting(facts, before, Origin.GIVEN, setting)),
        (facts.polishes & (phase > Phase.SETTLE), polishing(facts, record)),
        otherwise=settling(facts, record, setting.smoothing),
    )


# What all phases share


def cost(facts: Facts, record: Record, intervals: Scalar) -> Scalar:
    """The work of one evaluation in the record's phase."""
    *coarse, fine = facts.costs
    costs = ((record.phase == phase, each) for phase, each in enumerate(coarse))
    return first(*costs, otherwise=fine).of(intervals)


def limit(facts: Facts, record: Record, intervals: Scalar) -> Scalar:
    """The evaluations that the next stage may make; never so few that it is useless."""
    paid = select(record.stopping, 0.0, record.stage.work) / cost(facts, record, intervals)
    return xp.fmin(xp.maximum(paid, tuning.FEWEST_EVALUATIONS), record.stage.most).astype(np.int32)


def _ordered(
    record: Record,
    origin: Scalar,
    setting: Setting,
    target: Scalar,
    work: Scalar,
    most: Scalar = tuning.SHORT_STAGE,
    remeshing: Remeshing | None = None,
) -> Record:
    stage = record.stage._replace(origin=origin, setting=setting, target=target, work=work)
    return record._replace(stage=stage._replace(most=most, remeshing=remeshing or stage.remeshing))


def _stage_length(record: Record, steady: Scalar) -> Scalar:
    return select(steady & ~_misjudged(record.best), tuning.LONG_STAGE, tuning.SHORT_STAGE)


def _coarse_mesh(review: Review, arrived: Scalar, loosest: float) -> Remeshing:
    gradient = xp.nan_to_num(review.gradient)
    finest = select(arrived, tuning.ARRIVED_MESH, tuning.ROUGH_MESH)
    tol = xp.minimum(xp.maximum(0.1 * gradient, finest), tuning.COARSEST_MESH)
    weights_tol = xp.maximum(xp.minimum(tol, loosest), 0.05 * gradient)
    slack = select(arrived, tuning.NEARLY_RIGHT, 0.0)
    return Remeshing(weights_tol, 0.3 * tol, 0.0, slack, review.misplaced)


def _compared(record: Record, review: Review, better: Scalar) -> Record:
    pruned = record.tried.pruned & ~(better & (review.rank != record.best.rank))
    best = select(better, review, record.best)
    return record._replace(best=best, improved=better, tried=record.tried._replace(pruned=pruned))


def _misjudged(review: Review) -> Scalar:
    """Whether the optimiser's J is too far from the network's own."""
    return abs(review.score - review.objective) > tuning.OBJECTIVE_ERROR * review.score


def _progressed(record: Record, objective: Scalar, gradient: Scalar, gain: Scalar) -> Progress:
    least = record.progress
    better = objective < least.objective * (1 - gain)
    better |= gradient < tuning.GRADIENT_GAIN * least.gradient
    idle = select(better, 0, least.idle + 1)
    return Progress(xp.fmin(objective, least.objective), xp.fmin(gradient, least.gradient), idle)


def _why(facts: Facts, record: Record, otherwise: Reason) -> Scalar:
    """Precision, if rounding in A(1) is enough to explain the smallest gradient reached."""
    margin = select(otherwise == Reason.STALLED, 30, 3)  # one that was cut short may go lower
    floor = margin * facts.rounding * facts.amplification
    at_floor = xp.maximum(record.progress.gradient, record.goal) < floor
    return select(at_floor, Reason.PRECISION, otherwise)
