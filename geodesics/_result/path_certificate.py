"""Check a continuous path from its weights alone, with an integrator that the search never saw."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_max
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from geodesics._discrete.gauss_newton import COPIES
from geodesics._model.activations import ReLU, smoothed
from geodesics._model.chunks import gathered
from geodesics._model.compiling import for_certificate, for_data
from geodesics._model.dynamics import Moments
from geodesics._model.integrate import Accuracy, Interval, State
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import (
    Certificate,
    Imbalance,
    Measurement,
    Request,
    Trajectory,
    Verified,
    extent,
    judged,
    relative_residual,
)
from solvekit import kernel, legendre_basis, lobatto_rule

# The certificate integrates twice, and adds the difference to every figure. The first run is
# this much looser, so the difference overstates the second run's error.
_LOOSER = 10.0
# The passes in their order. The first two are only for ReLU, and give J and A with its own kink.
_SHARP = np.array([1, 1, 0, 0, 0, 0], bool)
_LOOSE = np.array([1, 0, 1, 1, 0, 0], bool)
_BACKWARD = np.array([0, 0, 0, 1, 0, 1], bool)


def accuracy_for(problem: Problem, error: ArrayLike) -> Accuracy:
    """Tolerances that resolve a stationarity of about `error`, as far as the dtype allows."""
    floor, ceiling = 3e-7, 1e-6
    if problem.dtype == jnp.float64:
        # With ReLU, each entry's kinks cost steps, so a large problem has to settle for less.
        floor, ceiling = 1e-14, min(1e-12 * max(len(problem.inputs) * problem.width, 100), 1e-8)
    error = jnp.nan_to_num(jnp.asarray(error, problem.dtype), nan=1.0)
    states = jnp.clip(5e-4 * error / problem.amplification(), floor, ceiling)
    return Accuracy(states, jnp.clip(3e-4 * error, floor, 1e-4))


@partial(kernel, optimise=for_data)
def _tolerances(problem: Problem, error: ArrayLike, fitted: ArrayLike) -> Accuracy:
    """Those of each pass."""
    # Then `error` is that of the mesh alone, and the true one is usually a few times more.
    errors = jnp.where(_SHARP, 1, jnp.where(fitted, 3, 1) * error)
    states, momenta = accuracy_for(problem, errors)
    # Fitted momenta do not follow from A(1), and so do not magnify its error. Even so A stays
    # tight: a sensitive sample's error in it is what limits the measurement.
    states = jnp.maximum(states, fitted * jnp.minimum(momenta / 300, 1e-7))
    return Accuracy(*(jnp.where(_LOOSE, _LOOSER * tol, tol) for tol in (states, momenta)))


def sample_points(weights: WeightPath) -> tuple[Float[np.ndarray, " points"], ...]:
    """A quadrature rule that includes both ends, and avoids the points where the search looks."""
    rule = lobatto_rule(weights.coefficients.shape[1] + 3)
    return tuple(array.astype(weights.lengths.dtype) for array in rule)


def _passes(
    weights: WeightPath,
    request: Request,
    tolerances: Accuracy,
    chunk: Problem,
    share: ArrayLike,
    last: Array,
) -> tuple[Moments, tuple[Array, Array, Trajectory]]:
    """Both runs' moments at the sample points, their A(1) sharp and rounded, and the trajectory.

    All passes share one loop, in which the integrator is compiled once for each direction.
    """
    relu, points = isinstance(chunk.activation, ReLU), sample_points(weights)[0]
    steps = weights.steps
    # A batch shares the loop. Crossing an interval that a member does not use changes nothing.
    count = unvmap_max(jnp.sum(steps > 0, dtype=jnp.uint32))

    def make_pass(carry: tuple, kind: tuple) -> tuple[tuple, State]:
        sharp, loose, backward, accuracy = kind
        activation = smoothed(chunk.activation, jnp.where(sharp, 0, request.smoothing))

        def cross(done: Array, carry: tuple) -> tuple:
            """`y` is A at the interval's left end going forward, and B at its right going back."""
            y, states, sharp_states, momenta, moments = carry
            i = jnp.where(backward, count - 1 - done, done)
            interval = Interval(
                weights.coefficients[i], steps[i], chunk.depth, activation, accuracy
            )
            A = jnp.where(backward, states[i], y)
            stops = jnp.where(backward, points, 1), jnp.where(backward, len(points), 1)
            As = interval.states(A, *stops)

            def go_back() -> tuple[State, Moments]:
                Bs = interval.momenta(As, y, jnp.asarray(points))
                return Bs[0], Moments.of(As, Bs, activation, chunk.bias)

            end, found = lax.cond(backward, go_back, lambda: (As[0], no_moments()))
            # What a forward pass writes for B, the backward pass after it replaces.
            run = jnp.uint32(~loose)
            moments = jax.tree.map(lambda rows, row: _with_row(rows, row, run, i), moments, found)
            if relu:
                sharp_states = _with_row(sharp_states, jnp.where(sharp, A, sharp_states[i]), i)
            return end, _with_row(states, A, i), sharp_states, _with_row(momenta, y, i), moments

        y, *rows = carry
        B = request.final_momentum(chunk, share, y, last)
        start = jnp.where(backward, B, chunk.initial_state()), *rows
        wanted = ~(sharp & request.fitted) & (request.twice | ~loose)
        carry = lax.fori_loop(jnp.uint32(0), count * wanted, cross, start)
        return carry, carry[0]

    def no_moments(*axes: int) -> Moments:
        shape = *axes, len(points)
        pull = jnp.zeros((*shape, chunk.width, chunk.columns), chunk.dtype)
        return Moments(pull, jnp.zeros(shape, chunk.dtype))

    blank = Trajectory.blank(chunk, len(steps))
    start = blank.final, blank.states, blank.rounded, blank.momenta, no_moments(2, len(steps))
    kinds = jax.tree.map(lambda x: x[0 if relu else 2 :], (_SHARP, _LOOSE, _BACKWARD, tolerances))
    (_, states, sharp_states, momenta, moments), ends = lax.scan(make_pass, start, kinds)
    rounded = ends[-4::2]
    finals = ends[:2] if relu else rounded
    trajectory = Trajectory(states, momenta * share, finals[1])
    if relu:
        trajectory = trajectory._replace(states=sharp_states, rounded=states)
    return moments, (finals, rounded, trajectory)


