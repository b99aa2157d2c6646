"""Fewer features for a layer with many, such as a convolutional one."""

import dataclasses
import operator
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Float

from geodesics._base.arrays import is_torch
from geodesics._reading.arrays import as_layer

Rule = Literal["auto", "flatten", "subset", "pool"]


@dataclasses.dataclass(frozen=True)
class Reduction:
    """How a layer of any shape becomes one vector for each sample.

    A reduced probe sees less, and tends to overstate the layer's error.

    Attributes:
        rule: "flatten" keeps all; "subset" keeps `size` random entries; "pool" averages each
            channel over `grid` regions along each other axis. "auto" takes a subset of layers with
            more than one axis for each sample, and leaves the others whole.
        channels: where they lie, for "pool". By default they are first in PyTorch's images, and
            otherwise last.
        seed: for the subset, which is the same for all layers of one size.
    """

    rule: Rule = "auto"
    size: int = 1000
    grid: int = 2
    channels: Literal["first", "last"] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.rule not in get_args(Rule):
            raise ValueError(f"Unknown reduction {self.rule!r}. Use {', '.join(get_args(Rule))}.")
        if min(operator.index(self.size), operator.index(self.grid)) < 1:
            raise ValueError("A reduction's size and grid must be 1 or more.")
        if self.channels not in ("first", "last", None):
            raise ValueError(f"channels must be 'first' or 'last', not {self.channels!r}.")

    def __call__(
        self, layer: Any, name: str = "The layer", samples: int | None = None
    ) -> Float[np.ndarray, "n d"]:
        array = as_layer(layer, name, samples)
        if self.rule == "pool" and array.ndim > 2:
            first = self.channels == "first" or (
                not self.channels and is_torch(layer) and array.ndim > 3
            )
            array = self._pooled(np.moveaxis(array, 1, -1) if first else array)
        flat = array.reshape(len(array), -1)
        subset = self.rule == "subset" or (self.rule == "auto" and array.ndim > 2)
        if not subset or flat.shape[1] <= self.size:
            return flat
        chosen = np.random.default_rng(self.seed).choice(flat.shape[1], self.size, replace=False)
        return flat[:, np.sort(chosen)]

    def _pooled(self, array: np.ndarray) -> np.ndarray:
        for axis in range(1, array.ndim - 1):
            regions = np.array_split(array, min(self.grid, array.shape[axis]), axis)
            array = np.stack([region.mean(axis) for region in regions], axis)
        return array
