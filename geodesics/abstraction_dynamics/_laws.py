"""Closed forms for the score."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float

from geodesics._base.arrays import checked_array
from geodesics._base.kernels import sized_kernel
from geodesics.abstraction_dynamics._modes import eigenvalues

Scores = Float[Array, "..."]


def factor_score(signal: ArrayLike, total: ArrayLike, factors: int) -> Scores:
    """α with so many binary factors, for a kernel that is diagonal in the products of their labels.

    Args:
        signal: the eigenvalue of the concept alone.
        total: the sum of those of all products that include the concept.
    """
    contexts = 2 ** (factors - 1)
    return (contexts * jnp.divide(signal, total) - 1) / (contexts - 1)


def score(modes: Any) -> Scores:
    """α = (1 − ν)/(1 + ν) of a symmetric kernel, with ν = λ_SC/λ_S."""
    return _score(checked_array("modes", modes, finite=False))


@sized_kernel
def _score(modes: Array) -> Scores:
    return factor_score(modes[..., 1], modes[..., 1] + modes[..., 3], 2)


def interpolated_score(first: ArrayLike, last: ArrayLike, p: ArrayLike) -> Scores:
    """α a share p of the way through a linear network, in which arctanh α is linear."""
    given = {"first": first, "last": last, "p": p}
    return _interpolated(*(checked_array(*each, finite=False) for each in given.items()))


@sized_kernel
def _interpolated(first: Array, last: Array, p: Array) -> Scores:
    p = p[..., None]
    shares, ends = jnp.concatenate([1 - p, p], -1), jnp.stack(jnp.broadcast_arrays(first, last), -1)
    # An end with α = ±1 has no say at the other end.
    return jnp.tanh(jnp.sum(jnp.where(shares == 0, 0, shares * jnp.arctanh(ends)), axis=-1))


def terminal_score(x: Any, y: Any, layers: int = 1) -> Float[Array, " layers"]:
    """α of each hidden layer of a linear network after endless training without weight decay."""
    ends = score(eigenvalues("x", x)), score(eigenvalues("y", y))
    return interpolated_score(*ends, np.arange(1, layers + 1) / (layers + 1))


def plateau_time(x: Any, y: Any, scale: ArrayLike, ridge: ArrayLike = 1.0) -> Float[Array, ""]:
    """To leading order, how long α stays near 1 after a rich start, W = √scale·I."""
    return -jnp.log(scale) * ridge / (2 * eigenvalues("x", x)[3] * eigenvalues("y", y)[3])


def transfer_error(score: ArrayLike, distance: ArrayLike, noise: ArrayLike) -> Scores:
    """Of the mean-difference probe in the other context, with isotropic noise of this deviation.

    `distance` is the length of the concept's difference vector.
    """
    return ndtr(-jnp.multiply(score, distance) / (2 * noise))
