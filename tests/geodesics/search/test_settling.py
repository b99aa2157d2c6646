"""Settling ends on a mesh that resolves J, and can be taken up again."""

import jax
import numpy as np
import pytest

import geodesics as geo
from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.schemes import RungeKutta4
from geodesics._discrete.sketch import path_sketch
from geodesics._search import plan
from geodesics_bench.problems import tanh_task
from geodesics_bench.tasks import arm
from solvekit import Mesh, kernel

ARM = geo.Problem(*arm(64), 8)


def test_the_sketch_has_the_exact_gradients_of_the_steps():
    """With one output, a row's sign is all that is random, so it is the Gauss–Newton matrix."""
    inputs, targets = tanh_task(2, 5)
    problem = geo.Problem(inputs, targets[:, 0], 2.0, 0.01, activation="tanh")
    coefficients = np.random.default_rng(0).standard_normal((4, 2, 2, 3))
    path = Path.from_coefficients(Mesh.uniform(3, 4, float), coefficients)

    def outputs(variables):
        return Passes(problem, RungeKutta4(), Path(path.mesh, variables)).final[0]

    S = jax.jit(jax.jacfwd(outputs))(path.variables).reshape(5, -1)
    matrix = np.eye(48) + 2 / (0.01 * 2 * 5) * S.T @ S
    sketch = kernel(path_sketch)(problem, path, 15, jax.random.key(0))
    expected = np.linalg.solve(matrix, path.variables.ravel())
    np.testing.assert_allclose(sketch(path.variables).ravel(), expected, atol=1e-10)


@pytest.fixture(scope="module")
def hurried():
    return geo.solve(ARM, method=geo.Direct(effort=0.1))


@pytest.mark.thorough
def test_a_short_budget_still_ends_on_a_mesh_that_resolves_j(hurried, scipy_check):
    truth = scipy_check(ARM, hurried.weights, "relu", tol=1e-8).objective
    assert hurried.outcome.reason == "budget" and hurried.certificate.objective_error < 1e-3
    assert hurried.history.objective[-1] == pytest.approx(truth, rel=1e-3)


@pytest.mark.thorough
def test_going_on_keeps_the_mesh_and_improves_on_the_result(hurried):
    assert "init" in hurried.outcome.advice
    again = geo.solve(ARM, init=hurried, method=geo.Direct(effort=0.3))
    assert again.history.intervals[0] == len(hurried.weights.lengths)
    assert again.resolved and again.objective < hurried.objective
    assert again.certificate.shifted_stationarity < hurried.certificate.shifted_stationarity


@pytest.mark.thorough
def test_a_polish_that_ran_out_of_work_goes_on_to_its_certificate(softplus_problem):
    problem = softplus_problem(8)
    # Where a budget ends depends on rounding, so take the least that reaches the polish.
    efforts = np.geomspace(0.001, 0.01, 25).tolist()
    tries = (geo.solve(problem, method=geo.Direct(effort, restarts=0)) for effort in efforts)
    first = next(g for g in tries if g.weights.coefficients[:, 2:].any())
    assert first.outcome.reason == "budget"
    again = geo.solve(problem, init=first)
    assert again.certified and again.history.intervals[0] == len(first.weights.lengths)


@pytest.mark.thorough
def test_a_relu_mesh_outgrows_its_room(monkeypatch):
    monkeypatch.setattr(plan, "_capacity", lambda _: 5)
    problem = geo.Problem(*tanh_task(2, 4), 8, 0.01)
    fixed, grown = (geo.solve(problem, method=geo.Direct(intervals=room)) for room in (5, None))
    assert fixed.outcome.reason == "mesh full" and fixed.certificate.objective_error > 1e-3
    assert len(grown.weights.lengths) > 5 and grown.certificate.objective_error < 1e-3
