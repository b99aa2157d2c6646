"""A race is only worth running if its peers solve the same problem."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from geodesics._layer_certificate import layer_trajectory
from geodesics._models import weight_path
from geodesics_bench.bvp_problems import PROBLEMS
from geodesics_bench.catalogue import BENCHMARKS
from geodesics_bench.cli import app
from geodesics_bench.problems import SOFTPLUS_REFERENCES, tanh_task
from geodesics_bench.races import adam, boundary_values, general_solvers, standard


def differences(function, y, step=1e-6):
    moves = step * np.eye(len(y))[..., None]
    return np.stack([function(y + move) - function(y - move) for move in moves], 1) / (2 * step)


def test_scipys_jacobian_of_the_hamiltonian_system_is_right():
    system = general_solvers.System(*(side.T for side in tanh_task(2, 3)), 2.0, 0.01)
    y = np.random.default_rng(0).standard_normal((12, 2))
    expected = differences(lambda y: system.slope(0, y), y)
    np.testing.assert_allclose(system.jacobian(0, y), expected, atol=1e-7)


@pytest.mark.parametrize("number", PROBLEMS)
def test_scipys_jacobians_of_the_test_set_are_right(number):
    problem, t = PROBLEMS[number], np.array([0.2, 0.7])
    y = 0.1 * np.random.default_rng(0).standard_normal((problem.size, 2))
    expected = differences(lambda y: np.array(problem.slope(t, y, problem.easy, np)), y)
    found = boundary_values.jacobians(number)(problem.easy)["fun_jac"](t, y)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_both_general_solvers_reach_a_reference():
    reference = pytest.approx(SOFTPLUS_REFERENCES[2, 4, 4][0], rel=1e-6)
    assert general_solvers.with_scipy(2, 4, 4, 12, 1e-4) == reference
    ipopt = general_solvers.Transcription(2, 4, 12, 4)
    assert ipopt.solve(4) == reference and ipopt.solve(4, stages=1) == reference


@pytest.mark.parametrize("trainer", [adam.in_jax, adam.in_torch])
def test_adams_first_step_follows_the_sign_of_our_gradient(trainer):
    if trainer is adam.in_torch:
        pytest.importorskip("torch")
    problem, start = standard.task(width=30)
    weights = weight_path(standard.network(start))
    A, B, *_ = layer_trajectory(problem, weights, np.float32(0))
    gradient = start - B @ np.concatenate([np.maximum(A, 0), np.ones_like(A[:, :1])], 1).mT
    step, clear = trainer(problem, start, 1)(0.01) - start, np.abs(gradient) > 0.01
    np.testing.assert_allclose(step[clear], -0.01 * np.sign(gradient[clear]), rtol=0.01)


RACES = [
    name for name in BENCHMARKS if name.startswith(("race", "startup", "growth", "wide", "cost"))
]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "race-gradient")) for n in RACES]
)
def test_a_quick_race_measures_every_side(name):
    result = CliRunner().invoke(app, ["run", name, "--quick", "--json"])
    assert result.exit_code == 0, result.exception
    cases = json.loads(result.stdout)["cases"]
    measures = [case.get("median s") or case.get("seconds") or case["J"] for case in cases]
    assert cases and min(measures) > 0
