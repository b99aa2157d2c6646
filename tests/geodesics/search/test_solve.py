"""What a solve returns, and how it ends."""

import itertools
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics._base.progress import Display
from geodesics._result.path_certificate import verify
from geodesics._search import host as _host
from geodesics_bench.problems import tanh_task
from solvekit import _kernels as solvekit_kernels
from solvekit import kernel, replace

ONE_START = geo.Direct(restarts=0)


def test_the_path_at_any_depth_is_scipys(solved, scipy_check):
    scipy = scipy_check(solved.problem, solved.weights, "softplus4")
    depths = np.array([0, 0.013, 0.37, 0.9, 1])
    for name in "ABW":
        expected = [getattr(scipy, name)(p) for p in depths]
        np.testing.assert_allclose(getattr(solved, name)(depths), expected, atol=2e-8)
    assert (solved.A(0.5).shape, solved.B(0.5).shape, solved.W(0.5).shape) == (
        (4, 2),
        (4, 2),
        (2, 3),
    )
    with pytest.raises(ValueError, match=r"p must lie in \[0, 1\]"):
        solved.A(1.01)


def test_the_path_follows_the_hamiltonian_field(solved):
    p, h = 0.41, 1e-5
    A, B = solved.A(p), solved.B(p)
    for path, rate in zip((solved.A, solved.B), solved.problem.field(A, B), strict=True):
        np.testing.assert_allclose((path(p + h) - path(p - h)) / (2 * h), rate, atol=1e-4)
    assert solved.problem.hamiltonian(A, B) == pytest.approx(float(solved.hamiltonian), rel=2e-6)


def test_the_model_has_the_reported_objective(solved):
    problem, model = solved.problem, solved.model
    error = jnp.mean(jnp.sum((jax.vmap(model)(problem.inputs) - problem.targets) ** 2, axis=1))
    assert error + 0.01 * model.penalty() == pytest.approx(float(solved.objective), rel=1e-8)


def test_finite_networks_approach_the_geodesic(solved):
    def errors(layers):
        network = solved.to_layers(layers)
        assert network.weights.shape == (layers, 2, 3)
        outputs = jax.vmap(network)(solved.problem.inputs)
        objective = solved.problem.cost(outputs.T) + 0.01 * network.penalty()
        return np.abs(outputs - solved.A(1.0)).max(), abs(objective / solved.objective - 1)

    few, many = errors(20), errors(320)
    assert many[0] < few[0] / 8  # first order would give 16
    assert max(few[1], many[1]) < 0.01


@pytest.mark.parametrize("size", [1e-7, 1e-3])
def test_the_certificate_measures_a_spoiled_path_as_scipy_does(size, solved, scipy_check):
    noise = np.random.default_rng(0).standard_normal(solved.weights.coefficients.shape)
    weights = replace(solved.weights, coefficients=solved.weights.coefficients + size * noise)
    scipy = scipy_check(solved.problem, weights, "softplus4")
    for claimed in (1e-6, 1.0):  # neither a hopeful guess nor a loose integration earns a pass
        values = jnp.array([solved.objective, 0, claimed, 1e-6])
        certificate = kernel(verify)(solved.problem, weights, *values).certificate
        assert not certificate.passed
        assert certificate.stationarity >= 0.99 * scipy.stationarity
        assert certificate.drift >= 0.9 * scipy.drift
        if claimed < 1:  # it adds its own integration error, which is a fraction of tol
            assert certificate.stationarity <= 1.01 * scipy.stationarity + 1e-7


def test_the_certificate_exposes_a_mesh_that_cheats(softplus_problem, scipy_check):
    geodesic = geo.solve(softplus_problem(8), method=geo.Direct(restarts=0, intervals=6))
    scipy = scipy_check(geodesic.problem, geodesic.weights, "softplus4")
    assert str(geodesic.outcome) == "approximate (mesh full)"
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-7)
    assert geodesic.certificate.stationarity == pytest.approx(scipy.stationarity, rel=0.1)


def test_small_targets_after_a_large_path_are_certified(softplus_problem):
    # Errors of integration scale with the path, and here that is far larger than its end.
    assert geo.solve(softplus_problem(16, 0.0023, seed=1)).certified


def test_a_tighter_tolerance_is_met(softplus_problem, scipy_check):
    geodesic = geo.solve(softplus_problem(), tol=1e-8)
    assert geodesic.certified
    assert scipy_check(geodesic.problem, geodesic.weights, "softplus4", 1e-13).stationarity < 1e-8


def first_attempt(geodesic):
    return geodesic.history.objective[geodesic.history.attempt == 0][-1]


@pytest.mark.parametrize(("seed", "decay"), [(4, 0.1319), (5, 0.3209)])
def test_a_start_that_collapses_is_rescued(seed, decay, softplus_problem):
    problem = softplus_problem(4, decay, seed)
    geodesic = geo.solve(problem, method=ONE_START)
    assert geodesic.objective < 0.99 * problem.constant_cost() < first_attempt(geodesic)
    assert geodesic.certified and not geodesic.collapsed


@pytest.mark.parametrize("seed", [1, 2])
def test_collapse_wins_where_continuation_holds_a_worse_branch(seed, softplus_problem):
    geodesic = geo.solve(softplus_problem(8, seed=seed), method=ONE_START)
    assert geodesic.certified and geodesic.collapsed
    assert geodesic.objective < 0.8 * first_attempt(geodesic)


