"""What the host adds to the stages: pauses, a mesh that can grow, deadlines and resumption."""

from typing import Self

import numpy as np

from geodesics._base.outcome import Reason
from geodesics._discrete.level import Level
from geodesics._discrete.moves import deepened
from geodesics._discrete.passes import Path
from geodesics._discrete.setting import Setting
from geodesics._result.geodesic import Geodesic
from geodesics._result.momenta import with_fitted_momenta
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search import policy, starts, tuning
from geodesics._search.descent import Optimiser
from geodesics._search.method import Status
from geodesics._search.record import Phase, Scalar
from geodesics._search.snapshot import Snapshot
from geodesics._search.stages import Stages, quietly
from geodesics._search.starts import Given
from solvekit import is_traced, on_host, replace, typed_like

_DOING = {
    Phase.SETTLE: "settling",
    Phase.POLISH: "polishing",
    Phase.CERTIFY: "certifying",
    Phase.INSPECT: "looking for a way down",
    Phase.DONE: "done",
}


class Minimisation(Stages):
    @property
    def level(self) -> Level:
        return self.plan.levels[min(self.record.phase, len(self.plan.levels) - 1)]

    @quietly
    def advanced(self, evaluations: int) -> Self:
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

    def certified(self, pieces: Pieces | None = None) -> Self:
        return super().certified(pieces)._with_room()

    def _with_room(self) -> Self:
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

    def stopped(self, reason: Reason) -> Self:
        record = policy.stopped(self.record, reason, under_way=self.optimiser is not None)
        return replace(self, record=typed_like(self.record, record))

    def paced(self, work: float) -> Self:
        # With shorter stages, continuation reaches the problem's depth in time.
        return self.budgeted(min(self.budget, self.record.work + work))

    def budgeted(self, budget: float) -> Self:
        return replace(self, facts=self.facts._replace(budget=self.problem.dtype.type(budget)))

    @quietly
    def rehearse_moves(self) -> None:
        setting = self.facts.setting
        _, findings = self.reviewing(self.plan.first, setting, self.path)
        # A shallow problem has no use for these, but the next of its shape may be deeper.
        if findings and findings.motion:
            deepened(self.path, findings.motion, setting.depth, setting.depth)
        self.ordered(policy.pruning(self.facts, self.record, 1))
        self.reviewing(self.plan.last, setting, self.path)

    @quietly
    def rehearse_end(self) -> None:
        certified = self.certified()
        if self.plan.polishes:
            self._from_best(policy.polishing(self.facts, self.record)).advanced(1)
        elif self.facts.kinked:
            with_fitted_momenta(certified.result())

    # From paths that were found elsewhere

    @quietly
    def with_best(self, path: Path, smoothing: Scalar, gradient: Scalar, level: Level) -> Self:
        """With a path, in this run's shapes, reviewed and kept as the best."""
        setting = self.facts.setting
        setting = setting._replace(smoothing=smoothing) if self.sharpens else setting
        setting = typed_like(self.facts.setting, setting)
        review = self.reviewing(level, setting, path)[0]
        record = self.record._replace(
            best=review._replace(gradient=gradient, stuck=False, evaluations=0)
        )
        return replace(self, record=typed_like(self.record, record), best_path=path)

    def continued(self, earlier: Geodesic) -> Self:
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
    def resumed(self, snapshot: Snapshot) -> Self:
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
        setting = typed_like(
            self.facts.setting, Setting(*(stage[name] for name in Setting._fields))
        )
        spent = (stage[name] for name in ("attempt", "starts", "evaluations", "work"))
        record = policy.resumed(run.facts, run.record, phase, setting, *spent)
        return replace(run, record=typed_like(run.record, record))
