"""The layers of a geodesic, of a network or of a set of arrays, in one form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from geodesics._base.arrays import require_unmasked
from geodesics._model.activations import Activation, ReLU
from geodesics._model.models import FiniteLeakyResNet, Network, weight_path
from geodesics._reading.probes import named
from geodesics._result.geodesic import Geodesic
from geodesics._result.placement import gather

_DEPTHS = 11  # of a continuous network, by default


class Layered(NamedTuple):
    arrays: dict  # by name
    p: np.ndarray | None = None
    activation: Activation = ReLU()
    bias: bool = True
    shrink: bool = True


def _is_source(item: Any) -> bool:
    """Whether it holds layers, and is not one itself."""
    if isinstance(item, list | tuple):
        return len(item) > 0 and getattr(item[0], "ndim", 0) >= 2
    return isinstance(item, Geodesic | Network | Mapping)


def checkpoints_in(source: Any) -> dict | None:
    if not isinstance(source, Mapping | list | tuple):
        return None
    items = named(source)
    return items if items and all(map(_is_source, items.values())) else None


def layers_of(source: Any, inputs: Any, p: Any) -> Layered:
    if not isinstance(source, Geodesic | Network):
        if inputs is not None or p is not None:
            raise ValueError("inputs and p are for a geodesic or a network, not for arrays.")
        return Layered(_arrays(source))
    if isinstance(source, Geodesic):
        if source._single().outcome.failed:
            raise ValueError(f"This solve failed, so it has no layers. {source.outcome.advice}")
        source = gather(source)
    elif inputs is None:
        raise ValueError("A network needs samples to run on. Pass them as inputs.")
    model = source.model if isinstance(source, Geodesic) else source
    weights = weight_path(model)
    if p is None:
        nodes = np.asarray(weights.mesh.nodes)[: int(weights.mesh.count) + 1]
        p = nodes if isinstance(model, FiniteLeakyResNet) else np.linspace(0, 1, _DEPTHS)
    require_unmasked("p", p)
    p = np.ravel(p)
    states = (
        _own_states(source, p)
        if isinstance(source, Geodesic) and inputs is None
        else model.activations(inputs, p)
    )
    width, columns = weights.coefficients.shape[2:]
    # Where a few of its directions dwarf the others, a leaky network has a bottleneck.
    arrays = dict(enumerate(np.asarray(states)))
    return Layered(arrays, p, model.activation, columns > width, shrink=False)


def _own_states(geodesic: Geodesic, p: np.ndarray) -> Any:
    if padding := np.sum(np.asarray(geodesic.problem.sample_weights) == 0):
        raise ValueError(
            f"{padding} of this geodesic's samples have no weight, and would count like the "
            "others. Pass the rows to analyse as inputs, with their labels."
        )
    return geodesic.A(p)


def _arrays(source: Any) -> dict:
    if not isinstance(source, Mapping | list | tuple):
        if not hasattr(source, "ndim"):
            raise TypeError(
                "source must be a geodesic, a network, or a sequence or mapping of arrays, not "
                f"{type(source).__name__}."
            )
        if source.ndim < 3:
            raise ValueError("This is the array of one layer. Pass it in a list.")
    if not len(source):
        raise ValueError("There is no layer to analyse.")
    return named(source)
