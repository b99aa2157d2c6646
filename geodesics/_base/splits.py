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
_ROUNDING = 128  # machine epsilons of a column's size. GPT-2's layers differ by up to 30.
_BLOCK = 8  # columns at a time


def groups_of(*tables: Any, groups: Any = None, classes: Groups | None = None) -> Groups:
    """A number for each row, which it shares with its copies and with its fellows in `groups`.

    Args:
        tables: arrays or data frames of the inputs, without the targets. Copies are equal in all.
        groups: the user's, as N values of any kind.
        classes: the codes of the labels, if the task has any.
    """
    found = _copies([_matrix(table) for table in tables], classes)
    return found if groups is None else _joined(found, given(groups, len(found)))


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
        strata = np.asarray(pd.Series(rarity[classes]).groupby(groups).min())
    wanted = np.maximum(np.round(share * np.bincount(strata, sizes)), 1)[strata]
    queue = np.lexsort((order[firsts(groups)], sizes > wanted))  # what cannot fit comes last
    waiting = pd.Series(sizes[queue]).groupby(strata[queue])
    fits = waiting.cumsum() - sizes[queue] / 2 < wanted[queue]
    taken = (fits | (waiting.cumcount() == 0)) & (waiting.cumcount(ascending=False) > 0)
    if classes is not None and not taken.any():
        return held_out(groups, share, order)
    return np.isin(groups, queue[taken], kind="table")


def _joined(first: Groups, second: Groups) -> Groups:
    """The finest groups that split none of either."""
    roots, links = np.arange(first.max() + 1), np.stack([first, first[firsts(second)][second]])
    while np.any((ends := roots[links])[0] != ends[1]):
        np.minimum.at(roots, ends.max(axis=0), ends.min(axis=0))
        while np.any(roots[roots] != roots):
            roots = roots[roots]
    return _numbered(roots[first])


def crossed(first: Groups, second: Groups) -> Groups:
    """Rows share a number if they do in both."""
    return _numbered(first * (second.max() + 1) + second)


def _numbered(values: Any) -> Groups:
    return pd.factorize(values)[0]


def firsts(groups: Groups) -> Int[np.ndarray, " groups"]:
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def given(groups: Any, samples: int) -> Groups:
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


def _equal_in(table: Shaped[np.ndarray, "n d"]) -> Groups:
    """To within rounding, since a network gives one input other last bits in another batch."""
    rounding = _ROUNDING * np.finfo(table.dtype).eps if table.dtype.kind == "f" else 0
    low, high = table.min(axis=0).astype(float), table.max(axis=0).astype(float)
    sizes, ranges = (np.maximum(v, np.median(v)) for v in (np.maximum(high, -low), high - low))
    tolerance = np.minimum(rounding * sizes, 1e-3 * ranges)
    # Along a random direction, equal rows are neighbours.
    direction = np.random.default_rng(0).normal(size=len(low)) / np.where(ranges > 0, ranges, 1)
    blocks = [slice(first, first + _BLOCK) for first in range(0, len(low), _BLOCK)]
    order = np.argsort(sum((table[:, b] - low[b]) @ direction[b] for b in blocks))
    same = np.arange(1, len(table))  # the places in that order that repeat the one before
    for b in blocks:
        steps = np.subtract(table[order[same], b], table[order[same - 1], b], dtype=float)
        same = same[np.all(np.abs(steps) <= tolerance[b], axis=1)]
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(np.bincount(same, minlength=len(table)) == 0)
    return _numbered(numbers)


def equal_rows(*tables: Shaped[np.ndarray, "n _"]) -> Groups:
    """Rows share a number if they are equal in all the tables."""
    equal = np.zeros(len(tables[0]), int)
    for table in tables:
        if equal.max() < len(equal) - 1:
            equal = crossed(equal, _equal_in(table))
    return equal


def _copies(tables: list[np.ndarray], classes: Groups | None) -> Groups:
    """Equal rows, except where different samples are bound to be equal.

    To hold out all samples at such a point would ask about a category that was never seen.
    """
    rows, equal = np.arange(len(tables[0])), equal_rows(*tables)
    if equal.max() == rows[-1]:
        return rows
    classes = np.zeros_like(rows) if classes is None else classes
    counts, first = np.bincount(equal), firsts(equal)
    if len(counts) < _FEWEST_DISTINCT or len(counts) <= classes.max() + 1:
        return rows
    # Such as the origin after a ReLU, or the point to which a class has collapsed.
    much = np.minimum(len(rows) / 5, np.bincount(classes)[classes[first]] / 2)
    natural = counts > np.maximum(much, _CROWD * np.median(counts))
    for distinct in (table[first] for table in tables):
        if len(tables) == 1 or _equal_in(distinct).max() == equal.max():
            natural |= _by_chance(distinct, counts)
    return _numbered(np.where(natural[equal], rows, first[equal]))


def _by_chance(
    distinct: Shaped[np.ndarray, "m d"], counts: Int[np.ndarray, " m"]
) -> Bool[np.ndarray, " m"]:
    """Whether the columns have so few values that each row would come about as often anyway."""
    varying = distinct.T[np.any(distinct != distinct[0], axis=0)]
    if len(varying) == 1 and np.any(varying % 1):  # one measurement, which would explain itself
        return counts == 1
    allowed: Float[np.ndarray, " m"] = np.full(len(counts), _BEYOND_CHANCE * counts.sum())
    for values in map(_numbered, varying):
        allowed *= np.bincount(values, counts)[values] / counts.sum()
        if np.all(allowed < np.maximum(counts - 1, 1)):
            break
    return counts - 1 <= allowed
