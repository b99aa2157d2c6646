import dataclasses
from functools import partial

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.linalg import expm
from scipy.special import expit

import geodesics as geo
from geodesics._model.activations import SmoothedReLU
from geodesics_bench.problems import tanh_task

KEY = jax.random.key(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softplus_is_accurate_to_rounding(dtype):
    z = np.linspace(-20, 20, 4001, dtype=dtype)
    exact, rtol = z.astype(np.longdouble), 8 * np.finfo(dtype).eps
    value, slope = jax.jvp(geo.Softplus(4), (z,), (np.ones_like(z),))
    np.testing.assert_allclose(value, np.logaddexp(0, 4 * exact) / 4, rtol=rtol)
    np.testing.assert_allclose(slope, expit(4 * exact), rtol=rtol)


def test_smoothed_relu_is_relu_outside_its_width_and_has_the_right_slope():
    smooth, z = SmoothedReLU(jnp.array(0.5)), jnp.linspace(-1, 1, 41)
    outside = np.abs(z) >= 0.5
    np.testing.assert_allclose(smooth(z)[outside], np.maximum(z, 0)[outside], atol=1e-16)
    slope = (smooth(z + 1e-6) - smooth(z - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.vmap(jax.grad(smooth))(z), slope, atol=1e-9)


@pytest.mark.parametrize("bias", [True, False])
def test_the_hamiltonian_and_its_field_are_the_papers(bias):
    A, B = np.random.default_rng(0).standard_normal((2, 5, 3))
    problem = geo.Problem(A, A, depth=2.5, activation="tanh", bias=bias)
    features = np.c_[np.tanh(A), np.ones((5, int(bias)))]
    W = 2.5 * B.T @ features
    assert problem.hamiltonian(A, B) == pytest.approx(np.sum(W**2) / 5 - 2.5 * np.sum(A * B))
    dA, dB = problem.field(A, B)
    np.testing.assert_allclose(dA, features @ W.T - 2.5 * A)
    np.testing.assert_allclose(dB, 2.5 * B - (B @ W[:, :3]) / np.cosh(A) ** 2)


@pytest.mark.parametrize("depth", [0.0, 3.0])
def test_a_linear_model_is_a_product_of_exponentials(depth):
    W = np.random.default_rng(0).standard_normal((2, 3, 3))
    weights = geo.WeightPath(jnp.array([1.0, 3.0]), jnp.asarray(W)[:, None])
    model = geo.LeakyResNet(weights, depth, "identity", in_size=2, out_size=1)
    flow = np.exp(-depth) * expm(0.75 * W[1]) @ expm(0.25 * W[0])
    np.testing.assert_allclose(model(np.array([1.0, -2.0])), flow[:1] @ [1, -2, 0], rtol=1e-8)
    assert model(np.zeros(2)) == 0
    assert np.isnan(model(np.array([1.0, np.nan])))
    with pytest.raises(ValueError, match="vmap"):
        model(np.ones((4, 2)))


def test_the_finite_model_is_the_papers_recursion():
    W, steps = np.random.default_rng(0).standard_normal((3, 2, 3)), np.array([0.2, 0.5, 0.3])
    model = geo.FiniteLeakyResNet(jnp.asarray(W), jnp.asarray(steps), 1.5, "relu", 2, 2)
    A = x = np.array([0.7, -0.4])
    for step, matrix in zip(steps, W, strict=True):
        A = (1 - 1.5 * step) * A + step * matrix @ np.append(np.maximum(A, 0), 1)
    np.testing.assert_allclose(model(x), A)
    assert model.penalty() == pytest.approx(steps @ np.sum(W**2, axis=(1, 2)) / 3)


@pytest.mark.parametrize("x", [[0.3, -1.0], [0.0, 0.0]])
def test_both_modes_of_differentiation_match_finite_differences(x):
    model = geo.LeakyResNet.init(2, 1, 3.0, key=KEY, intervals=2, activation="tanh")
    start = model.weights.coefficients
    direction = jax.random.normal(KEY, start.shape)

    def output(t, model=model):
        moved = eqx.tree_at(lambda m: m.weights.coefficients, model, start + t * direction)
        return moved(jnp.array(x))[0]

    expected = pytest.approx(float((output(1e-4) - output(-1e-4)) / 2e-4), rel=1e-5)
    assert jax.grad(output)(0.0) == expected
    assert (
        jax.jacfwd(output)(0.0, dataclasses.replace(model, adjoint=diffrax.ForwardMode()))
        == expected
    )


ADJOINTS = [
    diffrax.BacksolveAdjoint(),
    pytest.param(diffrax.DirectAdjoint(), marks=pytest.mark.slow),
]


def assert_same_gradients(function, adjoint, *arguments):
    ours, expected = (
        jax.grad(eqx.filter_jit(function))(arguments, each)
        for each in (adjoint, diffrax.RecursiveCheckpointAdjoint())
    )
    assert all(np.all(leaf != 0) for leaf in jax.tree.leaves(expected))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9), ours, expected)


