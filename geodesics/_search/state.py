"""The whole state of a search. Its shapes are fixed, so one compiled program serves every stage."""

import enum
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._discrete.level import Level
from geodesics._discrete.passes import Passes, Path
from geodesics._model.chunks import averaged, survey
from geodesics._model.collapse import is_collapsed, is_wasteful, live_directions
from geodesics._model.problem import Problem
from geodesics._result.certificate import Verified
from geodesics._result.history import History
from geodesics._search.plan import Plan
from geodesics._search.stage import Inspection, Setting, Stage
from solvekit import choose, replace

OBJECTIVE_ERROR = 6e-4  # as the halved mesh sees it, which leaves the true one below 1e-3
_OVERTIME = 1.3  # times the budget, which only a path that its mesh does not resolve may use
REVIEW_EVALUATIONS = 6  # what judging and remeshing a stage costs


class Phase(enum.IntEnum):
    EXPLORE = 0  # descend from several starts, each by continuation, on the coarse level
    SETTLE = 1  # go on from the best of them, sharpening ReLU
    PROMOTE = 2  # move it to the fine level
    POLISH = 3  # descend and remesh there
    CERTIFY = 4
    INSPECT = 5  # whether the certified path is a saddle
    DONE = 6


class Candidate(NamedTuple):
    """A path for the problem's own depth and weight decay."""

    path: Path  # in the shapes of the plan's last level
    score: Float[Array, ""]  # J on the halved mesh; of true ReLU, if the plan sharpens it
    objective: Float[Array, ""]  # J as the optimiser saw it
    smoothing: Float[Array, ""]
    error: Float[Array, ""]  # the stationarity to expect
    rank: Int[Array, ""]
    collapsed: Bool[Array, ""]
    wasteful: Bool[Array, ""]  # whether a direction seems to cost more than it gains

    @property
    def misjudged(self) -> Bool[Array, ""]:
        """Whether the optimiser's J is too far from the network's own."""
        return jnp.abs(self.score - self.objective) > OBJECTIVE_ERROR * self.score

    def succeeds(self, earlier: "Candidate") -> Bool[Array, ""]:
        """Whether it replaces the path it descends from. Being more stationary, it wins ties."""
        return self.score < (1 + 1e-3) * earlier.score


class Attempt(NamedTuple):
    """Stage 0 is at `start`, stage `last` at the problem's setting; one more may refine it."""

    number: Int[Array, ""]
    start: Setting
    last: Int[Array, ""]
    stage: Int[Array, ""]


class Agenda(NamedTuple):
    """Which attempts have been made."""

    fresh: Int[Array, ""]
    wanted: Int[Array, ""]  # fresh starts at most
    cheap_work: Float[Array, ""]  # fresh starts end once this much is spent
    pruned: Bool[Array, ""]  # whether the best path has been tried with a direction fewer
    zeroed: Bool[Array, ""]  # whether the collapsed branch has been tried
    escapes: Int[Array, ""]  # from saddles
    lone: Bool[Array, ""]  # whether the first attempt is to be the only one
    rival: Float[Array, ""]  # the search is given up if its attempts all end with a larger J

    @classmethod
    def first(cls, wanted: Array, cheap_work: Array) -> "Agenda":
        no, nobody = jnp.bool(False), jnp.full_like(cheap_work, jnp.inf)
        return cls(jnp.int32(1), wanted, cheap_work, no, no, jnp.int32(0), no, nobody)


class Progress(NamedTuple):
    """The best values of a phase so far, to notice when it stalls."""

    objective: Float[Array, ""]
    gradient: Float[Array, ""]
    idle: Int[Array, ""]  # stages in a row that improved neither

    @classmethod
    def none(cls, like: Array) -> "Progress":
        return cls(jnp.full_like(like, jnp.inf), jnp.full_like(like, jnp.inf), jnp.int32(0))

    def after(self, objective: Array, gradient: Array, resolution: ArrayLike) -> "Progress":
        better = (objective < self.objective * (1 - resolution)) | (gradient < 0.7 * self.gradient)
        return Progress(
            jnp.fmin(objective, self.objective),
            jnp.fmin(gradient, self.gradient),
            jnp.where(better, 0, self.idle + 1),
        )


