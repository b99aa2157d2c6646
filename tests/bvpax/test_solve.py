"""The kinds of problem and of argument that `solve` takes."""

import functools
import math

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from scipy.integrate import solve_ivp

import bvpax
from bvpax import RESULTS
from bvpax._settings import Settings
from bvpax._start import Start

GRID = np.linspace(0, 1, 1001)


def spring(t, y, args):
    """y″ = a·y + b, where b jumps at t = c, from y = ya to y = yb."""
    a, b, c, *_ = args
    return [y[1], a * y[0] + jnp.where(t < c, 0, b)]


def clamped(ya, yb, args):
    return ya[0] - args[3], yb[0] - args[4]


WRIGHT = np.array([[-1 / 6, 1], [1, -1 / 6]])
PROBLEMS = {
    "spring": (spring, clamped),
    "free spring": (spring, lambda ya, yb, _: (ya[1], yb[1])),
    "corner": (lambda t, y, _: [y[1], 1e4 * (1 - y[1] ** 2)], clamped),
    "wright": (
        lambda t, y, _: WRIGHT @ (y - jnp.sin(t)) + jnp.cos(t),
        lambda ya, yb, _: ya + yb - np.sin(200),
    ),
}


def any_of(functions):
    """One program for all the problems, which saves compiling each."""
    branches = [lambda *given, f=f: jnp.array(f(*given), float) for f in functions]
    return lambda a, b, args: jax.lax.switch(args[0], branches, a, b, args[1])


F, BC = map(any_of, zip(*PROBLEMS.values(), strict=True))


def solve(name, ts, guess, a=0, b=0, c=0, ya=0, yb=0, **options):
    args = np.int32(list(PROBLEMS).index(name)), np.array([a, b, c, ya, yb], float)
    return bvpax.solve(F, BC, ts, guess, args, **options)


solve_spring = functools.partial(solve, "spring")


def test_either_direction_and_exact_ends(line):
    sol = solve_spring(
        *line(np.sin(2.9), np.sin(0.1), 2.9, 0.1), -1, ya=np.sin(2.9), yb=np.sin(0.1)
    )
    assert (sol.ts[0], sol.ts[-1]) == (2.9, 0.1) and np.all(np.diff(sol.ts) < 0)
    np.testing.assert_allclose(sol.ys, np.c_[np.sin(sol.ts), np.cos(sol.ts)], atol=1e-9)
    assert np.isnan(sol.evaluate(np.array([0.09, 2.91]))).all()
    assert sol.unknowns is None and "successful" in str(sol)


@pytest.mark.parametrize("size", [1e-12, 1e-6, 1e6, 1e12])
def test_a_solution_of_any_size_gets_the_same_digits(size, line):
    sol = solve_spring(*line(size, 0), 1e4, ya=size)
    np.testing.assert_allclose(sol.evaluate(GRID)[:, 0] / size, np.exp(-100 * GRID), atol=1e-6)


def test_a_jump_anywhere_is_resolved(line):
    for c in np.random.default_rng(0).uniform(0, 1, 150):
        sol = solve_spring(*line(), b=50, c=c, yb=25 * (1 - c) ** 2)
        beyond = np.maximum(GRID - c, 0)
        exact = np.c_[25 * beyond**2, 50 * beyond]
        np.testing.assert_allclose(sol.evaluate(GRID), exact, rtol=1e-6, atol=1e-6)
    assert solve_spring(*line(), b=50, c=0.5).stats.nodes == 21  # on a node, it costs nothing


def test_the_error_estimate_is_generous(line):
    for a in (4.0, 400.0, 4e4):
        sol, k = solve_spring(*line(1, 0), a, ya=1, yb=np.exp(-(a**0.5))), a**0.5
        exact = np.exp(-k * GRID[:, None]) * [1, -k]
        assert np.max(np.abs(sol.evaluate(GRID) - exact) / (1 + np.abs(exact))) <= sol.error <= 1e-6


