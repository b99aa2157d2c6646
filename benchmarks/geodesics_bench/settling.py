"""Minima of J on a fixed mesh, settled far beyond a default solve, and their finite differences.

No momenta enter these slopes, so they are an independent check of those that a result gives.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

import geodesics as geo
from geodesics._discrete.passes import Passes, Path, Variables, evaluate
from geodesics._discrete.preconditioner import random_output_direction
from geodesics._discrete.schemes import RungeKutta4
from geodesics._model.activations import smoothed
from solvekit import Descent, kernel, minimise, replace

SETTLED = 1e-5  # the gradient, scaled like the stationarity
_SCHEME = RungeKutta4()
_ROWS, _DIRECTIONS, _REBUILD_EVERY = 500, 250, 40


class _Metric(eqx.Module):
    """The inverse Gauss–Newton matrix in its stiffest directions."""

    directions: Array

    def __call__(self, gradient: Variables) -> Variables:
        stiff = (self.directions @ gradient.ravel()) @ self.directions
        return gradient - stiff.reshape(gradient.shape)


def _metric(problem: "geo.Problem", path: Path, key: PRNGKeyArray) -> _Metric:
    """From the gradients of single samples, each for a random output direction."""
    chosen = ((jnp.arange(_ROWS) + jax.random.uniform(key)) * problem.samples / _ROWS).astype(int)
    some = problem.with_samples(problem.inputs[chosen], problem.targets[chosen], jnp.ones(_ROWS))
    passes, lengths = Passes(some, _SCHEME, path), path.mesh.lengths

    def cross(i: Array, B: Array) -> tuple[Array, Array]:
        given = path.coefficients[i], problem.depth * lengths[i], problem.activation
        of_each = jax.vmap(lambda b, a: _SCHEME.backward(b[:, None], a[:, None], *given), 1)
        B, pull = of_each(B, passes.states[i])
        return B[..., 0].T, jnp.sqrt(lengths[i]) * pull.reshape(_ROWS, -1).T

    last = random_output_direction(some, passes.final, key)
    last *= jnp.sqrt(problem.depth / problem.weight_decay)
    gradients = path.mesh.scan(cross, last, reverse=True)[1].reshape(-1, _ROWS)
    values, vectors = (x[..., -_DIRECTIONS:] for x in jnp.linalg.eigh(gradients.T @ gradients))
    values = jnp.maximum(values, 1e-9)
    slowing = jnp.maximum(1 - jnp.maximum(values[0], 1) / (1 + values), 0)
    return _Metric((gradients @ (vectors * jnp.sqrt(slowing / values))).T)


@kernel
def _descended(problem: "geo.Problem", path: Path, descent: Descent) -> Descent:
    path, pause = Path(path.mesh, descent.point.x), descent.evaluations + _REBUILD_EVERY
    return minimise(
        lambda x: evaluate(problem, _SCHEME, Path(path.mesh, x)),
        _metric(problem, path, jax.random.key(descent.evaluations)),
        descent,
        lambda now: now.evaluations >= pause,
    )


class Minimum(NamedTuple):
    path: Path
    objective: float
    gradient: float


def settled(problem: "geo.Problem", path: Path, smoothing: Array, evaluations: int) -> Minimum:
    """The minimum next to `path`, or as near to it as so many evaluations get."""
    problem = replace(problem, activation=smoothed(problem.activation, smoothing))
    descent, gradient = Descent.at(path.variables, 30), jnp.inf
    while gradient > SETTLED and descent.evaluations < evaluations and not descent.stuck:
        descent = _descended(problem, path, descent)
        gradient = jnp.linalg.norm(descent.point.gradient) / path.size(problem.depth)
    objective = descent.point.value * problem.depth * problem.weight_decay
    return Minimum(Path(path.mesh, descent.point.x), float(objective), float(gradient))
