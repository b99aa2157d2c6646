"""Features on one scale, which a few huge values do not get to set.

A transformer has units that are thousands of times the others, mostly at the first token. Beside
them all else would be too small for a penalised probe to read, or for any other measure to see.
Unless the features are traced, all of this is in NumPy's float64.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from geodesics._base.arrays import AnyArray, library_for
from solvekit import is_traced, precisely

Features = Float[AnyArray, "n d"]
ByUnit = Float[AnyArray, " d"]

_USUAL = 0.8  # the share of rows that set the usual distance from the mean
_FAR = 5.0  # times that distance
_DOMINANT = 2.0  # times the variance of all the rest
_ROUNDS = 3
_REACH = 4.0  # deviations of an average unit, within which nothing is clipped
_HUGE = 100.0  # times the variance of an average smaller unit
_GAP = 25.0  # between several huge units' variances and the next one
_PLAIN = 1e3  # a ratio of variances that needs no other evidence
_DIRECTIONS = 8  # that can be huge
_ROUNDING = 1e-24  # of the whole variance


def _centred(features: Features) -> tuple[Features, ByUnit, Float[AnyArray, ""]]:
    """(features − mean)/size, whose squares neither overflow nor vanish; the mean; the size."""
    xp = library_for(features)
    moves = features.astype(float)
    moves -= features[0]  # so that equal rows give exactly zero
    offset = moves.mean(axis=0)
    moves -= offset
    size = xp.maximum(moves.max(), -moves.min())
    size = xp.where(size > 0, size, 1)
    moves /= size
    return moves, features[0] + offset, size


def _variances(moves: Features) -> ByUnit:
    return library_for(moves).einsum("nd,nd->d", moves, moves) / len(moves)


def _far_rows(moves: Features, usual: Bool[AnyArray, " n"]) -> Bool[AnyArray, " n"]:
    """The few among the `usual` rows that hold most of their variance, if there are such."""
    xp = library_for(moves)
    squares = xp.einsum("nd,nd->n", moves, moves)
    far = usual & (squares > _FAR**2 * xp.quantile(squares, _USUAL))
    return far & (squares @ far > _DOMINANT * (squares @ (usual & ~far)))


def _bounds(features: Features, moves: Features) -> tuple[ByUnit, ByUnit] | None:
    """Each unit's range in the ordinary rows, if a few others dominate."""
    xp = library_for(features)
    usual = ~_far_rows(moves, xp.ones(len(moves), bool))
    if xp is np and usual.all():
        return None
    for _ in range(_ROUNDS):  # the farthest rows drag the mean along, and so hide others
        usual &= ~_far_rows(moves - usual @ moves / usual.sum(), usual)
    ordinary = xp.where(usual[:, None], features, features[xp.argmax(usual)])
    own, mean, size = _centred(ordinary)
    reach = _REACH * size * xp.sqrt(_variances(own).mean())
    free = xp.where(usual.all() | (reach <= _ROUNDING**0.5 * xp.ptp(features)), xp.inf, 0)
    low, high = ordinary.min(axis=0), ordinary.max(axis=0)
    return xp.minimum(low, mean - reach) - free, xp.maximum(high, mean + reach) + free


def _huge_units(variances: ByUnit) -> Bool[AnyArray, " d"]:
    """The few that dwarf the others. A spectrum that just falls steeply has none."""
    xp = library_for(variances)
    rising = xp.sort(variances)
    totals, varying = xp.cumsum(rising), xp.cumsum(rising > 0)
    unit, below, rest, smaller = rising[1:], rising[:-1], totals[:-1], varying[:-1]
    apart = (unit > _GAP * below) & (totals[-1] - rest > _DOMINANT * rest)
    dwarfs = (apart | (unit > _DOMINANT * rest)) & (unit * smaller > _HUGE * rest)
    plain = unit > _PLAIN * rest
    bulk = (plain | (rest > 1.5 * below)) & (xp.where(plain, 4, 2) * smaller >= varying[-1])
    cuts = dwarfs & bulk & (rest > _ROUNDING * totals[-1])
    return variances >= xp.min(unit, where=cuts, initial=xp.inf)


