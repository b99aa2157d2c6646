"""The parts of the direct method."""

import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics._discrete.passes import Path, evaluate
from geodesics._discrete.schemes import Gauss, RungeKutta4
from geodesics_bench.problems import tanh_task
from solvekit import Mesh, kernel

PROBLEM = geo.Problem(*tanh_task(3, 5), 2.0, 0.1, activation="tanh")
point = kernel(lambda scheme, path: evaluate(PROBLEM, scheme, path))


def random_path(count, degree, seed=0):
    coefficients = 0.4 * np.random.default_rng(seed).standard_normal((32, degree + 1, 3, 4))
    return Path.from_coefficients(Mesh.uniform(count, 32, float), jnp.asarray(coefficients))


@pytest.mark.parametrize(("scheme", "count"), [(RungeKutta4(), 16), (Gauss(1), 8), (Gauss(2), 8)])
def test_halving_the_mesh_gains_the_stated_order(scheme, count, scipy_check):
    whole = random_path(1, 1)
    exact = scipy_check(PROBLEM, whole.weights(PROBLEM.depth), "tanh", 1e-13).objective

    def error(count):
        path = whole.onto(Mesh.uniform(count, 32, float), scheme.degree)
        return abs(0.2 * point(scheme, path).value - exact)

    assert np.log2(error(count) / error(2 * count)) == pytest.approx(scheme.order, abs=0.3)


@pytest.mark.parametrize("scheme", [RungeKutta4(), Gauss(5)])
def test_the_adjoint_is_the_exact_gradient(scheme):
    path, step = random_path(5, scheme.degree), 1e-5 * random_path(5, scheme.degree, 1).variables
    above, below = (point(scheme, Path(path.mesh, path.variables + s)).value for s in (step, -step))
    slope = jnp.vdot(point(scheme, path).gradient, step)
    assert slope == pytest.approx(float((above - below) / 2), rel=1e-7)


def test_a_step_too_long_for_the_sweeps_gives_nan():
    path = random_path(1, 5)
    assert np.isnan(point(Gauss(5), Path(path.mesh, 100 * path.variables)).value)
