"""The descent of one stage, with a new preconditioner every so often. The host can pause it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from geodesics._discrete.level import Level
from geodesics._discrete.passes import Path, Variables
from geodesics._discrete.preconditioner import EAGER
from geodesics._model.problem import Problem
from geodesics._search import kernels
from geodesics._search.kernels import Standing
from geodesics._search.record import Record, Scalar
from solvekit import Descent, Metric, on_host, select, xp

# Evaluations between preconditioners. An eager one begins with fewer, as its path changes fast.
_REFRESH_EVERY, _FIRST_EAGER_REFRESH = 50, 12


class Optimiser(NamedTuple):
    """A sketch holds samples, which a checkpoint must not, so `anchor` tells how to remake it."""

    variables: Variables  # in the shapes of the plan's last level
    descent: Descent
    standing: Standing
    anchor: Variables  # where the preconditioner is built,
    anchored: Scalar  # and after how many evaluations
    metric: Metric | None = None  # that preconditioner, while the host pauses

    @classmethod
    def at(cls, path: Path, level: Level) -> "Optimiser":
        unknown, none = np.asarray(np.inf, path.variables.dtype)[()], np.int32(0)
        standing = Standing(unknown, unknown, none, np.False_)
        return cls(path.variables, kernels.new_descent(path, level), standing, path.variables, none)


class Task(NamedTuple):
    """All that stays the same during a stage."""

    problem: Problem
    level: Level
    factored: Level  # whose passes give the Kronecker factors, so that one kernel serves all levels
    record: Record
    path: Path
    limit: Scalar
    key: PRNGKeyArray

    def finished(self, optimiser: Optimiser) -> Scalar:
        _, gradient, evaluations, stuck = optimiser.standing
        over = (gradient <= self.record.stage.target) | stuck | (evaluations >= self.limit)
        return over & (evaluations > 0)

    def advanced(self, optimiser: Optimiser, pause: Scalar | None = None) -> Optimiser:
        """Until the stage ends, a preconditioner is due, or the evaluations reach `pause`."""
        problem, level, stage = self.problem, self.level, self.record.stage
        anchored = optimiser.anchored
        metric = optimiser.metric or kernels.preconditioner(
            problem,
            level if level.rows else self.factored,
            stage.setting,
            Path(self.path.mesh, optimiser.anchor),
            self.key,
            self.record.evaluations + anchored,
        )
        soonest = _FIRST_EAGER_REFRESH if level.damping == EAGER else _REFRESH_EVERY
        refresh = anchored + xp.minimum(xp.maximum(anchored, soonest), _REFRESH_EVERY)
        until = xp.minimum(self.limit, refresh if pause is None else xp.minimum(refresh, pause))
        descent, variables, standing = kernels.descended(
            problem, level, stage.setting, self.path, optimiser.descent, metric, stage.target, until
        )
        standing = on_host(standing)
        due = standing.evaluations >= refresh
        anchor = select(due, (variables, standing.evaluations), (optimiser.anchor, anchored))
        kept = None if pause is None or due else metric
        return Optimiser(variables, descent, standing, *anchor, kept)
