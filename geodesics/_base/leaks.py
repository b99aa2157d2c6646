"""Warn when held-out samples are copies of fitted ones, or nearly so."""

import warnings

import numpy as np
from jaxtyping import Bool, Float

from geodesics._base import splits

Mask = Bool[np.ndarray, " n"]

_ASKED = 100  # held-out samples whose neighbours are looked at
_MOST_COPIES = 200  # of one sample
_JUMPS = np.array([3.0, 10.0, 100.0, 1000.0])  # from one neighbour's distance to the next one's
_NOTABLE = 0.01  # of the held-out samples


def _squared_distances(fitted: np.ndarray, asked: np.ndarray) -> Float[np.ndarray, "asked fitted"]:
    """With each column in units of its range, so that none decides alone."""
    ranges = np.ptp(fitted, axis=0).astype(float)
    ranges = np.where(ranges > 0, ranges, np.inf)
    near, far = ((side - fitted[0].astype(float)) / ranges for side in (asked, fitted))
    lengths = [np.einsum("nd,nd->n", side, side) for side in (near, far)]
    return np.maximum(lengths[0][:, None] + lengths[1] - 2 * near @ far.T, 0)


def _near_share(squares: Float[np.ndarray, "asked fitted"], most: np.ndarray) -> float:
    """Of the samples with up to `most` neighbours that are far nearer than any other.

    It is 0 unless they are commoner than among points on a line, where chance gives the most.
    """
    count = min(_MOST_COPIES, squares.shape[1] // 10)
    nearest = np.sort(np.partition(squares, count)[:, : count + 1])
    jumps = nearest[:, 1:] > _JUMPS[:, None, None] ** 2 * nearest[:, :-1]
    shares = np.any(jumps & (np.arange(count) < most[:, None]), axis=2).mean(axis=1)
    chance = 1 / (_JUMPS - 1)
    margin = 4 * np.sqrt(chance * (1 - chance) / len(squares)) + 2 / len(squares)
    return np.max(shares, where=shares > chance + margin, initial=0)


def warn_of_leaks(
    tables: list[np.ndarray], held_out: Mask, classes: np.ndarray | None = None
) -> None:
    """Copies are alike in all the tables, such as a network's layers."""
    classes = np.zeros(len(held_out), int) if classes is None else np.unique_inverse(classes)[1]
    tables = spanning(tables)
    groups = splits.groups_of(*tables, classes=classes)
    share, kind = np.isin(groups[held_out], groups[~held_out]).mean(), "copies"
    if share < _NOTABLE:
        share, kind = _nearly_copied(tables, held_out, classes), "near copies"
    if share >= _NOTABLE:
        warnings.warn(
            f"About {share:.0%} of the held-out samples are {kind} of fitted ones, so the held-out "
            "error may be too low. Keep the versions of a sample on one side: analyze_layers "
            "and estimate_rank do that for samples that share a value in `groups`.",
            stacklevel=3,
        )


def spanning(layers: list) -> list:
    """The first, the middle and the last, which are enough to look at."""
    return [layers[k] for k in sorted({0, len(layers) // 2, len(layers) - 1})]


def _nearly_copied(tables: list[np.ndarray], held_out: Mask, classes: np.ndarray) -> float:
    equal = splits.equal_rows(*tables)
    fitted, distinct = np.flatnonzero(~held_out), splits.firsts(equal)
    tested = distinct[~np.isin(equal[distinct], equal[fitted])]
    fitted = fitted[np.unique(equal[fitted], return_index=True)[1]]
    if not len(tested):
        return 0
    asked = np.random.default_rng(0).permutation(tested)[:_ASKED]
    squares = np.zeros((len(asked), len(fitted)))
    for table in tables:
        squares += _squared_distances(table[fitted], table[asked])
    # A class that has drawn together is no set of copies.
    sizes = np.bincount(classes[fitted], minlength=classes.max() + 1)
    return _near_share(squares, sizes[classes[asked]] // 2)
