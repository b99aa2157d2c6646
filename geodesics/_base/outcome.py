"""How a solve ended."""

import enum

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Int


class Reason(enum.IntEnum):
    CERTIFIED = 0
    STALLED = 1
    BUDGET = 2
    INTERRUPTED = 3
    PRECISION = 4
    KINK = 5
    MESH_FULL = 6
    SADDLE = 7
    NOT_STATIONARY = 8
    INVALID = 9
    NON_FINITE = 10

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")

    @classmethod
    def labelled(cls, label: str) -> "Reason":
        return cls[label.upper().replace(" ", "_")]

    @property
    def outcome(self) -> str:
        if self is Reason.CERTIFIED:
            return "certified"
        return "failed" if self >= Reason.INVALID else "approximate"


ADVICE = {
    Reason.CERTIFIED: "The whole certificate meets the tolerance.",
    Reason.STALLED: "The optimiser made no more progress. Try another key, or rescale the data.",
    Reason.BUDGET: (
        "Work or time ran out. To lower J further, allow more effort or seconds, or pass this "
        "result to solve as init."
    ),
    Reason.INTERRUPTED: "This is the best path found before the interrupt.",
    Reason.PRECISION: (
        "Rounding, magnified by 1/λ, hides the gradient. Raise tol or weight_decay, or use float64 "
        "(JAX_ENABLE_X64=1) if this is float32."
    ),
    Reason.KINK: (
        "J has stopped falling. Optimal paths slide along ReLU's kink and are never exactly "
        "stationary, so this is how such a solve ends."
    ),
    Reason.MESH_FULL: "The path needs more intervals than there is room for. Raise `intervals`.",
    Reason.SADDLE: "The path is stationary, but no minimum. Allow more effort, or leave out init.",
    Reason.NOT_STATIONARY: "The given weights are no geodesic. Pass this result to solve as init.",
    Reason.INVALID: (
        "The data must be finite, the sample weights non-negative, and depth and weight_decay "
        "positive."
    ),
    Reason.NON_FINITE: (
        "No path with a finite objective was found. Check that the activation is finite "
        "everywhere, and scale the data to order one. With optax, lower the learning rate."
    ),
}


class SolveError(RuntimeError):
    """A solve failed. With `throw=False` it returns its outcome instead."""


class Outcome(eqx.Module):
    """Equal to "certified", "approximate" or "failed". A batch holds one code for each member."""

    code: Int[Array, "*batch"]

    @property
    def certified(self) -> Bool[Array, "*batch"]:
        return self.code == int(Reason.CERTIFIED)

    @property
    def failed(self) -> Bool[Array, "*batch"]:
        return self.code >= int(Reason.INVALID)

    @property
    def approximate(self) -> Bool[Array, "*batch"]:
        return ~self.certified & ~self.failed

    @property
    def name(self) -> str | np.ndarray:
        return self._look_up([reason.outcome for reason in Reason])

    @property
    def reason(self) -> str | np.ndarray:
        """Why the solve ended, such as "budget" or "mesh full"."""
        return self._look_up([reason.label for reason in Reason])

    @property
    def advice(self) -> str | np.ndarray:
        return self._look_up([ADVICE[reason] for reason in Reason])

    def _look_up(self, texts: list[str]) -> str | np.ndarray:
        found = np.array(texts)[np.asarray(self.code)]
        return found if found.ndim else str(found)

    def __eq__(self, other: object) -> Bool[Array, "*batch"]:  # pyright: ignore[reportIncompatibleMethodOverride]
        if isinstance(other, Outcome):
            return self.code == other.code
        if other in ("certified", "approximate", "failed"):
            return getattr(self, str(other))
        return NotImplemented

    def __ne__(self, other: object) -> Bool[Array, "*batch"]:  # pyright: ignore[reportIncompatibleMethodOverride]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __str__(self) -> str:
        texts = [f"{reason.outcome} ({reason.label})" for reason in Reason]
        return str(self._look_up(["certified", *texts[1:]]))
