"""One layer's measures, with their baselines and intervals."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from geodesics._base import splits
from geodesics._base.arrays import require_unmasked
from geodesics._model.activations import Activation
from geodesics._model.energies import cost_of_identity, singular_values, stable_rank
from geodesics._reading.arrays import Labels
from geodesics._reading.cells import Design, Units, scaled, score_of_features, transfer_of_features
from geodesics._reading.probes import Probe, probe_layers
from geodesics._reading.scaling import Scaling
from geodesics._reading.sources import Layered
from solvekit import kernel

_BOUNDS = 0.025, 0.975
_ENTRIES_AT_ONCE = 2**25  # of the layers that are probed in one call


class Draws(NamedTuple):
    """All that is random. Each layer and checkpoint gets the same, so they can be compared."""

    held_out: Bool[np.ndarray, " n"]
    groups: splits.Groups
    shuffled: np.ndarray  # the codes of the other samples' labels
    resamples: int
    key: PRNGKeyArray


def drawn(
    classes: Labels, groups: splits.Groups, held_out: Any, resamples: int, key: PRNGKeyArray
) -> Draws:
    codes = np.asarray(classes.codes)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    require_unmasked("held_out", held_out)
    if np.ndim(held_out) == 0:
        if not 0 < held_out < 1:
            raise ValueError(
                f"held_out must be a share between 0 and 1, or a mask, not {held_out}."
            )
        held_out = splits.held_out(groups, held_out, rng.random(len(codes)), codes)
    elif (held_out := np.asarray(held_out)).dtype != bool or held_out.shape != codes.shape:
        raise ValueError(
            f"A mask for held_out must have {len(codes)} booleans, one for each sample."
        )
    if not held_out.any() or len(set(codes[~held_out])) < 2:
        raise ValueError(
            "The probes need a sample to hold out, and two classes among the others. Copies and "
            "groups stay on one side."
        )
    return Draws(held_out, groups, rng.permutation(codes[~held_out]), resamples, key)


def rows_of(
    layered: Layered,
    codes: Any,
    design: Design | None,
    draws: Draws,
    penalty: float,
) -> Iterator[dict[str, Any]]:
    arrays, test = list(layered.arrays.values()), draws.held_out
    units = design and Units.of(design, draws.groups)
    step = max(_ENTRIES_AT_ONCE // max(array.size for array in arrays), 1)
    for first in range(0, len(arrays), step):
        group = arrays[first : first + step]
        train = [array[~test] for array in group]
        probes = probe_layers(train, codes[~test], penalty=penalty, shrink=layered.shrink)
        twins = probe_layers(train, draws.shuffled, penalty=penalty, shrink=layered.shrink)
        for array, found, twin in zip(group, probes, twins, strict=True):
            row = _of_probe(found, twin, array[test], codes[test], draws)
            scaling = Scaling.of(array, layered.shrink)
            row["huge_units"] = scaling.huge(array)
            clipped = jnp.asarray(scaling.clipped(array).astype(array.dtype, copy=False))
            row |= _dimensions(clipped, layered.activation, layered.bias)
            if design and units:
                features = scaled(array, design, layered.shrink)
                row |= across_contexts(features, units, draws.resamples, draws.key)
            yield row


def _of_probe(
    found: Probe, twin: Probe, features: np.ndarray, codes: np.ndarray, draws: Draws
) -> dict[str, Any]:
    """From the held-out samples. The twin was fitted to shuffled labels."""
    wrong, guesses = found.predict(features) != codes, twin.predict(features).astype(int)
    row: dict[str, Any] = {"dimension": found.dimension}
    for name, strata in (("probe_error", 0 * codes), ("probe_balanced_error", codes)):
        strata = np.unique_inverse(strata)[1]
        weights = 1 / (np.bincount(strata)[strata] * (strata.max() + 1))
        error, (low, high) = _mean_error(wrong, strata, draws)
        # The mean over all shuffles of the held-out labels, which one alone would make noisy.
        chances = np.bincount(codes, weights, minlength=guesses.max() + 1)
        row |= {name: error, f"{name}_interval": [min(low, error), max(high, error)]}
        row[f"{name}_shuffled"] = 1 - chances[guesses].mean()
    return row | {
        "probe_train_error": found.train_error,
        "probe_objective": found.objective,
        "probe_converged": found.converged,
    }


def _mean_error(
    wrong: Bool[np.ndarray, " n"], strata: np.ndarray, draws: Draws
) -> tuple[float, Float[np.ndarray, " 2"]]:
    """The mean of the strata's errors, and its interval."""
    sizes, units = np.bincount(strata), splits.crossed(draws.groups[draws.held_out], strata)
    errors = np.bincount(strata, wrong) / sizes
    independent = sizes**2 / np.bincount(strata, np.bincount(units)[units])  # Kish's sample size
    # The Bayesian bootstrap, with half a sample more on each side. The plain one would make a
    # certainty of no errors among ten samples.
    misses, hits = np.stack([errors, 1 - errors]) * independent + 0.5 / len(sizes)
    drawn = np.random.default_rng(0).beta(misses, hits, (50 * draws.resamples, len(sizes)))
    return errors.mean(), np.quantile(drawn.mean(axis=1), _BOUNDS)


@kernel
def _dimensions(A: Float[Array, "n d"], activation: Activation, bias: bool) -> dict[str, Array]:
    return {
        "cost_of_identity": cost_of_identity(A, activation=activation, bias=bias),
        "stable_rank": stable_rank(singular_values(A)),
    }


def across_contexts(
    features: Float[Array, "n d"], units: Units, resamples: int, key: PRNGKeyArray
) -> dict[str, Any]:
    keys = jax.random.split(key, resamples)
    values, resampled, shuffled = map(np.asarray, _resampled(features[units.rows], units, keys))
    row = {}
    for index, name in enumerate(("abstraction", "cross_context_accuracy")):
        # Resampling doubles the noise that biases both, so the spread is put around the estimate.
        low, middle, high = np.quantile(resampled[:, index], [_BOUNDS[0], 0.5, _BOUNDS[1]])
        interval = np.clip(values[index] + np.array([low, high]) - middle, index - 1, 1)
        row |= {name: values[index], f"{name}_shuffled": pd.Series(shuffled[:, index]).mean()}
        row[f"{name}_interval"] = interval + (np.nan if units.design.counts.min() < 2 else 0)
    return row


@kernel
def _resampled(features: Array, units: Units, keys: PRNGKeyArray) -> tuple[Array, Array, Array]:
    """Both measures: plain, with random weights, and with each context's concepts shuffled."""
    design = units.design
    equal, context = jnp.ones(len(design.cells), features.dtype), design.cells % design.shape[1]

    def measures(design: Design, weights: Array) -> Array:
        each: tuple[Callable, ...] = score_of_features, transfer_of_features
        return jnp.stack([measure(features, *units.spread(design, weights)) for measure in each])

    def weighted(key: PRNGKeyArray) -> Array:
        return measures(design, jax.random.exponential(key, equal.shape, equal.dtype))

    def shuffled(key: PRNGKeyArray) -> Array:
        order = jnp.lexsort((jax.random.uniform(key, equal.shape), context))
        cells = design.cells.at[order].set(design.cells[jnp.argsort(context)])
        return measures(design._replace(cells=cells), equal)

    return measures(design, equal), lax.map(weighted, keys), lax.map(shuffled, keys)
