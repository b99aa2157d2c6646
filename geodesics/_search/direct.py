"""The direct method as three pure functions: `init`, `advance` and `finish`."""

import abc
import dataclasses
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import SupportsIndex

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._discrete.level import Level
from geodesics._discrete.moves import first_mesh, pruned, stirred
from geodesics._discrete.passes import Path
from geodesics._model.activations import ReLU
from geodesics._model.collapse import live_directions
from geodesics._model.models import Network
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import Verified
from geodesics._result.geodesic import Geodesic, assemble
from geodesics._result.history import History
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search import attempts, explore, polish
from geodesics._search.attempts import Move
from geodesics._search.method import Method
from geodesics._search.phases import advance, certified
from geodesics._search.plan import Plan
from geodesics._search.stage import Stage
from geodesics._search.state import REVIEW_EVALUATIONS, Agenda, Candidate, Phase, Progress, Search
from solvekit import choose, kernel, replace, select

# In the nominal seconds of `Level.work`.
_BUDGET = 40.0
_CHEAP_SHARE = 0.075
_MOST_STARTS = 24
_MOST_INTERVALS = 256
_PROGRAM = np.array([0, 0, 1, 1, 2, 3, 4], np.int32)  # which of those in `phases` runs each phase
_NUDGE = 0.01  # of a neighbour's weights, which may lie on a saddle of this problem
_DOING = {
    Phase.SETTLE: "settling",
    Phase.PROMOTE: "polishing",
    Phase.POLISH: "polishing",
    Phase.CERTIFY: "certifying",
    Phase.INSPECT: "looking for a way down",
    Phase.DONE: "done",
}


