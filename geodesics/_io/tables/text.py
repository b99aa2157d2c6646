"""Delimited text: its first lines tell us the dialect, and pandas parses it."""

import codecs
import itertools
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from geodesics._io.tables.header import PREVIEW_ROWS, find_header, usual_width
from geodesics._io.tables.lines import Body, decompressed, open_quote, rows_of, text_from
from geodesics._io.tables.names import among
from geodesics._io.tables.numbers import MISSING_NUMBER, decimal_mark
from geodesics._io.tables.table import Table, table_of

_ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}  # by preference
_SEPARATORS = "\t;,|"  # likewise: a file of decimal commas also splits at commas
_MISSING = ["NaN", *(case(word) for word in MISSING_NUMBER for case in (str, str.upper, str.title))]
_COMMENT = re.compile(r'^# *(?!of\b)(?=[^\W\d]|")')  # as before the header of numpy.savetxt
_BLOCK = 2**18


def read_text(
    path: Path,
    expected: Sequence[str],
    labels: Sequence[str],
    decimal: str | None,
    has_header: bool | None,
) -> Table:
    encoding = _encoding(path)
    with text_from(path, encoding, 1) as text:
        top = [_COMMENT.sub("", line) for line in itertools.islice(text, PREVIEW_ROWS)]
        line_ends = text.newlines  # pyright: ignore[reportAttributeAccessIssue]
    if "\0" in "".join(top[:1]):
        raise UnicodeError
    separator = _separator(top)
    preview = [(line, list(map(str.strip, row))) for line, row in rows_of(top, separator)]
    header = find_header(preview, expected, has_header)
    if encoding == "cp1252":
        header.notes.append("The file is not UTF-8, so its letters are read as Windows-1252.")
    below = preview[header.start :]
    if not below and preview[-1][0] < len(top):
        raise open_quote(preview[-1][0])
    body = Body(path, encoding, separator, below[0][0] if below else len(top) + 1, header)
    seen = pd.Series([cell for _, row in below for cell in row], dtype=str)
    if separator == "," or seen.str.contains(r"\d[.,]\d").any():
        decimal = decimal or decimal_mark(seen, separator)

    columns = range(1 + max(len(row) for _, row in [(0, header.names), *below]))  # one to spare
    numeric = {k for k, holds in enumerate(header.numeric) if holds} - {
        *among(header.names, labels)
    }
    # From a path, pandas reads on all cores, but it can skip only lines of the plainest kind.
    by_path = body.first_line == header.start + 1 and line_ends in ("\n", "\r\n")
    with body.text() as text, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        try:
            cells = pd.read_csv(  # pyright: ignore[reportCallIssue]
                path if by_path else text,
                skiprows=header.start if by_path else 0,
                encoding=encoding,
                sep=separator,
                decimal=decimal or "\x01",  # while the mark is open, fractions stay text
                names=columns,
                dtype={k: str for k in range(len(header.names)) if k not in numeric},
                na_values={k: _MISSING if k in numeric else [""] for k in columns},
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        except pd.errors.ParserError:
            raise body.fault(len(columns)) from None

    lines = body.lines(cells)
    empty, bare = body.empty_rows(cells, lines)
    if bare.any() and (~bare).sum() > 1 and (step := np.gcd.reduce(np.flatnonzero(~bare) + 1)) > 1:
        header.notes.append("Empty lines follow the header and every row, so they are not rows.")
        rows = slice(step - 1, None, step)
        cells, lines, empty = cells.iloc[rows], lines[rows], empty[rows]
    return table_of(cells, header, lines, empty, decimal, separator)


def _encoding(path: Path) -> str:
    with decompressed(path) as file:
        blocks = iter(lambda: file.read(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
        if not sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            sample += file.readline(_BLOCK)  # so as not to end within a letter
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False
    )
    fitting = {name for match in found for name in match.could_be_from_charset}
    if not fitting:
        raise UnicodeError
    return next(codec for name, codec in _ENCODINGS.items() if name in fitting)


def _separator(lines: list[str]) -> str:
    """The one that splits most lines alike. Spaces count only where no other does."""
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in lines if line.strip()]

    def regularity(separator: str | None) -> int:
        width, count = usual_width([line.split(separator) for line in unquoted])
        return count if width > 1 else 0

    best = max(_SEPARATORS, key=regularity)
    return " " if regularity(None) and not regularity(best) else best
