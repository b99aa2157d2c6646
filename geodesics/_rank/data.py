"""The data in a form that does not depend on its origin, scale or axes."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from geodesics import _checks as checks

Samples = Float[np.ndarray, "n d"]

_LEAST_SAMPLES = 20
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
    target_variance: float  # the total, in the given units
    target_shares: Float[np.ndarray, " d"]  # of each principal component

    @property
    def most(self) -> int:
        """No function of these inputs to these targets has a higher rank."""
        return min(self.inputs.shape[1], self.targets.shape[1])

    def errors(self, predictions: Samples | float) -> Float[np.ndarray, " n"]:
        """The squared error on each held-out sample."""
        return np.sum((predictions - self.test_targets) ** 2, axis=1)

    @property
    def constant_errors(self) -> Float[np.ndarray, " n"]:
        return self.errors(self.targets.mean(axis=0))


def _components(values: np.ndarray) -> tuple[Samples, Float[np.ndarray, " d"], float]:
    """The principal components, their shares of the variance, and its total."""
    shifted = values.astype(float) - values[0]  # so that a constant column becomes exactly zero
    left, sizes, _ = np.linalg.svd(shifted - shifted.mean(axis=0), full_matrices=False)
    kept = sizes > _NEGLIGIBLE * sizes[0]
    left, total = left[:, kept], np.hypot.reduce(sizes, initial=0)
    deviations = sizes[kept] / total
    signs = np.where(np.sum(left**3, axis=0) < 0, -1, 1)
    return left * signs * deviations * len(values) ** 0.5, deviations**2, total**2 / len(values)


def prepare(inputs: Any, targets: Any, max_samples: int, key: PRNGKeyArray) -> Task:
    inputs, targets = checks.host_data(inputs, targets)
    if min(len(inputs), max_samples) < _LEAST_SAMPLES:
        raise ValueError(
            f"A rank needs at least {_LEAST_SAMPLES} samples, so that some can be held out, not "
            f"{min(len(inputs), max_samples)}."
        )
    fitted = min(round((1 - _HELD_OUT) * len(inputs)), max_samples)
    order = np.random.default_rng(np.asarray(jax.random.bits(key, (2,), np.uint32)))
    rows = order.permutation(len(inputs))[: fitted + max_samples]
    (X, *_), (Y, shares, variance) = _components(inputs[rows]), _components(targets[rows])
    return Task(X[:fitted], Y[:fitted], X[fitted:], Y[fitted:], float(variance), shares)


def regression_errors(task: Task) -> Float[np.ndarray, " most+1"]:
    """The held-out errors of reduced-rank regression, for each rank from 0 up."""
    centre, mean = task.inputs.mean(axis=0), task.targets.mean(axis=0)
    slopes = np.linalg.lstsq(task.inputs - centre, task.targets - mean)[0]
    axes = np.linalg.svd((task.inputs - centre) @ slopes, full_matrices=False).Vh
    scores = (task.test_inputs - centre) @ slopes @ axes.T
    ranks = range(task.most + 1)
    return np.array([task.errors(mean + scores[:, :r] @ axes[:r]).mean() for r in ranks])
