"""What the two drivers need of a method."""

import abc
import dataclasses
from typing import Any, Generic, TypeVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._model.models import Network
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best

State = TypeVar("State")


class Method(eqx.Module, Generic[State]):
    """Pure functions of a state with fixed shapes, and a few more that only the host calls."""

    @abc.abstractmethod
    def init(
        self, problem: Problem, start: Network | None, tol: float, key: PRNGKeyArray, /
    ) -> State: ...

    @abc.abstractmethod
    def advance(self, state: State, evaluations: ArrayLike, /) -> State:
        """At most about so many evaluations of the gradient further. With none, it stays."""

    @abc.abstractmethod
    def done(self, state: State, /) -> Bool[Array, ""]: ...

    @abc.abstractmethod
    def finish(self, state: State, /) -> Geodesic:
        """The result of a state that is `done`."""

    @abc.abstractmethod
    def memory(self, problem: Problem, /) -> int:
        """An estimate of the bytes that a solve needs."""

    @abc.abstractmethod
    def evaluations(self, state: State, /) -> int:
        """How many there have been so far."""

    @abc.abstractmethod
    def evaluation_work(self, state: State, /) -> float:
        """The cost of the next one, in the nominal seconds of `Level.work`."""

    @abc.abstractmethod
    def step_work(self, state: State, /) -> float:
        """The most work that the shortest `advance` can do, unless it is `certifying`."""

    @abc.abstractmethod
    def best(self, state: State, /) -> Best:
        """The best path so far, with no further work."""

    @abc.abstractmethod
    def status(self, state: State, /) -> tuple[str, float]:
        """A line for the progress bar, and the share of the work that is over."""

    @abc.abstractmethod
    def stopped(self, state: State, reason: Reason, /) -> State:
        """A state that a few more calls of `advance` will end, with the best path so far."""

    def allocated(self, state: State, /) -> State:
        """A new state with the certificate's large arrays, which only a trace needs so early."""
        return state

    def certifying(self, state: State, /) -> bool:
        """Whether the certificate is the next work: of `advance` or, if it is done, of `finish`."""
        return bool(self.done(state))

    def certified(self, state: State, pieces: Pieces, /) -> State:
        """That `advance`, in pieces."""
        raise NotImplementedError

    def paced(self, state: State, work: float, /) -> State:
        """The state, told how much more work there is time for."""
        return state

    def phase(self, state: State, /) -> Int[Array, ""]:
        """A number that grows with each kind of work. A batch does best with one kind at a time."""
        return self.done(state).astype("int32")

    def challenger(self, state: State, start: Network, rival: Array, /) -> State:
        """A new state with one attempt from `start`, given up unless J falls below `rival`."""
        raise NotImplementedError

    def continued(self, state: State, earlier: Geodesic, /) -> State:
        """A new state from `earlier`, told that it is an unfinished result of the same problem."""
        return state

    def resumable(self, state: State, /) -> bool:
        """Whether the state can do without its certificate."""
        return True

    def cramped(self, state: State, /) -> bool:
        """Whether larger shapes would help a state that has filled its mesh."""
        return False

    def enlarged(self, state: State, /) -> State:
        """The state reopened, with larger shapes."""
        return state

    def settings(self, problem: Problem, /) -> dict[str, Any]:
        """The options that decide the result, as plain values."""
        settings = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            settings |= vars(value) if dataclasses.is_dataclass(value) else {field.name: value}
        return settings
