"""The least eigenvalue of a symmetric operator, by Lanczos iteration."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from solvekit._control import when

_MOST_VECTORS, _FEWEST_VECTORS = 640, 32
_MOST_FLOATS = 60_000_000
_CHECK_EVERY = 32
_PASSES = 3


class Eigenpair(NamedTuple):
    value: Float[Array, ""]  # never below the least eigenvalue
    residual: Float[Array, ""]  # some eigenvalue is this near
    vector: Float[Array, "*shape"]


class _Krylov(NamedTuple):
    basis: Float[Array, "vectors size"]
    projected: Float[Array, "vectors vectors"]  # the operator in that basis; the lower half counts
    following: Float[Array, " size"]
    used: Int[Array, ""]
    best: Eigenpair


def least_eigenpair(operator: Callable[[Array], Array], start: Array, tol: float) -> Eigenpair:
    """All vectors are kept orthogonal, so that stiff directions are found only once."""
    vectors = min(max(_MOST_FLOATS // start.size, _FEWEST_VECTORS), _MOST_VECTORS, start.size)
    eps = jnp.finfo(start.dtype).eps

    def extend(space: _Krylov) -> _Krylov:
        basis, used = space.basis.at[space.used].set(space.following), space.used + 1
        image = operator(space.following.reshape(start.shape)).ravel()
        row = basis @ image
        rest = image - row @ basis
        rest -= (basis @ rest) @ basis
        length, projected = jnp.linalg.norm(rest), space.projected.at[space.used].set(row)
        invariant = ~(length > 1e3 * eps * jnp.linalg.norm(image))

        def ritz(_: Eigenpair) -> Eigenpair:
            beyond = (jnp.arange(vectors) >= used) * (projected[0, 0] + 1)
            values, weights = jnp.linalg.eigh(projected + jnp.diag(beyond), symmetrize_input=False)
            residual = jnp.where(invariant, 0, 1) * length * jnp.abs(weights[used - 1, 0])
            return Eigenpair(values[0], residual, weights[:, 0] @ basis)

        best = when(invariant | (used % _CHECK_EVERY == 0) | (used == vectors), ritz, space.best)
        return _Krylov(basis, projected, rest / length, used, best)

    def one_pass(_: Array, best: Eigenpair) -> Eigenpair:
        basis = jnp.zeros((vectors, start.size), start.dtype)
        space = _Krylov(basis, jnp.zeros_like(basis[:, :vectors]), best.vector, jnp.int32(0), best)
        return lax.while_loop(
            lambda space: (space.used < vectors) & (space.best.residual > tol), extend, space
        ).best

    unknown = jnp.full((), jnp.inf, start.dtype)
    best = Eigenpair(unknown, unknown, start.ravel() / jnp.linalg.norm(start))
    best = lax.fori_loop(0, _PASSES, one_pass, best)
    return best._replace(vector=best.vector.reshape(start.shape))
