"""Empirical Bayes: the best denoiser is y + s² ∇ln P(y), so denoising learns that gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._base.kernels import entries, optimise_for, sized_kernel
from geodesics._base.outcome import SolveError
from geodesics._base.progress import tracked
from geodesics._search.layerwise import updated
from geodesics.fields._kernels import pointwise_kernel
from solvekit import is_traced, kernel, replace

Field = Callable[[Array], Array]

_STEPS_AT_ONCE = 100


class GaussianMixture(eqx.Module):
    """Isotropic Gaussians of one deviation, for which the answer is known."""

    means: Float[Array, "k d"]
    deviation: Float[Array, ""]
    log_weights: Float[Array, " k"]

    def __init__(self, means: Any, deviation: ArrayLike, weights: Any = None) -> None:
        means = checks.points("means", means)
        self.deviation = checks.positive("deviation", deviation, means.dtype)
        weights = checks.sample_weights(weights, len(means) if means.ndim > 1 else 1, means.dtype)
        self.means, self.log_weights = _components(means, weights)

    def with_noise(self, noise: ArrayLike) -> "GaussianMixture":
        """The density of a sample plus Gaussian noise of this deviation."""
        return replace(self, deviation=jnp.hypot(self.deviation, noise))

    def log_density(self, y: Float[ArrayLike, " d"]) -> Float[Array, ""]:
        return _log_density(self, checked_array("y", y, finite=False))

    def score(self, y: Float[ArrayLike, " d"]) -> Float[Array, " d"]:
        """∇ln P."""
        return _score(self, checked_array("y", y))

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "count d"]:
        return _sample(self, key, checks.count("count", count, least=0))


@sized_kernel
def _components(means: Array, weights: Array) -> tuple[Float[Array, "k d"], Float[Array, " k"]]:
    return jnp.atleast_2d(means), jnp.log(weights / jnp.sum(weights))


@sized_kernel
def _log_density(mixture: GaussianMixture, y: Float[Array, " d"]) -> Float[Array, ""]:
    each = jax.scipy.stats.norm.logpdf(y, mixture.means, mixture.deviation).sum(axis=1)
    return jax.nn.logsumexp(each + mixture.log_weights)


@sized_kernel
def _score(mixture: GaussianMixture, y: Float[Array, " d"]) -> Float[Array, " d"]:
    return jax.grad(mixture.log_density)(y)


@partial(kernel, optimise=lambda mixture, _, count: optimise_for(count * entries(mixture)))
def _sample(mixture: GaussianMixture, key: PRNGKeyArray, count: int) -> Float[Array, "count d"]:
    first, second = jax.random.split(key)
    means = mixture.means[jax.random.categorical(first, mixture.log_weights, shape=(count,))]
    return means + mixture.deviation * jax.random.normal(second, means.shape, means.dtype)


def denoise(
    field: Field, noisy: Float[ArrayLike, "*n d"], noise: ArrayLike
) -> Float[Array, "*n d"]:
    """y + s²·g(y), for noise of deviation s."""
    noisy = checks.points("noisy", noisy)
    return _denoised(field, noisy, checked_array("noise", noise, noisy.dtype))


@pointwise_kernel
def _denoised(field: Field, noisy: Array, noise: Array) -> Array:
    return noisy + noise**2 * jnp.vectorize(lambda y: field(y), signature="(d)->(d)")(noisy)


def denoising_loss(
    field: Field, clean: Float[ArrayLike, "n d"], noise: ArrayLike, *, key: PRNGKeyArray
) -> Float[Array, ""]:
    """The mean of ‖x − denoise(x + s·ε)‖². It exceeds that of ∇ln P by s⁴ E‖g − ∇ln P‖²."""
    clean = checks.points("clean", clean)
    return _loss(field, clean, checked_array("noise", noise, clean.dtype), key)


@pointwise_kernel
def _loss(field: Field, clean: Array, noise: Array, key: PRNGKeyArray) -> Float[Array, ""]:
    noisy = clean + noise * jax.random.normal(key, clean.shape, clean.dtype)
    return jnp.mean(jnp.sum((clean - denoise(field, noisy, noise)) ** 2, axis=-1))


def fit_denoiser[F: Field](
    field: F,
    data: Any,
    noise: ArrayLike,
    *,
    key: PRNGKeyArray,
    steps: int = 3000,
    batch_size: int = 256,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool | None = None,
) -> F:
    """Train a field on `denoising_loss`, with fresh noise at each step.

    Args:
        data: clean samples (N, d), or a module with a method `sample(key, count)`.
        optimizer: by default Adam, with a rate that falls from 0.01 to 0 along a cosine.
    """
    steps, batch_size = checks.count("steps", steps), checks.count("batch_size", batch_size)
    if not isinstance(data, eqx.Module):
        data = checked_array("data", data, shape=("samples", "d"), samples=True)
    parameters = eqx.filter(field, eqx.is_inexact_array)
    noise = checks.positive("noise", noise, jnp.result_type(*jax.tree.leaves(parameters)))
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.01, steps))
    state = field, optimizer.init(parameters)  # pyright: ignore[reportArgumentType]
    for first in tracked(range(0, steps, _STEPS_AT_ONCE), "training", progress):
        span = np.array([first, min(first + _STEPS_AT_ONCE, steps)])
        state = _trained(state, batch_size, data, noise, key, span, optimizer)
    leaves = jax.tree.leaves(eqx.filter(state[0], eqx.is_inexact_array))
    if not is_traced(leaves) and not all(np.isfinite(leaf).all() for leaf in leaves):
        raise SolveError("Training diverged. Lower the learning rate, or scale the data.")
    return state[0]


@partial(kernel, optimise=lambda state, size, *_: optimise_for(size * entries(state[0])))
def _trained(
    state: tuple, size: int, data: Any, noise: Array, key: PRNGKeyArray, span: Any, optimizer: Any
) -> tuple:
    parameters, rest = eqx.partition(state[0], eqx.is_inexact_array)

    def step(number: Array, carry: tuple) -> tuple:
        (parameters, moments) = carry
        (first, second) = jax.random.split(jax.random.fold_in(key, number))
        clean = (
            jax.random.choice(first, data, (size,))
            if isinstance(data, jax.Array)
            else data.sample(first, size)
        )

        def loss(parameters: Any) -> Array:
            return denoising_loss(eqx.combine(parameters, rest), clean, noise, key=second)

        evaluated = jax.value_and_grad(loss)(parameters)
        return updated(
            optax.with_extra_args_support(optimizer), loss, parameters, moments, evaluated
        )

    parameters, moments = lax.fori_loop(span[0], span[1], step, (parameters, state[1]))
    return eqx.combine(parameters, rest), moments
