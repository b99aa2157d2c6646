"""Check a continuous path from its weights alone, with an integrator that the search never saw."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from geodesics._model.activations import ReLU, smoothed
from geodesics._model.chunks import gathered
from geodesics._model.dynamics import Moments
from geodesics._model.integrate import Accuracy, Interval, State, through_intervals
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath, evaluate_polynomial
from geodesics._result.certificate import (
    Certificate,
    Imbalance,
    Trajectory,
    Verified,
    certificate_of,
    in_chunks,
    relative_residual,
)
from solvekit import Mesh, kernel, lobatto_rule, select

# The certificate integrates twice, and adds the difference to every figure. The first run is
# this much looser, so the difference overstates the second run's error.
_LOOSER = 10.0


class Run(NamedTuple):
    """One integration. With ReLU's own kink it goes only forward, for J and A."""

    smoothing: ArrayLike
    accuracy: Accuracy
    backward: ArrayLike = True

    def twice(self) -> list["Run"]:
        looser = Accuracy(_LOOSER * self.accuracy.states, _LOOSER * self.accuracy.momenta)
        return [self._replace(accuracy=looser), self]


def accuracy_for(problem: Problem, error: ArrayLike) -> Accuracy:
    """Tolerances that resolve a stationarity of about `error`, as far as the dtype allows."""
    floor, ceiling = 3e-7, 1e-6
    if problem.dtype == jnp.float64:
        # With ReLU, each entry's kinks cost steps, so a large problem has to settle for less.
        floor, ceiling = 1e-14, min(1e-12 * max(len(problem.inputs) * problem.width, 100), 1e-8)
    error = jnp.nan_to_num(jnp.asarray(error, problem.dtype), nan=1.0)
    states = jnp.clip(5e-4 * error / problem.amplification(), floor, ceiling)
    return Accuracy(states, jnp.clip(3e-4 * error, floor, 1e-4))


def fitted_accuracy(problem: Problem, error: Array) -> Accuracy:
    """The same for momenta that do not follow from A(1), and so do not magnify its error."""
    # `error` is that of the mesh alone, and the true one is usually a few times more. A stays
    # tight: a sensitive sample's error in it is what limits the measurement.
    tight = accuracy_for(problem, 3 * error)
    return tight._replace(states=jnp.maximum(tight.states, jnp.minimum(tight.momenta / 300, 1e-7)))


def sample_points(weights: WeightPath) -> tuple[Float[Array, " points"], Float[Array, " points"]]:
    """A quadrature rule that includes both ends, and avoids the points where the search looks."""
    points, shares = lobatto_rule(weights.coefficients.shape[1] + 3)
    return jnp.asarray(points, weights.lengths.dtype), jnp.asarray(shares, weights.lengths.dtype)


def integrate(
    problem: Problem, weights: WeightPath, runs: list[Run], last: State | None = None
) -> tuple[Float[Array, "runs w n"], Moments, Trajectory]:
    """Each run's A(1) and its moments at the sample points, and the runs' trajectory.

    B starts from `last` or, by default, from the problem's targets. Each part of the trajectory is
    that of the last run to give it. The runs share one loop, and so one compilation.
    """
    mesh, (points, _) = weights.mesh, sample_points(weights)

    def once(so_far: Trajectory, run: Run) -> tuple[Trajectory, tuple[State, Moments]]:
        activation = smoothed(problem.activation, run.smoothing)
        given = problem.depth, activation, run.accuracy

        def backward(i: Array, B: State) -> tuple[State, tuple[State, Moments]]:
            As, Bs = Interval.of(weights, i, *given).sample(states[i], B, points)
            return Bs[0], (B, Moments.of(As, Bs, activation, problem.bias))

        final, states = through_intervals(problem.initial_state(), weights, *given)
        way_back = Mesh(mesh.nodes, jnp.where(run.backward, mesh.count, 0))
        B = problem.final_momentum(final) if last is None else last
        _, (momenta, moments) = way_back.scan(backward, B, reverse=True)
        if so_far.rounded is None:
            return Trajectory(states, momenta, final), (final, moments)
        rounded = so_far._replace(rounded=states, momenta=momenta)
        sharp = so_far._replace(states=states, final=final)
        return select(run.backward, rounded, sharp), (final, moments)

    stacked = jax.tree.map(lambda *leaves: jnp.array(leaves, problem.dtype), *runs)
    stacked = stacked._replace(backward=stacked.backward > 0)
    blank = Trajectory.blank(problem, len(weights.lengths))
    trajectory, (finals, moments) = lax.scan(once, blank, stacked)
    return finals, moments, trajectory


