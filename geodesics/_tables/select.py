"""Decide which columns are inputs and targets, and which of them are classes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodesics._tables.table import Table, listing, name_key

_USUAL_TARGETS = ("targets", "target", "labels", "y")  # of an NPZ file
_ROW_NUMBER_NAMES = ("index", "id", "row", "no", "no.", "#")
_DATE_NAMES = ("date", "datetime", "timestamp", "datum", "fecha")
_SERIAL_DAYS = 10_000, 80_000  # from 1927 to 2119


class Selection(NamedTuple):
    inputs: list[str]
    targets: list[str]
    categorical: list[str]
    ignored: list[str]  # columns that the default inputs pass over

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.inputs + self.targets if name not in self.categorical]


def split_names(option: str | None) -> list[str]:
    return [name.strip() for name in (option or "").split(",") if name.strip()]


def _find(table: Table, option: str | None) -> list[str]:
    # A name that holds a comma can be given alone.
    names = [option] if option in table.names else split_names(option)
    return list(dict.fromkeys(column for name in names for column in table.find(str(name))))


def _is_row_number(table: Table, name: str) -> bool:
    if re.fullmatch(r"Unnamed: 0(\.\d+)?", name):
        return True
    return name_key(name) in _ROW_NUMBER_NAMES and bool(np.all(np.diff(table.numbers(name)) == 1))


def _is_date(table: Table, name: str) -> bool:
    """A spreadsheet may save a date as its count of days since 1900."""
    if not set(name_key(name).split()) & set(_DATE_NAMES):
        return False
    days = table.numbers(name)
    return not np.any((days < _SERIAL_DAYS[0]) | (days > _SERIAL_DAYS[1]))


def _alphabetical(name: str) -> list:
    """With x2 before x10."""
    parts = re.split(r"([0-9]+)", name_key(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def default_inputs(table: Table, excluded: Sequence[str] = ()) -> list[str]:
    """Every column of numbers that holds neither dates nor a count of the rows."""
    numeric = [name for name in table.names if name not in excluded and table.is_numeric(name)]
    return [name for name in numeric if not (_is_row_number(table, name) or _is_date(table, name))]


def select_columns(
    table: Table, targets: str | None, inputs: str | None, categorical: str | None, loss: str | None
) -> Selection:
    """Each option is a comma-separated list of names, as typed."""
    if targets is None and table.first_line is None:
        arrays = {name_key(name.partition("[")[0]) for name in table.names}
        targets = next((name for name in _USUAL_TARGETS if name in arrays), None)
    outputs, classes = _find(table, targets), _find(table, categorical)
    if not outputs:
        raise ValueError(
            f"Say what to predict with --targets. The columns are: {listing(table.names)}."
        )

    # The skip connections tie each input to a neuron, so a file's own order would change J.
    chosen = _find(table, inputs) or sorted(
        default_inputs(table, outputs + classes), key=_alphabetical
    )
    chosen += [name for name in classes if name not in chosen + outputs]
    for name in chosen + outputs:
        if table.is_empty(name):
            raise ValueError(f"Column {name!r} has only missing values. Choose another.")
    for name in chosen:
        if name in outputs:
            raise ValueError(f"Column {name!r} is both an input and a target. Choose one.")
        if name not in classes and not table.is_numeric(name):
            raise ValueError(f"Column {name!r} holds text. To use it, name it in --categorical.")
    if not chosen:
        raise ValueError(
            "No column of numbers is left as an input. Name text columns in --categorical. "
            f"The columns are: {listing(table.names)}."
        )

    labels = [
        n for n in outputs if n in classes or loss == "cross_entropy" or not table.is_numeric(n)
    ]
    if labels and len(outputs) > 1:
        raise ValueError(f"Target {labels[0]!r} holds classes, so it must be the only target.")
    if labels and loss == "mse":
        raise ValueError(f"Target {labels[0]!r} holds classes, which need --loss cross_entropy.")
    unused = [] if inputs else [name for name in table.names if name not in chosen + outputs]
    ignored = [name for name in unused if not table.is_empty(name)]
    return Selection(chosen, outputs, list(dict.fromkeys(classes + labels)), ignored)
