"""Features on one scale, which a few huge values do not get to set.

A transformer has units that are thousands of times the others, mostly at the first token. Beside
them all else would be too small for a penalised probe to read, or for any other measure to see.
Unless the features are traced, all of this is in NumPy's float64.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bvpax.control import is_traced
from geodesics._reading.arrays import AnyArray

Features = Float[AnyArray, "n d"]
ByUnit = Float[AnyArray, " d"]

_USUAL = 0.8  # the share of rows that set the usual distance from the mean
_FAR = 5.0  # times that distance
_DOMINANT = 2.0  # times the variance of all the rest
_REACH = 4.0  # deviations of an average unit, within which nothing is clipped
_HUGE = 100.0  # times the variance of an average smaller unit
_GAP = 25.0  # between several huge units' variances and the next one
_ROUNDING = 1e-24  # of the whole variance


def _library(features: Features) -> Any:
    return jnp if is_traced(features) else np


def _centred(features: Features) -> tuple[Features, ByUnit, Float[AnyArray, ""]]:
    """(features − mean)/size, whose squares neither overflow nor vanish; the mean; the size."""
    xp = _library(features)
    moves = features.astype(float)
    moves -= features[0]  # so that equal rows give exactly zero
    offset = moves.mean(axis=0)
    moves -= offset
    size = xp.maximum(moves.max(), -moves.min())
    size = xp.where(size > 0, size, 1)
    moves /= size
    return moves, features[0] + offset, size


def _variances(moves: Features) -> ByUnit:
    return _library(moves).einsum("nd,nd->d", moves, moves) / len(moves)


def _far_rows(moves: Features, usual: Bool[AnyArray, " n"]) -> Bool[AnyArray, " n"]:
    """The few among the `usual` rows that hold most of their variance, if there are such."""
    xp = _library(moves)
    squares = xp.einsum("nd,nd->n", moves, moves)
    far = usual & (squares > _FAR**2 * xp.quantile(squares, _USUAL))
    return far & (squares @ far > _DOMINANT * (squares @ (usual & ~far)))


def _bounds(features: Features, moves: Features) -> tuple[ByUnit, ByUnit] | None:
    """Each unit's range in the ordinary rows, if a few others dominate."""
    xp = _library(features)
    usual = ~_far_rows(moves, xp.ones(len(moves), bool))
    if xp is np and usual.all():
        return None
    # The farthest rows drag the mean along, and so can hide others.
    usual &= ~_far_rows(moves - usual @ moves / usual.sum(), usual)
    ordinary = xp.where(usual[:, None], features, features[xp.argmax(usual)])
    own, mean, size = _centred(ordinary)
    reach = _REACH * size * xp.sqrt(_variances(own).mean())
    free = xp.where(usual.all() | (reach <= _ROUNDING**0.5 * xp.ptp(features)), xp.inf, 0)
    low, high = ordinary.min(axis=0), ordinary.max(axis=0)
    return xp.minimum(low, mean - reach) - free, xp.maximum(high, mean + reach) + free


def _huge_units(variances: ByUnit) -> Bool[AnyArray, " d"]:
    """The few that dwarf the others. A spectrum that just falls steeply has none."""
    xp = _library(variances)
    rising = xp.sort(variances)
    totals, smaller = xp.cumsum(rising), xp.arange(1, len(rising))
    unit, below, rest = rising[1:], rising[:-1], totals[:-1]
    apart = (unit > _GAP * below) & (totals[-1] - rest > _DOMINANT * rest)
    dwarfs = (apart | (unit > _DOMINANT * rest)) & (unit * smaller > _HUGE * rest)
    bulk = (rest > 1.5 * below) | (unit > 10 * _HUGE * rest)
    cuts = dwarfs & bulk & (2 * smaller >= len(rising)) & (rest > _ROUNDING * totals[-1])
    return variances >= xp.min(unit, where=cuts, initial=xp.inf)


class Scaling(NamedTuple):
    """(clip(h, low, high) − mean)/scale, whose ordinary units have a mean square of 1.

    For ordinary features the bounds are infinite, and the scale is one number for all units.
    """

    mean: ByUnit
    scale: ByUnit
    low: ByUnit
    high: ByUnit

    @classmethod
    def of(cls, features: Features, cells: Int[AnyArray, " n"] | None = None) -> "Scaling":
        """A huge unit is brought down to the size of all the others together.

        Args:
            cells: if given, the geometry of their means is kept. A huge unit is then shrunk only
                if it is mostly noise within them, but to the size of one other unit.
        """
        xp = _library(features)
        moves, mean, size = _centred(features)
        if (bounds := _bounds(features, moves)) is None:
            bounds = np.full_like(mean, -np.inf), np.full_like(mean, np.inf)
        else:
            moves, mean, size = _centred(xp.clip(features, *bounds))
        variances = _variances(moves)
        huge = _huge_units(variances)
        most = xp.sum(variances, where=~huge)
        if cells is not None and (xp is jnp or huge.any()):
            most = xp.max(variances, where=~huge, initial=0)
            huge &= _variances(_means(moves, cells)) < variances / 2
        usual = xp.mean(variances, where=~huge)
        squares = usual * xp.where(huge, xp.maximum(variances / xp.where(huge, most, 1), 1), 1)
        return cls(mean, size * xp.sqrt(xp.where(usual > 0, squares, 1)), *bounds)

    def clipped(self, features: Float[AnyArray, "*n d"]) -> Float[AnyArray, "*n d"]:
        """In float64, unless there is nothing to clip."""
        if is_traced(features, self):
            return jnp.clip(features, self.low, self.high)
        return features if np.all(self.high == np.inf) else np.clip(features, self.low, self.high)

    def altered(self, features: Features) -> Bool[np.ndarray, " d"]:
        """The units that are clipped or shrunk."""
        beyond = (features.min(axis=0) < self.low) | (features.max(axis=0) > self.high)
        return np.asarray(beyond | (self.scale > self.scale.min()))

    def __call__(self, features: Float[AnyArray, "*n d"]) -> Float[AnyArray, "*n d"]:
        dtype = jax.dtypes.canonicalize_dtype(features.dtype)
        return ((self.clipped(features) - self.mean) / self.scale).astype(dtype, copy=False)


def _means(moves: Features, cells: Int[AnyArray, " n"]) -> Features:
    """Of each row's cell."""
    counts = np.bincount(cells)
    return (jax.ops.segment_sum(moves, cells, len(counts)) / counts[:, None])[cells]