class Minimiser(Method[Search]):
    """The search, for any plan."""

    effort: eqx.AbstractVar[float]
    restarts: eqx.AbstractVar[int | None]
    sharpen: eqx.AbstractVar[bool]

    def __check_init__(self) -> None:
        if not 0 < self.effort < math.inf:
            raise ValueError(f"effort must be positive and finite, not {self.effort}.")
        if self.restarts is not None and self.restarts < 0:
            raise ValueError(f"restarts must be 0 or more, not {self.restarts}.")

    @abc.abstractmethod
    def plan(self, problem: Problem, warm: bool) -> Plan: ...

    def budget(self, problem: Problem) -> float:
        return self.effort * _BUDGET

    def memory(self, problem: Problem) -> int:
        return self.plan(problem, False).bytes(problem)

    def init(
        self, problem: Problem, start: Network | None, tol: float, key: PRNGKeyArray
    ) -> Search:
        starts = _MOST_STARTS if start is None else 1
        cheap_work = _CHEAP_SHARE * self.budget(problem)
        if self.restarts is not None:
            starts, cheap_work = self.restarts + 1, math.inf if self.restarts else cheap_work
        values = (tol, self.budget(problem), cheap_work)
        sharpens = self.sharpen and isinstance(problem.activation, ReLU)
        plan = dataclasses.replace(self.plan(problem, warm=start is not None), sharpens=sharpens)
        values = jnp.array(values, problem.dtype)
        return _init(plan, problem, start, key, jnp.int32(starts), values)

    def allocated(self, search: Search) -> Search:
        return replace(search, verified=_unverified(search))

    def advance(self, search: Search, evaluations: ArrayLike) -> Search:
        return advance(search, evaluations)

    def finish(self, search: Search) -> Geodesic:
        verified = search.verified or _unverified(search)
        weights = _weights(search.best.path, search.problem.depth)
        return assemble(search.problem, weights, verified, search.reason, search.history)

    def done(self, search: Search) -> Array:
        return search.phase == Phase.DONE

    def phase(self, search: Search) -> Array:
        return jnp.asarray(_PROGRAM)[search.phase]

    def challenger(self, search: Search, start: Network, rival: Array) -> Search:
        # It keeps the plan of a random start, and so its compiled programs.
        return _challenger(search, start, rival)

    # The rest serves the host's driver.

    def resumable(self, search: Search) -> bool:
        return int(search.phase) <= Phase.CERTIFY

    def lone_searches(
        self, problem: Problem, best: WeightPath, starts: int, tol: float, key: PRNGKeyArray
    ) -> list[Callable[[], Search]]:
        """Searches that keep to one start each: random ones, zero, and `best` at lower ranks."""
        search = self.init(problem, None, tol, key)
        path = attempts.for_level(
            Path.from_weights(best, problem.depth), search.plan.coarse, problem.depth
        )
        moves = [(Move.FRESH, number) for number in range(starts)] + [(Move.ZERO, 0)]
        moves += [(Move.PRUNE, rank) for rank in range(2, int(live_directions(problem, best)) + 1)]
        return [partial(_lone, search, path, jnp.int32(move), jnp.int32(k)) for move, k in moves]

    def evaluations(self, search: Search) -> int:
        return int(search.spent)

    def evaluation_work(self, search: Search) -> float:
        stage, level = _running(search)
        return level.work(
            search.problem, float(stage.mesh.count), int(search.phase) == Phase.SETTLE
        )

    def step_work(self, search: Search) -> float:
        return REVIEW_EVALUATIONS * self.evaluation_work(search)

    def best(self, search: Search) -> Best:
        """The stage under way counts too, if it is at the problem's own depth and weight decay."""
        stage, best, problem = _running(search)[0], search.best, search.problem
        ours, own = np.array([stage.setting[:2], (problem.depth, problem.weight_decay)], float)
        descending = int(search.phase) < Phase.CERTIFY and int(stage.descent.evaluations) > 0
        objective = float(stage.descent.point.value) * own.prod()
        path, smoothing = best.path, best.smoothing
        if descending and np.array_equal(ours, own) and objective < float(best.objective):
            path, smoothing = stage.path, stage.setting.smoothing
        return Best(path, smoothing, search.history, search.plan.coarse.steps is not None)

    def certifying(self, search: Search) -> bool:
        return int(search.phase) == Phase.CERTIFY

    def certified(self, search: Search, pieces: Pieces) -> Search:
        return certified(search, pieces)

    def status(self, search: Search) -> tuple[str, float]:
        stage, phase = _running(search)[0], Phase(int(search.phase))
        doing = _DOING.get(phase, f"start {int(search.attempt.number) + 1}")
        text = f"{doing}: D = {float(stage.setting.depth):.3g}"
        text += f", {int(stage.mesh.count)} intervals, {self.evaluations(search)} gradients"
        text += f", best J = {float(search.best.score):.6g}"
        work = float(search.work) + int(stage.descent.evaluations) * self.evaluation_work(search)
        return text, min(max(work / float(search.budget), phase / Phase.DONE), 1)

    def stopped(self, search: Search, reason: Reason) -> Search:
        def ended(stage: Stage | None) -> Stage | None:
            return stage and replace(stage, limit=jnp.int32(0))

        return replace(
            search,
            stopping=jnp.bool(True),
            reason=jnp.int32(reason),
            phase=choose((search.phase == Phase.PROMOTE, Phase.CERTIFY), otherwise=search.phase),
            coarse=ended(search.coarse),
            fine=ended(search.fine),
        )

    def paced(self, search: Search, work: float) -> Search:
        # With shorter stages, continuation reaches the problem's depth in time.
        budget = min(self.budget(search.problem), float(search.work) + work)
        return replace(search, budget=jnp.asarray(budget, search.problem.dtype))


def _optional_index(value: SupportsIndex | None) -> int | None:
    return None if value is None else operator.index(value)


