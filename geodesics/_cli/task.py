"""From a table and the options that name its columns to rows and their encoding."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from geodesics._cli.output import note
from geodesics._tables.encoding import Column, Encoding
from geodesics._tables.read import read_table
from geodesics._tables.select import select_columns, split_names
from geodesics._tables.table import listing

_LARGE_FILE = 10**7  # bytes, which as text take some seconds


class Task(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    encoding: Encoding
    dropped: int

    @property
    def names(self) -> dict[str, list[str]]:
        roles = {"inputs": self.encoding.inputs, "targets": self.encoding.targets}
        return {role: [column.name for column in columns] for role, columns in roles.items()}


def read_task(
    data: Path,
    targets: str | None,
    inputs: str | None,
    categorical: str | None,
    loss: str | None,
    drop_missing: bool,
    decimal: str | None,
    test_fraction: float,
    seed: int,
) -> Task:
    if data.is_file() and data.stat().st_size > _LARGE_FILE:
        note(f"Reading {data}, which has {data.stat().st_size / 1e6:,.0f} MB.")
    table = read_table(data, split_names(targets) + split_names(inputs), decimal)
    chosen = select_columns(table, targets, inputs, categorical, loss)
    rows = table.complete_rows(chosen.numeric, chosen.categorical, drop_missing)
    held_out = _held_out(len(rows), test_fraction, seed)
    train = rows.loc[~held_out]

    def column(name: str) -> Column:
        if name in chosen.categorical:
            return Column.of_classes(name, rows[name].to_numpy())
        scaled = Column.of_inputs if name in chosen.inputs else Column.of_numbers
        return scaled(name, train[name].to_numpy())

    encoding = Encoding(tuple(map(column, chosen.inputs)), tuple(map(column, chosen.targets)))
    if encoding.classes is not None and len(encoding.classes) == 1:
        raise ValueError(
            f"Target {chosen.targets[0]!r} has only the class {encoding.classes[0]!r}. "
            "Classification needs at least two."
        )
    if chosen.ignored:
        note(f"Not used as inputs (text, dates or row numbers): {listing(chosen.ignored)}.")
    return Task(train, rows.loc[held_out], encoding, len(table.cells) - len(rows))


def _held_out(samples: int, fraction: float, seed: int) -> np.ndarray:
    count = round(fraction * samples) if 0 <= fraction < 1 else samples
    if fraction != 0 and not 0 < count < samples:
        raise ValueError(
            f"--test-fraction {fraction:g} of {samples} rows leaves none to "
            f"{'train' if count else 'test'} on. Use a share between 0 and 1, such as 0.2."
        )
    return np.random.default_rng(seed).permutation(samples) < count
