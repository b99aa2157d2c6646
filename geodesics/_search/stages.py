"""Carry out the stages that the policy orders, and show it what came of each."""

import functools
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._discrete.hessian import is_downhill
from geodesics._discrete.level import Cost, Level
from geodesics._discrete.moves import first_mesh
from geodesics._discrete.passes import Path
from geodesics._discrete.setting import Setting
from geodesics._model.activations import ReLU
from geodesics._model.chunks import gathered
from geodesics._model.problem import Problem
from geodesics._result.certificate import Verified
from geodesics._result.geodesic import Geodesic, assemble
from geodesics._result.history import History
from geodesics._result.layer_certificate import verify_layers
from geodesics._result.path_certificate import verify
from geodesics._result.pieces import Pieces
from geodesics._search import kernels, policy, starts, tuning
from geodesics._search.descent import Optimiser, Task
from geodesics._search.kernels import Findings
from geodesics._search.method import Run
from geodesics._search.plan import Plan
from geodesics._search.record import Facts, Origin, Phase, Record, Review, Scalar
from geodesics._search.starts import Given
from solvekit import on_host, replace, select, typed_like, when, xp

# A failed descent gives NaN and infinity, which the policy expects.
quietly = np.errstate(all="ignore")


class Request(NamedTuple):
    """The `Facts` that the caller chooses."""

    tol: Scalar
    budget: Scalar
    starts: Scalar
    cheap_work: Scalar
    sharpens: Scalar
    inspects: Scalar
    single: Scalar = False
    rival: Scalar = np.inf
    draft: Scalar = False


def _of_plan(plan: Plan, problem: Problem, draft: bool) -> dict[str, Scalar]:
    """All that the policy is told of a discretisation. A finite network's has no error."""
    steps = plan.first.steps
    costs = [level.cost(problem) for level in (*plan.levels[:2], plan.last)]
    return {
        "costs": tuple(Cost(*map(problem.dtype.type, cost)) for cost in costs),
        "capacity": np.int32(plan.last.capacity),
        "polishes": np.bool_(plan.polishes),
        "noise_floor": problem.dtype.type(0 if steps else tuning.SETTLED),
        "overtime": problem.dtype.type(0 if steps or draft else tuning.OVERTIME),
        "adaptations": np.int32(tuning.FEWEST_ADAPTATIONS * bool(steps and steps.adaptive)),
    }


