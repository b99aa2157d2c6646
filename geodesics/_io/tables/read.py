"""Read a file of any format into a `Table`."""

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from geodesics._io.tables.header import PREVIEW_ROWS, Header, Row, TableError, find_header
from geodesics._io.tables.names import among, listing, name_key
from geodesics._io.tables.summaries import without_summaries
from geodesics._io.tables.table import Table, as_text, table_of
from geodesics._io.tables.text import read_text

_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_SWELLING = 3  # bytes of memory for each byte of a file of short numbers


class Layout(NamedTuple):
    """What the user can say about where the samples are."""

    header: bool | None = None
    sheet: str | None = None
    summary_rows: str = "refuse"


USUAL_LAYOUT = Layout()


def read_table(
    path: Path,
    expected: Sequence[str] = (),
    decimal: str | None = None,
    layout: Layout = USUAL_LAYOUT,
    labels: Sequence[str] = (),
) -> Table:
    """The samples in a file.

    Args:
        expected: names of columns, by which to tell the header from titles above it.
        labels: names of columns whose numbers keep their spelling, so that 1.10 is not 1.1.
    """
    suffix = path.suffix.lower()
    if layout.sheet is not None and suffix not in _WORKBOOKS:
        raise ValueError(f"--sheet is for workbooks, and {path} is none.")
    if suffix in (".npz", ".npy"):
        return _of_arrays(read_arrays(path))
    with _reading(path):
        if (needed := _SWELLING * path.stat().st_size) > (memory := psutil.virtual_memory().total):
            raise MemoryError(
                f"Reading {path} needs about {needed / 1e9:,.0f} GB, and this machine has "
                f"{memory / 1e9:,.0f} GB. Keep fewer rows or columns, or save its arrays as NPZ."
            )
        if suffix in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            table = _of_frame(frame.reset_index() if any(frame.index.names) else frame)
        elif suffix in _WORKBOOKS:
            sheets = pd.read_excel(
                path, None, header=None, engine="calamine", dtype=object, na_filter=False
            )
            table = _of_workbook(sheets, expected, decimal, layout)
        else:
            table = read_text(path, expected, labels, decimal, layout.header)
    return without_summaries(table, layout.summary_rows)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Those of an NPZ file in order, without single values. That of an NPY file is called x."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                array = np.atleast_1d(np.lib.format.read_array(file))
            return {name: array[name] for name in array.dtype.names or ()} or {"x": array}
        if not zipfile.is_zipfile(path):
            raise zipfile.BadZipFile("it is not an NPZ file, or is cut short")
        with np.load(path, allow_pickle=False) as file:
            return {name: array for name, array in file.items() if np.ndim(array)}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        yield
    except UnicodeError:
        raise ValueError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8, or end "
            "its name as its format does, such as in .xlsx, .parquet, .npz or .csv.gz."
        ) from None
    except TableError, MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"Cannot read {path}, which may be damaged: {error}") from None


def _of_workbook(
    sheets: dict[str, pd.DataFrame], expected: Sequence[str], decimal: str | None, layout: Layout
) -> Table:
    previews = {name: _preview(sheet) for name, sheet in sheets.items() if sheet.size}
    if layout.sheet is None:  # the one that has the most of the expected names
        found = {n: max(len(among(r, expected)) for _, r in rows) for n, rows in previews.items()}
        chosen = [name for name in found if found[name] == max(found.values())]
    else:
        chosen = [name for name in previews if name_key(name) == name_key(layout.sheet)]
    if previews and len(chosen) != 1:
        raise TableError(f"Name one of the workbook's sheets with --sheet: {listing([*previews])}.")
    header = find_header(previews[chosen[0]] if chosen else [], expected, layout.header)
    if len(previews) > 1:
        header.notes.insert(0, f"Read the sheet {chosen[0]!r}; --sheet chooses another.")
    cells = sheets[chosen[0]].iloc[header.start :]
    blank = cells == ""
    lines, empty = cells.index.to_numpy() + 1, blank.to_numpy().all(axis=1)
    return table_of(cells.mask(blank).infer_objects(), header, lines, empty, decimal)


def _preview(sheet: pd.DataFrame) -> list[Row]:
    rows = sheet.head(PREVIEW_ROWS).to_numpy().tolist()
    return [(line, [as_text(cell).strip() for cell in row]) for line, row in enumerate(rows, 1)]


def _of_arrays(arrays: dict[str, np.ndarray]) -> Table:
    """An array X of shape (N,) is the column X, and one of shape (N, k) is X[0] to X[k − 1]."""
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
    return _of_frame(pd.DataFrame(columns))


def _of_frame(frame: pd.DataFrame) -> Table:
    header = Header([str(name) for name in frame.columns], 0, [], [])
    return table_of(frame, header, None, np.zeros(len(frame), bool), ".")