def test_tiny_inputs_are_amplified_rather_than_ignored():
    inputs, targets = tanh_task(2, 4)
    problem = geo.Problem(1e-3 * inputs, 5 * targets, 8, 0.01, activation=geo.Softplus(4))
    geodesic = geo.solve(problem, method=geo.Direct(effort=0.1))
    assert geodesic.objective < 0.5 * problem.constant_cost()


def test_collapse_is_explained_where_it_is_the_optimum(softplus_problem):
    problem = softplus_problem(16, 0.1)
    geodesic = geo.solve(problem)
    assert geodesic.certified and geodesic.collapsed
    assert np.ptp(geodesic.A(1.0), axis=0).max() < 1e-4
    text = " ".join(str(geodesic).split())
    assert "only predicts the mean" in text and "λD/2 = 0.8, more than" in text


def test_a_collapsed_start_does_not_hold_the_solve(softplus_problem):
    collapsed = geo.solve(softplus_problem(8, 1.0))
    geodesic = geo.solve(softplus_problem(8), init=collapsed)
    assert collapsed.collapsed
    assert geodesic.objective == pytest.approx(0.05471120, rel=1e-6)


def test_a_warm_start_reaches_another_depth_with_less_work(solved, softplus_problem):
    geodesic = geo.solve(softplus_problem(8), init=solved)
    assert geodesic.certified
    assert geodesic.objective == pytest.approx(0.05471120, rel=1e-6)
    assert geodesic.history.evaluations[-1] < solved.history.evaluations[-1] / 3


def test_sample_weights_count_as_repeats_and_zero_as_padding():
    inputs, targets = tanh_task(2, 4)
    options = {"depth": 4, "weight_decay": 0.01, "activation": geo.Softplus(4)}
    weighted = geo.Problem(inputs, targets, sample_weights=[2, 1, 1, 0], **options)
    repeated = geo.Problem(inputs[[0, 0, 1, 2]], targets[[0, 0, 1, 2]], **options)
    first, second = geo.solve(weighted), geo.solve(repeated)
    assert first.certified and not first.collapsed
    assert first.objective == pytest.approx(float(second.objective), rel=1e-9)


@pytest.mark.parametrize(("inputs", "targets"), [(0, 0), (0, 1), (1, 0)])
def test_constant_data_is_solved(inputs, targets):
    X, Y = tanh_task(2, 4)
    data = (X if inputs else 0 * X + 1, Y if targets else 0 * Y + 2)
    geodesic = geo.solve(geo.Problem(*data, activation=geo.Softplus(4)))
    assert geodesic.certified and geodesic.collapsed


def test_a_spent_budget_is_the_reason(softplus_problem, scipy_check):
    geodesic = geo.solve(softplus_problem(8), method=geo.Direct(effort=1e-4))
    assert str(geodesic.outcome) == "approximate (budget)" and not geodesic.certified
    scipy = scipy_check(geodesic.problem, geodesic.weights, "softplus4")
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-6)


@pytest.mark.usefixtures("as_from_a_terminal")
@pytest.mark.parametrize("rounds", [1, 12])
def test_ctrl_c_keeps_a_network_of_the_problems_depth(
    rounds, softplus_problem, scipy_check, monkeypatch
):
    calls = itertools.count()
    monkeypatch.setattr(_host, "_ROUND_SECONDS", 0.01)  # so that a small solve has many
    monkeypatch.setattr(
        Display,
        "show",
        lambda *_: next(calls) == rounds and signal.raise_signal(signal.SIGINT),
    )
    problem = softplus_problem(8)
    with pytest.warns(UserWarning, match="Ctrl-C ended the solve"):
        geodesic = geo.solve(problem)
    assert geodesic.outcome.reason == "interrupted"
    scipy = scipy_check(problem, geodesic.weights, "softplus4")
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-6)
    assert geodesic.objective < 0.0966  # the collapsed minimum
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_deadline_ends_the_search(softplus_problem):
    geodesic = geo.solve(softplus_problem(8), max_seconds=1e-6)
    assert geodesic.outcome.reason == "budget"
    assert np.isfinite(geodesic.objective) and geodesic.history.evaluations[-1] < 100


def test_the_result_does_not_depend_on_where_the_host_pauses(solved, monkeypatch):
    monkeypatch.setattr(_host, "_ROUND_SECONDS", 0.003)
    again = geo.solve(solved.problem)
    np.testing.assert_array_equal(again.weights.coefficients, solved.weights.coefficients)


def test_other_values_compile_nothing_new(solved, softplus_problem, compilations):
    """The first two solves are too shallow to deepen or prune a path."""
    solvekit_kernels._program.cache_clear()
    solvekit_kernels._first_time.cache_clear()
    geo.solve(softplus_problem(1), init=geo.solve(softplus_problem(1)), key=jax.random.key(0))
    compilations.clear()
    kernel(lambda x: x + 1)(np.ones(1))
    assert len(compilations) == 1
    for depth, decay, seed, tol in [(5.5, 0.003, 3, 1e-5), (1, 0.02, 1, 1e-3), (12, 0.01, 2, 1e-7)]:
        problem = softplus_problem(depth, decay)
        geodesic = geo.solve(problem, tol=tol, key=jax.random.key(seed))
        assert geodesic.certified and geo.solve(problem, init=solved, tol=tol).certified
    assert compilations == ["jit(<lambda>)"]
