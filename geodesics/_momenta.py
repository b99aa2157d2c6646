"""Fit the momenta of a path that is not certified.

B(1) is the error of the outputs over λ, and the backward pass magnifies it further. So a tiny error
of W in a stiff direction swamps B, and with it H, though the path itself is good. The fit solves
for the Gauss–Newton step δ and gives B(1) the change that δ would cause, but leaves W as it is.
These least-squares multipliers are the exact momenta of slightly shifted targets, and their
residual is −δ. Any B(1) makes such a statement true, so the fit needs no trust: it is measured.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from bvpax.control import replace, select, when
from bvpax.kernels import kernel
from geodesics._activations import smoothed
from geodesics._certificate import Imbalance
from geodesics._chunks import gathered, of_chunk
from geodesics._direct.discrete import Path, per_interval
from geodesics._direct.gauss_newton import Change, GaussNewton
from geodesics._direct.plan import Level
from geodesics._direct.schemes import Euler, RungeKutta4
from geodesics._dynamics import Moments
from geodesics._geodesic import Geodesic
from geodesics._integrate import State
from geodesics._layer_certificate import layer_imbalance, run_layers
from geodesics._path_certificate import Run, fitted_accuracy, imbalance_of, integrate
from geodesics._problem import Problem
from geodesics._weights import WeightPath
from solvekit import Iterate, conjugate_gradients

# What conjugate gradients may leave, as a share of ‖δ‖. The first adds only 2% to the residual, so
# the second is asked for only within a cheap share of the steps.
_SOLVED, _WELL_SOLVED, _CHEAP = 0.2, 1e-6, 0.1
_MENDABLE = 0.4  # another round is made if it could remove this share of the residual
_MOST_ROUNDS = 4
# All rounds together take as many steps as this much work pays for, within the bounds.
_WORK, _FEWEST_STEPS, _MOST_STEPS = 4.0, 30, 400
_HURRIED_STEPS = 5  # however near a deadline is
_MEASURING_STEPS = 30  # cost as much as measuring a continuous path


class Fit(NamedTuple):
    momenta: Float[Array, "intervals w n"]
    shift: Float[Array, ""]
    imbalance: Imbalance


def with_fitted_momenta(geodesic: Geodesic, work: float = math.inf) -> Geodesic:
    """The result as users get it. `work` bounds the fit, in the nominal seconds of `Level.work`."""
    wanted = ~geodesic.certificate.passed & ~geodesic.outcome.failed
    return when(wanted, lambda geodesic: refitted(geodesic, work), geodesic)


def refitted(geodesic: Geodesic, work: float = math.inf) -> Geodesic:
    """If the fit gains nothing, the momenta stay as they are."""
    weights, certificate = geodesic.weights, geodesic.certificate
    given = geodesic.problem, weights, certificate.smoothing, geodesic.finite
    fit = _fit(*given, geodesic.trajectory.momenta, jnp.asarray(work, weights.lengths.dtype))

    def adopted(geodesic: Geodesic) -> Geodesic:
        return replace(
            geodesic,
            unchecked_hamiltonian=fit.imbalance.hamiltonian,
            trajectory=geodesic.trajectory._replace(momenta=fit.momenta),
            certificate=replace(
                certificate,
                shift=fit.shift,
                shifted_stationarity=fit.imbalance.stationarity,
                hamiltonian_range=fit.imbalance.hamiltonian_range,
            ),
        )

    return when(fit.imbalance.stationarity < certificate.shifted_stationarity, adopted, geodesic)


class _Round(NamedTuple):
    last: State  # B(1)
    change: Change  # δ
    residual: Change  # W/D − B σ(A)ᵀ, which is to equal −δ
    care: Float[Array, ""]  # how much tighter than usual the next integration is to be
    best: Fit
    promising: Bool[Array, ""]  # whether to make another round
    steps: Int[Array, ""]
    rounds: Int[Array, ""]

    @classmethod
    def first(cls, last: State, residual: Change) -> "_Round":
        one, zero = jnp.ones((), last.dtype), jnp.int32(0)
        inf, momenta = jnp.inf * one, jnp.zeros((len(residual), *last.shape), last.dtype)
        none = Fit(momenta, inf, Imbalance(residual[:, 0], inf, inf, inf, jnp.stack([inf, inf])))
        return cls(last, jnp.zeros_like(residual), residual, one, none, jnp.bool(True), zero, zero)


@kernel
def _fit(
    problem: Problem,
    weights: WeightPath,
    smoothing: Array,
    finite: bool,
    momenta: Array,
    work: Array,
) -> Fit:
    """Each round solves on a mesh, for the residual that the round before it measured."""
    path = Path.from_weights(weights, problem.depth)
    rounded = replace(problem, activation=smoothed(problem.activation, smoothing))
    matrix, size = GaussNewton(rounded, path, finite), path.size(problem.depth)
    sketch, roots = matrix.sketch(jax.random.key(0)), per_interval(jnp.sqrt(path.mesh.lengths))
    # A step makes two passes forward and two back, on twice the intervals if they are continuous.
    intervals = path.mesh.count.astype(problem.dtype) * (1.5 if finite else 2.5)
    step_work = Level(Euler() if finite else RungeKutta4(), 1, 1).work(problem, intervals)
    most_steps = jnp.clip(_WORK / step_work, _FEWEST_STEPS, _MOST_STEPS)
    most_steps = jnp.minimum(most_steps, jnp.maximum(work / step_work, _HURRIED_STEPS))

    def improved(old: _Round) -> _Round:
        def done(now: Iterate) -> Bool[Array, ""]:
            unsolved = jnp.linalg.norm(now.residual) / jnp.linalg.norm(old.change + now.x)
            cheap = now.steps < _CHEAP * most_steps
            solved = unsolved < jnp.where(cheap, _WELL_SOLVED, _SOLVED)
            return solved | (old.steps + now.steps >= most_steps)

        found = conjugate_gradients(matrix, -(old.residual + old.change), sketch, done)
        change, last = old.change + found.x, old.last + matrix.momentum_change(found.x)
        expected = jnp.linalg.norm(change + found.residual) / size
        fit = _measured(problem, weights, smoothing, finite, last, expected / old.care)
        means, stationarity, uncertainty, *_ = fit.imbalance
        residual, rounds = roots * means[:, None], old.rounds + 1
        steps = old.steps + found.steps + (2 if finite else _MEASURING_STEPS)
        mendable = jnp.linalg.norm(residual + change) / size + uncertainty
        affordable = (rounds < _MOST_ROUNDS) & (steps + _FEWEST_STEPS < most_steps)
        return _Round(
            last=last,
            change=change,
            residual=residual,
            # A sensitive sample that crosses ReLU's kink errs by more than the steps admit.
            care=old.care * jnp.clip(30 * uncertainty / expected, 1, 300),
            best=select(stationarity < old.best.imbalance.stationarity, fit, old.best),
            promising=affordable & (mendable > _MENDABLE * stationarity),
            steps=steps,
            rounds=rounds,
        )

    last = momenta[path.mesh.count - 1]
    first = _Round.first(last, path.variables[:, :1] - matrix.pull(last))
    return lax.while_loop(lambda now: now.promising, improved, first).best


def _measured(
    problem: Problem,
    weights: WeightPath,
    smoothing: Array,
    finite: bool,
    last: State,
    expected_error: Array,
) -> Fit:
    """The certificate's own backward pass from any B(1), and the shift that this stands for."""
    runs = Run(smoothing, fitted_accuracy(problem, expected_error)).twice()

    def on_chunk(chunk: Problem, share: ArrayLike, B: State) -> tuple[tuple[Moments, Array], Array]:
        B = of_chunk(chunk, share, B)
        if finite:
            final, moments, trajectory = run_layers(chunk, weights, smoothing, B)
            rough_final = final
        else:
            (rough_final, final), moments, trajectory = integrate(chunk, weights, runs, B)
        shift, predictions = chunk.target_shift(final, B), chunk.predictions(final).T
        error = chunk.target_shift(rough_final, B) - shift
        rows = jnp.stack([shift, error, chunk.targets, predictions])
        return (moments, jnp.sum(rows**2, axis=2) @ chunk.shares), trajectory.momenta * share

    (moments, squares), momenta = gathered(on_chunk, problem, last)
    shift, error, targets, predictions = jnp.sqrt(squares)
    # Targets that are all zero have no size to compare with.
    shift = (shift + error) / jnp.where(targets > 0, targets, predictions)
    imbalance = layer_imbalance if finite else imbalance_of
    return Fit(momenta, shift, imbalance(problem, weights, moments))
