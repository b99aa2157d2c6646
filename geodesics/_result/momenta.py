"""Fit the momenta of a path that is not certified.

B(1) is the error of the outputs over λ, and the backward pass magnifies it further. So a tiny error
of W in a stiff direction swamps B, and with it H, though the path itself is good. The fit solves
for the Gauss–Newton step δ and gives B(1) the change that δ would cause, but leaves W as it is.
These least-squares multipliers are the exact momenta of slightly shifted targets, and their
residual is −δ. Any B(1) makes such a statement true, so the fit needs no trust: it is measured.
"""

import math
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from geodesics._base.deadline import OutOfTimeError
from geodesics._discrete.gauss_newton import Change, GaussNewton
from geodesics._discrete.passes import Path
from geodesics._model.activations import smoothed
from geodesics._model.chunks import gathered
from geodesics._model.compiling import for_data, for_passes
from geodesics._model.integrate import State
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import Imbalance, Request
from geodesics._result.geodesic import Geodesic
from geodesics._result.layer_certificate import measure_layers
from geodesics._result.path_certificate import measure_path
from geodesics._result.pieces import Pieces, gradient_work, staged
from solvekit import (
    Iterate,
    Optimise,
    Sketch,
    conjugate_gradients,
    kernel,
    on_host,
    repeat,
    replace,
    when,
)

# What conjugate gradients may leave, as a share of ‖δ‖. The first adds only 8% to the residual, so
# the second is asked for only within a cheap share of the steps.
_SOLVED, _WELL_SOLVED, _CHEAP = 0.4, 1e-6, 0.1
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

    def adopted_by(self, geodesic: Geodesic) -> Geodesic:
        return replace(
            geodesic,
            unchecked_hamiltonian=self.imbalance.hamiltonian,
            trajectory=geodesic.trajectory._replace(momenta=self.momenta),
            certificate=replace(
                geodesic.certificate,
                shift=self.shift,
                shifted_stationarity=self.imbalance.stationarity,
                hamiltonian_range=self.imbalance.hamiltonian_range,
            ),
        )


def with_fitted_momenta(
    geodesic: Geodesic, work: float = math.inf, pieces: Pieces | None = None
) -> Geodesic:
    """The result as users get it. `work` bounds the fit, in the nominal seconds of `Level.work`."""
    certificate, outcome = on_host((geodesic.certificate, geodesic.outcome))
    wanted = ~certificate.passed & ~outcome.failed
    return when(wanted, lambda geodesic: refitted(geodesic, work, pieces), geodesic)


def refitted(geodesic: Geodesic, work: float = math.inf, pieces: Pieces | None = None) -> Geodesic:
    """If the fit gains nothing, the momenta stay as they are."""
    weights, certificate = geodesic.weights, geodesic.certificate
    given = _Given(geodesic.problem, weights, certificate.smoothing, geodesic.finite)
    work_array = jnp.asarray(work, weights.lengths.dtype)
    sketch, first = _begun(given, geodesic.trajectory.momenta, work_array)

    def improved(state: tuple[_Round, Geodesic]) -> tuple[_Round, Geodesic]:
        """Solve on a mesh, for the residual that the round before measured, and measure again."""
        old, best = state
        try:
            now, fit = _judged(given, old, *_solved(given, sketch, old, pieces), pieces)  # pyright: ignore
        except OutOfTimeError:
            return old._replace(promising=jnp.bool(False)), best
        # Chosen outside the kernels, which would copy the momenta.
        better = fit.imbalance.stationarity < best.certificate.shifted_stationarity
        return now, when(better, fit.adopted_by, best)

    return repeat(lambda state: state[0].promising, improved, (first, geodesic))[1]


class _Given(eqx.Module):
    problem: Problem
    weights: WeightPath
    smoothing: Float[Array, ""]
    finite: bool = eqx.field(static=True)

    @property
    def path(self) -> Path:
        return Path.from_weights(self.weights, self.problem.depth)

    @property
    def matrix(self) -> GaussNewton:
        activation = smoothed(self.problem.activation, self.smoothing)
        return GaussNewton(replace(self.problem, activation=activation), self.path, self.finite)


class _Round(NamedTuple):
    last: State  # B(1)
    change: Change  # δ
    residual: Change  # W/D − B σ(A)ᵀ, which is to equal −δ
    care: Float[Array, ""]  # how much tighter than usual the next integration is to be
    promising: Bool[Array, ""]  # whether to make another round
    rounds: Int[Array, ""]
    steps: Int[Array, ""]
    most_steps: Float[Array, ""]


def _for_data(given: _Given, *_: object) -> Optimise:
    return for_data(given.problem)


