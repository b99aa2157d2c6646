"""How named columns become the arrays of a problem, and how outputs become answers again."""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from geodesics._tables.table import label_key, listing

_SPARSE_REACH = 5


@dataclasses.dataclass(frozen=True)
class Column:
    """Numbers, encoded as (value − mean)/scale, or classes, encoded as one indicator each."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    classes: tuple[str, ...] | None = None

    @classmethod
    def of_numbers(cls, name: str, values: np.ndarray) -> "Column":
        # The mean of equal values can miss them by rounding, which must not pass for a spread.
        if np.ptp(values) == 0:
            return cls(name, float(values[0]))
        size = np.abs(values).max()  # so that squares neither overflow nor vanish
        return cls(name, float(size * np.mean(values / size)), float(size * np.std(values / size)))

    @classmethod
    def of_inputs(cls, name: str, values: np.ndarray) -> "Column":
        """Like `of_numbers`, unless most values are equal.

        Standardising would then blow up the few others, and make them cheap to overfit.
        """
        column = cls.of_numbers(name, values)
        if np.mean(values == np.median(values)) <= 0.5:
            return column
        reach = float(np.abs(values - column.mean).max())
        return dataclasses.replace(column, scale=max(column.scale, reach / _SPARSE_REACH))

    @classmethod
    def of_classes(cls, name: str, labels: np.ndarray) -> "Column":
        spellings: dict[str, str] = {}
        for label, _ in Counter(labels).most_common():
            spellings.setdefault(label_key(label), label)
        classes = tuple(sorted(spellings.values()))
        if len(classes) > max(len(labels) / 2, 20):
            raise ValueError(
                f"Column {name!r} has {len(classes)} different values in {len(labels)} rows, so it "
                "holds names or measurements, not classes. Choose another column."
            )
        return cls(name, classes=classes)

    def encode(self, values: pd.Series) -> Float[np.ndarray, "n k"]:
        if self.classes is None:
            return ((values.to_numpy(float) - self.mean) / self.scale)[:, None]
        known = {label_key(label): position for position, label in enumerate(self.classes)}
        if unseen := [label for label in values.unique() if label_key(label) not in known]:
            raise ValueError(
                f"Column {self.name!r} holds {unseen[0]!r}, which the model has not seen. "
                f"It knows: {listing(self.classes)}."
            )
        return np.array([known[label_key(label)] for label in values])[:, None] == range(len(known))


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The columns behind a problem's inputs and targets, in order."""

    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The labels of the outputs, if the task is classification."""
        return self.targets[0].classes

    def encode_inputs(self, frame: pd.DataFrame) -> Float[np.ndarray, "n d_in"]:
        return _encode(self.inputs, frame)

    def encode_targets(self, frame: pd.DataFrame) -> Float[np.ndarray, "n d_out"]:
        return _encode(self.targets, frame)

    def decode(self, outputs: Float[np.ndarray, "n d_out"]) -> pd.DataFrame:
        """The model's outputs in the targets' own units or labels."""
        outputs = np.asarray(outputs, float)
        if self.classes is not None:
            return pd.DataFrame({self.targets[0].name: np.array(self.classes)[outputs.argmax(1)]})
        pairs = zip(self.targets, outputs.T, strict=True)
        return pd.DataFrame({c.name: c.mean + c.scale * values for c, values in pairs})

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        def column(fields: dict) -> Column:
            classes = fields["classes"] and tuple(fields["classes"])
            return Column(fields["name"], fields["mean"], fields["scale"], classes)

        return cls(**{role: tuple(map(column, rows)) for role, rows in json.loads(text).items()})


def _encode(columns: Sequence[Column], frame: pd.DataFrame) -> Float[np.ndarray, "n d"]:
    return np.hstack([column.encode(frame.loc[:, column.name]) for column in columns], dtype=float)
