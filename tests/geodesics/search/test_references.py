"""Default solves against closed forms, known minima and SciPy."""

import numpy as np
import pytest

import geodesics as geo
from geodesics_bench.problems import (
    RELU_REFERENCES,
    SOFTPLUS_REFERENCES,
    linear_optimum,
    linear_task,
    tanh_task,
    teacher,
)


def linear_problem(gains, depth, decay):
    return geo.Problem(*linear_task(gains, 8), depth, decay, activation="identity", bias=False)


@pytest.mark.parametrize(
    ("gains", "depth", "decay"),
    [
        ((2, 1, 0.5, 0), 2, 0.01),
        ((2, 1, 0.5, 0), 8, 0.01),
        ((2, 1, 0.5, 0), 32, 0.01),
        ((2, 1, 0.5, 0), 0.1, 0.01),
        ((2, 1, 0.5, 0), 8, 1e-6),
        ((3, 0.3, 0.25, 0.2), 16, 0.01),  # 0.25 and 0.2 are local minima, but not worth keeping
        ((30, 3, 0.3, 0), 16, 0.001),  # a weak direction beside a strong one
    ],
)
def test_linear_closed_form(gains, depth, decay):
    objective, rank = linear_optimum(gains, depth, decay)
    geodesic = geo.solve(linear_problem(gains, depth, decay))
    assert geodesic.certified and not geodesic.collapsed
    assert geodesic.objective == pytest.approx(objective, rel=1e-8)
    assert -2 * geodesic.hamiltonian / depth == pytest.approx(rank, abs=1e-5)
    assert geodesic.W(0.5).shape == (4, 4)


def test_one_start_is_enough_to_drop_a_direction_that_is_not_worth_its_weights():
    gains = (2, 1, 0.35, 0)
    geodesic = geo.solve(linear_problem(gains, 32, 0.01), method=geo.Direct(restarts=0))
    assert geodesic.objective == pytest.approx(linear_optimum(gains, 32, 0.01)[0], rel=1e-8)


def test_collapse_without_a_bias_is_zero():
    gains = (0.1, 0.05, 0.02, 0)
    geodesic = geo.solve(linear_problem(gains, 8, 0.01))
    assert geodesic.objective == pytest.approx(linear_optimum(gains, 8, 0.01)[0], rel=1e-8)
    assert geodesic.collapsed and "only predicts zero" in str(geodesic)


@pytest.mark.parametrize(
    ("width", "samples", "depth"),
    [pytest.param(*key, marks=[pytest.mark.slow] * (key[0] > 4)) for key in SOFTPLUS_REFERENCES],
)
def test_softplus_references(width, samples, depth, softplus_problem, scipy_check):
    objective, rank = SOFTPLUS_REFERENCES[width, samples, depth]
    geodesic = geo.solve(softplus_problem(depth, width=width, samples=samples))
    assert geodesic.certified
    assert geodesic.objective <= objective * (1 + (1e-6 if width < 8 else 1e-2))
    if width < 8:
        assert -2 * geodesic.hamiltonian / depth == pytest.approx(rank, abs=2e-5)
    scipy = scipy_check(geodesic.problem, geodesic.weights, "softplus4")
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-9)
    assert max(scipy.stationarity, scipy.drift) <= 1e-6


@pytest.mark.parametrize("case", RELU_REFERENCES)
def test_relu_references_are_of_the_true_network(case, scipy_check):
    geodesic = geo.solve(geo.Problem(*tanh_task(*case[:2]), case[2], 0.01))
    assert geodesic.objective == pytest.approx(RELU_REFERENCES[case][0], rel=5e-3)
    scipy = scipy_check(geodesic.problem, geodesic.weights, "relu", tol=1e-11)
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-6)
    np.testing.assert_allclose(geodesic.A(0.7), scipy.A(0.7), atol=1e-6)
    assert geodesic.outcome == "approximate" and geodesic.outcome.reason == "kink"
    assert geodesic.certificate.smoothing > 0
    assert "between" in str(geodesic)


@pytest.mark.slow
def test_the_teachers_bottleneck():
    inputs, targets, *_ = (array.astype(np.float32) for array in teacher(20, 5))
    geodesic = geo.solve(geo.Problem(inputs, targets, 28, 0.05, width=40))
    values = np.linalg.svdvals(geodesic.W(0.5))
    assert geodesic.objective <= 5.35
    assert values[4] > max(10 * values[5], 28)