def _huge_directions(
    moves: Features, eps: float
) -> tuple[Float[AnyArray, "d k"], Bool[AnyArray, " k"], Float[AnyArray, ""]]:
    """The first principal axes, which of them are huge, and the variance that those leave.

    Ordinary layers often have one that dominates, so this takes far more than a huge unit does.
    """
    xp, (samples, width) = library_for(moves), moves.shape
    count = min(_DIRECTIONS, width // 4, samples // 4)
    sketch = np.random.default_rng(0).normal(size=(width, count + 1))
    basis = xp.linalg.qr(moves.T @ (moves @ sketch))[0]
    scores, total = moves @ basis, _variances(moves).sum()
    if xp is np and _variances(scores).sum() < (1 - 1 / _PLAIN) * total:
        return basis[:, :-1], np.zeros(count, bool), total
    _, sizes, turn = xp.linalg.svd(scores, full_matrices=False)
    variances = sizes**2 / samples
    rest = xp.cumsum(variances[::-1])[::-1][1:] + _variances(moves - scores @ basis.T).sum()
    broad = rest > xp.maximum(4 * variances[1:], (100 * eps) ** 2 * total)
    huge = xp.cumsum((broad & (variances[:-1] > _PLAIN * rest))[::-1])[::-1] > 0
    return basis @ turn[:-1].T, huge, xp.min(xp.append(xp.where(huge, rest, total), total))


def _means(parts: Features, cells: Int[AnyArray, " n"]) -> Features:
    """Of each row's cell."""
    if not is_traced(parts):
        return pd.DataFrame(parts).groupby(cells).transform("mean").to_numpy()
    sums = jax.ops.segment_sum(parts, cells, len(cells))
    return sums[cells] / jnp.bincount(cells, length=len(cells))[cells, None]


def _shrinking(
    parts: Features, huge: Bool[AnyArray, " k"], rest: Any, others: Any, cells: Any
) -> Float[AnyArray, " k"]:
    """What to divide each part by, given the whole variance and the number of the ordinary ones."""
    xp, variances = library_for(parts), _variances(parts)
    if cells is not None and (xp is jnp or huge.any()):
        huge, rest = huge & (_variances(_means(parts, cells)) < variances / 2), rest / others
    return xp.sqrt(xp.where(huge, xp.maximum(variances / xp.where(huge, rest, 1), 1), 1))


class Scaling(NamedTuple):
    """(clip(h, low, high) − mean)/scale, times I − axes axesᵀ.

    For ordinary features the bounds are infinite and the axes zero, and the scale is the one number
    that gives the entries a mean square of 1.
    """

    mean: ByUnit
    scale: ByUnit
    low: ByUnit
    high: ByUnit
    axes: Float[AnyArray, "d k"]

    @staticmethod
    def of(
        features: Features, shrink: bool = True, cells: Int[AnyArray, " n"] | None = None
    ) -> "Scaling":
        """Rare huge values are clipped to the range of the others.

        Args:
            shrink: whether a unit or direction that is still huge is then brought down to the size
                of all the others together.
            cells: if given, the geometry of their means is kept. Only what is mostly noise within
                them is then shrunk, but to the size of one unit.
        """
        return (_traced_scaling if is_traced(features) else _scaling)(features, shrink, cells)

    def clipped(self, features: Float[AnyArray, "*n d"]) -> Float[AnyArray, "*n d"]:
        if is_traced(features, self):
            return jnp.clip(features, self.low, self.high)
        return features if np.all(self.high == np.inf) else np.clip(features, self.low, self.high)

    def huge(self, features: Features) -> int:
        """How many units are clipped or shrunk, and how many directions."""
        beyond = (features.min(axis=0) < self.low) | (features.max(axis=0) > self.high)
        return int(np.sum(beyond | (self.scale > self.scale.min())) + self.axes.any(axis=0).sum())

    @precisely
    def __call__(self, features: Float[AnyArray, "*n d"]) -> Float[AnyArray, "*n d"]:
        scaled = (self.clipped(features) - self.mean) / self.scale
        if is_traced(self) or self.axes.any():
            scaled -= scaled @ self.axes @ self.axes.T
        return scaled.astype(jax.dtypes.canonicalize_dtype(features.dtype), copy=False)


@precisely
def _scaling(features: Features, shrink: bool, cells: Int[AnyArray, " n"] | None) -> Scaling:
    xp, width = library_for(features), features.shape[1]
    moves, mean, size = _centred(features)
    if (bounds := _bounds(features, moves)) is None:
        bounds = np.full_like(mean, -np.inf), np.full_like(mean, np.inf)
    else:
        moves, mean, size = _centred(xp.clip(features, *bounds))

    variances = _variances(moves)
    huge = _huge_units(variances) & shrink
    rest, others = xp.sum(variances, where=~huge), width - huge.sum()
    by_unit = _shrinking(moves, huge, rest, others, cells)
    moves /= by_unit

    axes, huge, left = _huge_directions(moves, float(jnp.finfo(features.dtype).eps))
    huge &= shrink
    rest, others = xp.where(huge.any(), left, rest), others - huge.sum()
    axes = axes * xp.sqrt(1 - 1 / _shrinking(moves @ axes, huge, rest, others, cells))
    return Scaling(
        mean, size * by_unit * xp.sqrt(xp.where(rest > 0, rest / others, 1)), *bounds, axes
    )


_traced_scaling = jax.jit(_scaling)
