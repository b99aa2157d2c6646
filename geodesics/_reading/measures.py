"""One layer's measures, with their baselines and intervals."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from geodesics._base import splits
from geodesics._base.arrays import AnyArray, require_unmasked
from geodesics._base.kernels import optimise_for, sized_kernel
from geodesics._model.activations import Activation
from geodesics._model.energies import cost_of_identity, singular_values, stable_rank
from geodesics._reading.arrays import Labels
from geodesics._reading.cells import Design, Units, scaled, score_of_features, transfer_of_features
from geodesics._reading.probes import Probe, probe_layers
from geodesics._reading.scaling import Scaling
from geodesics._reading.sources import Layered
from solvekit import Optimise, kernel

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
        controls = probe_layers(train, draws.shuffled, penalty=penalty, shrink=layered.shrink)
        for array, found, control in zip(group, probes, controls, strict=True):
            row = _of_probe(found, control, array[test], codes[test], draws)
            scaling = Scaling.of(array, layered.shrink)
            row["huge_units"] = scaling.huge(array)
            clipped = scaling.clipped(array).astype(array.dtype, copy=False)
            row |= _dimensions(clipped, layered.activation, layered.bias)
            if design and units:
                features = scaled(array, design, layered.shrink)
                row |= across_contexts(features, units, draws.resamples, draws.key)
            yield row


def _of_probe(
    found: Probe, control: Probe, features: np.ndarray, codes: np.ndarray, draws: Draws
) -> dict[str, Any]:
    """From the held-out samples. The control was fitted to shuffled labels."""
    wrong, guesses = found.predict(features) != codes, control.predict(features).astype(int)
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


@sized_kernel
def _dimensions(A: Float[Any, "n d"], activation: Activation, bias: bool) -> dict[str, Array]:
    return {
        "cost_of_identity": cost_of_identity(A, activation=activation, bias=bias),
        "stable_rank": stable_rank(singular_values(A)),
    }


def across_contexts(
    features: Float[AnyArray, "n d"], units: Units, resamples: int, key: PRNGKeyArray
) -> dict[str, Any]:
    found = np.asarray(_resampled(features[units.rows], units, key, resamples))
    (values,), resampled, shuffled = np.split(found, [1, 1 + resamples])
    row = {}
    for index, name in enumerate(("abstraction", "cross_context_accuracy")):
        # Resampling doubles the noise that biases both, so the spread is put around the estimate.
        low, middle, high = np.quantile(resampled[:, index], [_BOUNDS[0], 0.5, _BOUNDS[1]])
        interval = np.clip(values[index] + np.array([low, high]) - middle, index - 1, 1)
        row |= {name: values[index], f"{name}_shuffled": pd.Series(shuffled[:, index]).mean()}
        row[f"{name}_interval"] = interval + (np.nan if units.design.counts.min() < 2 else 0)
    return row


def _optimise(features: Any, _: Units, __: PRNGKeyArray, resamples: int) -> Optimise:
    """The products with the features go to a library, so only the draws count for each resample."""
    return optimise_for(max(features.size, len(features) * resamples))


@partial(kernel, optimise=_optimise)
def _resampled(
    features: Any, units: Units, key: PRNGKeyArray, resamples: int
) -> Float[Array, "1+2*resamples 2"]:
    """Both measures: plain, with random weights, and with each context's concepts shuffled."""
    design = units.design
    equal, context = jnp.ones(len(design.cells), features.dtype), design.cells % design.shape[1]
    keys, by_context = jax.random.split(key, resamples), jnp.argsort(context)

    def plain(_: PRNGKeyArray) -> tuple[Array, Array]:
        return design.cells, equal

    def weighted(key: PRNGKeyArray) -> tuple[Array, Array]:
        return design.cells, jax.random.exponential(key, equal.shape, equal.dtype)

    def shuffled(key: PRNGKeyArray) -> tuple[Array, Array]:
        order = jnp.lexsort((jax.random.uniform(key, equal.shape), context))
        return design.cells.at[order].set(design.cells[by_context]), equal

    def measures(number: Array) -> Array:
        # One loop serves all three kinds, so that the measures are compiled once.
        kind, draw = jnp.divmod(number + resamples - 1, resamples)
        cells, weights = lax.switch(kind, (plain, weighted, shuffled), keys[draw])
        rows = units.spread(design._replace(cells=cells), weights)
        return jnp.stack(
            [score_of_features(features, *rows), transfer_of_features(features, *rows)]
        )

    return lax.map(measures, jnp.arange(1 + 2 * resamples))
