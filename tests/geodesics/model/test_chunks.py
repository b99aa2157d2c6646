"""Taking the samples in chunks changes nothing but rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics._discrete.passes import Passes, Path, evaluate
from geodesics._discrete.schemes import RungeKutta4
from geodesics._model import chunks
from geodesics_bench.problems import tanh_task
from solvekit import Mesh

RNG = np.random.default_rng(0)
SAMPLES = 43  # a prime, so that no other test has compiled these shapes with whole problems
WEIGHTS = RNG.uniform(0.5, 2, SAMPLES) * (np.arange(SAMPLES) // 11 != 1)  # one chunk has none
PROBLEM = geo.Problem(*tanh_task(3, SAMPLES), 2.0, 0.05, activation="tanh", sample_weights=WEIGHTS)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for name, value in (
        ("PROCESSOR_ENTRIES", 1),
        ("ACCELERATOR_ENTRIES", 1),
        ("FEWEST_SAMPLES", 11),
    ):
        monkeypatch.setattr(chunks, f"_{name}", value)
    monkeypatch.setattr(chunks, "_SUBSAMPLE_SIZE", 20)
    monkeypatch.setattr(chunks, "_SUBSAMPLE_PER_NEURON", 1)
    assert chunks.chunk_size(PROBLEM) == 11


def test_the_gradient_is_that_of_all_samples_at_once():
    path = Path(Mesh.uniform(5, 5, float), jnp.asarray(0.2 * RNG.standard_normal((5, 2, 3, 4))))
    whole, point = Passes(PROBLEM, RungeKutta4(), path), evaluate(PROBLEM, RungeKutta4(), path)
    assert 0.1 * point.value == pytest.approx(float(whole.objective), rel=1e-13)
    np.testing.assert_allclose(point.gradient, whole.gradient(), rtol=1e-10)


@pytest.mark.thorough
def test_a_solve_in_chunks_passes_scipys_check_and_has_every_samples_path(scipy_check):
    geodesic = geo.solve(PROBLEM, method=geo.Direct(restarts=0))
    checked = scipy_check(PROBLEM, geodesic.weights, "tanh")
    assert geodesic.certified and checked.stationarity < 1e-6
    assert geodesic.objective == pytest.approx(checked.objective, rel=1e-9)
    A, B = geodesic.A(0.4), geodesic.B(0.4)
    pull = B.T @ np.column_stack([np.tanh(A), np.ones(SAMPLES)])
    np.testing.assert_allclose(geodesic.W(0.4), 2 * pull, atol=1e-5)
    assert np.all(B[WEIGHTS == 0] == 0)


def test_a_finite_networks_certificate_is_the_gradient_of_all_samples():
    network = geo.FiniteLeakyResNet.init(3, 3, 2.0, 5, key=jax.random.key(0), activation="tanh")

    def objective(network):
        errors = jnp.sum((jax.vmap(network)(PROBLEM.inputs) - PROBLEM.targets) ** 2, axis=1)
        return WEIGHTS @ errors / WEIGHTS.sum() + 0.05 * network.penalty()

    value, gradient = jax.value_and_grad(objective)(network)
    stationarity = (
        5 * 2 / 0.05 * jnp.linalg.norm(gradient.weights) / jnp.linalg.norm(network.weights)
    )
    geodesic = geo.certify(PROBLEM, network)
    assert geodesic.objective == pytest.approx(float(value), rel=1e-12)
    assert geodesic.certificate.stationarity == pytest.approx(float(stationarity), rel=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("finite", [True, False])
def test_momenta_are_fitted_as_with_all_samples_at_once(finite, monkeypatch):
    kind = geo.FiniteLeakyResNet if finite else geo.LeakyResNet
    network = kind.init(3, 3, 2.0, *[5] * finite, key=jax.random.key(0), activation="tanh")
    chunked = geo.certify(PROBLEM, network)
    monkeypatch.undo()
    kept = WEIGHTS > 0  # other shapes, and so other programs
    some = PROBLEM.with_samples(PROBLEM.inputs[kept], PROBLEM.targets[kept], WEIGHTS[kept])
    whole = geo.certify(some, network)
    assert whole.certificate.shifted_stationarity < whole.certificate.stationarity / 10
    assert chunked.certificate.shift == pytest.approx(float(whole.certificate.shift), rel=1e-4)
    np.testing.assert_allclose(chunked.B(0.4)[kept], whole.B(0.4), atol=1e-4)
    assert not chunked.B(0.4)[~kept].any()


def test_a_survey_draws_samples_in_proportion_to_their_weights():
    weights = np.zeros(SAMPLES)
    weights[[3, 40]] = 1, 3
    index = np.arange(SAMPLES, dtype=float)
    drawn = chunks.subsample(geo.Problem(index, -index, sample_weights=weights))
    assert drawn.inputs.ravel().tolist() == [3] * 5 + [40] * 15
    np.testing.assert_array_equal(drawn.targets, -drawn.inputs)
