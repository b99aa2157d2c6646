"""Whether a table's columns are in different units, and how to put them in one."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

Samples = Float[np.ndarray, "n d"]

_SMALL = 0.1  # of the largest column's deviation: with 1% of its variance, a column hardly counts
_RARE = 0.05  # of the rows: a column that varies in fewer has a deviation far below its unit
_RARE_RANGE = 5.0  # what such a column is stretched to at most, or it would be cheap to overfit


def _rounding_noise(values: np.ndarray, ranges: Float[np.ndarray, " d"]) -> Bool[np.ndarray, " d"]:
    """The columns that would be constant in exact arithmetic."""
    if values.dtype.kind in "biu":
        return ranges == 0
    sizes = np.abs(values).max(axis=0).astype(float)
    own = max(8 * float(jnp.finfo(values.dtype).eps), 1e-13) * sizes
    # What is left when larger numbers cancel is tiny, and has only a few bits.
    few_bits = np.all(np.frexp(values.astype(float))[0] * 2**12 % 1 == 0, axis=0) & (sizes < 1e-3)
    return ranges <= np.maximum(own, np.where(few_bits, 1e-5, 1e-12) * ranges.max())


def _differ(centred: Samples, small: Bool[np.ndarray, " d"]) -> bool:
    """Among many columns in one unit some are small by chance, but the others explain those."""
    if not small.any():
        return False
    hidden, large = centred[:, small], centred[:, ~small]
    left = hidden - large @ np.linalg.lstsq(large, hidden)[0]
    return bool(np.any(left.std(axis=0) > _SMALL * hidden.std(axis=0)))


def in_one_unit(values: np.ndarray, standardize: bool | None) -> tuple[Samples, bool]:
    """The centred columns, and whether they were standardised."""
    wide = values.astype(np.int64 if values.dtype.kind in "biu" else float)
    shifted = (wide - wide[0]).astype(float)  # exact for integers, and zero for a constant
    centred, ranges = shifted - shifted.mean(axis=0), np.ptp(shifted, axis=0)
    varying = ~_rounding_noise(values, ranges)
    if not varying.any():
        return centred, False
    ranges = ranges[varying]
    unit = centred[:, varying] / ranges  # so that squares neither overflow nor vanish
    rare = np.mean(unit != np.median(unit, axis=0), axis=0) < _RARE
    spreads = unit.std(axis=0)
    if standardize is None:
        small = np.where(rare, 1, spreads) * ranges < _SMALL * np.max(spreads * ranges)
        standardize = _differ(unit, small)
    if not standardize:
        return centred, False
    return unit / np.maximum(spreads, rare / _RARE_RANGE), True
