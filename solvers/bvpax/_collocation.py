"""Collocation at Gauss points."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvpax._method import Accuracy, Linearised, Method, Stages
from bvpax._piecewise import Local, Points
from bvpax._system import Field, Vector
from solvekit import gauss_rule, gauss_tableau


class Collocation(Method):
    """A polynomial on each interval that satisfies the equation at its Gauss points.

    It is stable for stiff problems in both directions. No Gauss point lies on a node, so the
    right-hand side may be singular at an end of the interval.

    Attributes:
        stages: the points in each interval, from 2 to 10. The order is 2·stages at the nodes and
            stages + 1 between them.
    """

    stages: int = eqx.field(static=True, default=6)

    def __check_init__(self) -> None:
        if not (isinstance(self.stages, int) and 2 <= self.stages <= 10):
            raise ValueError(f"stages must be a whole number from 2 to 10, not {self.stages!r}.")

    @property
    def points(self) -> Points:
        return (0.0, *gauss_rule(self.stages)[0].tolist())

    @property
    def largest_growth(self) -> None:
        return None

    def floats(self, size: int) -> int:
        return (self.stages * size) ** 2 + (2 * self.stages + 10) * size * (size + 10)

    def _differences(self, like: Array) -> Float[Array, "stages stages"]:
        """The matrix from the values' increments to the polynomial's slopes."""
        return jnp.asarray(np.linalg.inv(gauss_tableau(self.stages)), like.dtype)

    def _gauss_points(self, like: Array) -> Float[Array, " stages"]:
        return jnp.array(self.points[1:], like.dtype)

    def residual(self, field: Field, values: Local, accuracy: Accuracy) -> Stages:
        slopes = jax.vmap(field)(self._gauss_points(values), values[1:])
        return self._differences(values) @ (values[1:] - values[0]) - slopes

    def linearise(
        self, field: Field, values: Local, accuracy: Accuracy, scale: Vector
    ) -> Linearised:
        stages, size, differences = self.stages, len(scale), self._differences(values)
        jacobians = jax.vmap(jax.jacfwd(field, 1))(self._gauss_points(values), values[1:])
        # A guess often sits just where there is no derivative, as zero does for |y|·y.
        jacobians = jnp.where(jnp.isfinite(jacobians), jacobians, 0)
        to_units = scale / scale[:, None]
        matrix = jnp.einsum("jk,ab->jakb", differences, jnp.eye(size, dtype=values.dtype))
        matrix -= jnp.einsum("jab,jk->jakb", jacobians * to_units, jnp.eye(stages, dtype=bool))
        inverse = jnp.linalg.inv(matrix.reshape(stages * size, -1)).reshape(matrix.shape)
        inverse /= to_units[:, None]
        return Linearised(
            residual=self.residual(field, values, accuracy),
            spread=jnp.einsum("jakb,k->jab", inverse, differences.sum(axis=1)),
            inverse=inverse,
            magnitude=jnp.abs(jnp.diag(differences))[:, None] * scale + jnp.abs(jacobians) @ scale,
        )

    def defect(self, field: Field, values: Local, edges: Array) -> Stages:
        """By how much the polynomial misses the equation next to the nodes.

        A smooth solution misses most there, and a kink between a node and the nearest Gauss point
        shows nowhere else. The signs make the smooth part cancel across the interval, as it does
        in the true error.
        """
        left, right = self._missed(field, values, edges) / 2
        return jnp.zeros_like(values[1:]).at[0].set(left).at[-1].set(-((-1) ** self.stages) * right)
