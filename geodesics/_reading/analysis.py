"""Every measure of every layer, as one dataset."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvpax.kernels import kernel
from geodesics._activations import Activation, as_activation
from geodesics._energies import cost_of_identity, singular_values, stable_rank
from geodesics._progress import Display
from geodesics._reading.arrays import Labels
from geodesics._reading.cells import Design, scaled, score_of_features, transfer_of_features
from geodesics._reading.probes import PENALTY, Probe, probe_layers
from geodesics._reading.reduction import Reduction, Rule
from geodesics._reading.sources import Layered, checkpoints_in, layers_of

_BOUNDS = 0.025, 0.975
_WIDEST = 8192  # the cost of identity is cubic in the width
_ENTRIES_AT_ONCE = 2**25  # of the layers that are probed in one call

DESCRIPTIONS = {
    "dimension": "features used",
    "probe_error": "held-out error of the linear probe",
    "probe_train_error": "its error on the samples that it was fitted to",
    "probe_objective": "its cross-entropy and penalty",
    "probe_converged": "whether it converged",
    "abstraction": "α, the cosine of the concept's directions in different contexts",
    "cross_context_accuracy": "of the mean-difference probe in another context",
    "cost_of_identity": "‖A‖²_γ",
    "stable_rank": "‖A‖²_* / ‖A‖²",
}
_SUFFIXES = {"_shuffled": "with shuffled labels", "_interval": "95% bootstrap interval"}


class _Draws(NamedTuple):
    """All that is random. Each layer and checkpoint gets the same, so they can be compared."""

    held_out: Bool[np.ndarray, " n"]
    shuffled: np.ndarray  # the codes of the other samples' labels
    resamples: int
    key: PRNGKeyArray


def analyze_layers(
    source: Any,
    labels: Any,
    context: Any = None,
    *,
    inputs: Any = None,
    p: Any = None,
    held_out: Any = 0.2,
    reduce: Reduction | Rule = "auto",
    activation: str | Activation | None = None,
    penalty: float = PENALTY,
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
        inputs: samples to run a network on, or a geodesic on instead of its own.
        p: the depths to read; by default each layer, or 11 equal steps of a continuous network.
        held_out: the share of each class on which probes are tested, or a mask of those samples.
        reduce: a `Reduction`, or its rule.
        activation: for the cost of identity; by default the network's own, or ReLU for arrays.
        penalty: as in `probe_layers`.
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
    try:
        classes = Labels.of(labels, "labels")
        design = None if context is None else Design.of(labels, context)
        draws = _drawn(classes, held_out, resamples, jax.random.key(0) if key is None else key)
    except ValueError as error:
        raise ValueError(f"Cannot read layer {names[0]!r} or any other. {error}") from None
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
        sources[checkpoint] = layered._replace(arrays=arrays, activation=own)

    display, rows, total = Display(progress), [], len(sources) * len(names)
    with display.bar:
        for layered in sources.values():
            for row in _rows(layered, classes.codes, design, draws, penalty):
                rows.append(row)
                display.show(f"{len(rows)} of {total} layers", len(rows) / total)
    dataset = _dataset(rows, sources)
    dataset.attrs = {"samples": len(classes.codes), "held_out": int(draws.held_out.sum())}
    dataset.attrs |= {"classes": len(classes.values), "penalty": penalty, "reduction": reduce.rule}
    return dataset if checkpoints else dataset.squeeze("checkpoint", drop=True)


def _reduced(reduce: Reduction, layer: Any, name: Any, checkpoint: Any, samples: int) -> np.ndarray:
    title = f"Layer {name!r}" + ("" if checkpoint is None else f" of checkpoint {checkpoint!r}")
    features = reduce(layer, title, samples)
    if features.shape[1] > _WIDEST:
        raise ValueError(
            f"{title} has {features.shape[1]:,} features, and at most {_WIDEST:,} can be analysed. "
            "Reduce it by the rule 'subset'."
        )
    return features


def _drawn(classes: Labels, held_out: Any, resamples: int, key: PRNGKeyArray) -> _Draws:
    codes, rng = (
        np.asarray(classes.codes),
        np.random.default_rng(np.asarray(jax.random.key_data(key))),
    )
    if np.ndim(held_out) == 0:
        if not 0 < held_out < 1:
            raise ValueError(
                f"held_out must be a share between 0 and 1, or a mask, not {held_out}."
            )
        order = pd.Series(rng.random(len(codes))).groupby(codes).rank().to_numpy()
        counts = np.bincount(codes)[codes]
        held_out = order <= np.minimum(np.maximum(np.round(held_out * counts), 1), counts - 1)
    elif (held_out := np.asarray(held_out)).dtype != bool or held_out.shape != codes.shape:
        raise ValueError(
            f"A mask for held_out must have {len(codes)} booleans, one for each sample."
        )
    if not held_out.any() or len(set(codes[~held_out])) < 2:
        raise ValueError("The probes need a sample to hold out, and two classes among the others.")
    return _Draws(held_out, rng.permutation(codes[~held_out]), resamples, key)


def _rows(
    layered: Layered,
    codes: Any,
    design: Design | None,
    draws: _Draws,
    penalty: float,
) -> Iterator[dict[str, Any]]:
    arrays, test = list(layered.arrays.values()), draws.held_out
    step = max(_ENTRIES_AT_ONCE // max(array.size for array in arrays), 1)
    for first in range(0, len(arrays), step):
        group = arrays[first : first + step]
        train, held = [array[~test] for array in group], [array[test] for array in group]
        probes = probe_layers(train, codes[~test], held_out=(held, codes[test]), penalty=penalty)
        twins = probe_layers(train, draws.shuffled, penalty=penalty)
        for array, found, twin in zip(group, probes, twins, strict=True):
            row = _of_probe(found, draws)
            # The mean over all shuffles of the held-out labels, which one alone would make noisy.
            frequencies = np.bincount(codes[test], minlength=codes.max() + 1) / test.sum()
            guesses = twin.predict(array[test]).astype(int)
            row["probe_error_shuffled"] = 1 - frequencies[guesses].mean()
            row |= _dimensions(jnp.asarray(array), layered.activation, layered.bias)
            yield row | (
                across_contexts(array, design, draws.resamples, draws.key) if design else {}
            )


def _of_probe(found: Probe, draws: _Draws) -> dict[str, Any]:
    assert found.test_error is not None
    error, tested = float(found.test_error), draws.held_out.sum()
    # The Bayesian bootstrap, with half a sample more on each side. The plain one would make a
    # certainty of no errors among ten samples.
    counts = error * tested + 0.5, (1 - error) * tested + 0.5
    low, high = np.quantile(np.random.default_rng(0).beta(*counts, 50 * draws.resamples), _BOUNDS)
    return {
        "dimension": found.dimension,
        "probe_error": error,
        "probe_error_interval": [min(low, error), max(high, error)],
        "probe_train_error": found.train_error,
        "probe_objective": found.objective,
        "probe_converged": found.converged,
    }


@kernel
def _dimensions(A: Float[Array, "n d"], activation: Activation, bias: bool) -> dict[str, Array]:
    return {
        "cost_of_identity": cost_of_identity(A, activation=activation, bias=bias),
        "stable_rank": stable_rank(singular_values(A)),
    }


def across_contexts(
    features: Any, design: Design, resamples: int, key: PRNGKeyArray
) -> dict[str, Any]:
    values, resampled, shuffled = map(
        np.asarray, _resampled(scaled(features), design, jax.random.split(key, resamples))
    )
    row = {}
    for index, name in enumerate(("abstraction", "cross_context_accuracy")):
        # Resampling doubles the noise that biases both, so the spread is put around the estimate.
        low, middle, high = np.quantile(resampled[:, index], [_BOUNDS[0], 0.5, _BOUNDS[1]])
        interval = np.clip(values[index] + np.array([low, high]) - middle, index - 1, 1)
        row |= {name: values[index], f"{name}_shuffled": pd.Series(shuffled[:, index]).mean()}
        row[f"{name}_interval"] = interval + (np.nan if design.counts.min() < 2 else 0)
    return row


@kernel
def _resampled(features: Array, design: Design, keys: PRNGKeyArray) -> tuple[Array, Array, Array]:
    """Both measures: plain, with random weights, and with each context's concepts shuffled."""
    equal, context = jnp.ones(len(features), features.dtype), design.cells % design.shape[1]

    def measures(design: Design, weights: Array) -> Array:
        each: tuple[Callable, ...] = score_of_features, transfer_of_features
        return jnp.stack([measure(features, design, weights) for measure in each])

    def weighted(key: PRNGKeyArray) -> Array:
        return measures(design, jax.random.exponential(key, equal.shape, equal.dtype))

    def shuffled(key: PRNGKeyArray) -> Array:
        order = jnp.lexsort((jax.random.uniform(key, equal.shape), context))
        cells = design.cells.at[order].set(design.cells[jnp.argsort(context)])
        return measures(design._replace(cells=cells), equal)

    return measures(design, equal), lax.map(weighted, keys), lax.map(shuffled, keys)


def described(name: str) -> str:
    for suffix, meaning in _SUFFIXES.items():
        if name.endswith(suffix):
            return f"{DESCRIPTIONS[name.removesuffix(suffix)]}: {meaning}"
    return DESCRIPTIONS[name]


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
            {"long_name": described(name)},
        )
    coordinates: dict[str, Any] = {"checkpoint": _labels(sources), "layer": _labels(first.arrays)}
    if all(layered.p is not None for layered in sources.values()):
        coordinates["p"] = ("checkpoint", "layer"), np.array([each.p for each in sources.values()])
    return xr.Dataset(variables, coordinates)
