"""Explore a large problem on a smaller one, and settle what that finds."""

from functools import partial

import numpy as np
from jaxtyping import Array, ArrayLike

from geodesics._base.outcome import Reason
from geodesics._discrete.level import Level
from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.setting import Setting
from geodesics._model.chunks import subsample
from geodesics._model.compiling import for_data
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search import policy, tuning
from geodesics._search.method import Run, Status
from geodesics._search.minimisation import Minimisation
from geodesics._search.plan import Plan, reduced
from geodesics._search.record import Phase
from geodesics._search.snapshot import Snapshot
from geodesics._search.stages import Request, quietly
from geodesics._search.starts import perturbed_path, refitted
from solvekit import kernel, on_host, replace, select, typed_like, when

_NOISE = 0.5  # in the inputs of neurons that would start idle
_RECOVERY = 100  # evaluations that it takes for that noise to pay


class Drafted(Run):
    draft: Minimisation
    whole: Minimisation

    @classmethod
    @quietly
    def before(cls, whole: Minimisation, plan: Plan, request: Request) -> Run:
        """The draft starts where the search would, unless that is a trained network."""
        problem, warm = _reduced(whole.problem), request.inspects
        wanted = whole.facts.valid & (np.finfo(problem.dtype).eps * whole.facts.amplification < 0.1)
        if warm:
            setting = whole.record.stage.setting
            cost = on_host(_cost(whole.problem, whole.plan.first, setting, whole.path))
            wanted &= cost > whole.facts.constant_cost
        if wanted is np.False_:
            return whole

        # A given start gets no other attempts for being cheap.
        cheap_work = 0 if warm and request.starts == 1 else request.cheap_work
        budget = tuning.DRAFT_SHARE * request.budget
        request = request._replace(budget=budget, cheap_work=cheap_work, inspects=False, draft=True)
        draft = Minimisation.blank(plan, problem, request, whole.key)
        path = _moved(whole.path, problem, plan.last)
        if problem.width < whole.problem.width:
            path = perturbed_path(path, problem.data_width, _NOISE, whole.key)
        stage = whole.record.stage._replace(work=tuning.DRAFT_SHARE * whole.record.stage.work)
        record = draft.record._replace(stage=stage, attempt=whole.record.attempt)
        record = record._replace(phase=select(wanted, Phase.EXPLORE, Phase.DONE))
        return cls(replace(draft, record=typed_like(draft.record, record), path=path), whole)

    @property
    def drafting(self) -> bool:
        return True

    @property
    def done(self) -> Array:
        return self.draft.record.phase > Phase.SETTLE

    @quietly
    def adopted(self) -> Minimisation:
        """Settle the draft's best path. If it has learnt nothing, the search starts afresh."""
        draft, whole, found = self.draft, self.whole, self.draft.record
        record = whole.record._replace(evaluations=found.evaluations, work=found.work)
        record = record._replace(
            stopping=found.stopping, reason=select(found.stopping, found.reason, record.reason)
        )
        history = typed_like(whole.history, draft.history)
        whole = replace(whole, record=typed_like(whole.record, record), history=history)

        path = _moved(draft.best_path, whole.problem, whole.plan.last)
        run = whole.with_best(path, found.best.smoothing, found.best.gradient, whole.plan.first)
        best = run.record.best
        record = run.record._replace(attempt=found.attempt)
        record = policy.settling(run.facts, record, best.smoothing)
        over = found.stopping | (found.work >= run.facts.budget)
        record = typed_like(
            run.record, record._replace(phase=select(over, Phase.CERTIFY, Phase.SETTLE))
        )
        pays = ~over & (policy.limit(run.facts, record, path.mesh.count) >= _RECOVERY)
        path = when(
            pays, lambda path: perturbed_path(path, draft.problem.width, _NOISE, whole.key), path
        )
        useful = ~best.collapsed & (best.score < whole.record.best.score)
        return select(useful, replace(run, record=record, path=path), whole)

    def stepped(self, evaluations: ArrayLike) -> "Drafted":
        return replace(self, draft=self.draft.stepped(evaluations))

    def advanced(self, evaluations: int) -> Run:
        # Adopting takes all samples, so it waits for a call of its own, which the host may forgo.
        return (
            self.adopted() if self.done else replace(self, draft=self.draft.advanced(evaluations))
        )

    def certified(self, pieces: Pieces | None) -> Run:
        return self.adopted().certified(pieces)

    def result(self) -> Geodesic:
        return self.adopted().result()

    def status(self) -> Status:
        status = self.draft.status()
        status = status._replace(phase=Phase.EXPLORE, share=tuning.DRAFT_SHARE * status.share)
        if not self.done:
            return status._replace(text=f"draft, {status.text}")
        step = self.whole.status().step_work
        return status._replace(text="taking the draft to the whole problem", step_work=step)

    def best(self) -> Best:
        return self.draft.best()

    def stopped(self, reason: Reason) -> "Drafted":
        return replace(self, draft=self.draft.stopped(reason))

    def paced(self, work: float) -> "Drafted":
        whole = self.whole.paced(float(self.draft.record.work) + work)
        # Where time is short, a few steps on the whole problem gain less than the draft would.
        rest = (1 - tuning.DRAFT_SHARE) * whole.facts.budget / whole.status().evaluation_work
        share = tuning.DRAFT_SHARE if rest > 4 * _RECOVERY else 1
        return Drafted(self.draft.budgeted(share * whole.facts.budget), whole)

    def rehearse_moves(self) -> None:
        self.draft.rehearse_moves()

    def rehearse_end(self) -> None:
        self.adopted().rehearse_end()

    def continued(self, earlier: Geodesic) -> Run:
        return self.whole.continued(earlier)

    def snapshot(self) -> Snapshot:
        return self.draft.snapshot()

    def resumed(self, snapshot: Snapshot) -> Run:
        if snapshot.stage["draft"]:
            return replace(self, draft=self.draft.resumed(snapshot))
        return self.whole.resumed(snapshot)


_reduced = kernel(reduced, for_data)


@partial(kernel, optimise=for_data)
def _cost(problem: Problem, level: Level, setting: Setting, path: Path) -> Array:
    passes = Passes(subsample(setting.apply(problem)), level.scheme, level.fit(path))
    return passes.problem.cost(passes.final)


def _moved(path: Path, problem: Problem, level: Level) -> Path:
    return refitted(on_host(path), problem, level)
