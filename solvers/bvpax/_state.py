"""What the solver's loop is given, what it carries, and what it finds."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bvpax._equations import Equations
from bvpax._errors import floor_for
from bvpax._homotopy import Homotopy
from bvpax._method import Accuracy, Method
from bvpax._newton import Newton
from bvpax._piecewise import Piecewise, Values
from bvpax._result import RESULTS
from bvpax._system import Scalar, System, Vector

_ON_THE_WAY = 1e-4  # the tolerance for problems other than the goal


class Task(eqx.Module):
    system: System
    method: Method
    guess: Piecewise
    tol: Scalar
    direction: System | None = None  # if given, the mesh must also resolve the derivative along it

    def floor(self, values: Values) -> Vector:
        return floor_for(values, jnp.max(jnp.abs(self.guess.values)), self.tol)


class Found(NamedTuple):
    curve: Piecewise
    result: RESULTS
    error: Scalar
    hardest_at: Scalar
    differentiable: Bool[Array, ""]  # whether it is verified, and so is any derivative
    iterations: Int[Array, ""]
    meshes: Int[Array, ""]


class Earlier(NamedTuple):
    """What is known of the mesh before, on the present one."""

    is_coarser: Bool[Array, ""]  # whether the present mesh is its halves
    values: Values
    derivative: Values | None
    worst: Scalar  # local error
    amplification: Float[Array, " 2"]


class Counts(NamedTuple):
    """Meshes of each kind."""

    retries: Int[Array, ""]  # after Newton's method failed
    moves: Int[Array, ""]  # that gave up the old nodes
    full: Int[Array, ""]  # that wanted more room than there is
    noisy: Int[Array, ""]  # on which the problem was far too ill-conditioned


class State(NamedTuple):
    curve: Piecewise
    newton: Newton
    earlier: Earlier
    homotopy: Homotopy
    counts: Counts
    target: Scalar  # for local errors, as a share of the tolerance
    accuracy: Scalar  # of a method's integrator, likewise
    found: Found
    done: Bool[Array, ""]

    @property
    def at_goal(self) -> Bool[Array, ""]:
        return self.homotopy.distance == 0

    def tolerance(self, task: Task) -> Scalar:
        return jnp.where(self.at_goal, task.tol, jnp.maximum(task.tol, _ON_THE_WAY))

    def equations(self, task: Task) -> Equations:
        relative = jnp.maximum(self.accuracy * task.tol, 4 * jnp.finfo(task.tol.dtype).eps)
        accuracy = Accuracy(relative, task.floor(self.curve.values))
        return Equations(self.homotopy.apply(task.system), task.method, self.curve.mesh, accuracy)
