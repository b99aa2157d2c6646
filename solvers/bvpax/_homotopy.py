"""A family of problems that leads to the goal at distance 0, for when Newton's method cannot jump.

If earlier arguments have a known solution, the family moves the arguments. Otherwise it slows the
fastest equations tenfold for each unit of distance, which widens layers as a larger ε would.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from bvpax._piecewise import Piecewise
from bvpax._system import Scalar, System, Vector, time_at
from solvekit import replace

_FARTHEST = 8  # decades of slowing
_SHORTEST_SLOWING, _SHORTEST_MOVE = 2e-3, 1e-7  # steps; an argument can span decades from zero


def _rates(system: System, guess: Piecewise) -> Vector:
    """Roughly how fast each component changes near the guess, in units of its size."""
    mesh, sizes = guess.mesh, 1 + jnp.max(jnp.abs(guess.values), axis=(0, 1))
    middle = len(guess.points) // 2

    def rate(i: Array) -> Vector:
        t = time_at(system.frame, mesh.nodes[i] + guess.points[middle] * mesh.lengths[i])
        z = guess.values[i, middle]
        return jnp.abs(system.slope(t, z)) + jnp.abs(jax.jacfwd(system.slope, 1)(t, z)) @ sizes

    return jnp.max(jnp.nan_to_num(mesh.map(rate), posinf=0), axis=0) / sizes


class Homotopy(NamedTuple):
    distance: Scalar  # of the problem in hand
    anchor: Piecewise  # the solution nearest to the goal so far, or else the guess
    anchor_distance: Scalar  # infinite for the guess
    rates: Vector  # of change near the guess
    continued: Bool[Array, ""]  # whether it is the arguments that move

    @classmethod
    def start(cls, system: System, guess: Piecewise, continued: Array) -> "Homotopy":
        """If `continued`, the guess solves the problem at distance 1."""
        rates, zero = _rates(system, guess), jnp.zeros_like(system.distance)
        return cls(zero, guess, jnp.where(continued, zero + 1, jnp.inf), rates, continued)

    def apply(self, system: System) -> System:
        fastest = 10**-self.distance * jnp.max(self.rates)
        slowing = jnp.where(~self.continued & (self.rates > fastest), fastest / self.rates, 1)
        return replace(system, distance=self.distance, slowing=slowing)

    @property
    def anchored(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.anchor_distance)

    @property
    def exhausted(self) -> Bool[Array, ""]:
        shortest = jnp.where(self.continued, _SHORTEST_MOVE, _SHORTEST_SLOWING)
        return (self.distance > _FARTHEST) | (self.anchor_distance - self.distance < shortest)

    def advanced(self, solution: Piecewise) -> "Homotopy":
        step = jnp.where(self.anchored, 1.5 * (self.anchor_distance - self.distance), 0.25)
        distance = jnp.maximum(self.distance - step, 0)
        return self._replace(distance=distance, anchor=solution, anchor_distance=self.distance)

    def retreated(self) -> "Homotopy":
        """Back towards the anchor or, without one, further out in search of it."""
        nearer = (self.distance + 2 * self.anchor_distance) / 3
        return self._replace(distance=jnp.where(self.anchored, nearer, self.distance + 1))
