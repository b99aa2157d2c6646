"""The geodesic of a linear Leaky ResNet with both ends fixed, for any leak, zero included."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import bvpax
from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._base.kernels import flow_kernel, sized_kernel
from geodesics._base.outcome import SolveError

_NODES = 9


class LinearGeodesic(eqx.Module):
    """A path of dA/dp = (W − leak)·A on which W = B Aᵀ."""

    solution: bvpax.Solution

    def A(self, p: ArrayLike) -> Float[Array, "*p n w"]:
        return self.solution.evaluate(p)[0].mT

    def W(self, p: ArrayLike) -> Float[Array, "*p w w"]:
        return _weights(*self.solution.evaluate(p))

    @property
    def cost(self) -> Float[Array, ""]:
        """∫‖W‖² dp. Along a linear geodesic ‖W‖ is constant."""
        return jnp.sum(self.W(0.0) ** 2)


@sized_kernel
def _weights(A: Float[Array, "*p w n"], B: Float[Array, "*p w n"]) -> Float[Array, "*p w w"]:
    return B @ A.mT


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
    X, Y = (np.asarray(side).T for side in checks.data(inputs, targets, classify=False))
    if X.shape != Y.shape or len(X) != len(X.T) or not np.prod(np.linalg.slogdet([X, Y]).sign) > 0:
        raise ValueError(
            "inputs and targets must be square, with determinants of one sign, since a linear flow "
            "can neither flatten nor reflect them."
        )
    key, found = jax.random.key(0) if key is None else key, []
    given = X, Y, checked_array("leak", leak, X.dtype)
    for number in np.arange(starts):
        solution = _from_start(given, key, number)
        if solution.success:
            found.append(LinearGeodesic(solution))
    if not found:
        raise SolveError(f"None of {starts} starts led to a geodesic. Allow more.")
    return min(found, key=lambda geodesic: float(geodesic.cost))


@flow_kernel
def _from_start(given: tuple, key: PRNGKeyArray, number: Any) -> bvpax.Solution:
    X, Y, leak = given
    p = jnp.linspace(0, 1, _NODES, dtype=X.dtype)
    detour = (number > 0) * jax.random.normal(jax.random.fold_in(key, number), X.shape, X.dtype)
    share, bend = p[:, None, None], (detour - detour.T) @ (X + Y) / 2
    A = X + share * (Y - X) + share * (1 - share) * bend
    inverse, velocity = jnp.linalg.pinv(A), Y - X + (1 - 2 * share) * bend
    B = (velocity + leak * A) @ inverse @ inverse.mT
    return bvpax.solve(_field, _ends, p, (A, B), given, max_nodes=65, throw=False)
