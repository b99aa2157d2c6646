"""One layer's measures, with their baselines and intervals."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvpax.kernels import kernel
from geodesics._activations import Activation
from geodesics._energies import cost_of_identity, singular_values, stable_rank
from geodesics._reading.arrays import Labels
from geodesics._reading.cells import Design, scaled, score_of_features, transfer_of_features
from geodesics._reading.probes import Probe, probe_layers
from geodesics._reading.sources import Layered

_BOUNDS = 0.025, 0.975
_ENTRIES_AT_ONCE = 2**25  # of the layers that are probed in one call


class Draws(NamedTuple):
    """All that is random. Each layer and checkpoint gets the same, so they can be compared."""

    held_out: Bool[np.ndarray, " n"]
    shuffled: np.ndarray  # the codes of the other samples' labels
    resamples: int
    key: PRNGKeyArray


def drawn(classes: Labels, held_out: Any, resamples: int, key: PRNGKeyArray) -> Draws:
    codes = np.asarray(classes.codes)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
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
    return Draws(held_out, rng.permutation(codes[~held_out]), resamples, key)


def rows_of(
    layered: Layered,
    codes: Any,
    design: Design | None,
    draws: Draws,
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


def _of_probe(found: Probe, draws: Draws) -> dict[str, Any]:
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
