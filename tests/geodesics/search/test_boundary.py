"""The methods that solve for A and B together, and the Hamiltonian flow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

import geodesics as geo
from geodesics_bench.problems import SOFTPLUS_REFERENCES, tanh_task

pytestmark = pytest.mark.thorough

METHODS = [geo.Collocation(), geo.MultipleShooting()]


def named(method):
    return type(method).__name__


@pytest.mark.parametrize("method", METHODS, ids=named)
@pytest.mark.parametrize("depth", [1, 4, 8])
@pytest.mark.parametrize("size", [(2, 4), pytest.param((4, 8), marks=pytest.mark.slow)])
def test_all_methods_agree_and_these_conserve_h(size, depth, method, softplus_problem, scipy_check):
    problem = softplus_problem(depth, width=size[0], samples=size[1])
    geodesic = geo.solve(problem, method=method)
    assert geodesic.certified and geodesic.certificate.drift < 1e-8
    assert geodesic.objective == pytest.approx(float(geo.solve(problem).objective), rel=1e-8)
    assert geodesic.objective == pytest.approx(SOFTPLUS_REFERENCES[*size, depth][0], rel=1e-6)
    scipy = scipy_check(problem, geodesic.weights, "softplus4", tol=1e-13)
    assert max(scipy.drift, scipy.stationarity) < 1e-8


def test_a_given_start_is_refined_to_a_tighter_tolerance(solved, tmp_path):
    geodesic = geo.solve(solved.problem, method=geo.Collocation(), init=solved, tol=1e-9)
    assert geodesic.certified and geodesic.certificate.worst <= 1e-9
    geodesic.save(tmp_path / "run.nc")
    np.testing.assert_array_equal(geo.load(tmp_path / "run.nc").W(0.3), geodesic.W(0.3))


@pytest.mark.slow
def test_a_batch_is_refined_inside_a_trace(softplus_problem):
    def solve(depth):
        return geo.solve(softplus_problem(depth), method=geo.Collocation(), throw=False)

    batch = jax.jit(jax.vmap(solve))(jnp.array([4.0, -1.0]))
    assert batch.outcome.reason.tolist() == ["certified", "invalid"]
    assert batch.certificate.drift[0] < 1e-8


@pytest.mark.parametrize("method", METHODS, ids=named)
def test_relu_and_large_problems_are_refused_with_the_method_to_use(method, softplus_problem):
    with pytest.raises(ValueError, match=r"smooth activation.*Use Direct\(\)"):
        geo.solve(geo.Problem(*tanh_task(2, 4)), method=method)
    with pytest.raises(ValueError, match=r"up to 96.*has 256\. Use Direct\(\)"):
        geo.solve(softplus_problem(width=8, samples=32), method=method)


def test_the_linear_flow_is_two_exponentials():
    X, B = np.random.default_rng(0).standard_normal((2, 5, 3)) * [[[1]], [[0.2]]]
    problem = geo.Problem(X, X, depth=2.0, activation="identity", bias=False)
    W, depths = 2 * B.T @ X, [0.7, 0.0, 1.5, 1.0]
    As, Bs = geo.flow(problem, X, B, depths)
    for p, A, momentum in zip(depths, As, Bs, strict=True):
        exact = expm(p * (W - W.T)) @ expm(p * (W.T - 2 * np.eye(3))) @ X.T
        np.testing.assert_allclose(A, exact.T, atol=1e-10)
        assert problem.hamiltonian(A, momentum) == pytest.approx(float(problem.hamiltonian(X, B)))
    # Without momentum the state only leaks.
    gradient = jax.grad(lambda X: geo.flow(problem, X, 0 * B)[0].sum())(X)
    np.testing.assert_allclose(gradient, np.exp(-2), rtol=1e-9)
    with pytest.raises(ValueError, match=r"shape \(samples, 3\)"):
        geo.flow(problem, X.T, B.T)


def test_the_flow_from_a_geodesics_start_follows_it_and_a_wild_one_says_so(solved):
    A, B = geo.flow(solved.problem, solved.A(0.0), solved.B(0.0), 0.5)
    np.testing.assert_allclose((A, B), (solved.A(0.5), solved.B(0.5)), atol=1e-4)
    with pytest.raises(geo.SolveError, match="blew up"):
        geo.flow(solved.problem, 1e3 * solved.A(0.0), 1e3 * solved.A(0.0), 0.5)
