"""Decide which columns are inputs and targets, and which of them are classes."""

from collections.abc import Sequence
from typing import NamedTuple

from geodesics._io.tables.identifiers import is_date, is_identifier
from geodesics._io.tables.names import alphabetical, is_pattern, listing, name_key, split_names
from geodesics._io.tables.table import Table

_USUAL_TARGETS = ("targets", "target", "labels", "y")  # of an NPZ file


class Selection(NamedTuple):
    inputs: list[str]
    targets: list[str]
    categorical: list[str]
    groups: str | None
    ignored: list[str]  # columns that the default inputs pass over

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.inputs + self.targets if name not in self.categorical]

    @property
    def labelled(self) -> list[str]:
        """The columns that are read as text. That of the groups may be a numeric input too."""
        extra = self.groups and self.groups not in self.inputs + self.targets
        return [*self.categorical, str(self.groups)] if extra else self.categorical


def _find(table: Table, option: str | None, taken: Sequence[str] = ()) -> list[str]:
    """A pattern passes over the columns that are `taken`."""
    # A name that holds a comma can be given alone.
    names = [str(option)] if option in table.names else split_names(option)
    found = [
        column
        for name in names
        for column in table.find(name)
        if not (is_pattern(name) and column in taken)
    ]
    return list(dict.fromkeys(found))


def default_inputs(table: Table, excluded: Sequence[str] = ()) -> list[str]:
    """Every column of numbers that holds neither dates nor identifiers."""
    numeric = [name for name in table.names if name not in excluded and table.is_numeric(name)]
    alone = len(numeric) == 1
    return [n for n in numeric if not (is_identifier(table, n, alone) or is_date(table, n))]


def select_columns(
    table: Table,
    targets: str | None,
    inputs: str | None,
    categorical: str | None,
    groups: str | None,
    loss: str | None,
) -> Selection:
    """Each option is a comma-separated list of names, as typed."""
    if targets is None and table.lines is None:
        arrays = {name_key(name.partition("[")[0]) for name in table.names}
        targets = next((name for name in _USUAL_TARGETS if name in arrays), None)
    outputs, classes = _find(table, targets), _find(table, categorical)
    if not outputs:
        raise ValueError(
            f"Say what to predict with --targets. The columns are: {listing(table.names)}."
        )

    group = table.find_one(groups) if groups else None
    taken = [*outputs, group] if group else outputs
    # The skip connections tie each input to a neuron, so a file's own order would change J.
    chosen = (
        _find(table, inputs, taken)
        if split_names(inputs)
        else sorted(default_inputs(table, taken + classes), key=alphabetical)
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
            "No column of measurements is left as an input. Name numbers in --inputs, and text in "
            f"--categorical. The columns are: {listing(table.names)}."
        )

    labels = [
        n for n in outputs if n in classes or loss == "cross_entropy" or not table.is_numeric(n)
    ]
    if labels and len(outputs) > 1:
        raise ValueError(f"Target {labels[0]!r} holds classes, so it must be the only target.")
    if labels and loss == "mse":
        raise ValueError(f"Target {labels[0]!r} holds classes, which need --loss cross_entropy.")
    unused = [] if inputs else [name for name in table.names if name not in chosen + taken]
    ignored = [name for name in unused if not table.is_empty(name)]
    return Selection(chosen, outputs, list(dict.fromkeys(classes + labels)), group, ignored)
