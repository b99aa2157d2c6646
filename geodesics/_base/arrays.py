"""The one way in for users' numbers: `checked_array`."""

from types import EllipsisType
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from solvekit import is_traced

AnyArray = np.ndarray | jax.Array
# A number is an axis's length, a name stands for any length but 0, and a last `...` for more axes.
Shape = tuple[int | str | EllipsisType, ...]

_TOLERATED_ROUNDING = 0.01  # of a column's range
_NOISE = 1e-12  # of a column's size: a constant that was computed in float64 may vary by so much

IN_FLOAT64 = "set JAX_ENABLE_X64=1 and pass float64 arrays (--dtype float64 on the command line)"


@overload
def checked_array(
    name: str,
    values: Any,
    dtype: DTypeLike = float,
    *,
    shape: Shape | list[Shape] | None = None,
    advice: str = "",
    samples: bool = False,
    finite: bool = True,
) -> Array: ...
@overload
def checked_array(
    name: str,
    values: Any,
    dtype: None,
    *,
    shape: Shape | list[Shape] | None = None,
    advice: str = "",
    samples: bool = False,
    finite: bool = True,
) -> Any: ...
def checked_array(
    name: str,
    values: Any,
    dtype: DTypeLike | None = float,
    *,
    shape: Shape | list[Shape] | None = None,
    advice: str = "",
    samples: bool = False,
    finite: bool = True,
) -> AnyArray:
    """An array of real numbers, or a `ValueError` that names the argument and the cause.

    It refuses what is ragged, masked, missing or no real number, and what `dtype` would ruin. Of
    traced values it can check only the dtype and the shape. For others it compiles nothing.

    Args:
        dtype: of the JAX array to return. With `float`, floats keep their precision and whole
            numbers become floats. With None, concrete values come as a NumPy array in their own
            dtype, which keeps 64 bits whatever JAX is set to.
        shape: the one that it must have, or a list of those that it may.
        advice: for a wrong shape.
        samples: whether the rows are samples, so that each column must keep its variation in
            `dtype`, or without one in float64.
        finite: whether to refuse NaN and infinity.
    """
    if is_traced(values):
        array = jnp.asarray(values)
    elif isinstance(values, jax.Array) and dtype is not None and not finite:
        array = values  # it may be large, or spread over devices
    else:
        array = _to_numpy(name, values)
    _require_real(name, array)
    if shape is not None:
        _require_shape(name, array.shape, shape if isinstance(shape, list) else [shape], advice)
    if finite and not is_traced(array):
        _require_finite(name, array)
    if dtype is None:
        if samples:
            _require_columns_kept(name, array, np.dtype(float))
        return array
    dtype = float_dtype(array) if dtype is float else jax.dtypes.canonicalize_dtype(dtype)
    (_require_columns_kept if samples else _require_in_range)(name, array, dtype)
    if isinstance(array, jax.Array):
        return jnp.asarray(array, dtype)
    # NumPy casts, since JAX would compile a program, and without float64 wrap large integers.
    return jax.device_put(array.astype(dtype))


def float_dtype(*arrays: AnyArray) -> np.dtype:
    """The one in which JAX would compute with all of them."""
    return jnp.result_type(*(jax.dtypes.canonicalize_dtype(a.dtype) for a in arrays), float)


def library_for(*trees: Any) -> Any:
    """`jax.numpy` if anything is traced. Otherwise NumPy, which compiles nothing."""
    return jnp if is_traced(trees) else np


def require_unmasked(name: str, values: Any) -> None:
    """`np.asarray` drops a mask, and what lay under it would count as data. Lists are searched."""
    parts = [part for part in jax.tree.leaves(values) if isinstance(part, np.ma.MaskedArray)]
    if masked := sum(np.ma.count_masked(part) for part in parts):
        raise ValueError(f"{name} has {masked} masked entries. Drop those rows or fill them in.")


