"""Rows that sum up the others, which would pass for samples.

A row is known by its values: they equal the sums or means of the rows beside it, to the digits
that it shows, and in so many columns that a sample would hardly do so by chance.
"""

import dataclasses
import warnings
from itertools import islice

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from geodesics._io.tables.names import listing, name_key
from geodesics._io.tables.table import Table

Values = Float[np.ndarray, "n d"]
Row = Float[np.ndarray, " d"]

_CHANCE = 1e-4  # below which a match is no accident
_ODD = 1e-2  # the chance that a sample has a gap or a label that no other has
_MISS = 10.0  # by which a cell that is neither sum nor mean multiplies that of a match
_MOST = 10  # summaries at one end of a table
_WINDOW = 1000  # rows that show what samples are like, and the most above a subtotal
_COLUMNS = 12  # are evidence enough
_TOTALS = "total", "totals", "grand total", "sum"
_WORDS = *_TOTALS, "subtotal", "mean", "average", "avg"


def without_summaries(table: Table, action: str) -> Table:
    """`action` is what to do about them: refuse, drop or keep."""
    if action == "keep" or not (found := _summaries(table)):
        return table
    first = min(found)
    said = f"{table.place(first).capitalize()} {found[first]}, so it is no sample"
    if others := sorted(set(found) - {first}):
        said += f"; nor is {listing([table.place(position) for position in others], 8)}"
    if action == "refuse":
        raise ValueError(
            f"{said}. Remove such rows or pass --summary-rows drop. If they are samples after all, "
            "pass --summary-rows keep."
        )
    notes = [*table.notes, f"{said}. Such rows are left out."]
    return dataclasses.replace(table, cells=table.cells.drop(index=list(found)), notes=notes)


def _summaries(table: Table) -> dict[int, str]:
    """Their positions, and what gives each away."""
    positions = np.flatnonzero(~table.empty)
    ends = np.union1d(positions[:_WINDOW], positions[-_WINDOW:])
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # of empty columns
        rows = _search(table, ends)
        if len(rows) and len(ends) < len(positions):  # there may be more in between
            rows = _search(table, positions)
    found = dict.fromkeys(rows.tolist(), "holds sums or means of other rows")
    for _, column in table.cells.select_dtypes(str).items():  # its formulas may have no values
        label = str(column.iloc[-1])
        if name_key(label).rstrip(":") in _TOTALS and (column == label).sum() == 1:
            found[int(positions[-1])] = f"holds {label!r}"
    return found


def _search(table: Table, positions: Int[np.ndarray, " n"]) -> Int[np.ndarray, " found"]:
    """The summaries among these rows. The other rows count only by their totals."""
    part = dataclasses.replace(table, cells=table.cells.iloc[positions])
    numeric = (name for name in part.names if part.is_numeric(name))
    names = list(islice((n for n in numeric if pd.Series(part.values(n)).nunique() > 1), _COLUMNS))
    if not names:
        return positions[:0]
    values = np.array([part.values(name) for name in names]).T
    rest = np.array([_totals(table.values(name)) for name in names]).T - _totals(values)
    priors = _priors(part, values)
    rows = _subtotals(values, priors)
    for order in (np.arange(len(values)), np.arange(len(values))[::-1]):
        order = order[~np.isin(order, rows)]
        rows += order[_at_the_end(values[order], rest, priors[order])].tolist()
    return positions[rows]


def _totals(values: Float[np.ndarray, "n *d"]) -> Float[np.ndarray, "2 *d"]:
    """The sums and the counts."""
    if np.isfinite(sums := values.sum(axis=0)).all():
        return np.array([sums, np.full_like(sums, len(values))])
    finite = np.isfinite(values)
    return np.array([values.sum(axis=0, where=finite), finite.sum(axis=0)])


def _priors(table: Table, values: Values) -> Float[np.ndarray, " n"]:
    """The chance that a sample looks as each row does, apart from its numbers."""
    gaps = list(np.isnan(values).T)
    odd, worded = np.zeros((2, len(values)), bool)
    for _, column in table.cells.select_dtypes(str).items():
        gaps.append((column.fillna("") == "").to_numpy())
        worded |= column.str.lower().str.rstrip(":").isin(_WORDS).to_numpy()
        if 2 * column.nunique() <= len(column):
            odd |= ~column.duplicated(keep=False).to_numpy()
    for gap in gaps:
        odd |= gap & (3 * gap.sum() <= len(gap))
    return np.where(odd | worded, _ODD, 1) * np.where(worded, _ODD, 1)


def _subtotals(values: Values, priors: Float[np.ndarray, " n"]) -> list[int]:
    """Rows that each close a group. One alone could be an accident, among so many rows."""
    rows, start = [], 0
    while len(group := values[start : start + _WINDOW]) > 2:
        totals = np.nancumsum(group, axis=0)[:-1], np.cumsum(~np.isnan(group), axis=0)[:-1]
        slack = _slack(group[1:], *totals, _last_digit(group[:2]).min(axis=0))
        for size in np.flatnonzero(_mostly(~np.isnan(slack), group[1:])) + 1:
            prior = priors[start + size] * size  # any row so far could have matched
            if _is_no_accident(group[size], slack[size - 1], group[:size], prior):
                rows.append(start + size)
                start += size + 1
                break
        else:
            break
    return rows if len(rows) > 1 else []