@pytest.mark.thorough
def test_the_host_makes_room_for_many_oscillations(line):
    sol = solve_spring(*line(), -(1000.0**2), yb=np.sin(1000))
    assert sol.stats.nodes > 1025
    np.testing.assert_allclose(sol.evaluate(GRID)[:, 0], np.sin(1000 * GRID), atol=1e-6)


def test_an_earlier_solution_is_a_guess_that_brings_its_mesh(line):
    cold = solve_spring(*line(1, 0), 1e8, ya=1)
    warm = solve_spring([0, 1], cold, 1e8, ya=1)
    assert (warm.stats.meshes, warm.stats.nodes) == (2, cold.stats.nodes) and cold.stats.meshes > 3
    np.testing.assert_allclose(warm.ys, cold.ys, rtol=1e-8, atol=1e-8)


def test_another_first_mesh_or_guess_does_not_compile_the_solver_again(line, compilations):
    sol = solve_spring(*line(), yb=1)
    compilations.clear()
    solve_spring(np.linspace(0, 1, 7), np.zeros((7, 2)), yb=1)
    solve_spring([0, 1], sol, yb=1)
    assert "jit(_prepared)" in compilations and "jit(_solved)" not in compilations


def test_a_long_first_mesh_gets_room_to_be_halved_and_refined():
    start = Start.checked(np.linspace(0, 1, 401), np.zeros((401, 2)), None)
    assert Settings.choose(start, bvpax.Collocation(), None, None).capacity >= 3 * 400


def test_a_limit_cycle_has_periodic_conditions_a_pytree_state_and_an_unknown_period(method):
    def f(t, y, mu, unknowns):
        slope = {"x": y["v"], "v": mu * (1 - y["x"] ** 2) * y["v"] - y["x"]}
        return jax.tree.map(lambda rate: unknowns["period"] * rate, slope)

    def bc(ya, yb, mu, unknowns):
        return jax.tree.map(jnp.subtract, ya, yb), ya["v"]

    def circle(t):
        return {"x": 2 * jnp.cos(2 * np.pi * t), "v": -2 * jnp.sin(2 * np.pi * t)}

    sol = bvpax.solve(f, bc, [0, 1], circle, 1.0, unknowns={"period": 6}, method=method)
    period, start = float(sol.unknowns["period"]), [float(sol.evaluate(0)[key]) for key in "xv"]
    orbit = solve_ivp(
        lambda t, y: [y[1], (1 - y[0] ** 2) * y[1] - y[0]],
        (0, period),
        start,
        t_eval=period * GRID,
        rtol=1e-11,
        atol=1e-11,
    ).y
    assert period > 6 and orbit[:, -1] == pytest.approx(start, abs=1e-7)
    np.testing.assert_allclose(sol.evaluate(GRID)["x"], orbit[0], atol=1e-6)


@pytest.mark.thorough
def test_many_equations_and_unknowns_in_a_matrix_state():
    """The five lowest even Mathieu functions at once."""
    modes, q = 2 * np.arange(5), 0.7

    def f(t, y, q, values):
        return jnp.stack([y[1], (2 * q * jnp.cos(2 * t) - values) * y[0]])

    def bc(ya, yb, q, values):
        return ya[1], yb[1], ya[0] - 1

    ts = np.linspace(0, np.pi / 2, 21)
    guess = np.stack([np.cos(np.outer(ts, modes)), -modes * np.sin(np.outer(ts, modes))], axis=1)
    sol = bvpax.solve(f, bc, ts, guess, q, unknowns=modes**2)
    np.testing.assert_allclose(sol.unknowns, special.mathieu_a(modes, q), atol=1e-9)
    assert sol.evaluate(np.zeros((3, 4))).shape == (3, 4, 2, 5)


