"""The record of a search."""

import equinox as eqx
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from solvekit import xp

_CAPACITY = 512


class History(eqx.Module):
    """A row for each stage of the search. Under a trace, rows of zeros follow the last.

    Attributes:
        evaluations: of the objective and its gradient, since the solve began.
        attempt: which start the stage descends from, counting from 0.
        intervals: of the stage's mesh.
        depth, weight_decay: those of the stage, which continuation moves towards the problem's.
        objective: J on the mesh.
        gradient: the norm of the discrete gradient, scaled like the certificate's stationarity.
    """

    evaluations: Int[Array, " stages"]
    attempt: Int[Array, " stages"]
    intervals: Int[Array, " stages"]
    depth: Float[Array, " stages"]
    weight_decay: Float[Array, " stages"]
    objective: Float[Array, " stages"]
    gradient: Float[Array, " stages"]

    @classmethod
    def empty(cls, dtype: DTypeLike, rows: int = _CAPACITY) -> "History":
        whole, real = np.zeros(rows, np.int32), np.zeros(rows, dtype)
        return cls(whole, whole, whole, real, real, real, real)  # pyright: ignore[reportArgumentType]

    @property
    def stages(self) -> Int[Array, ""]:
        return xp.sum(self.intervals > 0, axis=-1, dtype=np.int32)

    def appended(self, row: "History") -> "History":
        """With one more row; when there is no room, it replaces the last."""
        rows = len(self.intervals)
        here = np.arange(rows) == xp.minimum(self.stages, rows - 1)
        return jax.tree.map(lambda new, old: xp.where(here, new, old).astype(old.dtype), row, self)
