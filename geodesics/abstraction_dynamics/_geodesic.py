"""The geodesic of a linear Leaky ResNet with both ends fixed, for any leak, zero included."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import bvpax
from geodesics._base import checks
from geodesics._base.outcome import SolveError

_NODES = 9


class LinearGeodesic(eqx.Module):
    """A path of dA/dp = (W − leak)·A on which W = B Aᵀ."""

    solution: bvpax.Solution

    def A(self, p: ArrayLike) -> Float[Array, "*p n w"]:
        return self.solution.evaluate(p)[0].mT

    def W(self, p: ArrayLike) -> Float[Array, "*p w w"]:
        A, B = self.solution.evaluate(p)
        return B @ A.mT

    @property
    def cost(self) -> Float[Array, ""]:
        """∫‖W‖² dp. Along a linear geodesic ‖W‖ is constant."""
        return jnp.sum(self.W(0.0) ** 2)


def _field(_: Array, state: tuple[Array, Array], given: tuple) -> tuple[Array, Array]:
    A, B = state
    V = B @ A.T - given[2] * jnp.eye(len(A), dtype=A.dtype)
    return V @ A, -V.T @ B


def _ends(first: tuple, last: tuple, given: tuple) -> tuple[Array, Array]:
    return first[0] - given[0], last[0] - given[1]


def linear_geodesic(
    inputs: Any,
    targets: Any,
    leak: float = 0.0,
    *,
    starts: int = 4,
    key: PRNGKeyArray | None = None,
) -> LinearGeodesic:
    """The least ∫‖W‖² that takes the inputs exactly to the targets, among those that bvpax finds.

    Both are square and invertible. For a penalised end or other shapes, use `solve` with the
    identity as activation.

    Args:
        starts: how many first guesses; the straight line, and then random detours from it.
    """
    X, Y = (side.T for side in checks.data(inputs, targets, classify=False))
    if X.shape != Y.shape or len(X) != len(X.T) or not np.prod(np.linalg.slogdet([X, Y]).sign) > 0:
        raise ValueError(
            "inputs and targets must be square, with determinants of one sign, since a linear flow "
            "can neither flatten nor reflect them."
        )
    p, key = jnp.linspace(0, 1, _NODES, dtype=X.dtype), jax.random.key(0) if key is None else key
    share, leak_array, found = p[:, None, None], jnp.asarray(leak, X.dtype), []
    for number in range(starts):
        detour = (number > 0) * jax.random.normal(jax.random.fold_in(key, number), X.shape, X.dtype)
        bend = (detour - detour.T) @ (X + Y) / 2
        A = X + share * (Y - X) + share * (1 - share) * bend
        inverse, velocity = jnp.linalg.pinv(A), Y - X + (1 - 2 * share) * bend
        B = (velocity + leak_array * A) @ inverse @ inverse.mT
        solution = bvpax.solve(
            _field, _ends, p, (A, B), (X, Y, leak_array), max_nodes=65, throw=False
        )
        if solution.success:
            found.append(LinearGeodesic(solution))
    if not found:
        raise SolveError(f"None of {starts} starts led to a geodesic. Allow more.")
    return min(found, key=lambda geodesic: float(geodesic.cost))