def _runs(problem: Problem, smoothing: Array, error: Array) -> list[Run]:
    """The one that gives B, and for ReLU the one that gives J."""
    runs = [Run(smoothing, accuracy_for(problem, error))]
    if isinstance(problem.activation, ReLU):
        runs.append(Run(0, accuracy_for(problem, 1.0), backward=False))
    return runs


def trajectory_of(
    problem: Problem, weights: WeightPath, smoothing: Array, error: Array
) -> Trajectory:
    """Accurate enough for a path with a stationarity of `error`."""
    runs = _runs(problem, smoothing, error)
    return in_chunks(lambda chunk: (None, integrate(chunk, weights, runs)[2]), problem)[1]


def imbalance_of(problem: Problem, weights: WeightPath, moments: Moments) -> Imbalance:
    """From the moments of a run that was made twice."""
    mesh, depth, (points, shares) = weights.mesh, problem.depth, sample_points(weights)
    W = jax.vmap(evaluate_polynomial, (0, None))(weights.coefficients, points)
    dp = mesh.lengths[:, None] * shares
    rough_residuals, residuals = (W - depth * moments.pull) * jnp.sqrt(dp)[..., None, None]
    error = jnp.linalg.norm(residuals - rough_residuals)
    H = moments.hamiltonian(depth)
    rough_H, H = jnp.where(mesh.active[:, None], H, H[:, :1, :1])
    H_error = jnp.abs(H - rough_H)
    return Imbalance(
        residuals=jnp.einsum("p,ipwc->iwc", shares, W / depth - moments.pull[1]),
        stationarity=relative_residual(jnp.linalg.norm(residuals) + error, weights),
        uncertainty=relative_residual(error, weights),
        # Equal to H on a geodesic, and far steadier near one, as it is linear in B.
        hamiltonian=jnp.sum(dp * moments.control_hamiltonian(W, depth)[1]),
        hamiltonian_range=jnp.stack([jnp.min(H - H_error), jnp.max(H + H_error)]),
    )


def verify(
    problem: Problem,
    weights: WeightPath,
    mesh_objective: Array | None,
    smoothing: Array,
    expected_error: Array,
    tol: Array,
    gather: Callable = gathered,
) -> Verified:
    """Integrate A forward and B backward under `weights`, and measure how stationary they are.

    `expected_error` only saves steps on a path that is known to be rough: a wrong guess shows up
    as integration error, which counts against the path.
    """
    measure = Partial(_measured, weights, _paired_runs(problem, smoothing, expected_error))
    (objectives, moments), trajectory = gather(measure, problem)
    found = _concluded(problem, weights, objectives, moments, mesh_objective, smoothing, tol)
    return Verified(*found, trajectory=trajectory)


@kernel
def _paired_runs(problem: Problem, smoothing: Array, error: Array) -> list[Run]:
    return [each for run in _runs(problem, smoothing, error) for each in run.twice()]


def _measured(
    weights: WeightPath, runs: list[Run], chunk: Problem, share: ArrayLike
) -> tuple[tuple[Array, Moments], Trajectory]:
    finals, moments, trajectory = integrate(chunk, weights, runs)
    # The first pair is of the smoothing, and the last of the network itself.
    objectives = jax.vmap(chunk.objective, (0, None))(finals[-2:], weights.squared_norm())
    moments = jax.tree.map(lambda each_run: each_run[:2], moments)
    return (objectives, moments), trajectory.scaled(share)


@kernel
def _concluded(
    problem: Problem,
    weights: WeightPath,
    objectives: Array,
    moments: Moments,
    mesh_objective: Array | None,
    smoothing: Array,
    tol: Array,
) -> tuple[Array, Array, Certificate]:
    (rough_J, J), imbalance = objectives, imbalance_of(problem, weights, moments)
    J_error = jnp.abs(J - rough_J) + (0 if mesh_objective is None else jnp.abs(J - mesh_objective))
    certificate = certificate_of(problem, imbalance, J, J_error, smoothing, tol, finite=False)
    return J, imbalance.hamiltonian, certificate
