"""Explore a large problem on a smaller one: fewer neurons, fewer samples, and single precision.

The early work finds which directions to carry, and that needs none of them in full.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._discrete.moves import stirred, with_width
from geodesics._discrete.passes import Path
from geodesics._model.activations import NAMED
from geodesics._model.chunks import survey
from geodesics._model.models import Network
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search import explore
from geodesics._search.attempts import final_setting
from geodesics._search.direct import Minimiser
from geodesics._search.method import Method
from geodesics._search.phases import explored
from geodesics._search.plan import Plan
from geodesics._search.stage import Setting
from geodesics._search.state import Phase, Search
from solvekit import choose, kernel, replace, select, when, with_dtype

_LEAST_SAVING = 1.7
_SHARE = 0.7  # of the budget, at most
_LEAST_WIDTH = 32
_NEURONS_PER_COLUMN = 2  # of the data. ReLU needs two for a number that may have either sign.
_RECOVERY = 100  # evaluations that it takes for noise in the new neurons to pay


class Drafting(NamedTuple):
    draft: Search
    search: Search
    drafting: Bool[Array, ""]

    @property
    def running(self) -> Search:
        return self.draft if self.drafting else self.search


class Drafted(Method[Drafting]):
    """A search that begins with a draft, and settles what that finds."""

    method: Minimiser

    def init(
        self, problem: Problem, start: Network | None, tol: float, key: PRNGKeyArray
    ) -> Drafting:
        search = self.method.init(problem, start, tol, key)
        draft, wanted = _begin(search)
        return Drafting(draft, search, wanted)

    def allocated(self, state: Drafting) -> Drafting:
        return state._replace(search=self.method.allocated(state.search))

    def advance(self, state: Drafting, evaluations: ArrayLike) -> Drafting:
        # In a batch, each branch runs for all members if one needs it. The others get no work.
        def drafted(state: Drafting) -> Drafting:
            # Adopting takes all samples, so it waits for the next call, which the host may forgo.
            state = when((state.draft.phase > Phase.SETTLE) & (evaluations != 0), _adopt, state)
            return state._replace(draft=explored(state.draft, evaluations * state.drafting))

        def advanced(state: Drafting) -> Drafting:
            search = self.method.advance(state.search, evaluations * ~state.drafting)
            return state._replace(search=search)

        return when(state.drafting, drafted, when(~state.drafting, advanced, state))

    def done(self, state: Drafting) -> Array:
        return self.method.done(state.search)

    def finish(self, state: Drafting) -> Geodesic:
        return self.method.finish(state.search)

    def memory(self, problem: Problem) -> int:
        return self.method.memory(problem)

    def evaluations(self, state: Drafting) -> int:
        return self.method.evaluations(state.running)

    def evaluation_work(self, state: Drafting) -> float:
        return self.method.evaluation_work(state.running)

    def step_work(self, state: Drafting) -> float:
        over = int(state.draft.phase) > Phase.SETTLE
        return self.method.step_work(state.search if over else state.running)

    def best(self, state: Drafting) -> Best:
        return self.method.best(state.running)

    def certifying(self, state: Drafting) -> bool:
        return self.method.certifying(state.search)

    def certified(self, state: Drafting, pieces: Pieces) -> Drafting:
        return state._replace(search=self.method.certified(state.search, pieces))

    def status(self, state: Drafting) -> tuple[str, float]:
        if state.drafting and state.draft.phase > Phase.SETTLE:
            return "taking the draft to the whole problem", _SHARE
        text, done = self.method.status(state.running)
        return (f"draft, {text}", _SHARE * done) if state.drafting else (text, done)

    def stopped(self, state: Drafting, reason: Reason) -> Drafting:
        draft, search = (self.method.stopped(each, reason) for each in state[:2])
        return Drafting(draft, search, state.drafting)

    def paced(self, state: Drafting, work: float) -> Drafting:
        if not state.drafting:
            return state._replace(search=self.method.paced(state.search, work))
        search = self.method.paced(state.search, float(state.draft.work) + work)
        # Where time is short, a few steps on the whole problem gain less than the draft would.
        rest = (1 - _SHARE) * float(search.budget) / self.method.evaluation_work(search)
        share = _SHARE if rest > 4 * _RECOVERY else 1
        budget = (share * search.budget).astype(state.draft.budget.dtype)
        return state._replace(draft=replace(state.draft, budget=budget), search=search)

    def phase(self, state: Drafting) -> Array:
        return jnp.where(state.drafting, -1, self.method.phase(state.search))

    def challenger(self, state: Drafting, start: Network, rival: Array) -> Drafting:
        search = self.method.challenger(state.search, start, rival)
        return Drafting(state.draft, search, jnp.zeros_like(state.drafting))

    def continued(self, state: Drafting, earlier: Geodesic) -> Drafting:
        search = self.method.continued(state.search, earlier)
        return Drafting(state.draft, search, jnp.zeros_like(state.drafting))

    def settings(self, problem: Problem) -> dict[str, Any]:
        return self.method.settings(problem)

    def resumable(self, state: Drafting) -> bool:
        return self.method.resumable(state.search)

    def cramped(self, state: Drafting) -> bool:
        return self.method.cramped(state.search)

    def enlarged(self, state: Drafting) -> Drafting:
        return state._replace(search=self.method.enlarged(state.search))


def with_draft(method: Minimiser, problem: Problem) -> Method:
    """The method, behind a draft if that saves time."""
    level = method.plan(problem, False).coarse
    if not level.is_large(problem):
        return method
    small = eqx.filter_eval_shape(_reduced, problem)
    saving = level.typical_work(problem) / level.for_width(small).typical_work(small)
    return Drafted(method) if saving > _LEAST_SAVING else method


def _reduced(problem: Problem) -> Problem:
    enough = 16 * math.ceil(_NEURONS_PER_COLUMN * problem.data_width / 16)
    small = survey(problem).narrowed(min(problem.width, max(enough, _LEAST_WIDTH)))
    # A user's activation may insist on double precision.
    return with_dtype(small, jnp.float32) if type(problem.activation) in NAMED.values() else small


@kernel
def _begin(search: Search) -> tuple[Search, Bool[Array, ""]]:
    """The draft starts where the search would, unless that is a network that has been trained."""
    problem, level = _reduced(search.problem), search.plan.coarse

    def narrowed(path: Path) -> Path:
        return with_dtype(with_width(level.fit(path), problem.width), problem.dtype)

    bold = problem.width >= _NEURONS_PER_COLUMN * problem.data_width
    small_level = dataclasses.replace(level.for_width(problem), bold=bold)
    draft = dataclasses.replace(
        with_dtype(search, problem.dtype),
        plan=Plan(small_level, None, False, search.plan.sharpens, draft=True),
        problem=problem,
        fine=None,
        verified=None,
        best=with_dtype(search.best, problem.dtype)._replace(path=narrowed(search.best.path)),
        budget=(_SHARE * search.budget).astype(problem.dtype),
    )
    if search.plan.warm:  # a given start gets no other attempts for being cheap
        cheap_work = jnp.where(jnp.isinf(draft.agenda.cheap_work), draft.agenda.cheap_work, 0)
        draft = replace(draft, agenda=draft.agenda._replace(cheap_work=cheap_work))
    path = narrowed(search.coarse.path)
    if problem.width < search.problem.width:
        path = stirred(path, problem.data_width, search.key)
    draft = replace(draft, coarse=explore.begin(draft, draft.coarse.setting, path))

    wanted = search.problem.valid & (jnp.finfo(problem.dtype).eps * problem.amplification() < 0.1)
    if search.plan.warm:
        passes = search.coarse.passes(search.problem)
        wanted &= passes.problem.cost(passes.final) > passes.problem.constant_cost()
    return draft, wanted


@kernel
def _adopt(state: Drafting) -> Drafting:
    """Settle the draft's best path. If it has learnt nothing, the search starts afresh."""
    draft, search, _ = state
    problem = search.problem
    spent = with_dtype((draft.evaluations, draft.work, draft.history), problem.dtype)
    search = replace(search, evaluations=spent[0], work=spent[1], history=spent[2])

    found = with_dtype(draft.best, problem.dtype)
    path = with_width(found.path, problem.width)
    setting = Setting(problem.depth, problem.weight_decay, found.smoothing)
    if not search.plan.sharpens:
        setting = final_setting(problem)
    attempt = with_dtype(draft.attempt, problem.dtype)._replace(stage=jnp.int32(0))
    adopted = replace(search, phase=jnp.int32(Phase.SETTLE), attempt=attempt)
    stage = explore.begin(adopted, setting, path).evaluated(problem)
    best = search.judged(stage, stage.inspected(problem))
    with_noise = stirred(path, draft.problem.width, jax.random.fold_in(search.key, 1))
    stage = explore.begin(adopted, setting, select(stage.limit >= _RECOVERY, with_noise, path))
    phase = choose((search.stopping | search.exhausted, Phase.CERTIFY), otherwise=Phase.SETTLE)
    adopted = replace(adopted, phase=phase, best=best, coarse=stage)
    useful = ~best.collapsed & (best.score < search.best.score)
    return Drafting(draft, select(useful, adopted, search), jnp.bool(False))
