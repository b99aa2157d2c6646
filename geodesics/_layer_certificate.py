"""The certificate of a finite network, which is its own problem: its steps are fixed and exact."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from bvpax.control import replace
from geodesics import _dynamics as dynamics
from geodesics._activations import ReLU, smoothed
from geodesics._certificate import Certificate, Trajectory, Verified, relative_errors
from geodesics._problem import Problem
from geodesics._weights import WeightPath


def layer_trajectory(problem: Problem, weights: WeightPath) -> Trajectory:
    W, steps = weights.coefficients[:, 0], weights.mesh.lengths
    given = problem.depth, problem.activation
    final, states = dynamics.through_layers(problem.initial_state(), W, steps, *given)

    def back(B: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        A, W, step = row
        return B - step * dynamics.momentum_velocity(A, B, W, *given), B

    _, momenta = lax.scan(back, problem.final_momentum(final), (states, W, steps), reverse=True)
    return Trajectory(states, momenta, final)


def mean_hamiltonian(
    problem: Problem, weights: WeightPath, trajectory: Trajectory
) -> Float[Array, ""]:
    """Σ ρ (⟨B, W σ(A) − D·A⟩ − ‖W‖²/(2D)), so that dJ/dD = −λH/D as for a continuous path."""
    each = jax.vmap(dynamics.control_hamiltonian, (0, 0, 0, None, None))
    rows = trajectory.states, trajectory.momenta, weights.coefficients[:, 0]
    return weights.mesh.lengths @ each(*rows, problem.depth, problem.activation)


def verify_layers(
    problem: Problem, weights: WeightPath, claimed: Array | None, smoothing: Array, tol: Array
) -> Verified:
    """Run the layers forward and backward, and compare each W with D·B σ(A)ᵀ.

    A layer pairs the A that enters it with the B that leaves it.
    """
    rounded = replace(problem, activation=smoothed(problem.activation, smoothing))
    path = layer_trajectory(rounded, weights)
    true = layer_trajectory(problem, weights) if isinstance(problem.activation, ReLU) else path
    J = problem.objective(true.final, weights.squared_norm())

    def at_layer(row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        A, B, W = row
        given = problem.depth, rounded.activation, problem.bias
        residual = W - dynamics.optimal_weights(A, B, *given)
        return jnp.sum(residual**2), dynamics.hamiltonian(A, B, *given)

    squares, H = lax.map(at_layer, (path.states, path.momenta, weights.coefficients[:, 0]))
    # The optimiser rounds much as this check does, so agreement below that level proves nothing.
    rounding = jnp.finfo(J.dtype).eps * problem.amplification() * jnp.sqrt(weights.squared_norm())
    residual = jnp.sqrt(weights.mesh.lengths @ squares) + rounding
    H_range, mean_H = jnp.stack([H.min(), H.max()]), mean_hamiltonian(rounded, weights, path)
    J_error = jnp.abs(J - (J if claimed is None else claimed))
    errors = relative_errors(problem, weights, residual, H_range, mean_H, J_error, J)
    return Verified(J, mean_H, Certificate(*errors, tol, H_range, smoothing, finite=True), true)