def is_torch(values: Any) -> bool:
    return hasattr(values, "detach")


def _to_numpy(name: str, values: Any) -> np.ndarray:
    if is_torch(values):  # NumPy has no bfloat16
        return (values.float() if values.element_size() < 4 else values).detach().cpu().numpy()
    require_unmasked(name, values)
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.ndim == 2 and array.dtype.kind == "f" and hasattr(values, "iloc"):
        for label, column in values.items():  # a data frame's integers have just become floats
            _require_column_kept(f"Column {label!r} of {name}", np.asarray(column), array.dtype)
    return array


def _require_real(name: str, array: AnyArray) -> None:
    if array.dtype == object:
        import pandas as pd  # slow to import, and only a refusal needs it

        if missing := np.sum(pd.isna(np.asarray(array))):
            raise ValueError(
                f"{name} has {missing} missing values. Drop those rows or fill them in."
            )
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(
            f"{name} must hold real numbers, not {array.dtype.name}. Encode text and classes as "
            "numbers first; the command line does that for a table."
        )


def _fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    if wanted[-1:] == (...,):
        wanted, shape = wanted[:-1], shape[: len(wanted) - 1]
    return len(shape) == len(wanted) and all(
        isinstance(axis, str) or axis == length for length, axis in zip(shape, wanted, strict=True)
    )


def _require_shape(name: str, shape: tuple[int, ...], allowed: list[Shape], advice: str) -> None:
    if not any(_fits(shape, wanted) for wanted in allowed):
        listed = " or ".join(map(str, allowed)).replace("'", "").replace("Ellipsis", "...")
        raise ValueError(f"{name} must have shape {listed}, not {shape}. {advice}".strip())
    if 0 in shape:
        missing = "columns" if shape[0] else "rows"
        raise ValueError(f"{name} has no {missing}: its shape is {shape}. Pass some data.")


def _require_finite(name: str, array: AnyArray) -> None:
    if (finite := np.isfinite(np.asarray(array))).all():
        return
    if not array.ndim:
        raise ValueError(f"{name} must be finite, not {array}.")
    bad = np.argwhere(~finite)
    raise ValueError(
        f"{name} has {len(bad)} NaN or infinite values in {array.dtype}, the first in row "
        f"{bad[0, 0]}, at index {bad[0].tolist()}. Drop those rows or fill them in."
    )


def _rounded(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        rounded = array.astype(dtype)
    return np.where(np.abs(rounded) < jnp.finfo(dtype).tiny, 0, rounded)  # as XLA reads them


def _loses_nothing(array: AnyArray, dtype: DTypeLike) -> bool:
    if is_traced(array) or not array.size or array.dtype.kind in "bO":
        return True
    if array.dtype.kind in "iu":
        values = np.asarray(array)
        return max(int(values.max()), -int(values.min())) <= 2 ** (jnp.finfo(dtype).nmant + 1)
    return array.dtype == dtype or array.dtype.itemsize < np.dtype(dtype).itemsize


def _advice(fix: str, dtype: DTypeLike) -> str:
    return f"{fix}." if dtype == np.float64 else f"{fix}, or work in float64: {IN_FLOAT64}."


def _require_in_range(name: str, array: AnyArray, dtype: DTypeLike) -> None:
    """Small entries may vanish beside larger ones, but not all of them."""
    if _loses_nothing(array, dtype):
        return
    array = np.asarray(array, None if array.dtype.kind == "f" else float)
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


def _require_columns_kept(name: str, samples: AnyArray, dtype: DTypeLike) -> None:
    """Refuse samples (N, ...) if a column would overflow, vanish or lose its variation in dtype."""
    if not _loses_nothing(samples, dtype):
        table = np.atleast_1d(samples)
        for index, column in enumerate(table.reshape(len(table), -1).T):
            _require_column_kept(f"Column {index} of {name}", np.ascontiguousarray(column), dtype)
