"""The certificate of a finite network, which is its own problem: its steps are fixed and exact."""

from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from geodesics._model import dynamics
from geodesics._model.activations import Activation, ReLU, smoothed
from geodesics._model.integrate import State
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import (
    Imbalance,
    Trajectory,
    Verified,
    certificate_of,
    in_chunks,
    relative_residual,
)


def run_layers(
    problem: Problem, weights: WeightPath, smoothing: ArrayLike, last: State | None = None
) -> tuple[State, dynamics.Moments, Trajectory]:
    """The A(1) and the moments that go with B, and the trajectory.

    B starts from `last` or, by default, from the problem's targets.
    """
    W, steps = weights.coefficients[:, 0], weights.mesh.lengths
    activation = smoothed(problem.activation, smoothing)

    def forward(activation: Activation) -> tuple[State, Array]:
        return dynamics.through_layers(problem.initial_state(), W, steps, problem.depth, activation)

    def back(B: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        A, W, step = row
        return B - step * dynamics.momentum_velocity(A, B, W, problem.depth, activation), B

    final, states = forward(activation)
    B = problem.final_momentum(final) if last is None else last
    _, momenta = lax.scan(back, B, (states, W, steps), reverse=True)
    trajectory = Trajectory(states, momenta, final)
    moments = layer_moments(trajectory, activation, problem.bias)
    if isinstance(problem.activation, ReLU):
        sharp_final, sharp = forward(problem.activation)
        trajectory = Trajectory(sharp, momenta, sharp_final, rounded=states)
    return final, moments, trajectory


def layer_trajectory(problem: Problem, weights: WeightPath, smoothing: Array) -> Trajectory:
    return in_chunks(lambda chunk: (None, run_layers(chunk, weights, smoothing)[2]), problem)[1]


def layer_moments(trajectory: Trajectory, activation: Activation, bias: bool) -> dynamics.Moments:
    """A layer pairs the A that enters it with the B that leaves it."""
    of = partial(dynamics.Moments.of, activation=activation, bias=bias)
    return lax.map(lambda pair: of(*pair), (trajectory.states, trajectory.momenta))


def layer_imbalance(problem: Problem, weights: WeightPath, moments: dynamics.Moments) -> Imbalance:
    W, steps, depth = weights.coefficients[:, 0], weights.mesh.lengths, problem.depth
    residuals, H = W / depth - moments.pull, moments.hamiltonian(depth)
    # The optimiser rounds much as this check does, so agreement below that level proves nothing.
    rounding = jnp.finfo(W.dtype).eps * problem.amplification() * jnp.sqrt(weights.squared_norm())
    norm = depth * jnp.sqrt(steps @ jnp.sum(residuals**2, axis=(1, 2))) + rounding
    return Imbalance(
        residuals=residuals,
        stationarity=relative_residual(norm, weights),
        uncertainty=relative_residual(rounding, weights),
        # With this mean, dJ/dD = −λH/D as for a continuous path.
        hamiltonian=steps @ moments.control_hamiltonian(W, depth),
        hamiltonian_range=jnp.stack([H.min(), H.max()]),
    )


def verify_layers(
    problem: Problem, weights: WeightPath, claimed: Array | None, smoothing: Array, tol: Array
) -> Verified:
    """Run the layers forward and backward, and compare each W with D·B σ(A)ᵀ."""

    def measure(chunk: Problem) -> tuple[tuple[Array, dynamics.Moments], Trajectory]:
        _, moments, trajectory = run_layers(chunk, weights, smoothing)
        return (chunk.objective(trajectory.final, weights.squared_norm()), moments), trajectory

    (J, moments), trajectory = in_chunks(measure, problem)
    imbalance = layer_imbalance(problem, weights, moments)
    J_error = jnp.abs(J - (J if claimed is None else claimed))
    certificate = certificate_of(problem, imbalance, J, J_error, smoothing, tol, finite=True)
    return Verified(J, imbalance.hamiltonian, certificate, trajectory)
