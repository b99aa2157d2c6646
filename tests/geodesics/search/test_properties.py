"""Hard problems get a right result or an honest outcome, as SciPy's own integration judges it."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import geodesics as geo
from geodesics_bench.problems import tanh_task

X, Y = tanh_task(2, 4)
# The stiffest problems use up whatever they are given, and honesty must hold at any budget.
BRIEF = geo.Direct(effort=0.05)
seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def powers(low, high):
    return st.floats(np.log10(low), np.log10(high)).map(lambda exponent: 10**exponent)


def with_only_a_bias(inputs, targets, depth, decay):
    """The least J of networks that let the inputs decay. Adding m to the outputs costs κ‖m‖²."""
    missing, kappa = targets - np.exp(-depth) * inputs, decay / -np.expm1(-2 * depth)
    return missing.var(axis=0).sum() + np.sum(missing.mean(axis=0) ** 2) * kappa / (1 + kappa)


def solved_honestly(scipy_check, inputs, targets, depth=4.0, decay=0.01, method=BRIEF):
    problem = geo.Problem(inputs, targets, depth, decay, activation=geo.Softplus(4))
    g = geo.solve(problem, method=method)
    truth = scipy_check(problem, g.weights, "softplus4", tol=3e-14)
    error = max(float(g.certificate.objective_error), 1e-7)
    assert abs(g.objective / truth.objective - 1) <= error
    if g.certified:
        assert max(truth.stationarity, truth.drift) <= g.certificate.tol
    assert g.objective <= with_only_a_bias(inputs, targets, depth, decay) * (1 + 1e-6)
    return g


@settings(seeded, max_examples=6)  # each is three whole solves
@given(st.integers(0, 99), st.permutations(range(4)), powers(1, 8))
def test_permuting_or_repeating_the_samples_leaves_the_optimum(seed, order, depth):
    inputs, targets = tanh_task(2, 4, seed)
    problems = [
        geo.Problem(inputs[rows], targets[rows], depth, 0.03, activation=geo.Softplus(4))
        for rows in ([0, 1, 2, 3], order, 2 * order)
    ]
    first, *others = map(geo.solve, problems)
    assert first.objective <= with_only_a_bias(inputs, targets, depth, 0.03) * (1 + 1e-6)
    for other in others:
        assert first.certified and other.certified
        assert float(other.objective) == pytest.approx(float(first.objective), rel=1e-8)


@seeded
@given(powers(1e-6, 1e6), powers(1e-6, 1e6))
@example(1e-6, 1e-6)
@example(1e6, 1e6)
@example(1e-6, 1e6)
@example(1e6, 1e-6)
def test_any_scale(scipy_check, of_inputs, of_targets):
    solved_honestly(scipy_check, of_inputs * X, of_targets * Y, decay=0.01 * of_targets**2)


@seeded
@given(st.integers(0, 99), powers(0.1, 40), powers(1e-6, 10))
@example(0, 0.1, 1e-6)
@example(0, 0.1, 10)
@example(0, 64, 1e-6)
@example(0, 64, 10)
def test_any_depth_and_weight_decay(scipy_check, seed, depth, decay):
    solved_honestly(scipy_check, *tanh_task(2, 4, seed), depth, decay)


@seeded
@given(st.integers(0, 99), powers(0.5, 8), powers(1e-4, 1e-3))
def test_cheap_weights_are_used_to_fit_the_targets(scipy_check, seed, depth, decay):
    data = tanh_task(2, 4, seed)
    g = solved_honestly(scipy_check, *data, depth, decay)
    assert not g.collapsed and g.objective < 0.8 * with_only_a_bias(*data, depth, decay)


def test_equal_inputs_with_different_targets_are_one_sample_and_a_variance(scipy_check):
    """The second problem has one sample."""
    mean = Y.mean(axis=0, keepdims=True)
    alike, one = (
        solved_honestly(scipy_check, *data, method=geo.Direct())
        for data in ((np.tile(X[:1], (4, 1)), Y), (X[:1], mean))
    )
    assert alike.certified and one.certified
    assert float(alike.objective) == pytest.approx(
        float(one.objective) + Y.var(axis=0).sum(), rel=1e-8
    )


def test_constant_targets_cost_no_more_than_a_bias(scipy_check):
    """With V = 0, the best bias for a mean m costs λ‖m‖² to within the leak of the inputs."""
    g = solved_honestly(scipy_check, X, np.full((4, 2), 3.0), 12.0, method=geo.Direct())
    assert g.certified and g.objective < 0.01 * 18


def test_more_columns_than_rows(scipy_check):
    g = solved_honestly(scipy_check, *tanh_task(6, 2), method=geo.Direct(restarts=1))
    assert g.certified and not g.collapsed
