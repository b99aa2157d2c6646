"""Other losses, activations, sizes and precisions, each against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics_bench.problems import tanh_task

pytestmark = pytest.mark.thorough


def test_cross_entropy_with_more_classes_than_inputs(scipy_check):
    inputs = np.random.default_rng(0).standard_normal((12, 2))
    labels = np.digitize(inputs[:, 0] + inputs[:, 1] / 2, [-0.6, 0.2])
    geodesic = geo.solve(geo.Problem(inputs, labels, activation="tanh", loss="cross_entropy"))
    scipy = scipy_check(geodesic.problem, geodesic.weights, "tanh")
    assert geodesic.certified and scipy.stationarity <= 1e-6
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-9)
    assert jax.vmap(geodesic.model)(inputs).argmax(axis=1).tolist() == labels.tolist()


def test_an_own_activation_with_extra_width_is_solved_and_reloaded(scipy_check, tmp_path):
    inputs, targets = tanh_task(3, 6)
    problem = geo.Problem(inputs, targets[:, 0], 3, 0.02, width=4, activation=jnp.sin)
    geodesic = geo.solve(problem)
    scipy = scipy_check(problem, geodesic.weights, "sin")
    assert geodesic.certified and scipy.stationarity <= 1e-6
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-9)

    geodesic.save(tmp_path / "run.nc")
    loaded = geo.load(tmp_path / "run.nc", activation=lambda z: jnp.sin(z))
    np.testing.assert_allclose(loaded.model(inputs[0]), scipy.A(1)[0, :1], atol=1e-8)
    with pytest.raises(ValueError, match=r"sin.*activation=function"):
        geo.load(tmp_path / "run.nc")
    with pytest.raises(ValueError, match="differs from sin"):
        geo.load(tmp_path / "run.nc", activation=jnp.tanh)


def float32_problem(decay):
    data = (array.astype(np.float32) for array in tanh_task(2, 4))
    return geo.Problem(*data, 8, decay, activation=geo.Softplus(4))


def test_float32_stays_float32_and_is_certified(scipy_check):
    geodesic = geo.solve(float32_problem(0.01))
    leaves = [*jax.tree.leaves(geodesic), geodesic.A(0.5), geodesic.B(0.5), geodesic.W(0.5)]
    assert {leaf.dtype.name for leaf in leaves} == {"float32", "int32", "bool"}
    assert geodesic.certified and "float32" in str(geodesic)
    assert geodesic.objective == pytest.approx(0.05471120, rel=1e-4)
    scipy = scipy_check(geodesic.problem, geodesic.weights, "softplus4")
    assert max(scipy.stationarity, scipy.drift) <= 1e-2


@pytest.mark.parametrize(("decay", "tol"), [(1e-7, None), (0.01, 1e-5)])
def test_the_floor_of_float32_is_given_as_precision(decay, tol):
    geodesic = geo.solve(float32_problem(decay), tol=tol)
    assert str(geodesic.outcome) == "approximate (precision)"


def test_an_activation_that_is_nowhere_finite_fails():
    problem = geo.Problem(*tanh_task(2, 4), 2, activation=lambda z: jnp.log(-1 - z**2))
    with pytest.raises(geo.SolveError, match="activation is finite"):
        geo.solve(problem)
    geodesic = geo.solve(problem, throw=False)
    assert geodesic.outcome == "failed" and not geodesic.certified and np.isnan(geodesic.objective)


@pytest.mark.slow
def test_the_host_enlarges_a_full_mesh(monkeypatch):
    monkeypatch.setattr("geodesics._search.plan._USUAL_CAPACITY", 32)
    problem = geo.Problem(*tanh_task(2, 4), 8, 0.01, activation=geo.Softplus(12))
    geodesic = geo.solve(problem, tol=1e-9)
    assert geodesic.certified and len(geodesic.weights.lengths) > 32
