"""Features and labels from any library, checked."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from geodesics._base.arrays import AnyArray, checked_array, is_torch, require_unmasked
from solvekit import is_traced

_MANY_CLASSES = 50


def as_layer(values: Any, name: str, samples: int | None = None) -> Any:
    """A row for each sample, in float32 or float64, and in NumPy unless it is traced."""
    advice = "It needs a row for each sample."
    array = checked_array(name, values, None, shape=("samples", ...), advice=advice, samples=True)
    if samples is not None and len(array) != samples:
        raise ValueError(
            f"{name} has {len(array)} rows, but there are {samples} labels. Samples must lie along "
            "the first axis."
        )
    narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4
    return array.astype(np.float32 if narrow else float, copy=False)


def as_features(values: Any, name: str, samples: int | None = None) -> Float[AnyArray, "n d"]:
    array = as_layer(values, name, samples)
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
        table = np.asarray(factors.tolist() if is_torch(factors) else factors, object)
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
