"""Gradient fields: when a network is one, how denoising learns one, and the flow along one."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.integrate import quad, solve_ivp

import geodesics as geo
from geodesics import fields
from geodesics.fields import ExplicitField, GradientFlow, ImplicitField, TiedField, asymmetry
from geodesics_bench.reading import denoising

W, B = np.array([[1.0, 0], [1, 1]]), np.array([[1.0, 2], [-1, 1]])
x, u = np.array([0.3, -0.7]), np.array([1.0, 2])
MIXTURE = denoising.mixture("float64")
NOISY = MIXTURE.with_noise(0.5)


def assert_digits(found, expected, digits=6):
    np.testing.assert_allclose(found, expected, rtol=0, atol=10.0**-digits)


def explicit(weights, readout):
    return ExplicitField(weights, readout, activation="tanh")


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (lambda x: np.array([[1.0, 2], [0, 1]]) @ x, 0.577350),
        (explicit([W], W), 0.577242),
        (explicit([W, B], W.T), 0.482808),
        (explicit([W, [[1, 2], [2, 1]]], W.T), 0.044993),
        (lambda x: jnp.array([-x[1], x[0]]), 1),
        (lambda x: 0 * x, 0),
    ],
)
def test_the_asymmetry(field, expected):
    assert_digits(asymmetry(field, x), expected)
    assert_digits(asymmetry(field, np.tile(x, (500, 1)), key=jax.random.key(0)), expected, 2)


@pytest.mark.parametrize(
    ("field", "value", "parallel"),
    [
        (TiedField(W, [2, -1], activation="tanh"), (0.962574, 0.379949), False),
        (explicit([W, np.diag([2, -1])], W.T), (0.887234, 0.362663), False),
        (explicit([np.outer([1, -2], u), B], np.outer(u, [1, 3])), (3.650950, 7.301899), True),
    ],
)
def test_explicit_networks_that_are_gradients(field, value, parallel):
    assert_digits(field(x), value)
    assert asymmetry(field, x) < 1e-12
    assert fields.parallelism(field) < 1e-12 if parallel else fields.parallelism(field) > 0.3


def test_a_plain_function_may_read_variables_that_change_or_are_traced():
    gains = [1.0]

    def field(y):
        return gains[0] * y

    def denoised(gain):
        gains[0] = gain
        return fields.denoise(field, x, 0.5)[0]

    assert_digits([denoised(1.0), denoised(2.0)], [1.25 * x[0], 1.5 * x[0]], 12)
    assert_digits(jax.grad(denoised)(1.0), 0.25 * x[0], 12)


def test_an_implicit_network_is_its_product_formula():
    field, v = ImplicitField([W, B], [1, 3], activation="tanh"), np.array([1, 3])
    first = np.tanh(W @ x)
    formula = W.T @ ((1 - first**2) * (B.T @ ((1 - np.tanh(B @ first) ** 2) * v)))
    assert_digits([field(x), formula], [[2.007483, 3.070415]] * 2)
    assert_digits(field.potential(x), -2.194483)
    assert asymmetry(field, x) < 1e-12
    for activation in ("relu", jax.nn.leaky_relu):
        with pytest.raises(ValueError, match="piecewise constant"):
            ImplicitField([W], [1, 3], activation=activation)


@pytest.mark.parametrize("seed", range(3))
def test_the_dimension_of_admissible_readouts(seed):
    normal = np.random.default_rng(seed).standard_normal
    points, first = normal((200, 3)), normal((4, 3))
    cases = [
        ([first], 4),
        ([first, normal((5, 4))], 0),
        ([np.outer(normal(4), normal(3)), normal((5, 4))], 5),
        ([first, np.diag(normal(4))], 4),
    ]
    for weights, dimension in cases:
        biases = [normal(len(matrix)) for matrix in weights]
        field = ExplicitField(weights, normal((3, len(weights[-1]))), biases, "tanh")
        basis = fields.admissible_readouts(field, points)
        assert len(basis) == dimension
        if dimension:
            readout = np.tensordot(normal(dimension), basis, 1)
            assert asymmetry(ExplicitField(weights, readout, biases, "tanh"), normal((9, 3))) < 1e-8


def test_the_reference_mixture():
    y = np.array([0.5, 0.5])
    found = NOISY.log_density(y), *NOISY.score(y), *fields.denoise(NOISY.score, y, 0.5)
    assert_digits(found, [-4.614233, 2.273269, -0.532941, 1.068317, 0.366765])
    first, second, third = jax.random.split(jax.random.key(0), 3)
    clean = MIXTURE.sample(first, 10**6)
    losses = [
        fields.denoising_loss(g, clean, 0.5, key=second) for g in (NOISY.score, jnp.zeros_like)
    ]
    assert_digits(losses, [0.272, 0.5], 3)
    assert_digits(2 * np.mean(jax.vmap(NOISY.score)(NOISY.sample(third, 10**6)) ** 2), 3.65, 2)


def test_both_networks_learn_the_score_but_only_one_is_a_gradient():
    explicit, implicit = denoising.run(seeds=1).rows
    for row in (explicit, implicit):
        assert row["score error"] < 0.01 and 0 < row["loss"] - row["true score's"] < 0.002
    assert implicit["asymmetry"] < 1e-5 and 0.005 < explicit["asymmetry"] < 0.15
    assert explicit["W₁'s s₂/s₁"] > 0.5


def test_a_denoiser_trains_on_given_samples_and_says_when_it_diverges():
    """Of a standard normal with unit noise, the score is −y/2."""
    data, key = np.random.default_rng(0).standard_normal((4000, 1)), jax.random.key(0)
    start = TiedField([[1.0]], [0.0], activation="identity")
    field = fields.fit_denoiser(start, data, 1.0, key=key, steps=550)
    assert field(np.ones(1)) == pytest.approx(-0.5, abs=0.04)
    options = {"steps": np.int64(5), "batch_size": np.int64(4000), "optimizer": optax.lbfgs()}
    searched = fields.fit_denoiser(start, data, 1.0, key=key, **options)
    assert searched(np.ones(1)) == pytest.approx(-0.5, abs=0.1)
    with pytest.raises(geo.SolveError, match="diverged"):
        fields.fit_denoiser(start, data, 1.0, key=key, steps=50, optimizer=optax.sgd(1e3))


def test_the_flow_climbs_the_density_and_spends_its_energy():
    flow = GradientFlow(lambda a: 4 * (a @ a / 2 + 0.25 * NOISY.log_density(a)), 4.0)
    start = np.array([0.5, 0.5])
    end, spent = flow.path(start, 1.0)
    found = *end, flow.energy(start), flow.energy(end), spent
    assert_digits(found, [1.789635, 0.072256, 4.614233, 2.292800, 2.321433])
    assert_digits(start + flow.velocity(start) / 4, fields.denoise(NOISY.score, start, 0.5), 12)


def test_the_energy_law_holds_for_a_network_and_under_transforms():
    field = ImplicitField.init(3, (8, 8), key=jax.random.key(0))
    flow, p = GradientFlow(field, 1.5), np.linspace(0, 1, 11)
    starts = jax.random.normal(jax.random.key(1), (4, 3))
    points, spent = jax.vmap(lambda a: flow.path(a, p))(starts)
    energies = jax.vmap(jax.vmap(flow.energy))(points)
    assert np.all(np.diff(energies) < 0)
    assert_digits(energies[:, :1] - energies, spent, 9)
    truth = solve_ivp(lambda _, a: field(a) - 1.5 * a, (0, 1), starts[0], rtol=1e-10, atol=1e-12)
    assert_digits(points[0, -1], truth.y[:, -1], 8)

    def end(gain):
        scaled = eqx.tree_at(lambda field: field.readout, field, gain * field.readout)
        return GradientFlow(scaled, 1.5)(starts[0]).sum()

    assert_digits(jax.grad(end)(1.0), (end(1.001) - end(0.999)) / 0.002)


def test_a_bound_on_the_curvature_gives_contraction_and_a_safe_step():
    """ln cosh has curvatures from 0 to 1, so E's lie from D − 1 to D."""
    flow = GradientFlow(lambda a: jnp.sum(jnp.log(jnp.cosh(a))), 3.0)
    a, b = np.random.default_rng(0).standard_normal((2, 5))
    assert np.linalg.norm(flow(a) - flow(b)) <= np.exp(1 - 3) * np.linalg.norm(a - b)
    safe, long = (flow.energy(9 * a + step * flow.velocity(9 * a)) for step in (2 / 3, 0.8))
    assert safe <= flow.energy(9 * a) < long