class Steep(eqx.Module):
    slope: jax.Array

    def __call__(self, z):
        return jnp.tanh(self.slope * z)


@pytest.mark.thorough
@pytest.mark.parametrize("adjoint", ADJOINTS)
def test_any_adjoint_differentiates_the_model(adjoint):
    # The last interval is padding.
    lengths, W = jnp.array([1.0, 2, 0]), jax.random.normal(KEY, (2, 2, 2, 3))

    def total(given, adjoint):
        W, depth, activation, inputs = given
        weights = geo.WeightPath(lengths, jnp.concatenate([W, W[:1]]))
        model = geo.LeakyResNet(weights, depth, activation, 2, 1, adjoint=adjoint)
        return jnp.sum(model.activations(inputs, [0, 0.6]) ** 2) + jax.vmap(model)(inputs).sum()

    assert_same_gradients(total, adjoint, W, 3.0, Steep(jnp.array(1.5)), tanh_task(2, 4)[0])


@pytest.mark.parametrize("adjoint", ADJOINTS)
def test_any_adjoint_differentiates_the_hamiltonian_flow(adjoint):
    def total(given, adjoint):
        A, B, depth, activation = given
        problem = geo.Problem(A, A, depth, activation=activation)
        A, B = geo.flow(problem, A, B, [0.7, 0, 0.3], adjoint=adjoint)
        return jnp.sum(A**2) + jnp.sum(B)

    A, B = np.random.default_rng(0).standard_normal((2, 4, 2))
    assert_same_gradients(total, adjoint, A, B / 10, 1.5, Steep(jnp.array(1.5)))


def test_an_adjoint_for_steady_states_is_refused():
    with pytest.raises(ValueError, match="steady state"):
        geo.LeakyResNet.init(2, 1, 3.0, key=KEY, adjoint=diffrax.ImplicitAdjoint())


@pytest.mark.parametrize("continuous", [True, False])
def test_optax_trains_the_weights_and_leaves_the_mesh(continuous):
    inputs, targets = tanh_task(2, 4)
    options = {"key": KEY, "activation": geo.Softplus(4)}
    if continuous:
        model = geo.LeakyResNet.init(2, 2, 1.0, intervals=4, tol=1e-6, **options)
    else:
        model = geo.FiniteLeakyResNet.init(2, 2, 1.0, 40, **options)
    optimiser = optax.adamw(optax.cosine_decay_schedule(0.1, 800), weight_decay=1e-3)

    @eqx.filter_value_and_grad
    def objective(model):
        return jnp.sum((jax.vmap(model)(inputs) - targets) ** 2) / 4 + 0.01 * model.penalty()

    @eqx.filter_jit
    def step(model, state):
        value, gradient = objective(model)
        updates, state = optimiser.update(gradient, state, eqx.filter(model, eqx.is_array))
        return eqx.apply_updates(model, updates), state, value

    state = optimiser.init(eqx.filter(model, eqx.is_array))
    for _ in range(800):
        model, state, value = step(model, state)
    assert value == pytest.approx(0.0467401, rel=0.05)  # the geodesic's J, the only minimum known
    steps = model.weights.mesh.lengths if continuous else model.steps
    np.testing.assert_allclose(steps, 1 / len(steps))
    assert model.depth == 1
