"""Derivatives through a solve."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics._search.derivative import with_derivatives
from geodesics_bench.problems import linear_optimum, linear_task, tanh_task

pytestmark = pytest.mark.thorough

INPUTS, TARGETS = tanh_task(2, 4)
ARGUMENTS = [jnp.asarray(value, jnp.float64) for value in (4.0, 0.01, INPUTS, TARGETS)]


def problem_at(depth, decay=0.01, inputs=INPUTS, targets=TARGETS):
    return geo.Problem(inputs, targets, depth, decay, activation=geo.Softplus(4))


def quantities(geodesic):
    along = geodesic.A(0.37)[1, 0], geodesic.B(0.6)[2, 1], geodesic.W(0.37)[0, 2]
    return jnp.stack(
        [geodesic.objective, geodesic.hamiltonian, *along, geodesic.model(np.ones(2))[0]]
    )


@pytest.fixture(scope="module")
def differentiated():
    @eqx.filter_jit
    def jacobian(arguments):
        return jax.jacrev(lambda x: quantities(geo.solve(problem_at(*x))))(arguments)

    return jacobian


def test_the_objective_has_the_sensitivities_of_the_theory(differentiated, solved, scipy_check):
    scipy = scipy_check(solved.problem, solved.weights, "softplus4")
    error = np.mean(np.sum((scipy.A(1) - TARGETS) ** 2, axis=1))
    expected = [
        -0.01 * scipy.hamiltonian / 4,
        (scipy.objective - error) / 0.01,
        -0.01 * scipy.B(0),
        0.01 * scipy.B(1),
    ]
    for rows, sensitivity in zip(differentiated(ARGUMENTS), expected, strict=True):
        np.testing.assert_allclose(rows[0], sensitivity, rtol=1e-5)


@pytest.mark.parametrize("k", range(4), ids=["depth", "decay", "inputs", "targets"])
def test_every_result_matches_finite_differences(k, differentiated):
    rows = differentiated(ARGUMENTS)[k]
    step = 1e-3 * ARGUMENTS[k] * np.random.default_rng(k).uniform(0.5, 1, rows.shape[1:])
    above, below = (
        quantities(geo.solve(problem_at(*ARGUMENTS[:k], moved, *ARGUMENTS[k + 1 :]), tol=1e-9))
        for moved in (ARGUMENTS[k] + step, ARGUMENTS[k] - step)
    )
    np.testing.assert_allclose(np.tensordot(rows, step, step.ndim), (above - below) / 2, rtol=1e-4)


def test_a_traced_failure_raises(differentiated):
    with pytest.raises(eqx.EquinoxRuntimeError, match="weight_decay positive"):
        differentiated([-ARGUMENTS[0], *ARGUMENTS[1:]])


@pytest.mark.slow
def test_forward_mode_and_second_derivatives_have_the_linear_closed_form():
    gains = (2, 1, 0.5, 0)

    def problem(depth):
        return geo.Problem(*linear_task(gains, 8), depth, 0.01, activation="identity", bias=False)

    found = geo.solve(problem(8.0))

    def results(depth):
        geodesic = with_derivatives(problem(depth), lambda _: found)
        return geodesic.objective, -2 * geodesic.hamiltonian / depth

    above, here, below = (np.array(linear_optimum(gains, 8 + h, 0.01)) for h in (0.01, 0, -0.01))
    np.testing.assert_allclose(jax.jit(jax.jacfwd(results))(8.0), (above - below) / 0.02, rtol=1e-5)
    second = jax.jit(jax.hessian(lambda depth: results(depth)[0]))(8.0)
    assert second == pytest.approx((above - 2 * here + below)[0] / 1e-4, rel=1e-4)


def test_without_a_certificate_only_the_objective_has_derivatives(solved):
    rough = geo.solve(solved.problem, method=geo.Direct(effort=1e-3))
    assert rough.outcome == "approximate"

    def results(depth):
        geodesic = with_derivatives(problem_at(depth), lambda _: rough)
        return jnp.stack([geodesic.objective, geodesic.hamiltonian, geodesic.A(0.5).sum()])

    gradients = jax.jit(jax.jacrev(results))(4.0)
    assert gradients[0] == pytest.approx(float(-0.01 * rough.hamiltonian / 4))
    assert np.isnan(gradients[1:]).all()


def test_the_derivative_in_p_is_the_hamiltonian_field(solved):
    rates = [jax.jacrev(path)(0.41) for path in (solved.A, solved.B)]
    field = solved.problem.field(solved.A(0.41), solved.B(0.41))
    np.testing.assert_allclose(rates, field, atol=1e-4)
