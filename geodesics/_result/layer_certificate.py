"""The certificate of a finite network, which is its own problem: its steps are fixed and exact."""

from functools import partial

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.schemes import Euler
from geodesics._model.activations import Activation, ReLU, smoothed
from geodesics._model.chunks import gathered
from geodesics._model.compiling import for_certificate
from geodesics._model.dynamics import Moments
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import (
    Imbalance,
    Measurement,
    Request,
    Trajectory,
    Verified,
    extent,
    judged,
    relative_residual,
)
from solvekit import kernel, replace


@partial(kernel, optimise=for_certificate)
def measure_layers(problem: Problem, weights: WeightPath, request: Request) -> Measurement:
    path = Path.from_weights(weights, problem.depth)

    def on_chunk(chunk: Problem, share: ArrayLike, last: Array) -> tuple[Moments, tuple]:
        activation = smoothed(chunk.activation, request.smoothing)
        passes = Passes(replace(chunk, activation=activation), Euler(), path)
        B = request.final_momentum(chunk, share, passes.final, last)
        left, pull = passes.backward(B)
        momenta = passes.at_right_ends(left, B)
        overlap = jnp.sum(passes.states * momenta, axis=(1, 2))
        trajectory = Trajectory(passes.states, momenta * share, passes.final)
        if isinstance(chunk.activation, ReLU):
            sharp = Passes(chunk, Euler(), path)
            trajectory = Trajectory(sharp.states, trajectory.momenta, sharp.final, passes.states)
        return Moments(Path(path.mesh, pull).coefficients[:, 0], overlap), (
            passes.final,
            trajectory,
        )

    moments, (rounded, trajectory) = gathered(on_chunk, problem, request.last.T)
    imbalance = layer_imbalance(problem, weights, moments)
    found = judged(problem, weights, request, trajectory.final[None], imbalance, finite=True)
    return Measurement(Verified(*found, trajectory), imbalance, rounded[None])


def layer_moments(trajectory: Trajectory, activation: Activation, bias: bool) -> Moments:
    """A layer pairs the A that enters it with the B that leaves it."""
    of = partial(Moments.of, activation=activation, bias=bias)
    return lax.map(lambda pair: of(*pair), (trajectory.states, trajectory.momenta))


def layer_imbalance(problem: Problem, weights: WeightPath, moments: Moments) -> Imbalance:
    W, steps, depth = weights.coefficients[:, 0], weights.steps, problem.depth
    residuals, H = W / depth - moments.pull, moments.hamiltonian(depth)
    # The optimiser rounds as this check does, so agreement below that level proves nothing.
    rounding = jnp.finfo(W.dtype).eps * problem.amplification() * jnp.sqrt(weights.squared_norm())
    norm = depth * jnp.sqrt(steps @ jnp.sum(residuals**2, axis=(1, 2))) + rounding
    return Imbalance(
        residuals=residuals,
        stationarity=relative_residual(norm, weights),
        uncertainty=relative_residual(rounding, weights),
        # With this mean, dJ/dD = −λH/D as for a continuous path.
        hamiltonian=steps @ moments.control_hamiltonian(W, depth),
        hamiltonian_range=extent(H, H, steps > 0),
    )


def layer_trajectory(problem: Problem, weights: WeightPath, smoothing: Array) -> Trajectory:
    return measure_layers(problem, weights, Request.of(problem, smoothing)).verified.trajectory


def verify_layers(
    problem: Problem, weights: WeightPath, claimed: Array | None, smoothing: Array, tol: Array
) -> Verified:
    """Run the layers forward and backward, and compare each W with D·B σ(A)ᵀ."""
    request = Request.of(problem, smoothing, tol=tol, claimed=claimed)
    return measure_layers(problem, weights, request).verified