class Stages(Run):
    plan: Plan = eqx.field(static=True)
    sharpens: bool = eqx.field(static=True)
    inspects: bool = eqx.field(static=True)
    problem: Problem
    key: PRNGKeyArray
    budget: Scalar  # which a deadline may cut down in `facts`
    facts: Facts
    record: Record
    path: Path  # from which the record's stage starts
    best_path: Path
    history: History
    optimiser: Optimiser | None = None  # while the host pauses in a stage
    verified: Verified | None = None

    @classmethod
    @quietly
    def blank(cls, plan: Plan, problem: Problem, asked: Request, key: PRNGKeyArray) -> Self:
        """With no stage yet. W = 0 is a network, and the one that every attempt must beat."""
        level, depth, number = plan.last, on_host(problem.depth), problem.dtype.type
        mesh = first_mesh(level, depth * level.scheme.longest_step)
        leak = xp.prod(1 - depth * mesh.lengths) if level.steps else xp.exp(-depth)
        found = on_host(kernels.measured(problem, leak))
        J, smoothing = found.pop("idle_objective"), found["setting"].smoothing
        kinked = isinstance(problem.activation, ReLU)
        sharpens = asked.sharpens and kinked
        zero, no, none = number(0), np.False_, np.int32(0)
        like = Request(zero, zero, none, zero, no, no, no, zero, no)
        facts = Facts(
            kinked=np.bool_(kinked),
            rounding=10 * np.finfo(problem.dtype).eps,
            **found,
            **typed_like(like, asked._replace(sharpens=sharpens))._asdict(),
            **_of_plan(plan, problem, asked.draft),
        )
        idle = Review(
            J, J, J, zero, zero, no, none, ~no, no, smoothing, mesh.count, zero + 1, no, none
        )
        path, history = starts.zero_path(problem, level, mesh, depth), History.empty(problem.dtype)
        given = problem, key, facts.budget, facts, policy.blank(facts, idle), path, path, history
        return cls(plan, sharpens, asked.inspects, *given)

    @quietly
    def started(self, given: Given | None) -> Self:
        """With its first attempt from the given path, or else from a random start."""
        facts, run = self.facts, self
        if given is None:
            record = policy.random_start(facts, self.record, np.int32(0))
        else:
            start = facts.setting._replace(depth=given.depth)
            record = policy.attempting(facts, self.record, Origin.GIVEN, start)
            run = replace(self, path=given.on(self.problem, self.plan.first, self.plan.last))
        invalid = record._replace(phase=Phase.DONE, reason=Reason.INVALID)
        return run.ordered(select(facts.valid, record, invalid))

    def ordered(self, record: Record) -> Self:
        """With the policy's new record, and the path that its stage starts from."""
        record, problem, plan = typed_like(self.record, record), self.problem, self.plan
        stage, best = record.stage, self.best_path

        def constant(_: Path) -> Path:
            return starts.constant_path(problem, plan.first, plan.last, self.facts, stage, self.key)

        path = select(stage.origin == Origin.BEST, best, self.path)
        path = when((stage.origin == Origin.RANDOM) | (stage.origin == Origin.ZERO), constant, path)
        path = when(
            stage.origin == Origin.PRUNED, lambda _: starts.pruned_path(best, stage.number), path
        )
        return replace(self, record=record, path=path, optimiser=None)

    def replanned(self, plan: Plan) -> Self:
        """With another capacity."""
        facts = self.facts._replace(**_of_plan(plan, self.problem, self.facts.draft))
        path, best = (plan.last.fit(on_host(path)) for path in (self.path, self.best_path))
        return replace(self, plan=plan, facts=facts, path=path, best_path=best)

    # A stage

    def task(self, level: Level) -> Task:
        limit = policy.limit(self.facts, self.record, self.path.mesh.count)
        return Task(self.problem, level, self.plan.first, self.record, self.path, limit, self.key)

    def reviewing(
        self, level: Level, setting: Setting, path: Path
    ) -> tuple[Review, Findings | None]:
        level = self.plan.first if level.rows else level
        review, findings = kernels.reviewed(self.problem, level, setting, path, self.sharpens)
        review = on_host(review)._replace(smoothing=setting.smoothing, intervals=path.mesh.count)
        return review, findings

    def _after(self, level: Level, optimiser: Optimiser) -> Self:
        """Review the stage that has ended, ask the policy for the next, and prepare its path."""
        path, setting = Path(self.path.mesh, optimiser.variables), self.record.stage.setting
        _, gradient, evaluations, stuck = optimiser.standing
        review, findings = self.reviewing(level, setting, path)
        review = review._replace(gradient=gradient, stuck=stuck, evaluations=evaluations)
        record = typed_like(self.record, policy.after_stage(self.facts, self.record, review))
        best = select(record.improved, path, self.best_path)

        def moved(path: Path) -> Path:
            return starts.next_path(self.problem, level, path, findings, setting, record.stage)

        going_on = (record.stage.origin == Origin.PREVIOUS) & (record.phase < Phase.CERTIFY)
        row = record.evaluations, self.record.attempt.number, path.mesh.count, *setting[:2]
        history = self.history.appended(History(*row, review.objective, gradient))
        run = replace(self, path=when(going_on, moved, path), best_path=best, history=history)
        return run.ordered(record) if level == self.plan.first else run._from_best(record)

    def _from_best(self, record: Record) -> Self:
        """`ordered`, after exploring: a trace is then spared the kernels for other origins."""
        record = typed_like(self.record, record)
        path = select(record.stage.origin == Origin.BEST, self.best_path, self.path)
        return replace(self, record=record, path=path, optimiser=None)

    # The end

    @quietly
    def certified(self, pieces: Pieces | None = None) -> Self:
        problem, facts, best = self.problem, self.facts, self.record.best
        given = problem, kernels.weights_of(self.best_path, problem.depth), best.objective
        if self.plan.first.steps:
            verified = verify_layers(*given, best.smoothing, facts.tol)
        else:
            # A tighter goal tightens the integration too, in case its own error was what failed.
            expected = xp.maximum(best.stationarity, self.record.goal / tuning.FIRST_GOAL)
            gather = pieces.gathered if pieces else gathered
            verified = verify(*given, best.smoothing, expected, facts.tol, gather)
        objective, certificate = on_host((verified.objective, verified.certificate))
        record = policy.after_certificate(facts, self.record, objective, certificate.worst)
        return replace(self, verified=verified)._from_best(record)

    def _inspected(self) -> Self:
        assert self.verified
        best, stationarity = self.best_path, on_host(self.verified.certificate.stationarity)
        curvature, moved = starts.way_down(self.problem, self.record.best.smoothing, best)
        record = policy.after_inspection(
            self.facts, self.record, is_downhill(curvature, stationarity)
        )
        start = Given(moved, self.facts.setting.depth)
        path = when(
            record.phase == Phase.EXPLORE,
            lambda _: start.on(self.problem, self.plan.first, self.plan.last),
            best,
        )
        return replace(self, record=typed_like(self.record, record), path=path)

    def result(self) -> Geodesic:
        weights = kernels.weights_of(self.best_path, self.problem.depth)
        verified = self.allocated().verified
        assert verified
        return assemble(self.problem, weights, verified, self.record.reason, self.history)

    # Under a trace

    @property
    def done(self) -> Array:
        return self.record.phase == Phase.DONE

    def allocated(self) -> Self:
        level = self.plan.last
        verified = self.verified or Verified.blank(self.problem, level.capacity, bool(level.steps))
        return replace(self, verified=verified)

    @quietly
    def stepped(self, evaluations: ArrayLike) -> Self:
        """In whole stages. The members of a batch wait until all are ready for the next kernels."""
        end, levels = self.record.evaluations + evaluations, self.plan.levels

        def due(run: Stages, earliest: int, latest: int) -> Array:
            here = (earliest <= run.record.phase) & (run.record.phase <= latest)
            return here & ~unvmap_any(run.record.phase < earliest)

        def stages(run: Self, level: Level) -> Self:
            phases = [phase for phase, each in enumerate(levels) if each == level]
            return lax.while_loop(
                lambda run: due(run, phases[0], phases[-1]) & (run.record.evaluations < end),
                lambda run: run._whole_stage(level),
                run,
            )

        run = functools.reduce(stages, dict.fromkeys(levels), replace(self, verified=None))
        if self.verified is None:  # a draft ends here
            return run
        run = replace(run, verified=self.verified)
        run = when(due(run, Phase.CERTIFY, Phase.CERTIFY), lambda run: run.certified(), run)
        if self.inspects:
            run = when(due(run, Phase.INSPECT, Phase.INSPECT), lambda run: run._inspected(), run)
        return run

    def _whole_stage(self, level: Level) -> Self:
        task, start = self.task(level), Optimiser.at(self.path, level)
        return self._after(
            level, lax.while_loop(lambda now: ~task.finished(now), task.advanced, start)
        )
