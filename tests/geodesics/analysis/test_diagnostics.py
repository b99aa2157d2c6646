from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.integrate import quad

import geodesics as geo
from geodesics._model.energies import Metric, energies, momenta
from geodesics_bench.problems import linear_task, tanh_task

pytestmark = pytest.mark.thorough


def relu_features(A):
    return np.c_[np.maximum(A, 0), np.ones(len(A))]


def dense_inner(features, gamma):
    """⟨M, M′⟩_γ from the N × N kernel itself. Samples are rows."""
    kernel = features @ features.T + gamma * np.eye(len(features))
    return lambda left, right: np.vdot(left, np.linalg.solve(kernel, right))


@pytest.mark.parametrize("samples", [3, 20])
def test_the_cost_of_identity_is_that_of_the_kernel(samples):
    A = np.random.default_rng(0).standard_normal((samples, 5))
    features = relu_features(A)
    gamma = 1e-3 * np.linalg.norm(features, 2) ** 2
    expected = dense_inner(features, gamma)(A, A)
    assert float(geo.cost_of_identity(A)) == pytest.approx(expected, rel=1e-10)
    assert float(geo.cost_of_identity(A, gamma, relative=False)) == pytest.approx(expected)
    plain = np.sum((np.linalg.pinv(features) @ A) ** 2)
    assert float(geo.cost_of_identity(A, 0)) == pytest.approx(plain, rel=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_non_negative_representation_costs_its_rank(dtype):
    rng = np.random.default_rng(0)
    A = (rng.uniform(size=(5000, 3)) @ rng.uniform(size=(3, 12))).astype(dtype)
    cost = geo.cost_of_identity(A, 0, bias=False)
    assert cost.dtype == dtype and float(cost) == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_descent_ends_on_non_negative_minima_once_they_survive_a_new_neuron(seed):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((3, 4))
    A[:, :3] += 3 * np.eye(3)  # so that σ(A) has full rank, and reaches A
    assert A.min() < -0.1
    costs = [np.inf, cost(A)]
    while costs[-1] < costs[-2] - 1e-4:
        A = descended(np.c_[A, 1e-2 * rng.uniform(size=3)])
        costs.append(cost(A))
    rank = np.linalg.matrix_rank(A, rtol=0.03)
    assert costs[1] > 3.01 and rank > 1 and float(costs[-1]) == pytest.approx(rank, abs=1e-3)
    assert A.min() > -1e-2 * np.linalg.norm(A)


def cost(A):
    return geo.cost_of_identity(A, 0, bias=False)


@jax.jit
def descended(A):
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, 20000))

    def step(_, carry):
        update, state = optimiser.update(jax.grad(cost)(carry[0]), carry[1])
        return carry[0] + update, state

    return jax.lax.fori_loop(0, 20000, step, (A, optimiser.init(A)))[0]


@pytest.mark.parametrize("samples", [3, 20])
@pytest.mark.parametrize("gamma", [1e-3, 1.0])
def test_the_exact_identity_of_theorem_4_on_random_states(samples, gamma):
    A, B = np.random.default_rng(1).standard_normal((2, samples, 5))
    D, features = 3.0, relu_features(A)
    problem, W = geo.Problem(A, A, D), D * B.T @ features
    found, from_b = energies(problem, A.T, W, gamma, False), momenta(problem, A.T, B.T)
    velocity, inner = features @ W.T - D * A, dense_inner(features, gamma)
    shifted = (velocity + gamma * D * B).T
    kinetic = Metric(jnp.asarray(features.T), gamma, False).inner(shifted, shifted) / (2 * D)
    identity = kinetic + found.potential_energy - gamma * D / 2 * from_b.momentum_norm**2
    assert float(from_b.hamiltonian) == pytest.approx(float(identity), rel=1e-9)

    assert float(found.kinetic_energy) == pytest.approx(inner(velocity, velocity) / (2 * D))
    assert float(found.cross_term) == pytest.approx(inner(velocity, A))
    assert float(found.stable_rank) == pytest.approx(np.linalg.norm(A, "nuc") ** 2 / np.sum(A**2))
    assert float(found.negativity) == pytest.approx(np.linalg.norm(A[A < 0]) / np.linalg.norm(A))
    assert float(from_b.pull_norm) == pytest.approx(np.linalg.norm(W) / D)


