"""Piecewise polynomials, held as their values at fixed positions in each interval."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from solvekit import Mesh, full_precision, legendre_basis

Points = tuple[float, ...]  # positions in [0, 1), or up to 1; the first is 0
Local = Float[Array, "points size"]
Values = Float[Array, "capacity points size"]  # zero on the unused intervals

CHUNK = 16  # intervals that are worked on at once


def to_legendre(points: Points) -> Float[np.ndarray, "points points"]:
    """The matrix from values to coefficients."""
    return np.linalg.inv(legendre_basis(np.array(points), len(points) - 1))


def interpolate(points: Points, values: Local, s: ArrayLike) -> Float[Array, "... size"]:
    """One interval's polynomial at the positions `s`."""
    basis = legendre_basis(jnp.asarray(s, values.dtype), len(points) - 1)
    weights = jnp.matmul(
        basis, to_legendre(points).astype(values.dtype), precision=full_precision()
    )
    # As increments, so that a constant stays exact.
    return values[0] + jnp.matmul(weights, values - values[0], precision=full_precision())


def end_weights(points: Points) -> Float[np.ndarray, " points"]:
    """What each value contributes to the polynomial at the right end."""
    return legendre_basis(np.ones(()), len(points) - 1) @ to_legendre(points)


class Piecewise(eqx.Module):
    """A vector function on [0, 1]."""

    mesh: Mesh
    values: Values
    points: Points = eqx.field(static=True)

    def __call__(self, s: Float[Array, ""]) -> Float[Array, " size"]:
        index, position = self.mesh.locate(s)
        return interpolate(self.points, self.values[index], position)

    def onto(self, mesh: Mesh, points: Points | None = None) -> "Piecewise":
        """The interpolant on another mesh."""
        points = points or self.points
        positions = jnp.array(points, self.values.dtype)

        def sample(i: Array) -> Local:
            return jax.vmap(self)(mesh.nodes[i] + positions * (mesh.nodes[i + 1] - mesh.nodes[i]))

        return Piecewise(mesh, mesh.map(sample, CHUNK), points)
