"""Fitted momenta, and what is said of H with them."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy.linalg import expm
from scipy.special import softmax

import geodesics as geo
from geodesics._cli.output import print_result
from geodesics._result.momenta import refitted
from geodesics._search.derivative import with_derivatives
from geodesics_bench.problems import linear_task, tanh_task
from solvekit import replace


def spoiled(geodesic, size, seed=0):
    weights = geodesic.weights
    noise = np.random.default_rng(seed).standard_normal(weights.coefficients.shape)
    return replace(weights, coefficients=weights.coefficients + size * noise)


@pytest.fixture(scope="module")
def rough(solved):
    return geo.certify(solved.problem, spoiled(solved, 3e-3))


@pytest.fixture(scope="module")
def hopeless(solved):
    return geo.certify(solved.problem, 4 * np.eye(2, 3))


@pytest.fixture(scope="module")
def relu():
    return geo.solve(geo.Problem(*tanh_task(2, 4), 4, 0.01))


def test_a_certified_path_is_not_fitted_and_would_not_change(solved):
    certificate = solved.certificate
    assert certificate.shift == 0 and certificate.shifted_stationarity == certificate.stationarity
    unproven = replace(certificate, shifted_stationarity=jnp.asarray(jnp.inf))  # so that it is kept
    again = refitted(replace(solved, certificate=unproven))
    assert 0 < again.certificate.shift < 1e-6 and again.certificate.shifted_stationarity < 1e-6
    assert again.hamiltonian == pytest.approx(float(solved.hamiltonian), rel=1e-6)
    np.testing.assert_allclose(again.B(0.3), solved.B(0.3), atol=1e-6 * abs(solved.B(0.3)).max())


@pytest.mark.parametrize("size", [1e-5, 1e-3, 1e-2])
def test_the_fit_recovers_h_from_noise_in_the_weights(size, solved, scipy_check):
    plain, fitted = [], []
    for seed in range(3):
        weights = spoiled(solved, size, seed)
        plain.append(scipy_check(solved.problem, weights, "softplus4").mean_hamiltonian)
        fitted.append(geo.certify(solved.problem, weights).hamiltonian)
    errors = np.linalg.norm(np.array([plain, fitted]) - solved.hamiltonian, axis=1)
    assert errors[1] < errors[0] / 10


def shifted_problem(geodesic):
    """With the targets of which the result's B(1) is the exact momentum, and their shift."""
    problem = geodesic.problem
    size, shares = problem.targets.shape[1], np.asarray(problem.shares)[:, None]
    A, B = np.asarray(geodesic.A(1.0))[:, :size], np.asarray(geodesic.B(1.0))[:, :size]
    errors = float(problem.weight_decay) * B / np.where(shares > 0, shares, 1)
    targets = A + errors / 2 if problem.loss == "mse" else softmax(A, axis=1) + errors
    shift, norm = (
        np.sum(shares * Y**2) ** 0.5 for Y in (targets - problem.targets, problem.targets)
    )
    return replace(problem, targets=targets), shift / norm


def assert_scipy_agrees(geodesic, scipy_check):
    certificate, (problem, shift) = geodesic.certificate, shifted_problem(geodesic)
    plain = scipy_check(geodesic.problem, geodesic.weights, "softplus4")
    assert certificate.stationarity == pytest.approx(plain.stationarity, rel=1e-2)
    truth = scipy_check(problem, geodesic.weights, "softplus4")
    assert truth.stationarity < plain.stationarity / 3
    assert (
        0.999 * truth.stationarity <= certificate.shifted_stationarity < 1.05 * truth.stationarity
    )
    assert 0.999 * shift <= certificate.shift < 1.05 * shift
    assert geodesic.hamiltonian == pytest.approx(truth.mean_hamiltonian, rel=1e-4)
    np.testing.assert_allclose(geodesic.B(0.3), truth.B(0.3), atol=1e-4 * abs(truth.B(0.3)).max())


def test_the_path_is_as_stationary_for_the_shifted_targets_as_it_says(rough, scipy_check):
    assert rough.resolved and rough.outcome.reason == "not stationary"
    assert_scipy_agrees(rough, scipy_check)


