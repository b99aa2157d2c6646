"""Write a table that a spreadsheet will not run."""

import re

import pandas as pd


def as_text(cell: object) -> object:
    formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"[-+][\d.]*", str(cell)) else cell


def to_csv(frame: pd.DataFrame) -> str:
    """CSV, with an apostrophe before any name or label that would be read as a formula."""
    return frame.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")
