"""Users' numbers as arrays, unless a missing value would pass for data or rounding ruin them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from solvekit import is_traced

_TOLERATED_ROUNDING = 0.01  # of a column's range
_NOISE = 1e-12  # of a column's size: a constant that was computed in float64 may vary by so much

IN_FLOAT64 = "set JAX_ENABLE_X64=1 and pass float64 arrays (--dtype float64 on the command line)"


def require_unmasked(name: str, values: Any) -> None:
    """`np.asarray` drops a mask, and what lay under it would count as data. Lists are searched."""
    parts = [part for part in jax.tree.leaves(values) if isinstance(part, np.ma.MaskedArray)]
    if masked := sum(np.ma.count_masked(part) for part in parts):
        raise ValueError(f"{name} has {masked} masked entries. Drop those rows or fill them in.")


def on_host(name: str, values: Any) -> np.ndarray:
    """Real numbers in their own dtype, which keeps 64 bits whatever JAX is set to."""
    require_unmasked(name, values)
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype == object:
        import pandas as pd  # slow to import, and only a refusal needs it

        if missing := np.sum(pd.isna(array)):
            raise ValueError(
                f"{name} has {missing} missing values. Drop those rows or fill them in."
            )
    if array.dtype.kind not in "biuf" and array.dtype != jnp.bfloat16:
        raise ValueError(
            f"{name} must hold real numbers, not {array.dtype.name}. Encode text and classes as "
            "numbers first; the command line does that for a table."
        )
    if array.ndim == 2 and array.dtype.kind == "f" and hasattr(values, "iloc"):
        for label, column in values.items():  # a data frame's integers have just become floats
            _require_column_kept(f"Column {label!r} of {name}", np.asarray(column), array.dtype)
    return array


def as_given(name: str, values: Any) -> Array | np.ndarray:
    return jnp.asarray(values) if is_traced(values) else on_host(name, values)


def float_dtype(*arrays: Array | np.ndarray) -> np.dtype:
    """The one in which JAX would compute with all of them."""
    return jnp.result_type(*(jax.dtypes.canonicalize_dtype(a.dtype) for a in arrays), float)


def _rounded(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        rounded = array.astype(dtype)
    return np.where(np.abs(rounded) < jnp.finfo(dtype).tiny, 0, rounded)  # as XLA reads them


def _loses_nothing(array: Array | np.ndarray, dtype: DTypeLike) -> bool:
    if is_traced(array) or not array.size or array.dtype.kind in "bO":
        return True
    return array.dtype == dtype or array.dtype.itemsize < np.dtype(dtype).itemsize


def _advice(fix: str, dtype: DTypeLike) -> str:
    return f"{fix}." if dtype == np.float64 else f"{fix}, or work in float64: {IN_FLOAT64}."


def _require_in_range(name: str, array: np.ndarray, dtype: DTypeLike) -> None:
    """Small entries may vanish beside larger ones, but not all of them."""
    if array.dtype.kind != "f":
        array = array.astype(float)
    largest = np.max(np.abs(array), where=np.isfinite(array), initial=0)
    if largest and not 0 < _rounded(np.asarray(largest), dtype) < np.inf:
        raise ValueError(
            f"{name} reaches {largest:.3g}, which is too {'large' if largest > 1 else 'small'} "
            f"for {np.dtype(dtype)}. {_advice('Rescale it', dtype)}"
        )


def _require_column_kept(name: str, column: np.ndarray, dtype: DTypeLike) -> None:
    if _loses_nothing(column, dtype):
        return
    _require_in_range(name, column, dtype)
    column = column[np.isfinite(column)]
    if not column.size:
        return
    low, high = column.min().item(), column.max().item()
    spread, size, limits = high - low, max(high, -low), jnp.finfo(dtype)
    step = max(size * float(limits.eps), float(limits.tiny))
    if step < _TOLERATED_ROUNDING * spread or spread < min(_NOISE * size, 1):
        return
    distinct = np.unique(column)
    rounded = _rounded(distinct, dtype).astype(float)
    error = np.ptp((rounded - rounded[0]) - (distinct - distinct[0]))  # exact for integers too
    if (left := len(np.unique(rounded))) < len(distinct) and error > _TOLERATED_ROUNDING * spread:
        raise ValueError(
            f"{name} varies by only {spread:.3g} around {low:.6g}, so {np.dtype(dtype)} would keep "
            f"{left} of its {len(distinct)} distinct values. "
            + _advice("Subtract its offset and rescale it", dtype)
        )


def require_columns_kept(name: str, samples: Array | np.ndarray, dtype: DTypeLike) -> None:
    """Refuse samples (N, ...) if a column would overflow, vanish or lose its variation in dtype."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if not _loses_nothing(samples, dtype):
        table = np.atleast_1d(samples)
        for index, column in enumerate(table.reshape(len(table), -1).T):
            _require_column_kept(f"Column {index} of {name}", np.ascontiguousarray(column), dtype)


def as_floats(
    name: str, values: Any, dtype: DTypeLike | None = None, *, samples: bool = False
) -> Array:
    """In `dtype`. Without one, whole numbers become floats, and floats keep their precision.

    Args:
        samples: whether the rows are samples, so that each column must keep its variation.
    """
    array = values if isinstance(values, jax.Array) else as_given(name, values)
    dtype = float_dtype(array) if dtype is None else jax.dtypes.canonicalize_dtype(dtype)
    if _loses_nothing(array, dtype):
        return jnp.asarray(array, dtype)
    if samples:
        require_columns_kept(name, array, dtype)
    else:
        _require_in_range(name, np.asarray(array), dtype)
    # NumPy casts a host array, since without float64 JAX would wrap large integers around.
    return jnp.asarray(array.astype(dtype))