@pytest.mark.thorough
def test_the_same_with_classes_and_sample_weights(scipy_check):
    inputs, targets = tanh_task(2, 7)
    labels, weights = (
        np.digitize(targets[:, 0], np.quantile(targets[:, 0], [0.3, 0.7])),
        np.arange(7),
    )
    problem = geo.Problem(
        inputs, labels, 2, activation=geo.Softplus(4), loss="cross_entropy", sample_weights=weights
    )
    exact = geo.solve(problem, method=geo.Direct(restarts=0), tol=1e-4)
    geodesic = geo.certify(problem, spoiled(exact, 1e-2))
    assert_scipy_agrees(geodesic, scipy_check)
    assert not geodesic.B(0.3)[0].any()


def least_squares(problem, final, pulls, weights):
    """The B(1) that minimises ‖U − B Aᵀ‖² + (B − B₁)ᵀ Q⁻¹ (B − B₁), with `pulls` linear in B."""
    shape, (depth, decay) = final.shape, (float(problem.depth), float(problem.weight_decay))
    matrix = np.array([pulls(unit.reshape(shape)).ravel() for unit in np.eye(final.size)]).T
    plain = 2 * (np.asarray(problem.targets).T - final) / (decay * shape[1])
    softness = (decay * shape[1] / (2 * depth)) ** 0.5
    system = np.vstack([matrix, softness * np.eye(final.size)])
    right = np.concatenate([weights.ravel(), softness * plain.ravel()])
    return np.linalg.lstsq(system, right)[0].reshape(shape), plain


LINEAR = geo.Problem(*linear_task((2, 1, 0.5), 8), 3, 0.01, activation="identity", bias=False)


def test_linear_layers_get_the_dense_least_squares_solution():
    X, rng = np.asarray(LINEAR.inputs).T, np.random.default_rng(0)
    U = np.eye(3) + 0.2 * rng.standard_normal((5, 3, 3))
    layers = 0.4 * np.eye(3) + 0.6 * U
    states = [np.linalg.multi_dot([np.eye(3), *layers[:n][::-1], X]) for n in range(6)]

    def pulls(B):
        momenta = [np.linalg.multi_dot([np.eye(3), *layers[n + 1 :].mT, B]) for n in range(5)]
        return np.array(momenta) @ np.array(states[:-1]).mT / 5**0.5

    expected, plain = least_squares(LINEAR, states[-1], pulls, U / 5**0.5)
    network = geo.FiniteLeakyResNet(jnp.asarray(3 * U), jnp.ones(5), 3.0, "identity", 3, 3)
    assert np.linalg.norm(plain) > 10 * np.linalg.norm(expected)
    np.testing.assert_allclose(geo.certify(LINEAR, network).B(1.0).T, expected, atol=1e-6)


def test_a_continuous_linear_network_gets_it_too():
    X, rng = np.asarray(LINEAR.inputs).T, np.random.default_rng(0)
    U, (points, shares) = (
        np.eye(3) + 0.2 * rng.standard_normal((3, 3)),
        np.polynomial.legendre.leggauss(20),
    )
    flows = np.array([expm(1.5 * (1 + x) * (U - np.eye(3))) for x in points])
    roots = np.sqrt(shares / 2)[:, None, None]

    def pulls(B):
        return roots * (flows[::-1].mT @ B) @ (flows @ X).mT

    expected, _ = least_squares(LINEAR, expm(3 * (U - np.eye(3))) @ X, pulls, roots * U)
    found = geo.certify(LINEAR, np.array([3 * U] * 64)).B(1.0).T
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


def test_the_derivatives_of_j_use_the_fitted_momenta(rough, solved):
    def gradient(geodesic):
        return eqx.filter_jit(eqx.filter_grad(objective))(geodesic.problem, geodesic)

    def objective(problem, geodesic):
        return with_derivatives(problem, lambda _: geodesic).objective

    found, exact = gradient(rough), gradient(solved)
    assert found.depth == pytest.approx(float(-0.01 * rough.hamiltonian / 4))
    np.testing.assert_allclose(found.inputs, -0.01 * rough.B(0.0), rtol=1e-9)
    np.testing.assert_allclose(found.targets, 0.01 * rough.B(1.0), rtol=1e-9)
    for name in ("depth", "weight_decay", "inputs", "targets", "sample_weights"):
        ours, truth = getattr(found, name), getattr(exact, name)
        assert np.linalg.norm(ours - truth) < 0.01 * np.linalg.norm(truth)


