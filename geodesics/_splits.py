"""Which rows are one sample, and splits that keep those on one side.

A held-out row whose copy was fitted tests memory, and makes noise look like signal.
"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

Groups = Int[np.ndarray, " n"]  # numbered from 0, in the order of their first rows

_FEWEST_DISTINCT = 10  # fewer different rows are the levels of a category
_BEYOND_CHANCE = 10.0  # times the repeats that independent columns would give
_CROWD = 10.0  # times the usual number of equal rows


def groups_of(*tables: Any, groups: Any = None, classes: Groups | None = None) -> Groups:
    """A number for each row, which it shares with its copies and with its fellows in `groups`.

    Args:
        tables: arrays or data frames of the inputs, without the targets. Copies are equal in all.
        groups: the user's, as N values of any kind.
        classes: the codes of the labels, if the task has any.
    """
    found = _copies([_matrix(table) for table in tables], classes)
    return found if groups is None else joined(found, _given(groups, len(found)))


def held_out(
    groups: Groups, share: float, order: Shaped[np.ndarray, " n"], classes: Groups | None = None
) -> Bool[np.ndarray, " n"]:
    """Whole groups that make up about `share` of the rows, or of each class.

    Those that come first in the random `order` are taken. Each side gets a group at least, so
    with only one group, nothing is held out.
    """
    sizes, strata = np.bincount(groups), np.zeros(groups.max() + 1, int)
    if classes is not None:
        rarity = np.argsort(np.argsort(np.bincount(classes)))
        strata = pd.Series(rarity[classes]).groupby(groups).min().to_numpy()
    wanted = np.maximum(np.round(share * np.bincount(strata, sizes)), 1)[strata]
    queue = np.lexsort((order[_firsts(groups)], sizes > wanted))  # what cannot fit comes last
    waiting = pd.Series(sizes[queue]).groupby(strata[queue])
    fits = waiting.cumsum() - sizes[queue] / 2 < wanted[queue]
    taken = (fits | (waiting.cumcount() == 0)) & (waiting.cumcount(ascending=False) > 0)
    if classes is not None and not taken.any():
        return held_out(groups, share, order)
    return np.isin(groups, queue[taken], kind="table")


def joined(first: Groups, second: Groups) -> Groups:
    """The finest groups that split none of either."""
    return connected(first, np.arange(len(first)), _firsts(second)[second])


def connected(groups: Groups, rows: np.ndarray, partners: np.ndarray) -> Groups:
    """The groups, once each of `rows` has been put with its partner."""
    roots, ends = np.arange(groups.max() + 1), np.stack([groups[rows], groups[partners]])
    while np.any((pairs := roots[ends])[0] != pairs[1]):
        np.minimum.at(roots, pairs.max(axis=0), pairs.min(axis=0))
        while np.any(roots[roots] != roots):
            roots = roots[roots]
    return _numbered(roots[groups])


def _numbered(values: Any) -> Groups:
    return pd.factorize(values)[0]


def _firsts(groups: Groups) -> Int[np.ndarray, " groups"]:
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def _given(groups: Any, samples: int) -> Groups:
    # As a list, masked entries are None, and a tensor's are numbers.
    values = np.array(groups.tolist() if hasattr(groups, "tolist") else groups, object)
    if values.shape not in ((samples,), (samples, 1)):
        raise ValueError(
            f"groups must hold one value for each of the {samples} samples, not shape "
            f"{values.shape}."
        )
    if len(missing := np.flatnonzero(pd.isna(values))):
        raise ValueError(
            f"groups has {len(missing)} missing values, the first in row {missing[0]}."
        )
    return _numbered(values.ravel())


def _matrix(table: Any) -> Shaped[np.ndarray, "n d"]:
    if isinstance(table, pd.DataFrame):
        columns = [c if c.dtype.kind == "f" else _numbered(c) for _, c in table.items()]
        return np.array(columns, float).T
    return np.asarray(table).reshape(len(table), -1)


def _equal_rows(table: Shaped[np.ndarray, "n d"]) -> Groups:
    if pd.Index(table[:, 0]).is_unique:
        return np.arange(len(table))
    rows = np.add(table, table.dtype.type(0), order="C")  # −0 becomes 0
    return _numbered(rows.view(f"V{rows[0].nbytes}").ravel().astype(object))


def _copies(tables: list[np.ndarray], classes: Groups | None) -> Groups:
    """Equal rows, except where different samples are bound to be equal.

    To hold out all samples at such a point would ask about a category that was never seen.
    """
    rows, each = np.arange(len(tables[0])), []
    equal = np.zeros_like(rows)
    for table in tables:
        each.append(_equal_rows(table))
        equal = _numbered(equal * len(rows) + each[-1])
        if equal.max() == rows[-1]:
            return rows
    classes = np.zeros_like(rows) if classes is None else classes
    counts, firsts = np.bincount(equal), _firsts(equal)
    if len(counts) < _FEWEST_DISTINCT or len(counts) <= classes.max() + 1:
        return rows
    # Such as the origin after a ReLU, or the point to which a class has collapsed.
    much = np.minimum(len(rows) / 5, np.bincount(classes)[classes[firsts]] / 2)
    natural = counts > np.maximum(much, _CROWD * np.median(counts))
    for table, own in zip(tables, each, strict=True):
        if own.max() == equal.max():
            natural |= _by_chance(table[firsts], counts)
    return _numbered(np.where(natural[equal], rows, firsts[equal]))


def _by_chance(
    distinct: Shaped[np.ndarray, "m d"], counts: Int[np.ndarray, " m"]
) -> Bool[np.ndarray, " m"]:
    """Whether the columns have so few values that each row would come about as often anyway."""
    varying = distinct.T[np.any(distinct != distinct[0], axis=0)]
    if len(varying) == 1 and np.any(varying % 1):  # a lone measurement, which would explain itself
        return counts == 1
    allowed: Float[np.ndarray, " m"] = np.full(len(counts), _BEYOND_CHANCE * counts.sum())
    for values in map(_numbered, varying):
        allowed *= np.bincount(values, counts)[values] / counts.sum()
        if np.all(allowed < np.maximum(counts - 1, 1)):
            break
    return counts - 1 <= allowed