def _at_the_end(
    values: Values, rest: Float[np.ndarray, "2 d"], priors: Float[np.ndarray, " n"]
) -> list[int]:
    """Last rows that describe all the others. One of them at least holds sums or means."""
    found, digit = [], np.nanmin(_last_digit(values[:_WINDOW]), axis=0, initial=1)
    for end in range(len(values) - 1, max(len(values) - _MOST, 2) - 1, -1):
        samples, last = values[:end], np.arange(end, len(values))
        sums, counts = _totals(samples) + rest
        slack = _slack(values[last], sums, counts, digit)
        sure = [
            row
            for row in last[_mostly(~np.isnan(slack), values[last])].tolist()
            if _is_no_accident(values[row], slack[row - end], samples[-_WINDOW:], priors.item(row))
        ]
        if sure:
            others = [r for r in last.tolist() if _describes(values[r], samples, priors[r])]
            rows = sorted({*sure, *others})
            found = max(found, rows, key=len)
    return found


def _last_digit(values: np.ndarray) -> np.ndarray:
    """The place value of each number's last digit; of 4,700 it is 100, but of 400 it is 10."""
    place = np.where(np.isnan(values), np.nan, 0)
    for digits in range(12, -7, -1):
        long_enough = digits >= 0 or abs(values) >= 10 ** (1 - digits)
        place[(np.round(values, digits) == values) & long_enough] = 10.0**-digits
    return place


def _rounding(values: np.ndarray) -> np.ndarray:
    return _last_digit(values) / 2 + 1e-6 * abs(values)


def _slack(rows: Values, sums: np.ndarray, counts: np.ndarray, digit: Row) -> Values:
    """The least tolerance within which each cell is the sum or the mean; NaN if it is neither."""
    hidden = np.where(digit < 1, digit, 0) * np.sqrt(counts)  # samples may be shown rounded too
    shown, slack = _rounding(rows), np.full(rows.shape, np.nan)
    for statistic, extra in ((sums, hidden), (sums / counts, hidden / counts)):
        for tolerance in (shown, shown + extra):
            slack = np.fmin(slack, np.where(abs(rows - statistic) <= tolerance, tolerance, np.nan))
    return slack


def _mostly(hits: Bool[np.ndarray, "... d"], rows: np.ndarray) -> Bool[np.ndarray, "..."]:
    return hits.any(axis=-1) & (3 * hits.sum(axis=-1) >= 2 * (~np.isnan(rows)).sum(axis=-1))


def _is_no_accident(row: Row, slack: Row, samples: Values, prior: float) -> bool:
    """Whether a sample would hardly match so well. `prior` is the chance of its other traits."""
    if len(samples) < (2 if prior < 1 else 4):  # as in 0, 1, 2, 3
        return False
    hits = ~np.isnan(slack)
    misses = np.count_nonzero(~np.isnan(row) & ~hits)
    row, slack, samples = row[hits], slack[hits], samples[:, hits]
    # On a coarse grid a match is cheap, unless the row has digits that no sample has.
    steps = np.diff(np.sort([*samples, row], axis=0), axis=0)
    step = np.min(steps, axis=0, where=steps > 0, initial=np.inf)
    step[(len(samples) > 8) & (_last_digit(row) < np.nanmin(_last_digit(samples), axis=0))] = 0
    spread = np.fmax(np.nanstd(samples, axis=0), abs(row - np.nanmean(samples, axis=0)))
    beyond = (row > np.nanmax(samples, axis=0)) | (row < np.nanmin(samples, axis=0))
    chance = np.fmax(slack, step) / spread * np.where(beyond, min(3 / len(samples), 1), 1)
    chance = np.fmax(chance, np.mean(abs(samples - row) <= slack, axis=0)) / _own_share(samples)
    return bool(prior * _MISS**misses * np.prod(chance, where=chance < 0.5) <= _CHANCE)


def _own_share(samples: Values) -> Row:
    """The share of each column's deviation that those before it do not explain.

    Where columns move together, a match in one brings the others along.
    """
    centred = np.nan_to_num(samples - np.nanmean(samples, axis=0))
    triangle = np.linalg.qr(np.pad(centred, ((0, centred.shape[1]), (0, 0))), "r")
    return abs(np.diag(triangle)) / np.linalg.norm(centred, axis=0)


def _describes(row: Row, samples: Values, prior: float) -> bool:
    """Whether the row holds one statistic of the samples, and is not just like one of them."""
    frame = pd.DataFrame(samples)
    others = [frame.sum(), frame.var(), frame.var(ddof=0), frame.std(ddof=0), frame.sem()]
    statistics, slack = np.vstack([frame.describe(), *others]), _rounding(row) + 1e-3 * abs(row)
    usual = prior == 1 and (samples == row).all(axis=1).any()
    return not usual and bool(_mostly(abs(statistics - row) <= slack, row).any())