@pytest.mark.parametrize("depth", [4.0, 16.0])
@pytest.mark.parametrize("gamma", [1e-5, 1e-3, 1e-1])
def test_the_bounds_of_theorem_4_on_geodesics(softplus_problem, depth, gamma):
    geodesic = geo.solve(softplus_problem(depth))
    along = geo.diagnose(geodesic, gamma=gamma, relative=False)
    H, D, slack = float(geodesic.hamiltonian), depth, gamma**0.5 * float(along.momentum_norm.max())
    assert geodesic.certified and np.allclose(along.hamiltonian, H, rtol=1e-5)
    error = 2 / D * abs(H - along.stable_hamiltonian)
    assert (error <= 2 / D * along.speed * slack + slack**2).all()
    excess = (along.stable_cost_of_identity + 2 * H / D).values
    speeds = along.speed.values[excess >= 0]
    assert len(speeds) and np.all(abs(speeds - D * excess[excess >= 0] ** 0.5) <= 2 * D * slack)
    assert -((along.total_length / D + slack) ** 2) <= -excess.min() <= slack**2


def test_a_deep_path_is_fast_at_its_ends_and_carries_one_direction_between(softplus_problem):
    along = geo.diagnose(geo.solve(softplus_problem(16.0, seed=0)))
    assert along.fast[0] and not along.fast.sel(p=0.5, method="nearest")
    assert 0 < along.bottleneck_start < 0.4 and along.bottleneck_end > 0.7
    assert along.spectral_rank == 1 and along.spectral_gap > 10
    assert all("long_name" in variable.attrs for variable in along.values())


@pytest.mark.parametrize(("of_inputs", "of_targets"), [(1, 1), (1e-3, 1e-3), (1, 1e-3), (1e-3, 1)])
def test_the_bias_does_not_hide_the_dimensions_of_small_data(of_inputs, of_targets):
    """Two non-negative directions, which grow or shrink from the inputs' size to the targets'."""
    inputs, depth = np.array([[1.0, 0], [0, 1], [0, 0], [1, 1]]), 8.0
    problem = geo.Problem(of_inputs * inputs, of_targets * inputs, depth)
    W = (depth + np.log(of_targets / of_inputs)) * np.eye(2, 3)
    along = geo.diagnose(geo.certify(problem, W), p=0.5)
    assert float(along.min_cost_of_identity) == pytest.approx(2, abs=0.15)
    assert along.stable_cost_of_identity.item() == pytest.approx(2, abs=0.15)


def test_the_linear_closed_form():
    gains, D = np.array([2.0, 1.0, 0.5, 0.25]), 8.0
    inputs, _ = linear_task(tuple(gains), 8)
    problem = geo.Problem(inputs, inputs, D, activation="identity", bias=False)
    along = geo.diagnose(geo.certify(problem, np.diag(D + np.log(gains))), [0, 0.3, 1], gamma=0)
    speed = np.linalg.norm(np.log(gains))
    expected = {
        "cost_of_identity": 4,
        "kinetic_energy": speed**2 / (2 * D),
        "potential_energy": -2 * D,
        "cross_term": np.log(gains).sum(),
        "stable_hamiltonian": -D / 2 * np.sum(1 - (np.log(gains) / D) ** 2),
        "length": speed * np.array([0, 0.3, 1]),
        "weight_spectrum": D + np.log(gains),
        "activation_spectrum": [np.ones(4), gains**0.3, gains],
    }
    for name, value in expected.items():
        assert np.allclose(along[name], value, atol=1e-6), name


