"""A table's cells, with errors that say where in the file a bad one is."""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from geodesics._io.tables.header import Header, TableError
from geodesics._io.tables.names import is_pattern, listing, matching, name_key
from geodesics._io.tables.numbers import MISSING, MISSING_NUMBER, decimal_mark, looks_numeric, parse

_SAMPLE = 2000  # cells by which to judge a column


@dataclasses.dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # columns of numbers or of text, indexed by position below the header
    lines: Int[np.ndarray, " positions"] | None  # in the file, if it has any
    empty: Bool[np.ndarray, " positions"]
    decimal: str | None
    notes: list[str]  # what was decided on the user's behalf

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def without_empty_rows(self) -> "Table":
        """For a fit, which loses nothing with them."""
        if not (count := np.count_nonzero(self.empty)):
            return self
        cells = self.cells.loc[~self.empty[self.cells.index]]
        said = f"Skipped {count} empty {'row' if count == 1 else 'rows'} between the samples."
        return dataclasses.replace(self, cells=cells, notes=[*self.notes, said])

    def place(self, position: int) -> str:
        line = "" if self.lines is None else f" (line {self.lines[position]})"
        return f"row {position + 1}{line}"

    def find(self, name: str) -> list[str]:
        """The column of that name, all the columns of the array of that name, or of the pattern."""
        if name in self.cells:
            return [name]
        for key in (str, name_key):
            found = [column for column in self.names if key(column) == key(name)]
            if len(found) > 1:
                raise ValueError(f"{name!r} could mean {listing(found)}. Spell it exactly.")
            arrays = [c for c in self.names if key(re.sub(r"\[\d+\]$", "", c)) == key(name)]
            if found or arrays:
                return found or arrays
        if is_pattern(name) and (found := matching(name, self.names)):
            return found
        raise ValueError(f"There is no column {name!r}. The columns are: {listing(self.names)}.")

    def find_one(self, name: str) -> str:
        if len(found := self.find(name)) > 1:
            raise ValueError(f"{name!r} should be one column, but is {listing(found)}.")
        return found[0]

    def _column(self, name: str) -> pd.Series:
        return self.cells[name]  # pyright: ignore[reportReturnType]

    def is_empty(self, name: str) -> bool:
        cells = self._column(name)
        return all(_is_missing(part, MISSING).all() for part in (cells.iloc[:1], cells))

    def is_numeric(self, name: str) -> bool:
        """Whether the column is meant to hold numbers, even if some cells are not."""
        if _holds_numbers(cells := self._column(name)):
            return not self.is_empty(name)
        cells = cells.dropna()
        cells = cells.iloc[:: len(cells) // _SAMPLE | 1]
        present = cells.loc[~_is_missing(cells, MISSING_NUMBER)].tolist()
        return len(present) > 0 and 2 * sum(map(looks_numeric, present)) >= len(present)

    def values(self, name: str, rows: int | None = None) -> Float[np.ndarray, " n"]:
        """The column or its first `rows` as floats, with NaN for whatever is no number."""
        cells = self._column(name).iloc[:rows]
        parsed = cells if _holds_numbers(cells) else parse(cells, self.decimal or ".")
        return parsed.to_numpy(float)

    def numbers(self, name: str) -> Float[np.ndarray, " n"]:
        """The column as floats, with NaN for missing cells."""
        values, cells = self.values(name), self._column(name)
        if not _holds_numbers(cells):
            if self.decimal is None:
                unsure = cells.loc[~np.isnan(values) & cells.str.contains("[.,]")]
                self._refuse(unsure, "which is ambiguous. Pass --decimal , or --decimal .")
            unread = cells.loc[np.isnan(values)]
            self._refuse(
                unread.loc[~_is_missing(unread, MISSING_NUMBER)],
                "which is not a number. Correct it or leave it empty; if the column holds "
                "classes, name it in --categorical.",
            )
        if (infinite := np.isinf(values)).any():
            self._refuse(cells.loc[infinite], "which is not finite. Correct it or leave it empty.")
        return values

    def labels(self, name: str) -> pd.Categorical:
        """The column as text. A whole number loses its ".0"."""
        codes, distinct = pd.factorize(self._column(name))
        text = pd.Series(distinct.tolist(), dtype=object).astype(str).str.normalize("NFKC")
        text = text.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
        return pd.Categorical(text.mask(_is_missing(text, MISSING))).take(codes, allow_fill=True)

    def _refuse(self, bad: pd.Series, why: str) -> None:
        if len(bad):
            place = f"{self.place(bad.index[0])}, column {bad.name!r}"  # pyright: ignore
            raise ValueError(f"The cell at {place} holds {str(bad.iloc[0])!r}, {why}")

    def complete_rows(
        self, numeric: Sequence[str], categorical: Sequence[str], drop_missing: bool
    ) -> pd.DataFrame:
        """The named columns, indexed by position, in the rows that have all of them."""
        columns = {name: self.numbers(name) for name in numeric}
        columns |= {name: self.labels(name) for name in categorical}
        frame = pd.DataFrame(columns, self.cells.index, copy=False)
        incomplete = functools.reduce(np.logical_or, map(pd.isna, columns.values()))
        if count := np.count_nonzero(incomplete):
            first = frame.iloc[np.argmax(incomplete)]
            fault = (
                f"{count} of {len(frame)} rows {'has' if count == 1 else 'have'} missing values "
                f"(empty, NA or NaN), the first at {self.place(first.name)}, "
                f"column {first.isna().idxmax()!r}."
            )
            if incomplete.all():
                raise ValueError(f"{fault} No rows would be left; choose other columns.")
            if not drop_missing:
                raise ValueError(f"{fault} Fill them in, or pass --drop-missing.")
        return frame.loc[~incomplete] if count else frame


def table_of(
    cells: pd.DataFrame,
    header: Header,
    lines: Int[np.ndarray, " n"] | None,
    empty: Bool[np.ndarray, " n"],
    decimal: str | None,
    separator: str = ",",
) -> Table:
    """From what a library has parsed, less the empty rows at its end."""
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header.names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TableError(f"More than one column is named {repeated[0]!r}. Rename all but one.")
    if empty.all() or not names:
        raise TableError("The table has no rows of samples. Add a row for each.")
    end = len(empty) - np.argmin(empty[::-1])
    cells = cells.iloc[:end].reset_index(drop=True)
    columns = {name: column for name, (_, column) in zip(names, cells.items(), strict=False)}
    texts = {name: column for name, column in columns.items() if not _holds_numbers(column)}
    if decimal is None:
        typed = [cell for column in texts.values() for cell in _marked(column)]
        decimal = decimal_mark(pd.Series(typed, dtype=str).str.strip(), separator)
    for name, column in texts.items():
        if column.dtype == object:
            column = column.map(lambda cell: as_text(cell, decimal or "."), na_action="ignore")
        columns[name] = column.astype(str).str.strip()
    return Table(pd.DataFrame(columns, copy=False), lines, empty[:end], decimal, header.notes)


def as_text(cell: object, mark: str = ".") -> str:
    """For a number that was parsed although its column also holds text."""
    return str(cell).removesuffix(".0").replace(".", mark) if isinstance(cell, float) else str(cell)


def _marked(column: pd.Series) -> list[str]:
    """The first cells that were typed with a point or a comma."""
    marked = column.loc[column.astype(str).str.contains("[.,]")]
    return list(itertools.islice((cell for cell in marked if isinstance(cell, str)), 10 * _SAMPLE))


def _holds_numbers(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def _is_missing(cells: pd.Series, spellings: list[str]) -> pd.Series:
    gaps = cells.isna()
    return gaps if _holds_numbers(cells) else gaps | cells.str.lower().isin(spellings)
