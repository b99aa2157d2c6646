"""From a table and the options that name its columns to rows and their encoding."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from jaxtyping import Bool, Int

from geodesics._base import splits
from geodesics._cli.output import note
from geodesics._io.tables.encoding import Column, Encoding
from geodesics._io.tables.identifiers import counts_rows
from geodesics._io.tables.names import listing, split_names
from geodesics._io.tables.read import USUAL_LAYOUT, Layout, read_table
from geodesics._io.tables.select import Selection, select_columns

_LARGE_FILE = 10**8  # bytes, which can take some seconds
_FEW_CLASSES = 20
_FEW_COLUMNS = 4
_COPIES_OF_INDICATORS = 16  # the least that a fit holds


class Task(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    encoding: Encoding
    dropped: int
    groups: Int[np.ndarray, " train"] | None = None  # those of --groups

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
    groups: str | None = None,
    layout: Layout = USUAL_LAYOUT,
) -> Task:
    if data.is_file() and data.stat().st_size > _LARGE_FILE:
        note(f"Reading {data}, which has {data.stat().st_size / 1e6:,.0f} MB.")
    labels = split_names(categorical) + split_names(groups)
    labels += split_names(targets) if loss == "cross_entropy" else []
    table = read_table(data, split_names(targets) + split_names(inputs), decimal, layout, labels)
    table = table.without_empty_rows()
    for text in table.notes:
        note(text)
    chosen = select_columns(table, targets, inputs, categorical, groups, loss)
    rows = table.complete_rows(chosen.numeric, chosen.labelled, drop_missing)
    dropped = len(table.cells) - len(rows)
    del table  # so that a split does not hold the numbers three times

    options = {name: "--targets" for name in chosen.targets if name not in split_names(categorical)}
    classes = {
        name: classes_of(rows.loc[:, name], options.get(name, "--categorical"))
        for name in chosen.categorical
    }
    given = codes_of(rows.loc[:, chosen.groups]) if chosen.groups else None
    held_out = _held_out(rows, chosen, classes, given, test_fraction, seed)
    train, test = rows.loc[~held_out] if held_out.any() else rows, rows.loc[held_out]

    def column(name: str, values: pd.Series) -> Column:
        scaled = Column.of_numbers if name in chosen.targets else Column.of_inputs
        return classes.get(name) or scaled(name, values.to_numpy())

    with ThreadPoolExecutor(min(psutil.cpu_count() or 1, 4)) as pool:
        roles = chosen.inputs, chosen.targets
        columns = [pool.map(column, names, [train.loc[:, n] for n in names]) for names in roles]
        encoding = Encoding(*map(tuple, columns))
    if encoding.classes is not None and len(encoding.classes) == 1:
        raise ValueError(
            f"Target {chosen.targets[0]!r} has only the class {encoding.classes[0]!r}. "
            "Classification needs at least two."
        )
    _note_columns(rows, chosen, inputs is None, loss is None)
    return Task(train, test, encoding, dropped, None if given is None else given[~held_out])


def classes_of(labels: pd.Series, option: str) -> Column:
    """The column's classes, unless they are too many to be such. `option` has named it."""
    column = Column.of_classes(str(labels.name), labels)
    count, memory = len(column.classes or ()), psutil.virtual_memory().total
    fault = f"Column {column.name!r} has {count:,} different values in {len(labels):,} rows"
    if count > max(len(labels) / 2, _FEW_CLASSES):
        raise ValueError(
            f"{fault}, so it holds names or measurements, not classes. Leave it out of {option}."
        )
    if count > _FEW_CLASSES and (size := 8 * count * len(labels)) * _COPIES_OF_INDICATORS > memory:
        raise ValueError(
            f"{fault}. Their indicators alone take {size / 1e9:,.1f} GB, and a fit many times "
            f"that. Leave it out of {option}, or merge its rare values."
        )
    return column


def codes_of(labels: pd.Series) -> Int[np.ndarray, " n"]:
    text = labels.astype(str)  # a column of groups can be a numeric input too
    return Column.of_classes(str(labels.name), text).codes(text)


def _held_out(
    rows: pd.DataFrame,
    chosen: Selection,
    classes: dict[str, Column],
    given: Int[np.ndarray, " n"] | None,
    fraction: float,
    seed: int,
) -> Bool[np.ndarray, " n"]:
    """Copies of a row stay on one side, as do the rows of one of the `given` groups."""
    if fraction == 0:
        return np.zeros(len(rows), bool)
    count = round(fraction * len(rows)) if 0 < fraction < 1 else len(rows)
    if not 0 < count < len(rows):
        raise ValueError(
            f"--test-fraction {fraction:g} of {len(rows)} rows leaves none to "
            f"{'train' if count else 'test'} on. Use a share between 0 and 1, such as 0.2."
        )
    order = np.random.default_rng(seed).permutation(len(rows))
    codes = {name: column.codes(rows.loc[:, name]) for name, column in classes.items()}
    inputs = pd.DataFrame({n: codes.get(n, rows[n]) for n in chosen.inputs}, copy=False)
    if given is None and _all_differ(inputs):
        return order < count
    groups = splits.groups_of(inputs, groups=given, classes=codes.get(chosen.targets[0]))
    if (distinct := groups.max() + 1) == len(rows):
        return order < count
    if distinct == 1:
        raise ValueError("All rows are of one group, so --test-fraction can hold none out.")
    note(f"The {len(rows)} rows are {distinct} groups or sets of copies. Each stays on one side.")
    return splits.held_out(groups, fraction, order)


def _all_differ(inputs: pd.DataFrame) -> bool:
    """Whether the first few columns rule out copies, which saves a search as slow as reading."""
    with np.errstate(over="ignore"):  # in float32, copies are equal despite their last bits
        some = inputs.iloc[:, :_FEW_COLUMNS].astype(np.float32) + 0  # and −0 is 0
    hashes = pd.util.hash_pandas_object(some, index=False)  # pyright: ignore
    return bool(np.diff(np.sort(hashes)).all())


def _note_columns(rows: pd.DataFrame, chosen: Selection, by_default: bool, any_loss: bool) -> None:
    """What the user may have meant otherwise."""
    if chosen.ignored:
        note(
            f"Not used as inputs (text, dates or identifiers): {listing(chosen.ignored)}. "
            "--inputs can name numbers, and --categorical text."
        )
    measured = [name for name in chosen.inputs if name not in chosen.categorical]
    if by_default and len(measured) > 1 and len(rows) >= _FEW_CLASSES:
        for name in filter(lambda name: counts_rows(rows[name].to_numpy()), measured):
            note(f"Input {name!r} counts up by one. If it only numbers the rows, give --inputs.")
    if any_loss and len(chosen.targets) == 1 and chosen.targets[0] not in chosen.categorical:
        values = rows[name := chosen.targets[0]].to_numpy()
        whole = not (np.any(values[:_FEW_CLASSES] % 1) or np.any(values % 1))
        if whole and 1 < (count := len(pd.unique(values))) <= min(_FEW_CLASSES, len(rows) / 2):
            note(
                f"Target {name!r} holds {count} whole numbers, which are fitted as a quantity. "
                f"If they are classes, pass --categorical {name}."
            )