def _with_row(rows: Array, row: Array, *index: Array) -> Array:
    """`rows.at[index].set(row)`, without the checks of bounds that it would compile."""
    start = *index, *[np.uint32(0)] * row.ndim
    return lax.dynamic_update_slice(rows, row[(None,) * len(index)], start)


def _imbalance(problem: Problem, weights: WeightPath, moments: Moments) -> Imbalance:
    """From the moments of both runs."""
    depth, (points, shares) = problem.depth, sample_points(weights)
    basis = legendre_basis(points, weights.coefficients.shape[1] - 1)
    W = jnp.sum(basis[..., None, None] * weights.coefficients[:, None], axis=2)
    dp = weights.steps[:, None] * shares
    rough, residuals = W - depth * moments.pull
    squares = jnp.sum(jnp.stack([residuals, residuals - rough]) ** 2, axis=(-2, -1))
    norm, error = jnp.sqrt(squares.reshape(2, -1) @ dp.ravel())
    rough_H, H = moments.hamiltonian(depth)
    H_error = jnp.abs(H - rough_H)
    return Imbalance(
        residuals=jnp.sum(shares[:, None, None] / depth * residuals, axis=1),
        stationarity=relative_residual(norm + error, weights),
        uncertainty=relative_residual(error, weights),
        # Equal to H on a geodesic, and far steadier near one, as it is linear in B.
        hamiltonian=jnp.vdot(dp, moments.control_hamiltonian(W, depth)[1]),
        hamiltonian_range=extent(H - H_error, H + H_error, dp > 0),
    )


@partial(kernel, optimise=for_data)
def _concluded(
    problem: Problem, weights: WeightPath, request: Request, finals: Array, moments: Moments
) -> tuple[tuple[Array, Array, Certificate], Imbalance]:
    imbalance = _imbalance(problem, weights, moments)
    return judged(problem, weights, request, finals, imbalance, finite=False), imbalance


def _measured(
    problem: Problem, weights: WeightPath, request: Request, gather: Callable
) -> Measurement:
    passes = Partial(_passes, weights, request, _tolerances(problem, request.error, request.fitted))
    moments, (finals, rounded, trajectory) = gather(passes, problem, request.last.T, copies=COPIES)
    found, imbalance = _concluded(problem, weights, request, finals, moments)
    return Measurement(Verified(*found, trajectory), imbalance, rounded)


_measured_at_once = kernel(_measured, for_certificate)


def measure_path(
    problem: Problem, weights: WeightPath, request: Request, gather: Callable = gathered
) -> Measurement:
    """As one kernel, unless `gather` works piece by piece from the host."""
    measure = _measured_at_once if gather is gathered else _measured
    return measure(problem, weights, request, gather)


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
    request = Request.of(problem, smoothing, expected_error, tol, mesh_objective)
    return measure_path(problem, weights, request, gather).verified
