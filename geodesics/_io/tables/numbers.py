"""Numbers as people spell them, for the cells that pandas leaves as text."""

import re

import pandas as pd

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "<na>"]
MISSING_NUMBER = [*MISSING, "none", "?", "-", "–", "—", "."]  # among labels, these may be classes
_SPACES = " \u00a0\u2009\u202f"
# Anything meant as a number, readable or not, such as "12%", "$5" or "3.5 kg".
_NUMERIC = re.compile(
    r"(?i)(?!\d\d?\.\d\d?\.\d{2,4}$)"  # but not a date
    r"[-+−(]?(?:inf(?:inity)?|"
    r"[$€£¥]?\s?-?[.,]?\d[\d.,'’\s]*(?:e[-+−]?\d+)?(?:[-%$€£¥)]|\s\D{1,4})?)"
)


def looks_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def parse(cells: pd.Series, mark: str) -> pd.Series:
    """The cells as floats, and NaN where they are not numbers."""
    group, point = f"[{',' if mark == '.' else '.'}'’{_SPACES}]", re.escape(mark)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    number = rf"[-+]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf(?:inity)?)"
    cells = cells.str.replace("−", "-")
    cells = cells.where(cells.str.fullmatch(number, case=False))
    return cells.str.replace(group, "", regex=True).str.replace(mark, ".").astype(float)


def decimal_mark(cells: pd.Series, separator: str) -> str | None:
    """The mark that more cells need; None if cells such as 1,234 leave it open."""
    # Semicolons come from places where 1.234 is a thousand and more.
    if separator != ";" and not any(map(looks_numeric, cells[cells.str.contains(",")])):
        return "."
    points, commas = (parse(cells, mark).count() for mark in ".,")
    return None if points == commas else "." if points > commas else ","
