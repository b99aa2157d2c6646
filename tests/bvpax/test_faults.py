"""Ways in which other boundary-value solvers have gone wrong, each with the right behaviour."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import bvpax
from bvpax import RESULTS

pytestmark = pytest.mark.thorough

GRID = np.linspace(0, 1, 1001)


def assert_within_tolerance(computed, exact, tol=1e-6):
    np.testing.assert_allclose(computed, exact, rtol=tol, atol=tol)


def values_at(left, right):
    return lambda ya, yb, _: jnp.array([ya[0] - left, yb[0] - right])


def test_a_nonlinear_condition_must_converge_too(line, method):
    def bc(ya, yb, c):
        return ya[0], yb[1] + jnp.sinh(10 * yb[0]) - c

    def f(t, y, _):
        return [y[1], 0.0]

    for sign in (1, -1):
        sol = bvpax.solve(f, bc, *line(), sign * 50.0, method=method)
        assert_within_tolerance(sol.evaluate(GRID)[:, 0], sign * 0.4596037452 * GRID, 1e-9)


def test_tiny_newton_steps_are_no_success_while_a_condition_is_unmet(line):
    def bc(ya, yb, _):
        return ya[0], jnp.sqrt(1 + (1e12 * yb[0] + 1) ** 2)

    assert not bvpax.solve(lambda t, y, _: [y[1], 0.0], bc, *line(), throw=False).success


def test_an_unknown_frequency_keeps_to_the_mode_of_the_guess(method):
    ts = jnp.linspace(0, 1, 11)
    guess = jnp.stack([jnp.sin(np.pi * ts) / np.pi, jnp.cos(np.pi * ts)], axis=1)

    def f(t, y, _, omega):
        return [y[1], -(omega**2) * y[0]]

    def bc(ya, yb, _, omega):
        return ya[0], yb[0], ya[1] - 1

    for omega in (np.pi - 0.3, 1.0, 0.3):
        sol = bvpax.solve(f, bc, ts, guess, unknowns=omega, method=method)
        assert sol.unknowns == pytest.approx(np.pi, abs=1e-7)


def test_a_singular_term_at_an_end_needs_no_help(line, method):
    def centre(radius):
        sol = bvpax.solve(
            lambda t, y, _: [y[1], -1 - y[1] / t],
            lambda ya, yb, _: (ya[1], yb[0] - 200),
            *line(b=radius),
            method=method,
        )
        return sol.evaluate(0.0)[0], sol.evaluate(0.2 * GRID)[:, 0]

    (value, profile), (slope, _) = jax.jvp(centre, (0.2,), (1.0,))
    assert (value, slope) == pytest.approx((200.01, 0.1), abs=1e-7)
    np.testing.assert_allclose(profile, 200 + 0.01 * (1 - GRID**2), atol=1e-7)


def test_resonance_is_flagged_and_has_no_gradient(method):
    ts = jnp.linspace(0, 2 * np.pi, 11)

    @jax.jit
    def solve(end, omega, amplitude):
        def slope_at_zero(end):
            sol = bvpax.solve(
                lambda t, y, _: [y[1], -(omega**2) * y[0]],
                values_at(0, end),
                ts,
                amplitude * jnp.stack([jnp.sin(ts), jnp.cos(ts)], axis=1),
                method=method,
                throw=False,
            )
            return sol.evaluate(0.0)[1], sol

        return jax.grad(slope_at_zero, has_aux=True)(end)

    # From zero at a high frequency, every mesh gives y = 0 exactly, and so shows no error.
    for case in [(0.0, 1.0, 1.0), (1.0, 1.0, 1.0), (0.0, 1.0, 0.0), (0.0, 9.0, 0.0)]:
        gradient, sol = solve(*case)
        assert sol.result == RESULTS.singular, case
        assert np.isnan(gradient)
        assert sol.ts[-1] == 2 * np.pi
    gradient, sol = solve(1.0, 1.25, 1.0)
    assert sol.success and gradient == pytest.approx(1.25)


def test_running_out_of_nodes_names_the_limit(line, method):
    arguments = lambda t, y, _: [y[1], -1000 * y[1]], values_at(0, 1), *line(0, 1)
    capped = bvpax.solve(*arguments, max_nodes=16, method=method, throw=False)
    assert capped.result == RESULTS.node_limit and not capped.success and len(capped.ts) <= 16
    with pytest.raises(bvpax.SolveError, match="Raise max_nodes"):
        bvpax.solve(*arguments, max_nodes=16, method=method)
    ts = GRID**4
    computed = bvpax.solve(*arguments, method=method).evaluate(ts)[:, 0]
    assert_within_tolerance(computed, np.expm1(-1000 * ts) / np.expm1(-1000))


def test_growing_modes_spoil_neither_values_nor_gradients(line, method):
    def slope_at_zero(k):
        sol = bvpax.solve(
            lambda t, y, k: [y[1], k**2 * y[0]], values_at(1, 1), *line(1, 1), k, method=method
        )
        return sol.evaluate(0.0)[1]

    k = jnp.array([1.0, 5, 50])
    value, reverse = jax.jit(jax.vmap(jax.value_and_grad(slope_at_zero)))(k)
    forward = jax.jit(jax.vmap(jax.jacfwd(slope_at_zero)))(k)
    np.testing.assert_allclose(value, -k * np.tanh(k / 2), rtol=1e-7)
    np.testing.assert_allclose(reverse, -np.tanh(k / 2) - k / 2 / np.cosh(k / 2) ** 2, rtol=1e-7)
    np.testing.assert_allclose(forward, reverse, rtol=1e-10)


def test_nan_in_a_trial_or_another_member_spoils_nothing(method):
    def final(k):
        sol = bvpax.solve(
            lambda t, y, k: -k * jnp.sqrt(y),
            lambda ya, yb, k: ya - 1,
            [0, 1.9],
            jnp.ones(2),
            k,
            method=method,
            throw=False,
        )
        return sol.evaluate(1.9)

    for run, k in [(lambda g: g, 1.0), (jax.vmap, jnp.array([1.0, 2.0]))]:
        value, gradient = jax.jit(run(jax.value_and_grad(final)))(k)
        assert np.ravel(value)[0] == pytest.approx(0.0025, abs=1e-8)
        assert np.ravel(gradient)[0] == pytest.approx(-0.095, abs=1e-7)


def test_a_tolerance_beyond_the_dtype_is_refused_at_once(line):
    arguments = lambda t, y, _: y[::-1], values_at(1, 0), *line(1, 0, dtype=jnp.float32)
    sol = bvpax.solve(*arguments, tol=1e-10, throw=False)
    assert sol.result == RESULTS.precision and sol.stats.iterations == 0
    with pytest.raises(bvpax.SolveError, match="JAX_ENABLE_X64=1"):
        bvpax.solve(*arguments, tol=1e-10)
    computed = bvpax.solve(*arguments, tol=1e-5).evaluate(GRID)
    assert computed.dtype == jnp.float32
    assert_within_tolerance(computed[:, 0], np.sinh(1 - GRID) / np.sinh(1), 1e-5)


def test_robertsons_kinetics_need_float64_for_a_tight_tolerance():
    def f(t, y, _):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-slow, slow - fast, fast]

    def solve(dtype):
        start = jnp.array([1, 0, 0], dtype)
        guess = jnp.tile(start, (2, 1))
        return bvpax.solve(f, lambda ya, yb, _: ya - start, [0, 100], guess, tol=1e-8, throw=False)

    assert solve(jnp.float32).result == RESULTS.precision
    sol = solve(jnp.float64)
    assert sol.success and sol.evaluate(100)[0] == pytest.approx(0.617235, abs=1e-6)


def test_no_solution_and_nan_fail_alone_and_quietly(line, method):
    def solve(rate):
        return bvpax.solve(
            lambda t, y, rate: [y[1], -rate * jnp.exp(y[0])],
            values_at(0, 0),
            *line(),
            rate,
            method=method,
            throw=False,
        )

    batch = jax.vmap(solve)(jnp.array([1, 4, np.nan, 3.5139]))
    assert batch.success.tolist() == [True, False, False, False]
    assert (batch.result == RESULTS.no_convergence)[1]
    assert (batch.result == RESULTS.non_finite)[2] and batch.stats.iterations[2] == 1
    assert batch.evaluate(0.5)[0, 0] == pytest.approx(0.1405392, abs=1e-7)
    assert "1 successful" in str(batch) and "1 non_finite" in str(batch)


def test_a_kink_ends_the_refinement_and_the_gradient_is_right(line, method):
    def solve(k):
        def f(t, y, k):
            return [y[1], k**2 * jax.nn.relu(y[0])]

        return bvpax.solve(f, values_at(-1, 1), *line(-1, 1), k, method=method)

    # Many values of k, so that the kink also falls between a node and the first point after it.
    ks = np.append(5, np.linspace(1, 12, 60))
    cs = np.array([brentq(lambda c, k=k: np.sinh(k * (1 - c)) - k * c, 0, 1) for k in ks])
    cosh = np.cosh(ks * (1 - cs))
    exact = -((1 - cs) * cosh - cs) / (ks * (cosh + 1)) / cs**2
    assert (1 / cs[0], exact[0]) == pytest.approx((1.593062158, -0.0707545), abs=1e-7)

    plain = jax.jit(solve)
    both = jax.jit(jax.grad(lambda k: solve(k).evaluate(0.0)[1]))
    for k, c, gradient in zip(ks, cs, exact, strict=True):
        sol = plain(k)
        slope = np.where(c > GRID, 1, np.cosh(k * (GRID - c))) / c
        assert_within_tolerance(sol.evaluate(GRID)[:, 1], slope)
        assert sol.stats.nodes < 100
        assert both(k) == pytest.approx(gradient, abs=1e-6)