@partial(kernel, optimise=lambda given, *_: for_passes(given.problem))
def _begun(given: _Given, momenta: Array, work: Array) -> tuple[Sketch, _Round]:
    problem, path, matrix = given.problem, given.path, given.matrix
    # A step makes two passes forward and two back, on twice the intervals if they are continuous.
    intervals = path.mesh.count.astype(problem.dtype) * (1.5 if given.finite else 2.5)
    step_work = gradient_work(problem, intervals, given.finite)
    most_steps = jnp.clip(_WORK / step_work, _FEWEST_STEPS, _MOST_STEPS)

    last = momenta[path.mesh.count - 1]
    residual = path.variables[:, :1] - matrix.pull(last)
    return matrix.sketch(jax.random.key(0)), _Round(
        last=last,
        change=jnp.zeros_like(residual),
        residual=residual,
        care=jnp.ones_like(work),
        promising=jnp.bool(True),
        rounds=jnp.int32(0),
        steps=jnp.int32(0),
        most_steps=jnp.minimum(most_steps, jnp.maximum(work / step_work, _HURRIED_STEPS)),
    )


@kernel
def _product(given: _Given, change: Change) -> Change:
    return given.matrix(change)


@kernel
def _moved(given: _Given, last: State, change: Change) -> State:
    return last + given.matrix.momentum_change(change)


@staged
def _solved(
    given: _Given, sketch: Sketch, old: _Round, pieces: Pieces | None
) -> tuple[Iterate, State]:
    """The correction of δ, and the B(1) that goes with it."""

    def done(now: Iterate) -> Bool[Array, ""]:
        if pieces:
            pieces.look(0)
        unsolved = jnp.linalg.norm(now.residual) / jnp.linalg.norm(old.change + now.x)
        solved = unsolved < jnp.where(now.steps < _CHEAP * old.most_steps, _WELL_SOLVED, _SOLVED)
        return solved | (old.steps + now.steps >= old.most_steps)

    right = -(old.residual + old.change)
    found = conjugate_gradients(partial(_product, given), right, sketch, done, repeat)
    return found, _moved(given, old.last, found.x)


def _judged(
    given: _Given, old: _Round, found: Iterate, last: State, pieces: Pieces | None
) -> tuple[_Round, Fit]:
    """The certificate's own backward pass from any B(1), and the shift that this stands for."""
    problem, weights = given.problem, given.weights
    expected, error, outputs = _planned(given, old, found, last)
    request = Request.of(problem, given.smoothing, error, last=outputs)
    if given.finite:
        measured = measure_layers(problem, weights, request)
    else:
        measured = measure_path(problem, weights, request, pieces.gathered if pieces else gathered)
    verified, imbalance, finals = measured
    now, shift = _concluded(given, old, found, expected, imbalance, finals, last)
    return now._replace(last=last), Fit(verified.trajectory.momenta, shift, imbalance)


@partial(kernel, optimise=_for_data)
def _planned(given: _Given, old: _Round, found: Iterate, last: State) -> tuple[Array, Array, Array]:
    """The stationarity to expect, and the passes that can resolve it."""
    size = given.path.size(given.problem.depth)
    expected = jnp.linalg.norm(old.change + found.x + found.residual) / size
    return expected, expected / old.care, given.problem.outputs(last).T


def _shift(problem: Problem, finals: Float[Array, "runs w n"], last: State) -> Float[Array, ""]:
    """How far the targets that give this B(1) are from the problem's, with the runs' difference."""
    rough, shift = (problem.target_shift(finals[run], last) for run in (0, -1))
    rows = jnp.stack([shift, rough - shift, problem.targets, problem.predictions(finals[-1]).T])
    shift, error, targets, predictions = jnp.sqrt(jnp.sum(rows**2, axis=2) @ problem.shares)
    # Targets that are all zero have no size to compare with.
    return (shift + error) / jnp.where(targets > 0, targets, predictions)


@partial(kernel, optimise=_for_data)
def _concluded(
    given: _Given,
    old: _Round,
    found: Iterate,
    expected: Array,
    imbalance: Imbalance,
    finals: Array,
    last: State,
) -> tuple[_Round, Array]:
    problem, path, change = given.problem, given.path, old.change + found.x
    means, stationarity, uncertainty, *_ = imbalance
    residual = Path.from_coefficients(path.mesh, means[:, None]).variables
    mendable = jnp.linalg.norm(residual + change) / path.size(problem.depth) + uncertainty
    steps = old.steps + found.steps + (2 if given.finite else _MEASURING_STEPS)
    affordable = (old.rounds + 1 < _MOST_ROUNDS) & (steps + _FEWEST_STEPS < old.most_steps)
    now = old._replace(
        change=change,
        residual=residual,
        # A sensitive sample that crosses ReLU's kink errs by more than the steps admit.
        care=old.care * jnp.clip(30 * uncertainty / expected, 1, 300),
        promising=affordable & (mendable > _MENDABLE * stationarity),
        rounds=old.rounds + 1,
        steps=steps,
    )
    return now, _shift(problem, finals, last)
