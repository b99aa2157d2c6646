"""What the two drivers need of a method."""

import abc
from typing import Generic, TypeVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from geodesics._geodesic import Geodesic
from geodesics._models import Network
from geodesics._outcome import Reason
from geodesics._problem import Problem

State = TypeVar("State")


class Method(eqx.Module, Generic[State]):
    """Pure functions of a state with fixed shapes, and a few more that only the host calls."""

    @abc.abstractmethod
    def init(
        self, problem: Problem, start: Network | None, tol: float, key: PRNGKeyArray, /
    ) -> State: ...

    @abc.abstractmethod
    def advance(self, state: State, evaluations: ArrayLike, /) -> State:
        """At most about so many evaluations of the gradient further."""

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
    def status(self, state: State, /) -> tuple[str, float]:
        """A line for the progress bar, and the share of the work that is over."""

    @abc.abstractmethod
    def stopped(self, state: State, reason: Reason, /) -> State:
        """A state that a few more calls of `advance` will end, with the best path so far."""

    def paced(self, state: State, work: float, /) -> State:
        """The state, told how much more work there is time for."""
        return state

    def enlarged(self, state: State, /) -> State:
        """A state that is `done`, reopened if larger shapes would help."""
        return state
