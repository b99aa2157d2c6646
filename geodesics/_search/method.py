"""What the drivers need: a method begins a run, and a run advances until it has a result."""

import abc
import dataclasses
from typing import Any, NamedTuple, Self, dataclass_transform

import equinox as eqx
import jax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search.record import Phase
from geodesics._search.snapshot import Snapshot
from geodesics._search.starts import Given

_UNINTERRUPTED = 2**30  # evaluations


class Status(NamedTuple):
    """Of a run on the host. Work is in the nominal seconds of `Level.work`."""

    phase: Phase
    text: str  # for the progress bar
    share: float  # of the work that is over
    objective: float  # the best so far
    evaluations: int
    evaluation_work: float  # of the next one
    step_work: float  # the most that the shortest advance can take, unless it is the certificate
    size: tuple[int, bool]  # the intervals of the best path, and whether they are layers


@dataclass_transform(field_specifiers=(eqx.field,))
class Run(abc.ABC):
    """The state of a search. Every method gives a new one, and leaves this one as it is."""

    def __init_subclass__(cls) -> None:
        # As an Equinox module, it would spend a tenth of a small solve on looking up its methods.
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    @abc.abstractmethod
    def result(self) -> Geodesic:
        """Once it is done."""

    # Under a trace, and so in a batch:

    @property
    @abc.abstractmethod
    def done(self) -> Bool[Array, ""]: ...

    @abc.abstractmethod
    def stepped(self, evaluations: ArrayLike, /) -> Self:
        """About so many evaluations further, with the same shapes."""

    @property
    def drafting(self) -> bool:
        """Whether another run takes over when this one is done."""
        return False

    def adopted(self) -> Self:
        """That run."""
        return self

    def allocated(self) -> Self:
        """With room for the certificate, which only a loop needs beforehand."""
        return self

    def completed(self) -> Geodesic:
        """The driver under a trace."""
        run = self.stepped(_UNINTERRUPTED).adopted() if self.drafting else self
        return lax.while_loop(
            lambda run: ~run.done, lambda run: run.stepped(_UNINTERRUPTED), run.allocated()
        ).result()

    # On the host:

    @abc.abstractmethod
    def status(self) -> Status: ...

    @abc.abstractmethod
    def advanced(self, evaluations: int, /) -> Self:
        """Up to about so many evaluations further, but not beyond the end of a stage.

        Where a run is paused does not change its result.
        """

    @abc.abstractmethod
    def certified(self, pieces: Pieces | None, /) -> Self:
        """In place of `advanced`, when the phase is CERTIFY."""

    @abc.abstractmethod
    def best(self) -> Best:
        """The best path so far, with no further work."""

    @abc.abstractmethod
    def stopped(self, reason: Reason, /) -> Self:
        """A run that ends as soon as it can, with the best path so far."""

    def paced(self, work: float, /) -> Self:
        """Told how much more work there is time for."""
        return self

    def rehearse_moves(self) -> None:  # noqa: B027
        """Call the kernels that follow a stage on a worthless path, so that they get compiled."""

    def rehearse_end(self) -> None:  # noqa: B027
        """The same for those of the last phases."""

    def continued(self, earlier: Geodesic, /) -> Self:
        """A new run from `earlier`, told that it is an unfinished result of the same problem."""
        return self

    @abc.abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abc.abstractmethod
    def resumed(self, snapshot: Snapshot, /) -> Self:
        """A new run, taken to where the snapshot was made."""


class Method(eqx.Module):
    @abc.abstractmethod
    def begin(
        self, problem: Problem, given: Given | None, tol: float, key: PRNGKeyArray, /
    ) -> Run: ...

    @abc.abstractmethod
    def memory(self, problem: Problem, /) -> int:
        """An estimate of the bytes that a solve needs."""

    def settings(self, problem: Problem, /) -> dict[str, Any]:
        """The options that decide the result, as plain values."""
        settings = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            settings |= vars(value) if dataclasses.is_dataclass(value) else {field.name: value}
        return settings
