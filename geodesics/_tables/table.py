"""A table's cells, with errors that say where in the file a bad one is."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from geodesics._tables.numbers import is_missing, looks_numeric, parse


def name_key(name: str) -> str:
    """A name without the letter case and spacing that people vary."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def label_key(label: str) -> str:
    """Words are one class however they are typed. Short codes, such as "Aa" and "AA", are not."""
    word = re.sub(r"[\s\x00-\x1f]+", " ", label).rstrip(" .")
    return word.casefold() if len(word) > 3 else word or label


def listing(names: Sequence[str], most: int = 40) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


@dataclasses.dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # text or floats, indexed by line or, without lines, by position
    decimal: str | None
    first_line: int | None  # the header's

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def place(self, position: int, name: str) -> str:
        line = f" (line {self.cells.index[position]})" if self.first_line else ""
        return f"row {position + 1}{line}, column {name!r}"

    def find(self, name: str) -> list[str]:
        """The column of that name, or all the columns of the array of that name."""
        for key in (str, name_key):
            found = [column for column in self.names if key(column) == key(name)]
            if len(found) > 1:
                raise ValueError(f"{name!r} could mean {listing(found)}. Spell it exactly.")
            arrays = [c for c in self.names if key(re.sub(r"\[\d+\]$", "", c)) == key(name)]
            if found or arrays:
                return found or arrays
        raise ValueError(f"There is no column {name!r}. The columns are: {listing(self.names)}.")

    def find_one(self, name: str) -> str:
        if len(found := self.find(name)) > 1:
            raise ValueError(f"{name!r} should be one column, but is {listing(found)}.")
        return found[0]

    def _column(self, name: str) -> pd.Series:
        return self.cells.loc[:, name].reset_index(drop=True)

    def is_empty(self, name: str) -> bool:
        cells = self._column(name)
        return bool((cells.isna() if cells.dtype == float else is_missing(cells, False)).all())

    def is_numeric(self, name: str) -> bool:
        """Whether the column is meant to hold numbers, even if some cells are not."""
        cells = self._column(name)
        if cells.dtype == float:
            return True
        present = cells[~is_missing(cells, number=True)]
        return len(present) > 0 and 2 * looks_numeric(present).sum() >= len(present)  # pyright: ignore

    def numbers(self, name: str) -> np.ndarray:
        """The column as floats, with NaN for missing cells."""
        values = cells = self._column(name)
        if cells.dtype != float:
            values = parse(cells, self.decimal or ".")
            if self.decimal is None:
                unsure = values.notna() & cells.str.contains("[.,]")
                self._refuse(name, unsure, "which is ambiguous. Pass --decimal , or --decimal .")
            self._refuse(
                name,
                values.isna() & ~is_missing(cells, number=True),
                "which is not a number. Correct it or leave it empty; if the column holds "
                "classes, name it in --categorical.",
            )
        self._refuse(name, np.isinf(values), "which is not finite. Correct it or leave it empty.")
        return values.to_numpy(float)

    def labels(self, name: str) -> np.ndarray:
        """The column as text, with None for missing cells. A whole number loses its ".0"."""
        cells = self._column(name)
        text = cells.map(repr) if cells.dtype == float else cells.str.normalize("NFKC")
        text = text.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
        return np.where(is_missing(text, number=False), None, text.to_numpy(object))  # pyright: ignore

    def _refuse(self, name: str, bad: pd.Series | np.ndarray, why: str) -> None:
        if len(positions := np.flatnonzero(bad)):
            cell = str(self._column(name)[positions[0]])
            raise ValueError(f"The cell at {self.place(positions[0], name)} holds {cell!r}, {why}")

    def complete_rows(
        self, numeric: Sequence[str], categorical: Sequence[str], drop_missing: bool
    ) -> pd.DataFrame:
        """The named columns, indexed by position, in the rows that have all of them."""
        columns = {name: self.numbers(name) for name in numeric}
        frame = pd.DataFrame(columns | {name: self.labels(name) for name in categorical})
        gaps = frame.isna().to_numpy()
        incomplete = gaps.any(axis=1)
        if incomplete.any():
            row, column = np.argwhere(gaps)[0]
            count = int(incomplete.sum())
            fault = (
                f"{count} of {len(frame)} rows {'has' if count == 1 else 'have'} missing values "
                f"(empty, NA or NaN), the first at {self.place(row, str(frame.columns[column]))}."
            )
            if incomplete.all():
                raise ValueError(f"{fault} No rows would be left; choose other columns.")
            if not drop_missing:
                raise ValueError(f"{fault} Fill them in, or pass --drop-missing.")
        return frame.loc[~incomplete]
