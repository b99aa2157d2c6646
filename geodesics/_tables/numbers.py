"""Numbers as tables spell them."""

import re

import pandas as pd

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "<na>"]
_MISSING_NUMBER = [*_MISSING, "none", "?", "-", "–", "—", "."]
# Anything meant as a number, readable or not, such as "12%", "$5" or "3.5 kg".
_NUMERIC = (
    r"(?i)(?!\d\d?\.\d\d?\.\d{2,4}$)"  # but not a date
    r"[-+−(]?(?:inf(?:inity)?|"
    r"[$€£¥]?\s?-?[.,]?\d[\d.,'’\s]*(?:e[-+−]?\d+)?(?:[%$€£¥)]|\s\D{1,4})?)"
)


def _pattern(mark: str) -> str:
    group = "[,'’\\s]" if mark == "." else "[.'’\\s]"
    whole, point = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)", re.escape(mark)
    return rf"(?i)[-+−]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+−]?\d+)?|inf(?:inity)?)"


def _matches(cells: pd.Series, pattern: str) -> pd.Series:
    # Python's own engine, whichever one backs pandas' strings: \s must include no-break spaces.
    fullmatch = re.compile(pattern).fullmatch
    return pd.Series([bool(fullmatch(cell)) for cell in cells.tolist()], cells.index, bool)


def looks_numeric(cells: pd.Series) -> pd.Series:
    return _matches(cells, _NUMERIC)


def is_missing(cells: pd.Series, number: bool) -> pd.Series:
    """Among labels, "None" or "-" may be a class, so fewer spellings count."""
    return cells.str.lower().isin(_MISSING_NUMBER if number else _MISSING)


def parse(cells: pd.Series, mark: str) -> pd.Series:
    """The cells as floats, and NaN where they are not numbers."""
    grouping = "'’ \u00a0\u2009\u202f" + ("," if mark == "." else ".")
    plain = str.maketrans({"−": "-", mark: "."} | dict.fromkeys(grouping))
    return cells.where(_matches(cells, _pattern(mark)), "nan").str.translate(plain).map(float)


def decimal_mark(table: pd.DataFrame, separator: str) -> str | None:
    """The mark that more cells need; None if cells such as 1,234 leave it open."""
    cells = pd.Series(table.to_numpy().ravel(), dtype=str)
    with_commas = cells.loc[cells.str.contains(",", regex=False)]
    # Semicolons come from places where 1.234 is a thousand and more.
    if separator != ";" and not looks_numeric(with_commas).any():
        return "."
    points, commas = (int(_matches(cells, _pattern(mark)).sum()) for mark in ".,")
    return None if points == commas else "." if points > commas else ","
