"""Which of a table's first rows names its columns, and what those hold."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodesics._io.tables.names import among, listing
from geodesics._io.tables.numbers import MISSING_NUMBER, looks_numeric

PREVIEW_ROWS = 200

Row = tuple[int, list[str]]  # its first line, and its cells


class TableError(ValueError):
    """A file was read, but does not hold one table."""


class Header(NamedTuple):
    names: list[str]  # empty for a column without one
    start: int  # the position of the first row below it
    numeric: list[bool]  # for each column, whether its first cells are mostly numbers
    notes: list[str]

    @property
    def width(self) -> int:
        """Up to the last name, since lines may end in separators."""
        return max(column + 1 for column, name in enumerate(self.names) if name)


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))


def find_header(preview: Sequence[Row], expected: Sequence[str], given: bool | None) -> Header:
    """`expected` are names that the user asked for, and `given` their word that there is one."""
    places = [place for place, (_, cells) in enumerate(preview) if any(cells)]
    rows = [preview[place][1] for place in places]
    if not rows:
        raise TableError("The table has no rows. It needs a header, then a row for each sample.")
    width = usual_width(rows)[0]
    numeric, votes = _votes(rows, width)
    full = [2 * sum(map(bool, cells)) > width for cells in rows]
    as_data = (votes.sum(axis=1) <= 0) & votes.any(axis=1)
    if given is False:
        first = max(range(len(rows)), key=lambda k: full[k] or as_data[k])
        names = [str(column + 1) for column in range(width)]
        return Header(names, places[first], numeric, _skipped(preview, places[:first]))

    # Below a run of samples there is no header, whatever words turn up there.
    samples = as_data & (votes[:, numeric] < 0).all(axis=1) & full
    above = range(len(rows) if given else min(len(rows), np.sum(np.cumsum(samples) < 2) + 1))
    found = [among(rows[k], expected) for k in above]
    best = max(above, key=lambda k: (len(found[k]), full[k], not (given or as_data[k])))
    line, cells = preview[places[best]]
    notes = _skipped(preview, places[:best])
    if as_data[best] and not given:
        named = any(column < width and votes[best, column] > 0 for column in found[best])
        if samples[:best].any() or not (named or _are_names(cells, found[best])):
            line, cells = preview[places[np.argmax(samples) if samples.any() else best]]
            raise TableError(
                f"The table has no header. Line {line} should name the columns, but holds "
                f"{listing(cells, 8)}. Pass --no-header to call them 1 to {width}, or --header if "
                "those are their names."
            )
        notes.append(f"Line {line} is taken as the header. If it is a sample, pass --no-header.")
    if _has_row_names(cells, rows[best + 1 :]):
        cells = ["", *cells]
        notes.append("The header is one name short, so the first column is taken as row names.")
    return Header(cells, places[best] + 1, _votes(rows[best + 1 :], len(cells))[0], notes)


def _votes(rows: list[list[str]], width: int) -> tuple[list[bool], np.ndarray]:
    """Which columns hold numbers, and how much more each cell is like a name than a value."""
    numeric, votes = [], np.zeros((len(rows), width), int)
    for column in range(width):
        cells = [row[column] if column < len(row) else "" for row in rows]
        counts = Counter(cell for cell in cells if cell.lower() not in MISSING_NUMBER)
        numbers = set(filter(looks_numeric, counts))
        numeric.append(bool(numbers) and 2 * sum(counts[n] for n in numbers) >= counts.total())
        if numeric[-1]:
            votes[:, column] = [-1 if c in numbers else 2 * (c in counts) for c in cells]
        elif 2 * len(counts) <= counts.total():  # classes, among which a name stands alone
            votes[:, column] = [(counts[c] == 1) - (counts[c] > 1) for c in cells]
    return numeric, votes


def _are_names(cells: list[str], found: list[int]) -> bool:
    """Numbers that were asked for by name, or that count up as years and pandas' names do."""
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    steps = set(np.diff(numbers).round(9).tolist())
    counting = steps == {1} or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)
    return len(found) == sum(map(bool, cells)) > 1 or (bool(found) and counting)


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """As R's write.table gives: distinct, and without a name above them."""
    if not rows or usual_width(rows)[0] != len(header) + 1:
        return False
    firsts = {row[0] for row in rows if row[0].isdigit() or not looks_numeric(row[0])}
    last = max(column for column, name in enumerate(header) if name) + 1
    return len(firsts) == len(rows) and any(any(row[last:]) for row in rows)


def _skipped(preview: Sequence[Row], places: list[int]) -> list[str]:
    lines = [str(preview[place][0]) for place in places]
    return [f"Skipped as a title above the table: line {listing(lines, 10)}."] if lines else []
