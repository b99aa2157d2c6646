"""Read a CSV, TSV or NPZ file into a `Table`."""

import csv
import io
import itertools
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from geodesics._tables.numbers import decimal_mark, looks_numeric
from geodesics._tables.table import Table, name_key

_SEPARATORS = "\t;,|"  # in order of preference: a file of decimal commas also splits at commas
_PREVIEW_ROWS = 200
_SWELLING = 17  # bytes of memory for each byte of a file of short numbers
_TOTALS = ("total", "totals", "grand total", "sum")

_Row = tuple[int, list[str]]  # the line number, and the cells


def read_table(path: Path, expected: Sequence[str] = (), decimal: str | None = None) -> Table:
    """`expected` are column names by which to tell the header from titles above it."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix.lower() == ".npz":
        return _read_arrays(path)
    if (needed := _SWELLING * path.stat().st_size) > (memory := psutil.virtual_memory().total):
        raise MemoryError(
            f"Reading {path} as text needs about {needed / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:,.0f} GB. Keep fewer rows or columns, or save its arrays as NPZ."
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, TSV or NPZ.") from None
    try:
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(text, candidate))
        rows = _rows(text, separator)
    except csv.Error as error:
        raise ValueError(f"{path} is not a table: {error}. Check for an unclosed quote.") from None
    if not rows:
        raise ValueError(f"{path} has no rows. It needs a header, then a row for each sample.")
    start = _header_position(rows, expected)
    cells = _cells(rows[start][1], rows[start + 1 :])
    if not len(cells):
        raise ValueError(f"{path} has no rows below its header. Add a row for each sample.")
    _refuse_totals(cells)
    return Table(cells, decimal or decimal_mark(cells, separator), first_line=rows[start][0])


def _rows(text: str, separator: str, limit: int | None = None) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return list(itertools.islice((row for row in rows if any(row[1])), limit))


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows[:_PREVIEW_ROWS])
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _regularity(text: str, separator: str) -> int:
    width, count = _usual_width(_rows(text, separator, _PREVIEW_ROWS))
    return count if width > 1 else 0


def _header_position(rows: list[_Row], expected: Sequence[str]) -> int:
    wanted, width = {name_key(name) for name in expected}, _usual_width(rows)[0]

    def likelihood(position: int) -> tuple[int, bool]:
        cells = rows[position][1]
        full = 2 * sum(map(bool, cells)) > width
        return len(wanted & {name_key(cell) for cell in cells}), full

    position = max(range(min(len(rows), _PREVIEW_ROWS)), key=likelihood)
    line, cells = rows[position]
    if not likelihood(position)[0] and 2 * looks_numeric(pd.Series(cells)).sum() > len(cells):
        raise ValueError(
            f"Line {line} should name the columns, but holds {', '.join(cells[:8])}. "
            "Add a header, or give the targets by those names."
        )
    return position


def _cells(header: list[str], rows: list[_Row]) -> pd.DataFrame:
    """Text cells, indexed by their line in the file."""
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
    named = max(position for position, name in enumerate(header) if name) + 1
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Rename all but one.")
    for line, cells in rows:
        if len(cells) < named or any(cells[len(names) :]):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but the header has {len(names)}. "
                "Quote cells that hold the separator, and remove notes below the table."
            )
    padded = [(cells + [""] * (len(names) - len(cells)))[: len(names)] for _, cells in rows]
    return pd.DataFrame(padded, [line for line, _ in rows], names, dtype=str)  # pyright: ignore


def _refuse_totals(cells: pd.DataFrame) -> None:
    """A spreadsheet's last row of sums would pass for a sample."""
    for _, column in cells.items():
        label = column.iloc[-1]
        if name_key(label).rstrip(":") in _TOTALS and (column == label).sum() == 1:
            raise ValueError(
                f"Line {cells.index[-1]} holds {label!r}, so it is no sample. Remove it."
            )


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Its arrays in order, without single values."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an NPZ file, or is cut short. Write it with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as file:
            return {name: array for name, array in file.items() if np.ndim(array)}
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path} as arrays of numbers or text: {error}") from None


def _read_arrays(path: Path) -> Table:
    """An array X of shape (N,) is the column X, and one of shape (N, k) is X[0] to X[k − 1]."""
    arrays = read_npz(path)
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ValueError(f"The arrays need one row for each sample, but {lengths}.")
    columns = {}
    for name, array in arrays.items():
        if array.dtype.kind not in "biufSU":
            raise ValueError(f"Array {name!r} holds {array.dtype}. Store real numbers or text.")
        array = array.astype(str if array.dtype.kind in "SU" else float)
        if array.ndim == 1:
            columns[name] = array
        elif array.size:
            columns |= {f"{name}[{k}]": c for k, c in enumerate(array.reshape(len(array), -1).T)}
    cells = pd.DataFrame(columns)
    if cells.empty:
        raise ValueError(f"{path} has no rows. It needs arrays with a row for each sample.")
    return Table(cells, ".", first_line=None)
