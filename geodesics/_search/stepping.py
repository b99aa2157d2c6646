"""A solve that its user drives, or watches, stage by stage."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from geodesics._base.deadline import deadline_in
from geodesics._base.outcome import Reason
from geodesics._base.progress import Display
from geodesics._model.models import Network
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic, trimmed
from geodesics._result.history import History
from geodesics._result.unchecked import unchecked
from geodesics._search.arguments import Choice, begun, chain, checked, raised
from geodesics._search.host import Watcher, drive
from geodesics._search.method import Run
from geodesics._search.pace import Pace
from geodesics._search.record import Phase
from solvekit import is_traced, on_host, tracing

_WHOLE_STAGE = 2**20  # evaluations


class _Posed(NamedTuple):
    problem: Problem
    method: Choice
    tol: float


class Search:
    """A solve that goes on one stage at a time, outside `jit`. The arguments are those of `solve`.

    It never changes: `step` gives a new search, so an earlier one can be kept and taken up again.
    Stepping until it is `done` gives exactly the result of `solve`.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        method: Choice | None = None,
        init: Geodesic | Network | None = None,
        tol: float | None = None,
        key: PRNGKeyArray | None = None,
    ) -> None:
        method, tol = checked(problem, method, tol)
        if is_traced(problem, init, key) or tracing():
            raise ValueError("A Search needs the host. Under jit, vmap or grad, use solve.")
        search, first_tol, _ = chain(method, problem, tol)
        self._posed = _Posed(problem, method, tol)
        self._run = begun(
            problem, search, init, first_tol, jax.random.key(0) if key is None else key
        )

    @property
    def phase(self) -> str:
        """Of the next step: "explore", "settle", "polish", "certify", "inspect" or "done"."""
        return self._run.status().phase.name.lower()

    @property
    def done(self) -> bool:
        """Whether there are no more steps to take."""
        return self._run.status().phase == Phase.DONE

    @property
    def history(self) -> History:
        """A row for each stage so far."""
        history = on_host(self._run.best().history)
        return jax.tree.map(lambda column: column[: history.stages], history)

    @property
    def objective(self) -> float:
        """J of the best path so far, as the search estimates it."""
        return self._run.status().objective

    @property
    def model(self) -> Network:
        """The best network so far."""
        problem, _, tol = self._posed
        return trimmed(unchecked(problem, self._run.best(), tol, Reason.INTERRUPTED)).model

    def step(self) -> "Search":
        """The search after one more stage, or after its certificate if that is next."""
        run, phase, following = self._run, self._run.status().phase, copy.copy(self)
        if phase != Phase.DONE:
            following._run = (
                run.certified(None) if phase == Phase.CERTIFY else run.advanced(_WHOLE_STAGE)
            )
        return following

    def result(self, throw: bool = True) -> Geodesic:
        """The best path so far, with its certificate. `throw` is as in `solve`."""
        problem, method, tol = self._posed
        early = self._run.status().phase < Phase.CERTIFY
        with deadline_in(None) as deadline:
            pace = Pace(problem, deadline, Display(False), stopped=early)
            geodesic = drive(self._run, tol, pace, chain(method, problem, tol)[2])
        if deadline.interrupt:  # nothing is lost, since the search is still there
            raise KeyboardInterrupt
        return raised(geodesic) if throw else geodesic

    def __repr__(self) -> str:
        return f"Search({self._run.status().text})"


Callback = Callable[[Search], bool | None]


def watcher(callback: Callback, problem: Problem, method: Choice, tol: float) -> Watcher:
    """It shows the callback each new stage, until that asks to stop."""
    seen, stopped = None, False

    def watch(run: Run) -> bool:
        nonlocal seen, stopped
        search = object.__new__(Search)
        search._posed, search._run = _Posed(problem, method, tol), run
        before, seen = seen, search.history.evaluations[-1:].tolist()
        if before not in (None, seen) and not stopped:
            stopped = bool(callback(search))
        return stopped

    return watch
