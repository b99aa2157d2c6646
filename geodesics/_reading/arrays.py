"""Features and labels from any library, checked."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from geodesics._base.arrays import require_columns_kept, require_unmasked
from solvekit import is_traced

AnyArray = np.ndarray | jax.Array

_MANY_CLASSES = 50


def is_torch(values: Any) -> bool:
    return hasattr(values, "detach")


def _from_torch(tensor: Any) -> np.ndarray:
    widened = tensor.float() if tensor.element_size() < 4 else tensor  # NumPy has no bfloat16
    return widened.detach().cpu().numpy()


def as_array(values: Any, name: str, samples: int | None = None) -> Any:
    """Real numbers with a row for each sample, in float32 or float64. Traced ones stay traced."""
    if is_traced(values):
        array = jnp.asarray(values)
    else:
        require_unmasked(name, values)
        try:
            array = _from_torch(values) if is_torch(values) else np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    is_float = jnp.issubdtype(array.dtype, jnp.floating)
    if not (is_float or array.dtype.kind in "biu"):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name}.")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}. It needs a row for each sample.")
    if samples is not None and len(array) != samples:
        raise ValueError(
            f"{name} has {len(array)} rows, but there are {samples} labels. Samples must lie along "
            "the first axis."
        )
    if not is_traced(array) and not (finite := np.isfinite(array)).all():
        raise ValueError(
            f"{name} has {np.sum(~finite)} NaN or infinite values, the first in row "
            f"{np.argwhere(~finite)[0, 0]}."
        )
    if not (is_float or is_traced(array)) and max(int(array.max()), -int(array.min())) > 2**53:
        with jax.enable_x64(True):  # NumPy holds the result, whatever JAX is set to
            require_columns_kept(name, array, np.float64)
    narrow = is_float and array.dtype.itemsize <= 4
    return array.astype(np.float32 if narrow else float, copy=False)


def as_features(values: Any, name: str, samples: int | None = None) -> Float[AnyArray, "n d"]:
    array = as_array(values, name, samples)
    return array.reshape(len(array), -1)


class Labels(NamedTuple):
    codes: Int[AnyArray, " n"]
    values: tuple

    @classmethod
    def of(cls, labels: Any, name: str, values: Sequence | None = None) -> "Labels":
        """A label that is not among given `values` gets the code −1. There must be two or more."""
        if is_traced(labels):
            if values is None:
                raise ValueError(
                    f"The classes cannot be read from traced {name}. Pass them as classes=range(C)."
                )
            matches = jnp.ravel(labels)[:, None] == np.array(values)
            return cls(jnp.where(matches.any(1), matches.argmax(1), -1), tuple(values))
        column = _column(labels, name)
        if values is not None:
            return cls(pd.Index(list(values), object).get_indexer(pd.Index(column)), tuple(values))
        codes, found = pd.factorize(column, sort=True)
        if len(found) < 2:
            raise ValueError(f"{name} has only one class, {found[0]!r}. At least two are needed.")
        if len(found) > max(len(codes) / 2, _MANY_CLASSES):
            raise ValueError(
                f"{name} has {len(found)} different values in {len(codes)} rows, so it holds "
                "measurements, not classes."
            )
        return cls(codes, tuple(found.tolist()))

    @classmethod
    def joint(cls, factors: Any, name: str) -> "Labels":
        """Of one factor, or of the combinations of several, each in a column."""
        require_unmasked(name, factors)
        table = np.asarray(_from_torch(factors) if is_torch(factors) else factors, object)
        if table.ndim != 2 or table.shape[1] == 1:
            return cls.of(table, name)
        rows = pd.Series(zip(*(_column(column, name) for column in table.T), strict=True))
        return cls.of(rows, name)


def _column(labels: Any, name: str) -> np.ndarray:
    require_unmasked(name, labels)
    column = np.asarray(labels.tolist() if is_torch(labels) else labels, object)
    if column.size == 0 or column.ndim == 0 or math.prod(column.shape[1:]) != 1:
        raise ValueError(f"{name} must hold one value for each sample, not shape {column.shape}.")
    if len(missing := np.flatnonzero(pd.isna(column))):
        raise ValueError(
            f"{name} has {len(missing)} missing values, the first in row {missing[0]}."
        )
    return column.ravel()
