"""A Kronecker-factored approximation of the Gauss–Newton Hessian on each interval."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from geodesics._discrete.passes import Passes, Variables, per_interval
from geodesics._discrete.schemes import Euler, State
from geodesics._model.dynamics import features, pad_rows
from geodesics._model.problem import Problem


class Damping(NamedTuple):
    """Treating intervals as independent overstates the stiffness of all but smooth moves."""

    divisor: float  # of the stiffness
    stiffest: float  # slowing a direction by more leaves its other moves too soft to converge


CAUTIOUS = Damping(100.0, 100.0)
# This puts spare neurons to use sooner. Without such neurons it finds worse minima.
EAGER = Damping(8.0, 1e5)


class Preconditioner(eqx.Module):
    left: Float[Array, "capacity 1 w columns"]
    right: Float[Array, "capacity 1 columns columns"]
    gains: Float[Array, "capacity 1 columns columns"]

    def __call__(self, gradient: Variables) -> Variables:
        return self.left @ (self.gains * (self.left.mT @ gradient @ self.right)) @ self.right.mT


def random_output_direction(problem: Problem, final: State, key: PRNGKeyArray) -> State:
    """For each sample, a vector whose covariance is the Hessian of its share of the cost."""
    # Not for a sharded problem's padding, so that the signs are those of one device.
    signs = jax.random.rademacher(key, (problem.targets.shape[1], problem.samples), problem.dtype)
    signs = jnp.pad(signs, ((0, 0), (0, len(problem.inputs) - problem.samples)))
    if problem.loss == "mse":
        direction = 2**0.5 * signs
    else:
        probabilities = problem.predictions(final)
        scaled = jnp.sqrt(probabilities) * signs
        direction = scaled - probabilities * jnp.sum(scaled, axis=0)
    return pad_rows(direction * jnp.sqrt(problem.shares), problem.width)


def kronecker_preconditioner(
    passes: Passes, key: PRNGKeyArray, damping: Damping = CAUTIOUS
) -> Preconditioner:
    problem, mesh = passes.problem, passes.path.mesh
    last = random_output_direction(problem, passes.final, key)
    momenta, _ = passes.backward(last)
    if isinstance(passes.scheme, Euler):  # a layer's weights meet the B that leaves it
        momenta = passes.at_right_ends(momenta, last)

    def factors(i: Array) -> tuple[Array, Array, Array]:
        inputs = features(passes.states[i], problem.activation, problem.bias)
        # Padded to go one after the other: batched LAPACK calls at once can deadlock a CPU.
        outputs = pad_rows(momenta[i], len(inputs))
        moments = jnp.stack([outputs @ outputs.T, (inputs * problem.shares) @ inputs.T])
        values, vectors = jax.lax.map(jnp.linalg.eigh, moments)
        values = jnp.maximum(values, 0)
        return vectors[0, : problem.width], vectors[1], jnp.outer(values[0], values[1])

    left, right, stiffness = mesh.map(factors)
    scale = problem.depth * mesh.lengths / (problem.weight_decay * damping.divisor)
    gains = 1 / (1 + jnp.minimum(per_interval(scale) * stiffness[:, None], damping.stiffest))
    return Preconditioner(left[:, None], right[:, None], gains)
