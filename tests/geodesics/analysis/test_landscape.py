"""Given weights, curvature, saddles and the list of minima."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import brentq

import geodesics as geo
from geodesics_bench.problems import linear_task

pytestmark = pytest.mark.thorough

GAINS, DEPTH, DECAY = np.array([2, 1, 0.5, 0]), 8, 0.01
INPUTS = linear_task(GAINS, 8)[0]
LINEAR = geo.Problem(INPUTS, INPUTS * GAINS, DEPTH, DECAY, activation="identity", bias=False)


def cost(log_s, gain, depth=DEPTH):
    return (np.exp(log_s) - gain) ** 2 + DECAY / (2 * depth) * (depth + log_s) ** 2


def roots(gain, depth=DEPTH):
    """The stationary values of ln s: a dead minimum and, for a gain, a maximum and a live one."""

    def slope(log_s):
        return 2 * (np.exp(log_s) - gain) * np.exp(log_s) + DECAY * (1 + log_s / depth)

    grid = np.linspace(-depth - 2, 2, 1000)
    changes = np.flatnonzero(np.diff(np.sign(slope(grid))))
    return [brentq(slope, grid[i], grid[i + 1], xtol=1e-15) for i in changes]


BEST = np.array([roots(gain)[-1] for gain in GAINS])
SADDLE = np.where(GAINS == 0.5, -5.9728976487, BEST)


@pytest.fixture(scope="module")
def saddle():
    return geo.certify(LINEAR, np.diag(DEPTH + SADDLE))


def test_a_saddle_is_certified_and_its_curvature_is_the_closed_forms(saddle):
    assert saddle.certified and saddle.objective == pytest.approx(0.3372272190, rel=1e-9)
    curvature, s = geo.curvature(saddle), np.exp(SADDLE[2])
    assert curvature.is_saddle and curvature.error < 1e-5
    assert curvature.value == pytest.approx(1 + DEPTH / DECAY * (4 * s**2 - s), abs=1e-6)
    np.testing.assert_allclose(np.abs(curvature.direction(0.3)), np.diag([0, 0, 1, 0]), atol=1e-4)
    assert not geo.curvature(geo.certify(LINEAR, np.diag(DEPTH + BEST))).is_saddle


@pytest.mark.parametrize("tol", [1e-6, 1e-2])  # the loose one is met on the saddle itself
def test_a_solve_that_starts_on_a_saddle_ends_on_a_minimum(tol, saddle):
    geodesic = geo.solve(LINEAR, init=saddle, tol=tol)
    assert geodesic.certified and geo.curvature(geodesic).value > 0
    dead = np.where(GAINS == 0.5, roots(0.5)[0], BEST)
    assert (
        min(abs(geodesic.objective / np.sum(cost(x, GAINS)) - 1) for x in (BEST, dead)) < tol / 100
    )


def test_curvature_is_the_second_difference_of_scipys_objective(solved, scipy_check):
    curvature, problem = geo.curvature(solved), solved.problem

    def objective(step):
        moved = solved.weights.coefficients + step * curvature.direction.coefficients
        weights = eqx.tree_at(lambda weights: weights.coefficients, solved.weights, moved)
        return scipy_check(problem, weights, "softplus4").objective

    second = (objective(1e-3) - 2 * objective(0) + objective(-1e-3)) / 1e-6
    assert 0 < curvature.value < 1
    assert curvature.value == pytest.approx(float(second * problem.depth / 0.01), rel=2e-3)


@pytest.mark.slow
def test_minima_are_the_closed_forms_at_every_rank():
    found = geo.minima(eqx.tree_at(lambda p: p.depth, LINEAR, jnp.float64(24)), starts=1)
    choices = [{cost(roots(gain, 24)[k], gain, 24) for k in (0, -1)} for gain in GAINS]
    known = np.array([sum(choice) for choice in itertools.product(*choices)])
    objectives = np.array([geodesic.objective for geodesic in found])
    assert len(found) >= 3 and np.all(np.diff(objectives) > 1e-3)
    assert objectives[0] == pytest.approx(known.min(), rel=1e-8)
    assert np.abs(objectives[:, None] / known - 1).min(axis=1).max() < 1e-8


def test_minima_include_the_collapsed_one(softplus_problem):
    found = geo.minima(softplus_problem(8), starts=2)
    assert all(geodesic.certified for geodesic in found)
    assert found[0].objective == pytest.approx(0.05471120, rel=1e-6)
    collapsed = [float(geodesic.objective) for geodesic in found if geodesic.collapsed]
    assert collapsed == pytest.approx([0.0966], abs=1e-4)


def test_a_geodesic_is_certified_again_in_any_form(solved, tmp_path):
    for W in (solved, solved.model, solved.W):
        checked = geo.certify(solved.problem, W)
        assert checked.certified
        assert checked.objective == pytest.approx(float(solved.objective), rel=1e-9)
    checked.save(tmp_path / "checked.nc")
    assert geo.load(tmp_path / "checked.nc").objective == checked.objective


@pytest.mark.parametrize("layers", [1, 7])
def test_rough_weights_get_scipys_figures(layers, solved, scipy_check):
    matrices = solved.W((np.arange(layers) + 0.5) / layers)
    checked = geo.certify(solved.problem, matrices)
    given = geo.WeightPath(jnp.ones(layers), matrices[:, None])
    scipy = scipy_check(solved.problem, given, "softplus4")
    assert checked.outcome == "approximate" and checked.outcome.reason == "not stationary"
    assert checked.objective == pytest.approx(scipy.objective, rel=1e-8)
    assert checked.certificate.stationarity == pytest.approx(scipy.stationarity, rel=1e-2)


def test_a_smooth_function_is_fitted_well_enough_to_certify():
    """A linear geodesic whose weights turn with depth, and the problem that it solves."""
    W0 = np.array([[2.1, 0.4], [-0.3, 1.8]])
    X = linear_task((1, 1), 8)[0]
    turn = expm(W0 - W0.T)
    final = X @ (turn @ expm(W0.T - 2 * np.eye(2))).T
    momentum = np.linalg.pinv(final).T @ (turn @ W0 @ turn.T).T / 2
    problem = geo.Problem(
        X, final + DECAY * 4 * momentum, 2, DECAY, activation="identity", bias=False
    )
    assert geo.certify(
        problem, lambda p: expm(p * (W0 - W0.T)) @ W0 @ expm(p * (W0.T - W0))
    ).certified


def test_a_function_with_a_jump_is_followed():
    def W(p):
        return np.diag(DEPTH + BEST + (0.7 if p < 0.3 else -0.3))

    exact = np.sum(cost(BEST, GAINS)) + DECAY / (2 * DEPTH) * 4 * 0.21
    checked = geo.certify(LINEAR, W)
    assert not checked.certified and checked.objective == pytest.approx(exact, rel=1e-8)


def test_a_batch_of_weights_is_certified_inside_a_trace():
    shifts = jnp.array([0, 1e-6])
    batch = jax.vmap(lambda shift: geo.certify(LINEAR, jnp.diag(DEPTH + BEST + shift)))(shifts)
    assert batch.certified.tolist() == [True, False]


@pytest.mark.parametrize(
    ("W", "message"),
    [(np.ones((4, 5)), r"matrices are \(4, 4\)"), (np.full((4, 4), np.nan), "NaN")],
)
def test_bad_weights_name_the_cause(W, message):
    with pytest.raises(ValueError, match=message):
        geo.certify(LINEAR, W)