def test_a_potential_that_varies_can_raise_the_energy():
    flow, start = GradientFlow(lambda a, p: -20 * p * a[0], 1.0, varying=True), np.array([5.0])
    end, spent = flow.path(start, 0.3)
    supplied = quad(lambda p: 20 * flow.path(start, p)[0].item(), 0, 0.3)[0]
    change = flow.energy(end, 0.3) - flow.energy(start)
    assert change > 0
    assert_digits(change, supplied - spent, 7)


def test_the_standard_branch_with_symmetric_weights_has_a_lyapunov_function():
    matrix, start = np.array([[1, 2, 0.5], [2, -1, -0.5]]), np.array([1, -0.5])
    assert_digits(asymmetry(lambda a: matrix[:, :2] @ jax.nn.relu(a), start), 0.632456)
    for activation in ("tanh", "relu"):
        model = geo.LeakyResNet(
            geo.WeightPath(jnp.ones(1), jnp.array([[matrix]])), 2.0, activation, 2, 2
        )
        path = model.activations(start[None], np.linspace(0, 1, 21))[:, 0]
        values = jax.vmap(lambda a, name=activation: fields.lyapunov(a, matrix, 2.0, name))(path)
        assert np.all(np.diff(values) < 0)
    assert_digits([*path[-1], values[0], values[-1]], [0.957412, 0.384369, 0, -0.342592])
    leak = sum(quad(lambda u: u / np.cosh(u) ** 2, 0, end)[0] for end in start)
    assert_digits(fields.lyapunov(start, np.zeros((2, 2)), 2.0, "tanh"), 2 * leak, 9)
