"""The data in a form that does not depend on its origin, scale or axes."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from geodesics._base import checks, splits
from geodesics._base.leaks import warn_of_leaks
from geodesics._rank.units import Samples, in_one_unit

_LEAST_SAMPLES = 20
_LEAST_GROUPS = 10
_LEAST_TESTED = 4  # groups, for a standard error
_HELD_OUT = 0.2
_NEGLIGIBLE = 1e-6  # of the largest principal deviation


class Task(NamedTuple):
    """Principal components, with a total variance of 1 on either side.

    At that scale a bias costs little beside a direction, so the costs of identity count directions
    alone.
    """

    inputs: Samples
    targets: Samples
    test_inputs: Samples
    test_targets: Samples
    target_variance: float  # the total, in the given units unless they were standardised
    target_shares: Float[np.ndarray, " d"]  # of each principal component
    test_groups: splits.Groups
    standardized: str  # which sides were

    @property
    def most(self) -> int:
        """No function of these inputs to these targets has a higher rank."""
        return min(self.inputs.shape[1], self.targets.shape[1])

    def errors(self, predictions: Samples | float) -> Float[np.ndarray, " groups"]:
        """The squared error on each held-out group, since only those are independent.

        Their mean is the mean over the samples.
        """
        each = np.sum((predictions - self.test_targets) ** 2, axis=1)
        sums = np.bincount(self.test_groups, each)
        return sums * (len(sums) / len(each))

    @property
    def constant_errors(self) -> Float[np.ndarray, " groups"]:
        return self.errors(self.targets.mean(axis=0))


def _components(centred: Samples) -> tuple[Samples, Float[np.ndarray, " d"], float]:
    """The principal components, their shares of the variance, and its total."""
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    kept = sizes > _NEGLIGIBLE * sizes[0]
    left, total = left[:, kept], np.hypot.reduce(sizes, initial=0)
    deviations = sizes[kept] / total
    variance = float(total**2 / len(centred))
    signs = np.where(np.sum(left**3, axis=0) < 0, -1, 1)
    return left * signs * deviations * len(centred) ** 0.5, deviations**2, variance


def _split(
    groups: splits.Groups, max_samples: int, key: PRNGKeyArray
) -> tuple[Int[np.ndarray, " fitted"], Int[np.ndarray, " tested"]]:
    """The rows to fit and those to hold out."""
    samples, independent = len(groups), groups.max() + 1
    if min(samples, max_samples) < _LEAST_SAMPLES:
        raise ValueError(
            f"A rank needs at least {_LEAST_SAMPLES} samples, so that some can be held out, not "
            f"{min(samples, max_samples)}."
        )
    share = max(_HELD_OUT, _LEAST_TESTED / independent)
    if independent == samples:
        share = max(share, 1 - max_samples / samples)
    rng = np.random.default_rng(np.asarray(jax.random.bits(key, (2,), np.uint32)))
    rows = rng.permutation(samples)
    held_out = splits.held_out(groups, share, -np.argsort(rows))[rows]
    fitted, tested = rows[~held_out][:max_samples], rows[held_out][:max_samples]
    if independent < _LEAST_GROUPS or len(set(groups[tested])) < 2:
        raise ValueError(
            f"With copies and groups kept together, these {samples} rows are {independent} "
            f"independent samples. A rank needs at least {_LEAST_GROUPS} of similar size."
        )
    return fitted, tested


def prepare(
    inputs: Any,
    targets: Any,
    max_samples: int,
    key: PRNGKeyArray,
    groups: Any = None,
    standardize: bool | None = None,
) -> Task:
    inputs, targets = checks.paired(inputs, targets)
    groups = splits.groups_of(inputs, groups=groups)
    fitted, tested = _split(groups, max_samples, key)
    rows, n = np.r_[fitted, tested], len(fitted)
    (inputs, x_scaled), (targets, y_scaled) = (
        in_one_unit(side[rows], standardize) for side in (inputs, targets)
    )
    warn_of_leaks([inputs], np.arange(len(rows)) >= n)
    (X, *_), (Y, shares, variance) = _components(inputs), _components(targets)
    sides = " and ".join(["inputs"] * x_scaled + ["targets"] * y_scaled)
    test_groups = np.unique(groups[tested], return_inverse=True)[1]
    return Task(X[:n], Y[:n], X[n:], Y[n:], float(variance), shares, test_groups, sides)


def regression_errors(task: Task) -> Float[np.ndarray, " most+1"]:
    """The held-out errors of reduced-rank regression, for each rank from 0 up."""
    centre, mean = task.inputs.mean(axis=0), task.targets.mean(axis=0)
    slopes = np.linalg.lstsq(task.inputs - centre, task.targets - mean)[0]
    axes = np.linalg.svd((task.inputs - centre) @ slopes, full_matrices=False).Vh
    scores = (task.test_inputs - centre) @ slopes @ axes.T
    ranks = range(task.most + 1)
    return np.array([task.errors(mean + scores[:, :r] @ axes[:r]).mean() for r in ranks])
