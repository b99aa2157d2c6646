"""Cash and Mazzia's problems from the cold guess, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvpax
from geodesics_bench.bvp_problems import PROBLEMS, REFERENCE_VALUES
from geodesics_bench.bvp_runs import functions, true_error, with_bvpax, with_scipy

pytestmark = pytest.mark.thorough

SECOND_ORDER = [number for number, problem in PROBLEMS.items() if problem.size == 2]
WITHIN_SHOOTINGS_REACH = 15, 17, 22, 25, 27, 28, 29, 34  # at the hard ε, with nodes to spare


def any_of(which):
    """One program for all the second-order problems, which saves compiling each."""

    def as_array(function):
        return lambda *arguments: jnp.array(function(*arguments), float)

    branches = [as_array(functions(number)[which]) for number in SECOND_ORDER]
    return lambda a, b, args: jax.lax.switch(args[0], branches, a, b, args[1])


F, BC = any_of(0), any_of(1)


def solve(number, eps, dtype=float, **options):
    if number not in SECOND_ORDER:
        return with_bvpax(number, eps, **options)
    args = jnp.int32(SECOND_ORDER.index(number)), jnp.asarray(eps, dtype)
    guess = (array.astype(dtype) for array in PROBLEMS[number].guess(eps))
    return bvpax.solve(F, BC, *guess, args, throw=False, **options)


def error(number, eps, sol):
    def y(ts):  # in one shape, so that it compiles once
        return np.asarray(sol.evaluate(np.resize(ts, 12_500)))[: len(ts), 0]

    return true_error(number, eps, np.asarray(sol.ts, float), y)


@pytest.mark.parametrize("hard", [False, True], ids=["easy", "hard"])
@pytest.mark.parametrize("number", PROBLEMS)
def test_default_settings(number, hard):
    eps = PROBLEMS[number].hard if hard else PROBLEMS[number].easy
    sol = solve(number, eps)
    if (number, hard) == (35, True):  # it magnifies rounding by e^50
        assert sol.result == bvpax.RESULTS.singular
        return
    assert sol.success
    assert error(number, eps, sol) <= 1e-6
    if number in REFERENCE_VALUES:
        ys = np.asarray(sol.evaluate(np.array([0, 0.25, 0.5])))
        computed = ys[0, 1], ys[1, 0], ys[2, 0]
        assert computed == pytest.approx(REFERENCE_VALUES[number][hard], rel=1e-6, abs=1e-8)


def test_far_fewer_nodes_than_scipy():
    shares = [
        solve(number, PROBLEMS[number].easy).stats.nodes
        / len(with_scipy(number, PROBLEMS[number].easy).x)
        for number in SECOND_ORDER
    ]
    assert np.median(shares) < 0.2 and max(shares) <= 1


@pytest.mark.parametrize("number", [3, 5, 11])
def test_stiffness_alone_does_not_inflate_the_mesh(number):
    assert solve(number, PROBLEMS[number].hard).stats.nodes < 200


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6, 1e-9, 1e-12])
def test_no_success_is_false_at_any_epsilon_or_tolerance(tol):
    successes = 0
    for number, problem in PROBLEMS.items():
        for eps in np.geomspace(problem.easy, problem.hard, 6) if problem.exact else ():
            sol = solve(number, eps, tol=tol, max_nodes=1025)
            successes += int(sol.success)
            # The closed forms are themselves only good to rounding, magnified by their slope.
            assert not sol.success or error(number, eps, sol) <= tol + 1e-11, (number, eps)
    assert successes >= (80 if tol > 1e-8 else 30)


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_ill_conditioning_that_a_coarse_mesh_hides_is_found(tol):
    """With one of its layers unresolved, problem 35 has a wrong solution that halving confirms."""
    for eps in np.geomspace(1e-6, 1e-2, 100):
        assert not solve(35, eps, tol=tol, max_nodes=1025).success, eps


def test_a_resonant_epsilon_is_flagged_and_continuation_goes_on():
    epsilons = [0.03, 0.01, 1e-3, 1e-7]
    guess = PROBLEMS[17].guess(epsilons[0])
    sols = bvpax.continuation(*functions(17), *guess, epsilons, throw=False)
    assert sols.success.tolist() == [True, False, True, True]
    assert (sols.result == bvpax.RESULTS.singular)[1]
    assert error(17, 1e-7, jax.tree.map(lambda leaf: leaf[-1], sols)) <= 1e-6


@pytest.mark.parametrize("number", SECOND_ORDER)
def test_multiple_shooting(number):
    problem, method = PROBLEMS[number], bvpax.MultipleShooting()
    sol = solve(number, problem.easy, method=method)
    assert sol.success and error(number, problem.easy, sol) <= 1e-6


def test_multiple_shooting_resolves_a_layer_with_few_segments():
    sol = solve(12, 1e-4, method=bvpax.MultipleShooting())
    assert sol.success and sol.stats.nodes < 300 and error(12, 1e-4, sol) <= 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("number", SECOND_ORDER)
def test_multiple_shooting_is_right_or_fails_on_the_hard_problems(number):
    eps = PROBLEMS[number].hard
    sol = solve(number, eps, method=bvpax.MultipleShooting(), max_nodes=1025)
    assert sol.success or number not in WITHIN_SHOOTINGS_REACH
    assert not sol.success or error(number, eps, sol) <= 1e-6
