"""The direct method: minimise J over the weights themselves."""

import abc
import math
import operator
from typing import SupportsIndex

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from geodesics._model.problem import Problem
from geodesics._search import tuning
from geodesics._search.draft import Drafted
from geodesics._search.method import Method, Run
from geodesics._search.minimisation import Minimisation
from geodesics._search.plan import Plan
from geodesics._search.stages import Request
from geodesics._search.starts import Given, perturbed_path
from solvekit import replace

_NUDGE = 0.01  # of a neighbour's weights, which may lie on a saddle of this problem


class Minimiser(Method):
    """The policy's search, on any plan."""

    effort: eqx.AbstractVar[float]
    restarts: eqx.AbstractVar[int | None]
    sharpen: eqx.AbstractVar[bool]

    def __check_init__(self) -> None:
        if not 0 < self.effort < math.inf:
            raise ValueError(f"effort must be positive and finite, not {self.effort}.")
        if self.restarts is not None and self.restarts < 0:
            raise ValueError(f"restarts must be 0 or more, not {self.restarts}.")

    @abc.abstractmethod
    def plan(self, problem: Problem) -> Plan: ...

    def budget(self, problem: Problem) -> float:
        return self.effort * tuning.BUDGET

    def memory(self, problem: Problem) -> int:
        return self.plan(problem).bytes(problem)

    def request(self, problem: Problem, tol: float, warm: bool) -> Request:
        budget = self.budget(problem)
        starts, cheap_work = 1 if warm else tuning.MOST_STARTS, tuning.CHEAP_SHARE * budget
        if self.restarts is not None:
            starts, cheap_work = self.restarts + 1, math.inf if self.restarts else cheap_work
        # Unlike a random start, a given one may lie on a saddle.
        return Request(tol, budget, starts, cheap_work, self.sharpen, inspects=warm)

    def begin(self, problem: Problem, given: Given | None, tol: float, key: PRNGKeyArray) -> Run:
        plan, request = self.plan(problem), self.request(problem, tol, warm=given is not None)
        run = Minimisation.blank(plan, problem, request, key).started(given)
        draft = plan.draft(problem)
        return Drafted.before(run, draft, request) if draft else run

    def challenging(
        self, problem: Problem, given: Given, rival: Array, tol: float, key: PRNGKeyArray
    ) -> Run:
        """One attempt from `given`, which is given up unless J falls below `rival`."""
        request = self.request(problem, tol, warm=False)._replace(single=True, rival=rival)
        run = Minimisation.blank(self.plan(problem), problem, request, key).started(given)
        return replace(run, path=perturbed_path(run.path, 0, _NUDGE, key))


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
            effort goes to one smooth problem, which is easier to make stationary.
    """

    effort: float = eqx.field(static=True, default=1.0, converter=float)
    restarts: int | None = eqx.field(static=True, default=None, converter=_optional_index)
    intervals: int | None = eqx.field(static=True, default=None, converter=_optional_index)
    sharpen: bool = eqx.field(static=True, default=True, converter=bool)

    def __check_init__(self) -> None:
        if self.intervals is not None and self.intervals < 1:
            raise ValueError(f"intervals must be 1 or more, not {self.intervals}.")

    def plan(self, problem: Problem) -> Plan:
        return Plan.continuous(problem, self.intervals)
