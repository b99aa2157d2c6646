"""A race is only worth running if its peers solve the same problem."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import geodesics as geo
from geodesics._model.models import weight_path
from geodesics._result.layer_certificate import layer_trajectory
from geodesics_bench.bvp_problems import PROBLEMS
from geodesics_bench.cli import app
from geodesics_bench.problems import SOFTPLUS_REFERENCES, tanh_task
from geodesics_bench.races import (
    adam,
    boundary_values,
    general_solvers,
    references,
    standard,
    timing,
)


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


def test_rivals_take_turns_and_each_gets_its_own_times(monkeypatch):
    clock = SimpleNamespace(now=0, order="")

    def rival(name, *seconds):
        left = list(seconds)

        def run():
            clock.now, clock.order = clock.now + left.pop(0), clock.order + name
            return len(left)

        return run

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    found = timing.race({"a": rival("a", 50, 1, 9, 2), "b": rival("b", 7, 6, 4, 5)}, repeats=3)
    assert clock.order == "abababab" and found["a"].result == 0
    assert found["a"].row() == {"median s": 2, "fastest": 1, "slowest": 9, "with compiling": 50}
    assert found["b"].row() == {"median s": 5, "fastest": 4, "slowest": 6, "with compiling": 7}


def quick(name):
    result = CliRunner().invoke(app, ["run", name, "--quick", "--json"])
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


def sides(name, *expected):
    """The rows of each side, which must all be there, and equally many."""
    cases = quick(name)["cases"]
    found = [[case for case in cases if case["side"] == side] for side in expected]
    assert len(cases) == len(expected) * len(found[0]) > 0
    return list(zip(*found, strict=True))


def speed_up(ours, peer):
    return pytest.approx(peer["median s"] / ours["median s"])


def test_the_gradient_race_gives_the_ratio_of_its_times():
    pairs = sides("race-gradient", "gradient", "products")
    assert [ours["network"] for ours, _ in pairs] == ["layers", "continuous"]
    for ours, peer in pairs:
        assert ours["share of the products' rate"] == speed_up(ours, peer)


@pytest.mark.slow
def test_the_adam_race_reaches_the_peers_objective_and_counts_compilation():
    record = quick("race-adam")
    rows, summary = {case["side"]: case for case in record["cases"]}, record["summary"]
    peers = [row for side, row in rows.items() if side.startswith("Adam")]
    ours, peer = rows["solve, to the peers' J"], min(peers, key=lambda row: row["median s"])
    assert rows["solve"]["J"] < min(row["J"] for row in peers)
    assert summary["the peers' J is reached"] == (ours["J"] <= min(row["J"] for row in peers))
    assert summary["times faster"] == speed_up(ours, peer)
    first_run = peer["with compiling"] / ours["with compiling"]
    assert summary["times faster, with compiling"] == pytest.approx(first_run)


@pytest.mark.slow
def test_each_of_adams_rates_lowers_the_objective():
    problem, start = standard.task(32)
    untrained = float(geo.certify(problem, standard.network(start)).objective)
    found = {case["rate"]: case["J"] for case in quick("race-rates")["cases"]}
    assert tuple(found) == standard.RATES and len(set(found.values())) == len(found)
    assert max(found.values()) < untrained


@pytest.mark.slow
def test_every_side_reaches_the_softplus_reference():
    (rows,) = sides("race-softplus", *references.SIDES)
    assert all(abs(row["J / reference − 1"]) <= references.ERROR for row in rows)


@pytest.mark.slow
def test_the_largest_problem_is_really_solved():
    (case,) = quick("race-largest")["cases"]
    assert case["J"] == pytest.approx(SOFTPLUS_REFERENCES[4, 8, 4][0], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["race-bvp", "race-bvp-batch"])
def test_the_boundary_value_races_are_at_equal_error(name):
    for ours, peer in sides(name, "bvpax", "SciPy"):
        assert max(ours["error"], peer["error"]) <= ours["goal"] == peer["goal"]
        assert ours.get("solved") == peer.get("solved")
        assert ours["times faster"] == speed_up(ours, peer)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["race-batch", "wide-batch"])
def test_a_batch_finds_what_its_loop_does(name):
    ((batch, loop),) = sides(name, "batch", "loop")
    assert batch["certified"] == loop["certified"] == loop["members"]
    assert batch["largest |J / loop's − 1|"] < 1e-3
    assert batch["times faster"] == speed_up(batch, loop)


@pytest.mark.slow
def test_a_sweep_is_nowhere_worse_than_its_loop():
    ((swept, _),) = sides("race-sweep", "sweep", "loop")
    assert swept["points"] == 2 and swept["greatest"] < 1e-4


@pytest.mark.slow
def test_the_probes_race_is_at_equal_accuracy():
    peers = "scikit-learn, lbfgs", "scikit-learn, newton-cg"
    ((ours, *others),) = sides("race-probes", "probe_layers", *peers)
    for peer in others:
        assert 0 < peer["largest |objective − ours|"] < 1e-7
        assert peer["times ours"] == speed_up(ours, peer)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["growth", "wide"])
def test_the_solves_that_measure_growth_learn_their_task(name):
    (case,) = quick(name)["cases"]
    assert case["test error"] < 30 / 2  # the targets' variance is 30
    assert case["objective error"] < 0.01


@pytest.mark.slow
def test_the_cost_model_gives_the_bytes_that_are_sent():
    (case,) = quick("cost")["cases"]
    assert case["bytes sent"] == case["bytes sent, model"] == 4 * (16 * 64 * 65 + 2)


@pytest.mark.slow
def test_the_demo_answers_before_it_draws():
    found = {(c["cache"], c["until"]): c["median s"] for c in quick("startup")["cases"]}
    assert all(found[cache, "answer"] < found[cache, "figure"] for cache in ("empty", "filled"))


@pytest.mark.slow
def test_the_growth_of_the_layer_analysis_starts_at_its_smallest_size():
    assert [case["samples"] for case in quick("growth-layers")["cases"]] == [2000]
