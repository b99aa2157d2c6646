"""A run of the direct method. It does what the policy orders, and shows it what came of that."""

import functools
from typing import NamedTuple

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
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.path_certificate import verify
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search import kernels, policy, starts, tuning
from geodesics._search.descent import Optimiser, Task
from geodesics._search.kernels import Findings
from geodesics._search.method import Run, Status
from geodesics._search.plan import Plan
from geodesics._search.record import Facts, Origin, Phase, Record, Review, Scalar
from geodesics._search.snapshot import Snapshot
from geodesics._search.starts import Given
from solvekit import is_traced, on_host, replace, select, typed_like, when, xp

# A failed descent gives NaN and infinity, which the policy expects.
quietly = np.errstate(all="ignore")
_DOING = {
    Phase.SETTLE: "settling",
    Phase.POLISH: "polishing",
    Phase.CERTIFY: "certifying",
    Phase.INSPECT: "looking for a way down",
    Phase.DONE: "done",
}


class Request(NamedTuple):
    """The `Facts` that the caller chooses."""

    tol: float
    budget: float
    starts: int
    cheap_work: float
    sharpens: bool
    inspects: bool
    single: bool = False
    rival: ArrayLike = np.inf
    draft: bool = False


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


class Minimisation(Run):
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
    def blank(
        cls, plan: Plan, problem: Problem, asked: Request, key: PRNGKeyArray
    ) -> "Minimisation":
        """With no stage yet. W = 0 is a network, and the one that every attempt must beat."""
        level, depth, number = plan.last, on_host(problem.depth), problem.dtype.type
        mesh = first_mesh(level, depth * level.scheme.longest_step)
        leak = xp.prod(1 - depth * mesh.lengths) if level.steps else xp.exp(-depth)
        found = on_host(kernels.measured(problem, leak))
        J, smoothing = found.pop("idle_objective"), found["setting"].smoothing
        kinked = isinstance(problem.activation, ReLU)
        sharpens = asked.sharpens and kinked
        like = Request(
            *(number(0),) * 2, np.int32(0), number(0), *(np.False_,) * 3, number(0), np.False_
        )
        facts = Facts(
            kinked=np.bool_(kinked),
            rounding=10 * np.finfo(problem.dtype).eps,
            **found,
            **typed_like(like, asked._replace(sharpens=sharpens))._asdict(),
            **_of_plan(plan, problem, asked.draft),
        )
        zero, no, none = number(0), np.False_, np.int32(0)
        idle = Review(
            J, J, J, zero, zero, no, none, ~no, no, smoothing, mesh.count, zero + 1, no, none
        )
        path, history = starts.zero_path(problem, level, mesh, depth), History.empty(problem.dtype)
        given = problem, key, facts.budget, facts, policy.blank(facts, idle), path, path, history
        return cls(plan, sharpens, asked.inspects, *given)

    @quietly
    def started(self, given: Given | None, number: int = 0) -> "Minimisation":
        """With its first attempt from the given path, or else from a random start."""
        facts, run = self.facts, self
        if given is None:
            record = policy.random_start(facts, self.record, np.int32(number))
        else:
            start = facts.setting._replace(depth=given.depth)
            record = policy.attempting(facts, self.record, Origin.GIVEN, start)
            run = replace(self, path=given.on(self.problem, self.plan.first, self.plan.last))
        invalid = record._replace(phase=Phase.DONE, reason=Reason.INVALID)
        return run.ordered(select(facts.valid, record, invalid))

    def ordered(self, record: Record) -> "Minimisation":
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

    def replanned(self, plan: Plan) -> "Minimisation":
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

    def _after(self, level: Level, optimiser: Optimiser) -> "Minimisation":
        """Review the stage that has ended, ask the policy for the next, and prepare its path."""
        path, setting = Path(self.path.mesh, optimiser.variables), self.record.stage.setting
        _, gradient, evaluations, stuck = optimiser.standing
        review, findings = self.reviewing(level, setting, path)
        review = review._replace(gradient=gradient, stuck=stuck, evaluations=evaluations)
        record = typed_like(self.record, policy.after_stage(self.facts, self.record, review))
        best = select(record.improved, path, self.best_path)

        def moved(path: Path) -> Path:
            return starts.next_path(
                self.problem, level, path, best, findings, setting, record.stage
            )

        going_on = (record.stage.origin == Origin.PREVIOUS) & (record.phase < Phase.CERTIFY)
        row = record.evaluations, self.record.attempt.number, path.mesh.count, *setting[:2]
        history = self.history.appended(History(*row, review.objective, gradient))
        run = replace(self, path=when(going_on, moved, path), best_path=best, history=history)
        return run.ordered(record) if level == self.plan.first else run._from_best(record)

    def _from_best(self, record: Record) -> "Minimisation":
        """`ordered`, after exploring: a trace is then spared the kernels for other origins."""
        record = typed_like(self.record, record)
        path = select(record.stage.origin == Origin.BEST, self.best_path, self.path)
        return replace(self, record=record, path=path, optimiser=None)

    # The end

    @quietly
    def certified(self, pieces: Pieces | None = None) -> "Minimisation":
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
        return replace(self, verified=verified)._from_best(record)._with_room()

    def _inspected(self) -> "Minimisation":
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

    def allocated(self) -> "Minimisation":
        level = self.plan.last
        verified = self.verified or Verified.blank(self.problem, level.capacity, bool(level.steps))
        return replace(self, verified=verified)

    @quietly
    def stepped(self, evaluations: ArrayLike) -> "Minimisation":
        """In whole stages. The members of a batch wait until all are ready for the next kernels."""
        end, levels = self.record.evaluations + evaluations, self.plan.levels

        def due(run: Minimisation, earliest: int, latest: int) -> Array:
            here = (earliest <= run.record.phase) & (run.record.phase <= latest)
            return here & ~unvmap_any(run.record.phase < earliest)

        def stages(run: Minimisation, level: Level) -> Minimisation:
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
        run = when(due(run, Phase.CERTIFY, Phase.CERTIFY), Minimisation.certified, run)
        if self.inspects:
            run = when(due(run, Phase.INSPECT, Phase.INSPECT), Minimisation._inspected, run)
        return run

    def _whole_stage(self, level: Level) -> "Minimisation":
        task, start = self.task(level), Optimiser.at(self.path, level)
        return self._after(
            level, lax.while_loop(lambda now: ~task.finished(now), task.advanced, start)
        )

    # On the host

    @property
    def level(self) -> Level:
        return self.plan.levels[min(self.record.phase, len(self.plan.levels) - 1)]

    @quietly
    def advanced(self, evaluations: int) -> "Minimisation":
        if self.record.phase == Phase.INSPECT:
            return self._inspected()
        task = self.task(self.level)
        optimiser = self.optimiser or Optimiser.at(self.path, self.level)
        pause = optimiser.standing.evaluations + np.int32(evaluations)
        while not task.finished(optimiser):
            if optimiser.standing.evaluations >= pause:
                return replace(self, optimiser=optimiser)
            optimiser = task.advanced(optimiser, pause)
        return self._after(self.level, optimiser)._with_room()

    def _with_room(self) -> "Minimisation":
        """Go on with twice the capacity, if the search would end for want of it."""
        plan, facts, record = self.plan, self.facts, self.record
        if is_traced(record) or record.reason != Reason.MESH_FULL or record.stopping:
            return self
        larger = plan.holding(plan.last.capacity + 1)
        # Only the certificate tells whether a polish needs more room. Settling knows beforehand.
        if larger != plan and not plan.polishes and record.phase == Phase.CERTIFY:
            run = replace(self.replanned(larger), best_path=self.best_path.bisected())
            record = record._replace(best=record.best._replace(intervals=2 * record.best.intervals))
            record = policy.settling(run.facts, record, record.best.smoothing)
        elif larger != plan and record.phase == Phase.DONE and record.work < facts.budget:
            run = replace(self.replanned(larger), verified=None)
            record = policy.polishing(run.facts, record)
        else:
            return self
        return run._from_best(record._replace(reason=Reason.BUDGET))

    def status(self) -> Status:
        facts, record, count = self.facts, self.record, self.path.mesh.count
        phase, work = Phase(record.phase), float(policy.cost(facts, record, count))
        under_way = int(self.optimiser.standing.evaluations) if self.optimiser else 0
        evaluations, objective = int(record.evaluations) + under_way, float(record.best.score)
        text = _DOING.get(phase, f"start {record.attempt.number + 1}")
        text += f": D = {record.stage.setting.depth:.3g}, {count} intervals"
        text += f", {evaluations} gradients, best J = {objective:.6g}"
        share = min(max((record.work + under_way * work) / facts.budget, phase / Phase.DONE), 1)
        size = int(record.best.intervals), bool(self.plan.first.steps)
        step = tuning.REVIEW_EVALUATIONS * work
        return Status(phase, text, float(share), objective, evaluations, work, step, size)

    def best(self) -> Best:
        """The stage under way counts too, if it is at the problem's own depth and weight decay."""
        setting, best, optimiser = self.record.stage.setting, self.record.best, self.optimiser
        path, smoothing = self.best_path, best.smoothing
        arrived = setting[:2] == self.facts.setting[:2]
        if optimiser and arrived and optimiser.standing.objective < best.objective:
            path, smoothing = Path(self.path.mesh, optimiser.variables), setting.smoothing
        return Best(path, smoothing, self.history, finite=bool(self.plan.first.steps))

    def stopped(self, reason: Reason) -> "Minimisation":
        record = policy.stopped(self.record, reason, under_way=self.optimiser is not None)
        return replace(self, record=typed_like(self.record, record))

    def paced(self, work: float) -> "Minimisation":
        # With shorter stages, continuation reaches the problem's depth in time.
        return self.budgeted(min(self.budget, self.record.work + work))

    def budgeted(self, budget: float) -> "Minimisation":
        return replace(self, facts=self.facts._replace(budget=self.problem.dtype.type(budget)))

    @quietly
    def rehearse(self) -> None:
        geodesic = self.certified().result()
        if self.plan.polishes:
            run = self._from_best(policy.polishing(self.facts, self.record))
            run.advanced(1).stopped(Reason.BUDGET).advanced(1)
        elif self.facts.kinked:
            with_fitted_momenta(geodesic)

    # From paths that were found elsewhere

    @quietly
    def with_best(
        self, path: Path, smoothing: Scalar, gradient: Scalar, level: Level
    ) -> "Minimisation":
        """With a path, in this run's shapes, reviewed and kept as the best."""
        setting = self.facts.setting
        setting = setting._replace(smoothing=smoothing) if self.sharpens else setting
        setting = typed_like(self.facts.setting, setting)
        review = self.reviewing(level, setting, path)[0]
        record = self.record._replace(
            best=review._replace(gradient=gradient, stuck=False, evaluations=0)
        )
        return replace(self, record=typed_like(self.record, record), best_path=path)

    def continued(self, earlier: Geodesic) -> "Minimisation":
        """On the mesh, with the kink and on the level that it ended with."""
        path, certificate = Given.of(earlier.model, self.problem).path, on_host(earlier.certificate)
        plan = self.plan.holding(int(path.mesh.count))
        fits = not (earlier.finite or plan.first.steps) and path.mesh.count <= plan.last.capacity
        if not fits or self.facts.starts > 1:
            return self
        polished = plan.polishes and path.degree > plan.first.scheme.degree
        level = plan.last if polished else plan.first
        run = self.replanned(plan).with_best(
            plan.last.fit(path), certificate.smoothing, certificate.stationarity, level
        )
        given = run.facts, run.record
        return run._from_best(
            policy.polishing(*given)
            if polished
            else policy.settling(*given, run.record.best.smoothing)
        )

    def snapshot(self) -> Snapshot:
        record, optimiser = self.record, self.optimiser
        stage = {
            "phase": Phase(record.phase).name.lower(),
            "draft": self.facts.draft,
            "attempt": record.attempt.number,
            "starts": record.tried.starts,
            "evaluations": record.evaluations,
            "work": record.work,
            "best_smoothing": record.best.smoothing,
            "best_gradient": record.best.gradient,
        } | record.stage.setting._asdict()
        path = Path(self.path.mesh, optimiser.variables) if optimiser else self.path
        memory = optimiser and optimiser._replace(metric=None)
        return Snapshot.of(
            stage, path, self.best_path, self.history, record=record, optimiser=memory
        )

    @quietly
    def resumed(self, snapshot: Snapshot) -> "Minimisation":
        stage, problem = snapshot.stage, self.problem
        run = self.replanned(self.plan.holding(snapshot.capacity))
        path, best = (starts.refitted(each, problem, run.plan.last) for each in snapshot.paths)
        history = typed_like(self.history, snapshot.history)
        run = replace(run, path=path, best_path=best, history=history)
        if record := snapshot.part("record", self.record):
            run = replace(run, record=on_host(record))
            memory = snapshot.part("optimiser", Optimiser.at(path, run.level))
            return replace(
                run, optimiser=memory and memory._replace(standing=on_host(memory.standing))
            )

        # Another release wrote it, so the stage starts again from its path.
        phase = Phase[stage["phase"].upper()]
        polished = run.plan.polishes and phase >= Phase.POLISH
        level = run.plan.last if polished else run.plan.first
        run = run.with_best(best, stage["best_smoothing"], stage["best_gradient"], level)
        setting = typed_like(self.facts.setting, Setting(*map(stage.get, Setting._fields)))
        spent = (stage[name] for name in ("attempt", "starts", "evaluations", "work"))
        record = policy.resumed(run.facts, run.record, phase, setting, *spent)
        return replace(run, record=typed_like(run.record, record))