def test_the_length_is_the_integral_of_the_speed(solved):
    def speed(p):
        A, W = np.asarray(solved.A(p)), np.asarray(solved.W(p))
        features = np.c_[np.logaddexp(0, 4 * A) / 4, np.ones(len(A))]
        velocity = features @ W.T - 4 * A
        return dense_inner(features, 0.01)(velocity, velocity) ** 0.5

    along = geo.diagnose(solved, 0.4, gamma=0.01, relative=False)
    assert along.length.item() == pytest.approx(quad(speed, 0, 0.4, epsrel=1e-5)[0], rel=5e-3)
    assert along.total_length.item() == pytest.approx(quad(speed, 0, 1, epsrel=1e-5)[0], rel=5e-3)


@pytest.mark.parametrize("method", [geo.Direct, partial(geo.Layers, 12)])
def test_relus_momenta_are_those_that_the_certificate_checked(method):
    problem = geo.Problem(*tanh_task(2, 4), 4.0, 0.01)
    along = geo.diagnose(geo.solve(problem, method=method(sharpen=False, restarts=0)))
    assert along.stationarity < 0.1
    assert np.median(abs(4 * along.pull_norm / along.weight_norm - 1)) < 3 * along.stationarity


def test_the_balance_law_of_relu_has_the_factor_2d():
    A, B = np.random.default_rng(2).standard_normal((2, 4, 2))
    problem, p = geo.Problem(A, A, 1.5), (np.arange(200) + 0.5) / 200
    flow = zip(*geo.flow(problem, A, 0.3 * B, p, tol=1e-8), strict=True)
    W = np.stack([1.5 * B.T @ relu_features(A) for A, B in flow])
    along = geo.diagnose(geo.certify(problem, W), p)
    growth = np.ptp(along.weight_norm.values**2)
    assert growth > 0.1 and np.ptp(along.balance.values) < 1e-3 * growth


@pytest.fixture(scope="module")
def any_path():
    rng = np.random.default_rng(3)
    inputs, W = rng.standard_normal((6, 3)), np.eye(3) + rng.standard_normal((2, 3, 3))

    def along(depth, W, p, rows=slice(None), **options):
        problem = geo.Problem(inputs[rows], inputs[rows], depth, 0.1, bias=False, **options)
        return geo.diagnose(geo.certify(problem, W), p).drop_vars("p")

    return along, W, np.array([0.1, 0.4, 0.9])


def test_stretching_the_depth_divides_d_and_w(any_path):
    along, W, p = any_path
    whole, stretched = along(2.0, W, p / 2), along(1.0, W[[0, 0]] / 2, p)
    for name in ("activation_spectrum", "stable_cost_of_identity", "stable_rank"):
        assert np.allclose(whole[name], stretched[name], rtol=1e-5)
    assert np.allclose(whole.stable_hamiltonian, 2 * stretched.stable_hamiltonian, rtol=1e-5)


def test_without_a_bias_more_leak_only_shrinks_relus_activations(any_path):
    along, W, p = any_path
    plain, leakier = along(1.0, W, p), along(2.5, W, p)
    shrunk = plain.activation_spectrum * np.exp(-1.5 * p)[:, None]
    assert np.allclose(leakier.activation_spectrum, shrunk, rtol=1e-5)
    for name in ("cost_of_identity", "stable_cost_of_identity", "negativity"):
        assert np.allclose(plain[name], leakier[name], rtol=1e-5)


def test_a_samples_weight_counts_as_copies_of_it(any_path):
    along, W, p = any_path
    weighted = along(1.0, W, p, sample_weights=[2, 0, 1, 1, 1, 1])
    copied = along(1.0, W, p, rows=[0, 0, 2, 3, 4, 5])
    for name, values in copied.items():
        assert np.allclose(weighted[name], values, rtol=1e-3, equal_nan=True), name


def test_the_compiled_buffers_grow_only_as_the_samples_do():
    def scratch(samples):
        A = np.ones((samples, 3))
        lowered = jax.jit(energies, static_argnums=4).lower(
            geo.Problem(A, A), A.T, np.ones((3, 4)), 1e-3, True
        )
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(20_000) < 12 * scratch(2_000)


@pytest.mark.parametrize("options", [{"gamma": -1.0}, {"gamma": np.nan}, {"p": 1.5}])
def test_bad_arguments_are_named(solved, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        geo.diagnose(solved, **options)
