"""Check a path from its weights alone, with an integrator that the search never saw."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from bvpax import Mesh, lobatto_rule
from geodesics._activations import Activation, ReLU, smoothed
from geodesics._chunks import gathered
from geodesics._dynamics import Moments
from geodesics._integrate import Accuracy, Interval, State, through_intervals
from geodesics._problem import Problem
from geodesics._weights import WeightPath, evaluate_polynomial

# The certificate integrates twice, and adds the difference to every figure. The first run is
# this much looser, so the difference overstates the second run's error.
_LOOSER = 10.0

_Mean = TypeVar("_Mean")


class Certificate(eqx.Module):
    """How far a path is from a geodesic. Each error includes that of the integration behind it.

    Attributes:
        stationarity: ‖W − D·B σ(A)ᵀ‖ / max(‖W‖, 1), with norms in L²(0, 1).
        drift: (max − min over p of −2H/D) / max(1, |2H/D|).
        objective_error: |J − J on the mesh| / J.
        tol: what all three must meet for the path to be certified.
        hamiltonian_range: the least and greatest H along the path.
        smoothing: for ReLU, the half-width of the rounded kink that stationarity, drift and H
            refer to. Zero for other activations.
        finite: whether this is a finite network. That does not conserve H, so its drift is only
            reported.
    """

    stationarity: Float[Array, ""]
    drift: Float[Array, ""]
    objective_error: Float[Array, ""]
    tol: Float[Array, ""]
    hamiltonian_range: Float[Array, " 2"]
    smoothing: Float[Array, ""]
    finite: bool = eqx.field(static=True, default=False)

    @property
    def worst(self) -> Float[Array, ""]:
        worst = jnp.maximum(self.stationarity, self.objective_error)
        return worst if self.finite else jnp.maximum(worst, self.drift)

    @property
    def passed(self) -> Bool[Array, ""]:
        return self.worst <= self.tol


class Trajectory(NamedTuple):
    """A and B at the ends of each interval from which they can be integrated stably."""

    states: Float[Array, "intervals w n"]  # at the left end
    momenta: Float[Array, "intervals w n"]  # at the right end
    final: State


def in_chunks(
    function: Callable[[Problem], tuple[_Mean, Trajectory]], problem: Problem
) -> tuple[_Mean, Trajectory]:
    """`function(problem)`, of whose large arrays only the trajectory is ever whole."""

    def on_chunk(chunk: Problem, share: ArrayLike) -> tuple[_Mean, Trajectory]:
        mean, trajectory = function(chunk)
        return mean, trajectory._replace(momenta=trajectory.momenta * share)

    return gathered(on_chunk, problem)


class Verified(NamedTuple):
    objective: Float[Array, ""]
    hamiltonian: Float[Array, ""]
    certificate: Certificate
    trajectory: Trajectory

    @classmethod
    def blank(cls, problem: Problem, intervals: int, finite: bool = False) -> "Verified":
        nan, start = jnp.full((), jnp.nan, problem.dtype), problem.initial_state()
        nodes = jnp.zeros((intervals, *start.shape), problem.dtype)
        certificate = Certificate(nan, nan, nan, nan, jnp.stack([nan, nan]), nan, finite)
        return cls(nan, nan, certificate, Trajectory(nodes, nodes, start))


class _Measurements(NamedTuple):
    objective: Float[Array, ""]
    moments: Moments  # at the sample points of each interval


def accuracy_for(problem: Problem, error: ArrayLike) -> Accuracy:
    """Tolerances that resolve a stationarity of about `error`, as far as the dtype allows."""
    floor, ceiling = 3e-7, 1e-6
    if problem.dtype == jnp.float64:
        # With ReLU, each entry's kinks cost steps, so a large problem has to settle for less.
        floor, ceiling = 1e-14, min(1e-12 * max(len(problem.inputs) * problem.width, 100), 1e-8)
    error = jnp.nan_to_num(jnp.asarray(error, problem.dtype), nan=1.0)
    states = jnp.clip(5e-4 * error / problem.amplification(), floor, ceiling)
    momenta = jnp.clip(3e-4 * error, floor, 1e-4)
    return Accuracy(states, momenta)


def sample_points(weights: WeightPath) -> tuple[Float[Array, " points"], Float[Array, " points"]]:
    """A quadrature rule that includes both ends, and avoids the points where the search looks."""
    points, shares = lobatto_rule(weights.coefficients.shape[1] + 3)
    return jnp.asarray(points, weights.lengths.dtype), jnp.asarray(shares, weights.lengths.dtype)


def _measure(
    problem: Problem,
    weights: WeightPath,
    activation: Activation,
    accuracy: Accuracy,
    only_objective: ArrayLike = False,
) -> tuple[_Measurements, Trajectory]:
    mesh, (points, _) = weights.mesh, sample_points(weights)

    given = problem.depth, activation, accuracy

    def backward(i: Array, B: State) -> tuple[State, tuple[State, Moments]]:
        As, Bs = Interval.of(weights, i, *given).sample(states[i], B, points)
        return Bs[0], (B, Moments.of(As, Bs, activation, problem.bias))

    final, states = through_intervals(problem.initial_state(), weights, *given)
    way_back = Mesh(mesh.nodes, jnp.where(only_objective, 0, mesh.count))
    _, (momenta, moments) = way_back.scan(backward, problem.final_momentum(final), reverse=True)
    objective = problem.objective(final, weights.squared_norm())
    return _Measurements(objective, moments), Trajectory(states, momenta, final)


def trajectory_of(problem: Problem, weights: WeightPath, error: Array) -> Trajectory:
    """Accurate enough for a path with a stationarity of `error`."""
    accuracy = accuracy_for(problem, error)
    return in_chunks(lambda chunk: _measure(chunk, weights, chunk.activation, accuracy), problem)[1]


def verify(
    problem: Problem,
    weights: WeightPath,
    mesh_objective: Array | None,
    smoothing: Array,
    expected_error: Array,
    tol: Array,
) -> Verified:
    """Integrate A forward and B backward under `weights`, and measure how stationary they are.

    `expected_error` only saves steps on a path that is known to be rough: a wrong guess shows up
    as integration error, which counts against the path.
    """
    tight = accuracy_for(problem, expected_error)
    runs = [(smoothing, tight)]
    if isinstance(problem.activation, ReLU):
        runs.append((0 * smoothing, accuracy_for(problem, 1.0)))
    runs = [
        (width, run)
        for width, fine in runs
        for run in (Accuracy(_LOOSER * fine.states, _LOOSER * fine.momenta), fine)
    ]
    stacked = jax.tree.map(lambda *leaves: jnp.array(leaves, problem.dtype), *runs)

    def all_runs(chunk: Problem) -> tuple[_Measurements, Trajectory]:
        def run(_: Trajectory, setting: tuple) -> tuple[Trajectory, _Measurements]:
            number, (width, accuracy) = setting
            # Of true ReLU's rough run, only J is used.
            given = smoothed(chunk.activation, width), accuracy, number == 2
            measured, trajectory = _measure(chunk, weights, *given)
            return trajectory, measured

        blank = Verified.blank(chunk, len(weights.lengths)).trajectory
        trajectory, measured = lax.scan(run, blank, (jnp.arange(len(runs)), stacked))
        return measured, trajectory

    measured, trajectory = in_chunks(all_runs, problem)

    # The first pair is of the smoothing, and the last of the network itself.
    rough_J, J = measured.objective[-2:]
    moments = jax.tree.map(lambda each_run: each_run[:2], measured.moments)
    mesh, depth, (points, shares) = weights.mesh, problem.depth, sample_points(weights)
    W = jax.vmap(evaluate_polynomial, (0, None))(weights.coefficients, points)
    dp = mesh.lengths[:, None] * shares
    rough_residuals, residuals = (W - depth * moments.pull) * jnp.sqrt(dp)[..., None, None]
    H = moments.hamiltonian(depth)
    rough_H, H = jnp.where(mesh.active[:, None], H, H[:, :1, :1])
    # Equal to H on a geodesic, and far steadier near one, as it is linear in B.
    mean_H = jnp.sum(dp * moments.control_hamiltonian(W, depth)[1])
    H_error = jnp.abs(H - rough_H)
    H_range = jnp.stack([jnp.min(H - H_error), jnp.max(H + H_error)])
    residual = jnp.linalg.norm(residuals) + jnp.linalg.norm(residuals - rough_residuals)
    J_error = jnp.abs(J - rough_J) + (0 if mesh_objective is None else jnp.abs(J - mesh_objective))
    errors = relative_errors(problem, weights, residual, H_range, mean_H, J_error, J)
    return Verified(J, mean_H, Certificate(*errors, tol, H_range, smoothing), trajectory)


def relative_errors(
    problem: Problem,
    weights: WeightPath,
    residual: Array,
    H_range: Array,
    H: Array,
    J_error: Array,
    J: Array,
) -> tuple[Array, Array, Array]:
    """Stationarity, drift and objective error; infinite where they could not be measured."""
    errors = (
        residual / jnp.maximum(jnp.sqrt(weights.squared_norm()), 1),
        (H_range[1] - H_range[0]) / jnp.maximum(problem.depth / 2, jnp.abs(H)),
        J_error / jnp.maximum(J, jnp.finfo(J.dtype).tiny),
    )
    stationarity, drift, objective_error = (jnp.where(jnp.isnan(e), jnp.inf, e) for e in errors)
    return stationarity, drift, objective_error
