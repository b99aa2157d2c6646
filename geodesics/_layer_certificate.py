"""The certificate of a finite network, which is its own problem: its steps are fixed and exact."""

from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from bvpax.control import replace
from geodesics import _dynamics as dynamics
from geodesics._activations import ReLU, smoothed
from geodesics._certificate import Certificate, Trajectory, Verified, in_chunks, relative_errors
from geodesics._problem import Problem
from geodesics._weights import WeightPath


def _trajectory(problem: Problem, weights: WeightPath) -> Trajectory:
    W, steps = weights.coefficients[:, 0], weights.mesh.lengths
    given = problem.depth, problem.activation
    final, states = dynamics.through_layers(problem.initial_state(), W, steps, *given)

    def back(B: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        A, W, step = row
        return B - step * dynamics.momentum_velocity(A, B, W, *given), B

    _, momenta = lax.scan(back, problem.final_momentum(final), (states, W, steps), reverse=True)
    return Trajectory(states, momenta, final)


def layer_trajectory(problem: Problem, weights: WeightPath) -> Trajectory:
    return in_chunks(lambda chunk: (None, _trajectory(chunk, weights)), problem)[1]


def layer_moments(problem: Problem, trajectory: Trajectory) -> dynamics.Moments:
    """A layer pairs the A that enters it with the B that leaves it."""
    of = partial(dynamics.Moments.of, activation=problem.activation, bias=problem.bias)
    return lax.map(lambda pair: of(*pair), (trajectory.states, trajectory.momenta))


def mean_hamiltonian(
    problem: Problem, weights: WeightPath, moments: dynamics.Moments
) -> Float[Array, ""]:
    """Σ ρ (⟨B, W σ(A) − D·A⟩ − ‖W‖²/(2D)), so that dJ/dD = −λH/D as for a continuous path."""
    each = moments.control_hamiltonian(weights.coefficients[:, 0], problem.depth)
    return weights.mesh.lengths @ each


def verify_layers(
    problem: Problem, weights: WeightPath, claimed: Array | None, smoothing: Array, tol: Array
) -> Verified:
    """Run the layers forward and backward, and compare each W with D·B σ(A)ᵀ."""

    def measure(chunk: Problem) -> tuple[tuple[Array, dynamics.Moments], Trajectory]:
        rounded = replace(chunk, activation=smoothed(chunk.activation, smoothing))
        path = _trajectory(rounded, weights)
        true = _trajectory(chunk, weights) if isinstance(chunk.activation, ReLU) else path
        objective = chunk.objective(true.final, weights.squared_norm())
        return (objective, layer_moments(rounded, path)), true

    (J, moments), true = in_chunks(measure, problem)
    squares = jnp.sum((weights.coefficients[:, 0] - problem.depth * moments.pull) ** 2, axis=(1, 2))
    H = moments.hamiltonian(problem.depth)
    # The optimiser rounds much as this check does, so agreement below that level proves nothing.
    rounding = jnp.finfo(J.dtype).eps * problem.amplification() * jnp.sqrt(weights.squared_norm())
    residual = jnp.sqrt(weights.mesh.lengths @ squares) + rounding
    H_range, mean_H = jnp.stack([H.min(), H.max()]), mean_hamiltonian(problem, weights, moments)
    J_error = jnp.abs(J - (J if claimed is None else claimed))
    errors = relative_errors(problem, weights, residual, H_range, mean_H, J_error, J)
    return Verified(J, mean_H, Certificate(*errors, tol, H_range, smoothing, finite=True), true)