class Direct(Minimiser):
    """Minimise J over piecewise polynomial weights, by preconditioned L-BFGS.

    Attributes:
        effort: scales the budget of work, which at 1 is about a minute on a laptop. Small problems
            end long before. The budget counts operations, not time, so results are reproducible.
        restarts: how many starts follow the first. By default, as many as are cheap, up to 23, and
            none after `init`. A few more are always made before a collapsed result is accepted.
        intervals: the mesh's capacity. By default it suits the depth, and grows if need be; where
            the depth is traced it is 64, which serves depths up to about 40.
        sharpen: whether to end by narrowing ReLU's rounded kink, which lowers J. If not, all the
            effort goes to one smooth problem, for which the path ends nearer to stationary.
    """

    effort: float = eqx.field(static=True, default=1.0, converter=float)
    restarts: int | None = eqx.field(static=True, default=None, converter=_optional_index)
    intervals: int | None = eqx.field(static=True, default=None, converter=_optional_index)
    sharpen: bool = eqx.field(static=True, default=True, converter=bool)

    def __check_init__(self) -> None:
        if self.intervals is not None and self.intervals < 1:
            raise ValueError(f"intervals must be 1 or more, not {self.intervals}.")

    def plan(self, problem: Problem, warm: bool) -> Plan:
        return Plan.choose(problem, self.intervals, warm)

    def cramped(self, search: Search) -> bool:
        if search.reason != Reason.MESH_FULL or self.intervals is not None:
            return False
        # Only the certificate tells whether a polish needs more room. Settling knows beforehand.
        waiting = search.phase == (Phase.DONE if search.plan.fine else Phase.CERTIFY)
        affordable = ~search.exhausted | (search.plan.fine is None)
        return bool(waiting & affordable) and search.plan.last.capacity < _MOST_INTERVALS

    def enlarged(self, search: Search) -> Search:
        """With twice the room on the last level, which goes on from the best path."""
        level = dataclasses.replace(search.plan.last, capacity=2 * search.plan.last.capacity)
        plan = dataclasses.replace(search.plan, **{"fine" if search.plan.fine else "coarse": level})
        path = level.fit(search.best.path) if plan.fine else search.best.path.bisected()
        search = dataclasses.replace(search, plan=plan, best=search.best._replace(path=path))
        return _from_best(search, polishing=plan.fine is not None)

    def continued(self, search: Search, earlier: Geodesic) -> Search:
        """On the mesh, with the kink and on the level that it ended with."""
        path = Path.from_weights(earlier.weights, search.problem.depth)
        polished = search.plan.fine is not None and path.degree > search.plan.coarse.scheme.degree
        count = int(path.mesh.count)
        fixed = self.intervals is not None or (search.plan.fine and not polished)
        room = search.plan.coarse.capacity if fixed else _MOST_INTERVALS
        if earlier.finite or self.restarts or count > room:
            return search
        while search.plan.last.capacity < count:
            search = self.enlarged(search)
        return _continued(search, earlier, polished)


def _running(search: Search) -> tuple[Stage, Level]:
    if search.fine is not None and int(search.phase) >= Phase.PROMOTE:
        return search.fine, search.plan.last
    return search.coarse, search.plan.coarse


def _with_fine_stage(search: Search) -> Search:
    """With arrays of the right shapes where the polish will write."""
    fine = polish.begin(search, search.best.path, search.goal) if search.plan.fine else None
    return replace(search, fine=fine)


@kernel
def _from_best(search: Search, polishing: bool) -> Search:
    if polishing:
        return _with_fine_stage(replace(search, phase=jnp.int32(Phase.PROMOTE)))
    search = replace(search, phase=jnp.int32(Phase.SETTLE), progress=Progress.none(search.tol))
    setting = attempts.final_setting(search.problem)
    if search.plan.sharpens:
        setting = setting._replace(smoothing=search.best.smoothing)
    path = search.plan.coarse.fit(search.best.path)
    return replace(search, coarse=explore.begin(search, setting, path))