class Search(eqx.Module):
    plan: Plan = eqx.field(static=True)
    problem: Problem
    tol: Float[Array, ""]
    key: PRNGKeyArray
    phase: Int[Array, ""]
    reason: Int[Array, ""]  # why the certificate is asked for; CERTIFIED if it should pass
    stopping: Bool[Array, ""]  # told to end as soon as it can

    coarse: Stage
    fine: Stage | None
    attempt: Attempt
    agenda: Agenda
    progress: Progress
    goal: Float[Array, ""]  # the polish's aim, for the gradient and for the mesh's error
    best: Candidate
    verified: Verified | None

    evaluations: Int[Array, ""]
    work: Float[Array, ""]
    budget: Float[Array, ""]
    history: History

    @property
    def settling(self) -> Bool[Array, ""]:
        return self.phase == Phase.SETTLE

    @property
    def arrived(self) -> Bool[Array, ""]:
        """Whether the coarse stage is at the problem's own setting."""
        return self.settling | (self.attempt.stage >= self.attempt.last)

    @property
    def spent(self) -> Int[Array, ""]:
        """The evaluations so far, with those of the stage under way."""
        stages = [stage for stage in (self.coarse, self.fine) if stage]
        return self.evaluations + sum(stage.descent.evaluations for stage in stages)

    @property
    def exhausted(self) -> Bool[Array, ""]:
        return self.work >= self.budget

    @property
    def overtime_left(self) -> Float[Array, ""]:
        return _OVERTIME * self.budget - self.work

    @property
    def resolution(self) -> float:
        """The smallest relative change in J that is not rounding."""
        return 10 * float(jnp.finfo(self.problem.dtype).eps)

    @property
    def stall_reason(self) -> Int[Array, ""]:
        """Precision, if rounding in A_1 is enough to explain the smallest gradient reached."""
        floor = self.resolution * self.problem.amplification()
        at_floor = jnp.maximum(self.progress.gradient, self.goal) < 30 * floor
        return choose((at_floor, Reason.PRECISION), otherwise=Reason.STALLED)

    def stage_key(self) -> PRNGKeyArray:
        return jax.random.fold_in(self.key, self.evaluations)

    def evaluation_work(self, level: Level, intervals: Array) -> Float[Array, ""]:
        return level.work(self.problem, intervals.astype(self.work.dtype), self.settling)

    def affordable(self, level: Level, intervals: Array, work: Array, most: ArrayLike) -> Array:
        """The evaluations that `work` pays for; never so few that a stage is useless."""
        return jnp.clip(work / self.evaluation_work(level, intervals), 20, most)

    def judged(self, stage: Stage, seen: Inspection) -> Candidate:
        """The stage's path as the network on a halved mesh sees it, so that cheating shows."""
        problem, (passes, score, errors) = self.problem, seen
        if self.plan.sharpens:
            passes = Passes(survey(problem), stage.scheme, passes.path)
            score = averaged(lambda chunk: passes.over(chunk).objective, problem)
        rank = live_directions(problem, stage.path.weights(problem.depth))
        return Candidate(
            path=self.plan.last.fit(stage.path),
            score=jnp.nan_to_num(score, nan=jnp.inf, posinf=jnp.inf),
            objective=stage.objective,
            smoothing=stage.setting.smoothing,
            error=jnp.hypot(stage.gradient, jnp.linalg.norm(errors.weights)),
            rank=rank,
            collapsed=is_collapsed(passes.problem, passes.final, rank),
            wasteful=is_wasteful(passes.problem, passes.final, rank),
        )

    def after_stage(self, stage: Stage, level: Level) -> "Search":
        """With a finished stage paid for and recorded."""
        spent = stage.descent.evaluations + REVIEW_EVALUATIONS
        evaluations = self.evaluations + spent
        row = History(
            evaluations,
            self.attempt.number,
            stage.mesh.count,
            stage.setting.depth,
            stage.setting.weight_decay,
            stage.objective,
            stage.gradient,
        )
        return replace(
            self,
            evaluations=evaluations,
            work=self.work + spent * self.evaluation_work(level, stage.mesh.count),
            history=self.history.appended(row),
        )
