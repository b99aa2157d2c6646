"""Every measure of every layer, as one dataset."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import PRNGKeyArray

from geodesics._base import splits
from geodesics._base.arrays import checked_array
from geodesics._base.leaks import warn_of_leaks
from geodesics._base.progress import Display
from geodesics._model.activations import Activation, as_activation
from geodesics._reading.arrays import Labels
from geodesics._reading.cells import Design
from geodesics._reading.measures import drawn, rows_of
from geodesics._reading.probes import PENALTY
from geodesics._reading.reduction import Reduction, Rule
from geodesics._reading.sources import Layered, checkpoints_in, layers_of

_WIDEST = 8192  # the cost of identity is cubic in the width

_DESCRIPTIONS = {
    "dimension": "features used",
    "probe_error": "held-out error of the linear probe",
    "probe_balanced_error": "mean of the classes' own held-out errors",
    "probe_train_error": "the probe's error on the samples that it was fitted to",
    "probe_objective": "its cross-entropy and penalty",
    "probe_converged": "whether it converged",
    "huge_units": "units that dwarfed the others, and were clipped or shrunk",
    "abstraction": "α, the cosine of the concept's directions in different contexts",
    "cross_context_accuracy": "of the mean-difference probe in another context",
    "cost_of_identity": "‖A‖²_γ",
    "stable_rank": "‖A‖²_* / ‖A‖²",
}
_SUFFIXES = {"_shuffled": "with shuffled labels", "_interval": "95% bootstrap interval"}


def analyze_layers(
    source: Any,
    labels: Any,
    context: Any = None,
    *,
    groups: Any = None,
    inputs: Any = None,
    p: Any = None,
    held_out: Any = 0.2,
    reduce: Reduction | Rule = "auto",
    activation: str | Activation | None = None,
    penalty: float = PENALTY,
    shrink: bool | None = None,
    resamples: int = 200,
    key: PRNGKeyArray | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """What each layer holds of the labels, and in how many dimensions. `plot_layers` draws it.

    Each variable's meaning is its `long_name`. Those that depend on the labels come with a baseline
    (`_shuffled`) and an interval (`_interval`).

    Args:
        source: a geodesic; a network, with `inputs`; or a sequence or mapping of activations, each
            (N, ...) from NumPy, JAX or PyTorch. A sequence or mapping of such sources is taken as
            training checkpoints.
        labels: N values of any kind. They are also the concept of the abstraction score.
        context: N values, or a column for each of several factors. It adds `abstraction` and
            `cross_context_accuracy`.
        groups: N values of any kind. Samples that share one, such as the tokens of a text, stay on
            one side of every split. So do copies, without being named.
        inputs: samples to run a network on, or a geodesic on instead of its own.
        p: the depths to read; by default each layer, or 11 equal steps of a continuous network.
        held_out: the share of each class on which probes are tested, or a mask of those samples.
        reduce: a `Reduction`, or its rule.
        activation: for the cost of identity; by default the network's own, or ReLU for arrays.
        penalty: as in `probe_layers`.
        shrink: as in `probe_layers`. By default arrays are shrunk, but not the layers of a geodesic
            or a network, whose bottleneck is meant to show.
        resamples: how many for the intervals, and shuffles for the baselines across contexts.
        key: for the split, the shuffles and the resamples. The default is fixed.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
    """
    reduce = reduce if isinstance(reduce, Reduction) else Reduction(reduce)
    if operator.index(resamples) < 2:
        raise ValueError(f"resamples must be 2 or more, not {resamples}.")
    checkpoints = checkpoints_in(source)
    sources = {
        name: layers_of(each, inputs, p) for name, each in (checkpoints or {None: source}).items()
    }
    names = list(next(iter(sources.values())).arrays)
    with _about_layer(names[0]):
        classes = Labels.of(labels, "labels")
        design = None if context is None else Design.of(labels, context)
    for checkpoint, layered in sources.items():  # so that a bad layer shows before any work
        if list(layered.arrays) != names:
            raise ValueError(
                f"Checkpoint {checkpoint!r} has layers {list(layered.arrays)}, not {names}."
            )
        arrays = {
            n: _reduced(reduce, a, n, checkpoint, len(classes.codes))
            for n, a in layered.arrays.items()
        }
        own = layered.activation if activation is None else as_activation(activation)
        shrunk = layered.shrink if shrink is None else shrink
        sources[checkpoint] = layered._replace(arrays=arrays, activation=own, shrink=shrunk)
    arrays = [array for layered in sources.values() for array in layered.arrays.values()]
    with _about_layer(names[0]):
        joint = splits.groups_of(*arrays, groups=groups, classes=np.asarray(classes.codes))
        draws = drawn(
            classes, joint, held_out, resamples, jax.random.key(0) if key is None else key
        )
    test = draws.held_out
    if (
        groups is not None
        and np.isin((given := splits.given(groups, len(test)))[test], given[~test]).any()
    ):
        raise ValueError("The mask for held_out puts samples of one group on both sides.")
    warn_of_leaks(arrays, test, np.asarray(classes.codes))

    display, rows, total = Display(progress), [], len(sources) * len(names)
    with display.bar:
        for layered in sources.values():
            for row in rows_of(layered, classes.codes, design, draws, penalty):
                rows.append(row)
                display.show(f"{len(rows)} of {total} layers", len(rows) / total)
    dataset = _dataset(rows, sources)
    dataset.attrs = {"samples": len(classes.codes), "held_out": int(test.sum())}
    dataset.attrs["groups"] = int(joint.max()) + 1
    dataset.attrs |= {"classes": len(classes.values), "penalty": penalty, "reduction": reduce.rule}
    return dataset if checkpoints else dataset.squeeze("checkpoint", drop=True)


@contextlib.contextmanager
def _about_layer(name: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read layer {name!r} or any other. {error}") from None


def _reduced(reduce: Reduction, layer: Any, name: Any, checkpoint: Any, samples: int) -> np.ndarray:
    title = f"Layer {name!r}" + ("" if checkpoint is None else f" of checkpoint {checkpoint!r}")
    features = reduce(layer, title, samples)
    if features.shape[1] > _WIDEST:
        raise ValueError(
            f"{title} has {features.shape[1]:,} features, and at most {_WIDEST:,} can be analysed. "
            "Reduce it by the rule 'subset'."
        )
    checked_array(title, np.abs(features).max())  # dimensions are counted without rescaling
    return features


def _described(name: str) -> str:
    for suffix, meaning in _SUFFIXES.items():
        if name.endswith(suffix):
            return f"{_DESCRIPTIONS[name.removesuffix(suffix)]}: {meaning}"
    return _DESCRIPTIONS[name]


def _labels(names: Any) -> list:
    """Numbers stay numbers. Anything else is text, which a file can hold."""
    names = list(names)
    return (
        names
        if all(isinstance(n, int | float | np.number) for n in names)
        else list(map(str, names))
    )


def _dataset(rows: list[dict], sources: dict[Any, Layered]) -> xr.Dataset:
    first, variables = next(iter(sources.values())), {}
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        values = values.reshape(len(sources), -1, *values.shape[1:])
        variables[name] = (
            ("checkpoint", "layer", "bound")[: values.ndim],
            values,
            {"long_name": _described(name)},
        )
    coordinates: dict[str, Any] = {"checkpoint": _labels(sources), "layer": _labels(first.arrays)}
    if all(layered.p is not None for layered in sources.values()):
        coordinates["p"] = ("checkpoint", "layer"), np.array([each.p for each in sources.values()])
    return xr.Dataset(variables, coordinates)
