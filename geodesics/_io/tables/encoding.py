"""How named columns become the arrays of a problem, and how outputs become answers again."""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from geodesics._io.tables.labels import class_key, tidy
from geodesics._io.tables.names import listing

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
        if (low := values.min()) == (high := values.max()):
            return cls(name, float(values[0]))
        size = max(-low, high)
        scaled = values / size  # so that squares neither overflow nor vanish
        mean = scaled.mean()
        scaled -= mean
        deviation = np.sqrt(np.square(scaled, out=scaled).mean())
        return cls(name, float(size * mean), float(size * deviation))

    @classmethod
    def of_inputs(cls, name: str, values: np.ndarray) -> "Column":
        """Like `of_numbers`, unless most values are equal.

        Standardising would then blow up the few others, and make them cheap to overfit.
        """
        column = cls.of_numbers(name, values)
        if not _mostly_equal(values):
            return column
        reach = float(np.abs(values - column.mean).max())
        return dataclasses.replace(column, scale=max(column.scale, reach / _SPARSE_REACH))

    @classmethod
    def of_classes(cls, name: str, labels: pd.Series) -> "Column":
        """Each class is called by its commonest spelling."""
        codes, distinct = pd.factorize(labels)
        commonest = distinct[np.argsort(-np.bincount(codes), kind="stable")].tolist()
        key = class_key(commonest)
        return cls(name, classes=tuple(sorted({key(c): c for c in reversed(commonest)}.values())))

    def codes(self, labels: pd.Series) -> Int[np.ndarray, " n"]:
        """The position of each label among the classes."""
        classes = list(self.classes or ())
        key, alike = class_key(classes), {}
        for position, label in enumerate(classes):
            alike.setdefault(key(label), []).append(position)

        def code(label: str) -> int:
            found = alike.get(key(label), [])
            if len(found) > 1:  # release 0.1 kept Yes and yes apart
                found = [position for position in found if tidy(classes[position]) == tidy(label)]
            if not found:
                raise ValueError(
                    f"Column {self.name!r} holds {label!r}, which the model has not seen. "
                    f"It knows: {listing(classes)}."
                )
            return found[0]

        codes, distinct = pd.factorize(labels)
        return np.array([code(label) for label in distinct], int)[codes]

    def encode(self, values: pd.Series) -> Float[np.ndarray, "n k"]:
        if self.classes is None:
            return ((values.to_numpy(float) - self.mean) / self.scale)[:, None]
        return self.codes(values)[:, None] == np.arange(len(self.classes))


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


def _mostly_equal(values: np.ndarray) -> bool:
    """Whether one value fills more than half. Any sample shows it, and saves sorting them all."""
    sample = np.random.default_rng(0).choice(values, min(len(values), 400), replace=False)
    candidates, counts = np.unique(sample, return_counts=True)
    common = candidates[4 * counts > len(sample)]
    return any(2 * np.count_nonzero(values == value) > len(values) for value in common)
