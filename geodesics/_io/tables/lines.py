"""The line of each row of a text file, and the faults in lines that pandas would let pass."""

import contextlib
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from pandas.io.common import get_handle

from geodesics._io.tables.header import Header, Row, TableError
from geodesics._io.tables.numbers import looks_numeric


@contextlib.contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    with get_handle(path, "rb", compression="infer", is_text=False) as handles:
        yield handles.handle


@contextlib.contextmanager
def text_from(path: Path, encoding: str, line: int) -> Iterator[IO[str]]:
    with decompressed(path) as file, io.TextIOWrapper(file, encoding) as text:  # pyright: ignore
        list(itertools.islice(text, line - 1))
        yield text


def rows_of(lines: Iterable[str], separator: str, first: int = 1) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error:  # a cell of more than 100,000 letters
        raise open_quote(line) from None


def open_quote(line: int) -> TableError:
    return TableError(
        f"Line {line} opens a quote that it does not close, so the rows below would be lost in one "
        'cell. Close the quote or remove it. Within quotes, a quote is written "".'
    )


class Body(NamedTuple):
    """The part of a file below its header."""

    path: Path
    encoding: str
    separator: str
    first_line: int
    header: Header

    def text(self) -> contextlib.AbstractContextManager[IO[str]]:
        return text_from(self.path, self.encoding, self.first_line)

    def fault(self, most: int) -> TableError:
        """Why pandas gave up: a row has more than `most` cells, or the last row never ends."""
        line = self.first_line
        with self.text() as text:
            for line, cells in rows_of(text, self.separator, self.first_line):
                if len(cells) > most or any(map(self._holds_rows, cells)):
                    return self._ragged(line, cells)
        return open_quote(line)

    def lines(self, cells: pd.DataFrame) -> Int[np.ndarray, " n+1"]:
        """Where each row begins, and where the last ends. A quoted cell may hold several lines."""
        lines = np.arange(self.first_line, self.first_line + len(cells) + 1)
        texts = [column.astype(str) for _, column in cells.items() if column.dtype.kind == "O"]
        long = [text.loc[text.str.contains("[\r\n]")] for text in texts]
        if not any(map(len, long)):
            return lines
        found, extra = pd.concat(long).sort_index(), np.zeros_like(lines)
        np.add.at(extra, found.index + 1, found.str.count(r"\r\n|\r|\n"))
        lines += np.cumsum(extra)
        for position, cell in zip(found.index, found, strict=True):
            if self._holds_rows(cell):
                raise open_quote(int(lines[position]))
        return lines

    def empty_rows(
        self, cells: pd.DataFrame, lines: Int[np.ndarray, " n+1"]
    ) -> tuple[Bool[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
        """Which rows hold nothing, and which of those lack even separators.

        pandas fills up short rows, so those that end early or late are looked up in the file.
        """
        names = self.header.names
        late = cells.iloc[:, len(names) :].notna().to_numpy().any(axis=1)
        doubtful = cells.iloc[:, self.header.width - 1].isna().to_numpy() | late
        empty, bare = np.zeros((2, len(cells)), bool)
        wanted = np.repeat(doubtful, np.diff(lines)).tobytes().rstrip(b"\0")
        with self.text() as text:
            rows = rows_of(itertools.compress(text, wanted), self.separator)
            for position, (_, row) in zip(np.flatnonzero(doubtful), rows, strict=False):
                if not any(map(str.strip, row)):
                    empty[position], bare[position] = True, len(row) <= 1
                elif len(row) < self.header.width or any(map(str.strip, row[len(names) :])):
                    raise self._ragged(lines[position], row)
        return empty, bare

    def _holds_rows(self, cell: str) -> bool:
        """Between two stray quotes lie whole rows' worth of separators, and of numbers."""
        if "\n" not in cell and "\r" not in cell:
            return False
        parts = [row for _, row in rows_of(cell.replace('"', "").splitlines(), self.separator)]
        rows = max(sum(map(bool, parts)) - 1, 1)
        separators = sum(len(row) - 1 for row in parts if row)
        numbers = sum(looks_numeric(each.strip()) for row in parts for each in row)
        width, numeric = self.header.width, sum(self.header.numeric)
        return separators >= rows * (width - 1) and 2 * numbers >= rows * numeric

    def _ragged(self, line: int, cells: list[str]) -> TableError:
        if any("\n" in cell for cell in cells):
            return open_quote(line)
        return TableError(
            f"Line {line} has {len(cells)} cells, but the header has {len(self.header.names)}. "
            "Quote cells that hold the separator, and remove notes below the table."
        )