def test_everything_has_the_same_momenta_and_the_same_kink(relu, tmp_path):
    certificate, along = relu.certificate, geo.diagnose(relu)
    assert (
        0 < certificate.shift < 0.01 and certificate.shifted_stationarity < certificate.stationarity
    )
    low, high = certificate.hamiltonian_range
    assert low - 1e-3 <= along.hamiltonian.min() and along.hamiltonian.max() <= high + 1e-3
    np.testing.assert_allclose(
        along.momentum_norm, np.linalg.norm(relu.B(along.p.values), axis=(1, 2))
    )
    assert along.rank_range[0] < -2 * along.mean_hamiltonian / 4 < along.rank_range[1]
    assert -2 * relu.hamiltonian / 4 == pytest.approx(0.776, abs=0.003)
    relu.save(tmp_path / "run.nc")
    assert eqx.tree_equal(geo.load(tmp_path / "run.nc"), relu)


def test_the_summary_leads_with_the_rank_and_its_evidence(rough):
    lines = str(rough).splitlines()
    low, high = rough.rank_range.tolist()
    assert lines[1].split()[0] == "−2H/D" and "between" in lines[1]
    rank, least, most = (float(word.strip(")")) for word in lines[1].split()[1::2])
    assert [least, rank, most] == pytest.approx([low, 0.8, high], abs=0.01) and low < 0.80036 < high
    assert f"differ from yours by {100 * rough.certificate.shift:.2g}%" in " ".join(
        str(rough).split()
    )


def test_figures_draw_the_range(rough):
    _, (left, right) = geo.panels(2)
    geo.plot_rank([rough], left)
    np.testing.assert_allclose(left.collections[0].get_segments()[0][:, 1], rough.rank_range)
    (band,) = geo.plot_energies(rough, right).patches
    np.testing.assert_allclose(band.get_bbox().intervaly, rough.rank_range)


def test_nothing_hands_out_an_unresolved_hamiltonian(hopeless, tmp_path, capsys):
    assert not hopeless.resolved and np.isfinite(hopeless.unchecked_hamiltonian)
    assert "not resolved" in str(hopeless)
    along, (_, (axes,)) = geo.diagnose(hopeless), geo.panels(1)
    drawn = {line.get_label(): line.get_ydata() for line in geo.plot_rank([along], axes).lines}
    assert "$H$ not resolved" in drawn
    slope = jax.jit(jax.grad(lambda depth: attached(hopeless, depth=depth).objective))(4.0)
    hopeless.save(tmp_path / "run.nc")
    stored = xr.load_dataset(tmp_path / "run.nc").hamiltonian
    numbers = [hopeless.hamiltonian, hopeless.rank_range, along.hamiltonian, along.mean_hamiltonian]
    assert all(np.isnan(x).all() for x in [*numbers, drawn["$-2H/D$"], slope, stored])
    print_result(hopeless, True, {}, {})
    printed = json.loads(capsys.readouterr().out)
    assert (printed["resolved"], printed["hamiltonian"]) == (False, None)


def attached(geodesic, **changes):
    return with_derivatives(replace(geodesic.problem, **changes), lambda _: geodesic)


@pytest.mark.thorough
def test_a_batch_in_single_precision_is_fitted_member_by_member(solved):
    def single(tree):
        return jax.tree.map(lambda x: x.astype(np.float32), tree)

    problem, sizes = single(solved.problem), (0, 1e-2, 3e-2)
    paths = [single(spoiled(solved, size)) for size in sizes]
    batch = jax.jit(jax.vmap(lambda weights: geo.certify(problem, weights)))(
        jax.tree.map(lambda *leaves: jnp.stack(leaves), *paths)
    )
    assert batch.hamiltonian.dtype == np.float32 and batch.rank_range.shape == (3, 2)
    assert (
        batch.certified.tolist() == (batch.certificate.shift == 0).tolist() == [True, False, False]
    )
    double = [geo.certify(solved.problem, spoiled(solved, size)).hamiltonian for size in sizes]
    np.testing.assert_allclose(batch.hamiltonian, double, rtol=1e-3)