@kernel
def _continued(search: Search, earlier: Geodesic, polished: bool) -> Search:
    problem, certificate = search.problem, earlier.certificate
    best = Candidate(
        path=search.plan.last.fit(Path.from_weights(earlier.weights, problem.depth)),
        score=earlier.objective,
        objective=earlier.objective * (1 - certificate.objective_error),
        smoothing=certificate.smoothing,
        error=certificate.stationarity,
        rank=live_directions(problem, earlier.weights),
        collapsed=earlier.collapsed,
        wasteful=jnp.bool(False),
    )
    return _from_best(replace(search, best=best), polished)


def _unverified(search: Search) -> Verified:
    level = search.plan.last
    return Verified.blank(search.problem, level.capacity, finite=level.steps is not None)


def _no_weights(problem: Problem, plan: Plan) -> Candidate:
    """W = 0, which is a network before any search, and the one that every attempt must beat."""
    level = plan.last
    mesh = first_mesh(level, problem.depth * level.scheme.longest_step)
    shape = (level.capacity, level.scheme.degree + 1, problem.width, problem.columns)
    leak = jnp.prod(1 - problem.depth * mesh.lengths) if level.steps else jnp.exp(-problem.depth)
    objective = problem.cost(leak * problem.initial_state())
    return Candidate(
        path=Path(mesh, jnp.zeros(shape, problem.dtype)),
        score=objective,
        objective=objective,
        smoothing=attempts.final_setting(problem).smoothing,
        error=jnp.ones_like(objective),
        rank=jnp.int32(0),
        collapsed=jnp.bool(True),
        wasteful=jnp.bool(False),
    )


@kernel
def _init(
    plan: Plan,
    problem: Problem,
    start: Network | None,
    key: PRNGKeyArray,
    starts: Array,
    values: Array,
) -> Search:
    tol, budget, cheap_work = values
    zero, no = jnp.int32(0), jnp.bool(False)
    if start is None:
        setting, path = attempts.fresh_start(problem, plan.coarse, zero, no, key)
    else:
        setting, path = attempts.warm_start(problem, plan.coarse, start)
    search = Search(
        plan=plan,
        problem=problem,
        tol=tol,
        key=key,
        phase=choose((problem.valid, Phase.EXPLORE), otherwise=Phase.DONE),
        reason=choose((problem.valid, Reason.BUDGET), otherwise=Reason.INVALID),
        stopping=no,
        coarse=None,  # pyright: ignore[reportArgumentType]
        fine=None,
        attempt=attempts.attempt_from(problem, plan.coarse, zero, setting),
        agenda=Agenda.first(starts, cheap_work),
        progress=Progress.none(tol),
        goal=polish.FIRST_GOAL * tol,
        best=_no_weights(problem, plan),
        verified=None,
        evaluations=zero,
        work=jnp.zeros_like(budget),
        budget=budget,
        history=History.empty(problem.dtype),
    )
    return _with_fine_stage(replace(search, coarse=explore.begin(search, setting, path)))


@kernel
def _lone(search: Search, best: Path, move: Array, number: Array) -> Search:
    """A new search with another first attempt, which it will not leave for a better one."""
    problem, level = search.problem, search.plan.coarse
    setting, path = attempts.fresh_start(problem, level, number, move != Move.FRESH, search.key)
    search = replace(
        search,
        attempt=attempts.attempt_from(problem, level, search.attempt.number, setting),
        agenda=search.agenda._replace(lone=jnp.bool(True)),
        best=search.best._replace(score=jnp.full_like(search.tol, jnp.inf)),
    )
    path = select(move == Move.PRUNE, pruned(best, number), path)
    return replace(search, coarse=explore.begin(search, setting, path))


@kernel
def _challenger(search: Search, start: Network, rival: Array) -> Search:
    problem, level = search.problem, search.plan.coarse
    setting, path = attempts.warm_start(problem, level, start)
    search = replace(
        search,
        attempt=attempts.attempt_from(problem, level, search.attempt.number, setting),
        agenda=search.agenda._replace(lone=jnp.bool(True), rival=rival),
    )
    path = stirred(path, 0, search.key, _NUDGE)
    return replace(search, coarse=explore.begin(search, setting, path))


_weights = kernel(Path.weights)