def test_coupled_ends_are_stable_where_gaussian_elimination_is_not():
    """Wright's example of exponential growth under partial pivoting."""
    sol = solve("wright", np.linspace(0, 200, 401), np.zeros((401, 2)), max_nodes=1025)
    np.testing.assert_allclose(sol.ys, np.sin(sol.ts)[:, None] * [1, 1], atol=1e-8)


def test_a_corner_that_newton_cannot_reach_is_approached_through_wider_ones(line):
    def exact(t, eps=1e-4):
        return 1 + eps * (np.logaddexp((t - 0.745) / eps, (0.745 - t) / eps) - np.log(2))

    sol = solve("corner", *line(exact(0), exact(1)), ya=exact(0), yb=exact(1))
    np.testing.assert_allclose(sol.evaluate(GRID)[:, 0], exact(GRID), atol=1e-8)


@pytest.mark.thorough
def test_continuation_keeps_to_the_upper_branch_and_has_derivatives():
    def midpoints(rates):
        sols = bvpax.continuation(
            lambda t, y, rate: [y[1], -rate * jnp.exp(y[0])],
            lambda ya, yb, rate: (ya[0], yb[0]),
            [0, 1],
            lambda t: [8 * t * (1 - t), 8 - 16 * t],
            rates,
        )
        return sols.evaluate(0.5)[:, 0]

    # Bratu's solutions, by their parameter θ; those above 4.8 form the upper branch.
    theta = jnp.array([6.0, 10, 60])
    rates, rate_changes = jax.jvp(lambda x: (x / jnp.cosh(x / 4)) ** 2 / 2, (theta,), (theta,))
    values, changes = jax.jvp(midpoints, (rates,), (rate_changes,))
    np.testing.assert_allclose(values, 2 * np.log(np.cosh(theta / 4)), rtol=1e-7)
    np.testing.assert_allclose(changes, theta * np.tanh(theta / 4) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    "solver", [pytest.param(diffrax.Kvaerno5(), marks=pytest.mark.slow), diffrax.Euler()]
)
@pytest.mark.thorough
def test_shooting_takes_any_solver(solver, line):
    method = bvpax.MultipleShooting(solver)
    sol = solve_spring(*line(1, np.exp(-3)), 9, ya=1, yb=np.exp(-3), method=method, tol=1e-2)
    np.testing.assert_allclose(sol.evaluate(GRID)[:, 0], np.exp(-3 * GRID), atol=1e-2)


def test_failures_that_values_decide(line):
    ts, guess = line()
    assert solve_spring(ts.at[3].set(0), guess, throw=False).result == RESULTS.invalid_mesh
    assert solve_spring(ts, guess * np.nan, throw=False).result == RESULTS.non_finite
    with pytest.raises(bvpax.SolveError, match="not finite"):
        solve_spring(ts, guess, yb=math.inf)


def test_conditions_that_leave_a_constant_free_are_singular(line):
    for load in (0.0, 1.0):  # many solutions, and none
        sol = solve("free spring", *line(), b=load, throw=False)
        assert sol.result == RESULTS.singular


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"guess": np.zeros((2, 11))}, "Transpose it"),
        ({"guess": np.zeros((11, 2), complex)}, "real and imaginary"),
        ({"ts": [0.0]}, "both ends"),
        ({"f": lambda t, y, _: y[0]}, "shapes of y"),
        ({"f": lambda t, y, _: 1j * y}, "complex"),
        ({"bc": lambda ya, yb, _: ya[0]}, "1 conditions, but there must be 2"),
        ({"tol": 0}, "between 0 and 1"),
        ({"max_nodes": 2}, "at least 3"),
        ({"max_nodes": 10**12}, "Lower max_nodes"),
        ({"method": "shooting"}, "MultipleShooting()"),
    ],
)
def test_bad_arguments_name_the_cause(change, message, line):
    ts, guess = line()
    arguments = {"f": spring, "bc": clamped, "ts": ts, "guess": guess, "args": jnp.zeros(5)}
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        bvpax.solve(**arguments | change)
