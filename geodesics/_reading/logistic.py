"""Multinomial logistic regression on scaled features. Samples are columns here."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from geodesics._base.kernels import optimise_for
from solvekit import Descent, Optimise, Point, kernel, minimise

Parameters = Float[Array, "classes d+1"]  # the bias is the last column

_PAIRS = 20
_FIRST_REFRESH = 6  # evaluations, which then double from one preconditioner to the next
_WIDEST_WHITENED = 2048  # beyond it, the features' covariance costs more than it saves


class Fit(NamedTuple):
    parameters: Parameters
    objective: Float[Array, ""]
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


class _Curvature(eqx.Module):
    """The inverse Hessian, if a sample's uncertainty were independent of its features."""

    class_axes: Float[Array, "classes classes"]
    feature_axes: Float[Array, "d+1 d+1"] | None
    gains: Parameters

    def _rotated(self, gradient: Parameters) -> Parameters:
        gradient = self.class_axes.T @ gradient
        return gradient if self.feature_axes is None else gradient @ self.feature_axes

    def __call__(self, gradient: Parameters) -> Parameters:
        step = self.class_axes @ (self.gains * self._rotated(gradient))
        return step if self.feature_axes is None else step @ self.feature_axes.T


class _Regression(NamedTuple):
    features: Float[Array, "n d+1"]
    targets: Float[Array, "classes n"]
    penalty: Float[Array, ""]

    def predicted(self, parameters: Parameters) -> tuple[Float[Array, "classes n"], Array]:
        """The probabilities, and the mean cross-entropy."""
        logits = parameters @ self.features.T
        logits -= jnp.max(logits, axis=0)
        odds = jnp.exp(logits)
        totals = jnp.sum(odds, axis=0)
        return odds / totals, jnp.mean(jnp.log(totals) - jnp.sum(self.targets * logits, axis=0))

    def __call__(self, parameters: Parameters) -> Point:
        (probabilities, loss), weights = self.predicted(parameters), parameters.at[:, -1].set(0)
        gradient = (probabilities - self.targets) @ self.features / len(self.features)
        value = loss + self.penalty / 2 * jnp.sum(weights**2)
        return Point(parameters, value, gradient + self.penalty * weights)

    def minimised(self, start: Parameters, tol: Array, limit: Array) -> Fit:
        (samples, size), dtype = self.features.shape, start.dtype
        variances, axes = jnp.ones(size, dtype), None
        if size <= _WIDEST_WHITENED:
            variances, axes = jnp.linalg.eigh(self.features.T @ self.features / samples)

        def ended(descent: Descent) -> Array:
            flat = (descent.evaluations > 0) & _is_flat(descent.point, tol)
            return flat | descent.stuck | (descent.iterations >= limit)

        def stage(descent: Descent) -> Descent:
            p, _ = self.predicted(descent.point.x)
            uncertainties, class_axes = jnp.linalg.eigh(
                jnp.diag(p.mean(axis=1)) - p @ p.T / samples
            )
            stiffness = jnp.maximum(jnp.outer(uncertainties, variances), 0)
            floor = self.penalty + jnp.finfo(dtype).eps ** 0.5 * jnp.max(stiffness)
            curvature = _Curvature(class_axes, axes, 1 / (stiffness + floor))
            pause = 2 * descent.evaluations + _FIRST_REFRESH
            return minimise(self, curvature, descent, lambda d: ended(d) | (d.evaluations >= pause))

        descent = lax.while_loop(lambda d: ~ended(d), stage, Descent.at(start, _PAIRS))
        return _fit(descent.point, tol, descent.iterations)

    def trained(self, start: Parameters, tol: Array, limit: Array, optimizer: Any) -> Fit:
        import optax  # slow to import, and whoever has an optimiser has done so

        optimizer = optax.with_extra_args_support(optimizer)

        def step(carry: tuple) -> tuple:
            (x, value, gradient), state, count = carry
            update, state = optimizer.update(
                gradient, state, x, value=value, grad=gradient, value_fn=lambda y: self(y).value
            )
            return self(x + update), state, count + 1

        def unfinished(carry: tuple) -> Array:
            return ~_is_flat(carry[0], tol) & (carry[2] < limit)

        first = self(start), optimizer.init(start), jnp.int32(0)
        point, _, count = lax.while_loop(unfinished, step, first)
        return _fit(point, tol, count)


def _is_flat(point: Point, tol: Array) -> Bool[Array, ""]:
    return jnp.max(jnp.abs(point.gradient)) < tol


def _fit(point: Point, tol: Array, iterations: Array) -> Fit:
    return Fit(point.x, point.value, _is_flat(point, tol), iterations)


def _optimise(layers: Any, codes: Any, starts: Any, *_: Any) -> Optimise:
    logits = len(layers) * len(codes) * starts.shape[1]
    return optimise_for(layers.size + starts.size + logits)


@partial(kernel, optimise=_optimise)
def fitted(
    layers: Float[Array, "layers n d"],
    codes: Int[Any, " n"],
    starts: Float[Any, "layers classes d+1"],
    settings: Float[Array, " 3"],
    optimizer: Any,
) -> Fit:
    penalty, tol, limit = settings
    targets = jax.nn.one_hot(codes, starts.shape[1], dtype=layers.dtype, axis=0)
    targets = jnp.where(codes < 0, jnp.nan, targets)  # a traced label that is no class

    def fit(given: tuple[Array, Array]) -> Fit:
        features, start = given
        regression = _Regression(
            jnp.pad(features, ((0, 0), (0, 1)), constant_values=1), targets, penalty
        )
        if optimizer is None:
            return regression.minimised(start, tol, limit)
        return regression.trained(start, tol, limit, optimizer)

    # One layer at a time stays in a processor's cache, and waits for no other.
    together = None if jax.default_backend() == "cpu" else len(layers)
    return lax.map(fit, (layers, starts), batch_size=together)
