import re
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize_scalar

import geodesics as geo
from geodesics._result.summary import collapse_reason, summary_rows
from geodesics_bench.problems import linear_task, teacher

GAINS = 2.0, 1.0, 0.5


def linear(depth=4.0, decay=0.01):
    return geo.Problem(*linear_task(GAINS, 8), depth, decay, activation="identity", bias=False)


def linear_optimum(depth, decay, layers=8):
    """With equal steps, every layer has the same weights D·u in each eigendirection."""

    def least(gain):
        def J(u):
            return ((1 + depth / layers * (u - 1)) ** layers - gain) ** 2 + decay * depth / 2 * u**2

        return minimize_scalar(J, bounds=(0.6, 1.5), options={"xatol": 1e-12}).fun

    return sum(map(least, GAINS))


def objective_of(network, problem):
    residuals = jax.vmap(network)(problem.inputs) - problem.targets
    return (residuals**2).sum(axis=1).mean() + problem.weight_decay * network.penalty()


@pytest.fixture(scope="module")
def finite():
    return geo.solve(linear(), method=geo.Layers(8))


def test_equal_steps_meet_their_closed_form(finite):
    assert finite.certified and finite.finite and np.allclose(finite.model.steps, 1 / 8)
    assert float(finite.objective) == pytest.approx(linear_optimum(4, 0.01), rel=1e-9)
    assert float(objective_of(finite.model, finite.problem)) == pytest.approx(
        float(finite.objective)
    )
    slope = (linear_optimum(4.001, 0.01) - linear_optimum(3.999, 0.01)) / 0.002
    assert float(-2 * finite.hamiltonian / 4) == pytest.approx(2 / 0.01 * slope, rel=1e-5)


def test_stationarity_is_the_size_of_the_discrete_gradient(softplus_problem):
    problem, key = softplus_problem(), jax.random.key(0)
    network = geo.FiniteLeakyResNet.init(2, 2, 4.0, 8, key=key, activation=problem.activation)
    network = eqx.tree_at(lambda n: n.lengths, network, np.linspace(1, 2, 8) * network.lengths)
    steps = network.steps[:, None, None]
    residual = eqx.filter_grad(objective_of)(network, problem).weights * 4 / (0.01 * steps)
    expected = np.sqrt(np.sum(steps * residual**2) / np.sum(steps * network.weights**2))
    checked = geo.certify(problem, network)
    assert not checked.certified
    assert float(checked.certificate.stationarity) == pytest.approx(float(expected), rel=1e-8)


def test_a_finite_network_is_saved_and_diagnosed_as_one(finite, tmp_path):
    finite.save(tmp_path / "run.nc")
    loaded = geo.load(tmp_path / "run.nc")
    assert isinstance(loaded.model, geo.FiniteLeakyResNet) and str(loaded) == str(finite)
    along = geo.diagnose(loaded, gamma=0)
    assert np.allclose(along.p, np.arange(8) / 8) and np.allclose(along.cost_of_identity, 3)
    # Each layer moves A by (W − D) A, whose norm in the features' metric is ‖W − D‖.
    speed = np.linalg.norm(finite.model.weights[0] - 4 * np.eye(3))
    assert along.total_length.item() == pytest.approx(speed, rel=1e-5)
    assert np.allclose(loaded.A(1.0), jax.vmap(finite.model)(finite.problem.inputs))


def test_irregular_steps_follow_the_papers_rule():
    method = geo.Layers(8, "irregular", irregularity=0.5, optimizer=optax.sgd(0.0), epochs=1)
    steps = 1 + 0.5 * (1 / 4 - abs(np.arange(1, 9) / 8 - 1 / 2))
    assert np.allclose(geo.solve(linear(), method=method).model.steps, steps / steps.sum())


def relative_moves(geodesic):
    A = np.asarray(geodesic.A(np.append(0, np.cumsum(geodesic.model.steps)).clip(0, 1)))
    return np.linalg.norm(np.diff(A, axis=0), axis=(1, 2)) / np.linalg.norm(A[1:], axis=(1, 2))


@pytest.fixture(scope="module")
def adaptive(softplus_problem):
    return geo.solve(softplus_problem(), method=geo.Layers(16, "adaptive"))


def test_adaptive_steps_share_the_motion_equally(adaptive):
    moves, steps = relative_moves(adaptive), adaptive.model.steps
    assert adaptive.certified and steps.max() > 2 * steps.min()
    assert moves.max() < 1.6 * moves.min()


def test_adaptive_steps_keep_the_skip_from_turning_negative(softplus_problem):
    deep = geo.solve(softplus_problem(12.0), method=geo.Layers(16, "adaptive"))
    assert 0.9 < 12 * deep.model.steps.max() < 1.05
    assert geo.diagnose(deep).spectral_rank == 1


def test_solves_start_from_either_kind_of_network(solved, adaptive):
    continuous = geo.solve(solved.problem, init=adaptive.model)
    assert continuous.certified and not continuous.finite
    assert float(continuous.objective) == pytest.approx(float(solved.objective), rel=1e-8)
    layered = geo.solve(solved.problem, method=geo.Layers(16, "adaptive"), init=solved)
    assert layered.certified
    assert float(layered.objective) == pytest.approx(float(solved.objective), rel=0.05)


def test_well_placed_steps_follow_a_geodesic_more_closely(softplus_problem):
    geodesic = geo.solve(softplus_problem(16.0))
    placed, equal = (
        abs(jax.vmap(geodesic.to_layers(24, rule))(geodesic.problem.inputs) - geodesic.A(1.0)).max()
        for rule in ("adaptive", "equidistant")
    )
    assert placed < min(equal / 2, 0.01)


def test_optax_takes_the_steps_of_a_plain_training_loop(finite):
    problem, network = linear(decay=0.05), finite.model
    optimizers, epochs = [optax.adam(1e-2), optax.sgd(1e-3, momentum=0.5)], [7, 5]
    method = geo.Layers(8, optimizer=optimizers, epochs=epochs)
    trained = geo.solve(problem, method=method, init=network)

    @jax.grad
    def gradient(U):
        return objective_of(eqx.tree_at(lambda n: n.weights, network, 4 * U), problem)

    U = network.weights / 4
    for optimizer, count in zip(optimizers, epochs, strict=True):
        state = optimizer.init(U)
        for _ in range(count):
            update, state = optimizer.update(gradient(U), state)
            U += update
    assert np.allclose(trained.model.weights, 4 * U, atol=1e-9)
    assert trained.outcome.reason == "budget"


def is_matrix(W):
    return W.ndim == 2


CLIP = optax.clip_by_global_norm(0.05)
OPTIMIZERS = {
    "muon": optax.contrib.muon(0.02),
    "clipped lamb": optax.chain(CLIP, optax.lamb(0.02)),
    "adafactor": optax.adafactor(0.02, min_dim_size_to_factor=2),
    "lars": optax.lars(1.0),
    "clipped adam": optax.chain(CLIP, optax.adam(0.02)),
    "clipped twice": optax.chain(CLIP, optax.clip_by_block_rms(0.005), optax.sgd(0.5)),
    "frozen layers": optax.chain(optax.sgd(0.1), optax.freeze([True] * 3 + [False] * 5)),
    "decayed matrices": optax.adamw(0.02, weight_decay=1, mask=partial(jax.tree.map, is_matrix)),
    "by fan-in": optax.stateless_with_tree_map(lambda g, W: -g / W.shape[0]),
    "noisy lamb": optax.chain(optax.add_noise(0.1, 0.5, key=1), optax.lamb(0.02)),
    "lbfgs": optax.lbfgs(),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.thorough] * (number > 1))
        for number, name in enumerate(OPTIMIZERS)
    ],
)
def test_an_optimizer_sees_a_matrix_for_each_layer(name):
    problem, optimizer = linear(), optax.with_extra_args_support(OPTIMIZERS[name])
    options = {"key": jax.random.key(1), "activation": "identity", "bias": False}
    network = geo.FiniteLeakyResNet.init(3, 3, 4.0, 8, **options)
    trained = geo.solve(problem, method=geo.Layers(8, optimizer=optimizer, epochs=6), init=network)

    def J(layers):
        weights = 4 * jnp.stack(layers)
        return objective_of(eqx.tree_at(lambda n: n.weights, network, weights), problem)

    @jax.jit
    def step(layers, state):
        value, grad = jax.value_and_grad(J)(layers)
        change, state = optimizer.update(grad, state, layers, value=value, grad=grad, value_fn=J)
        return optax.apply_updates(layers, change), state

    layers = list(network.weights / 4)
    state = optimizer.init(layers)
    for _ in range(6):
        layers, state = step(layers, state)
    assert abs(trained.model.weights - network.weights).max() > 1e-3
    np.testing.assert_allclose(trained.model.weights, 4 * np.stack(layers), atol=1e-7)


@pytest.mark.parametrize("name", ["muon", "adafactor", "lars", "clipped adam", "lbfgs"])
def test_the_program_of_an_optimizer_does_not_grow_with_the_layers(name):
    def lines(layers):
        search = geo.Layers(layers, optimizer=OPTIMIZERS[name], epochs=5).search
        run = jax.eval_shape(lambda key: search.begin(linear(), None, 1e-6, key), jax.random.key(0))
        return str(jax.make_jaxpr(type(run).stepped)(run, 1)).count(" = ")

    assert lines(300) < 1.1 * lines(8)


def test_minibatches_of_unequal_size_reach_the_optimum():
    optimizer = optax.adam(optax.cosine_decay_schedule(0.03, 9000))
    method = geo.Layers(8, optimizer=optimizer, epochs=3000, batch_size=3)
    trained = geo.solve(linear(decay=0.05), method=method)
    assert float(trained.objective) == pytest.approx(linear_optimum(4, 0.05), rel=1e-4)


def test_optax_adapts_the_steps_too(softplus_problem, adaptive):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.03, 6000))
    method = geo.Layers(16, "adaptive", optimizer=optimizer, epochs=6000)
    trained = geo.solve(softplus_problem(), method=method, init=adaptive)
    moves = relative_moves(trained)
    assert moves.max() < 1.1 * moves.min()
    assert float(trained.objective) == pytest.approx(float(adaptive.objective), rel=0.02)


def scaled(inputs=1.0, offset=0.0, targets=1.0, decay=None):
    x = np.random.default_rng(3).standard_normal((20, 2))
    data = inputs * x + offset, targets * x @ [0.8, 0.6]
    return geo.Problem(*data, 2, decay, width=6, activation=geo.Softplus(4))


@pytest.mark.thorough
def test_small_inputs_are_amplified_where_that_pays():
    """Continuation in the inputs' scale reaches 0.40 of the constant's cost."""
    x = np.random.default_rng(0).standard_normal((60, 3))
    targets = (2 * x[:, 0] + x[:, 1]) / 5**0.5
    problem = geo.Problem(1e-4 * x, targets, 2, width=8, activation=geo.Softplus(4))
    assert geo.solve(problem, method=geo.Direct(0.1)).objective < 0.6 * problem.constant_cost()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": 1e-5, "offset": 5e-5}, r"inputs vary by up to 1\.\de-05 .* Standardise"),
        ({"inputs": np.array([1e-5, 1]), "decay": 5}, "input 0 varies by"),
        ({"offset": np.array([0, 500]), "decay": 5}, "input 1 lies around 500"),
        ({"inputs": 1e-3, "targets": 1e-3, "decay": 0.01}, "Lower weight_decay .* far from 1"),
        ({"decay": 5}, r"Lower weight_decay or depth\.$"),
    ],
)
def test_a_collapse_names_an_awkward_scale(options, message):
    g = geo.solve(scaled(**options), method=geo.Layers(4, restarts=0))
    assert g.collapsed and re.search(message, collapse_reason(g))


def test_a_poor_fit_names_an_awkward_scale():
    good = geo.solve(scaled(), method=geo.Layers(4, restarts=0))
    poor = geo.certify(scaled(offset=np.array([-100, 0])), good)
    assert not poor.collapsed and "input 0 lies around" in summary_rows(poor)["scale"]
    assert "scale" not in summary_rows(good)


def test_training_that_diverges_fails():
    with pytest.raises(geo.SolveError, match="learning rate"):
        geo.solve(linear(), method=geo.Layers(8, optimizer=optax.sgd(1e3), epochs=50))


def test_a_finite_solve_maps_and_has_the_optimums_derivatives():
    def objective(decay):
        return geo.solve(linear(decay=decay), method=geo.Layers(8)).objective

    decays = np.array([0.01, 0.03])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(objective)))(decays)
    assert np.allclose(values, [linear_optimum(4, decay) for decay in decays], rtol=1e-8)
    expected = [(linear_optimum(4, d + 1e-5) - linear_optimum(4, d - 1e-5)) / 2e-5 for d in decays]
    assert np.allclose(slopes, expected, rtol=1e-5)


def test_pruning_drops_the_direction_that_is_worth_least(finite):
    inputs, targets = finite.problem.inputs, finite.problem.targets
    assert np.allclose(geo.prune(finite).weights, finite.model.weights)
    outputs = jax.vmap(geo.prune(finite, keep=2))(inputs)
    assert np.linalg.svdvals(outputs)[2] < 0.1 * np.linalg.svdvals(targets)[2]  # the skips leak
    # The sensitivities come from one random probe for each of only eight samples.
    assert float(np.mean(np.sum((outputs - targets) ** 2, axis=1))) == pytest.approx(0.25, rel=0.3)


@pytest.mark.thorough
def test_keeping_the_rounded_kink_costs_a_little_of_j():
    problem = geo.Problem(*teacher(10, 2).single_precision()[:2], 8.0, 0.005)
    sharp, rounded = (
        geo.solve(problem, method=geo.Layers(12, epochs=6000, restarts=0, sharpen=sharpen))
        for sharpen in (True, False)
    )
    assert rounded.certificate.smoothing > 3 * sharp.certificate.smoothing
    assert sharp.objective < rounded.objective < 1.03 * sharp.objective
    assert rounded.certificate.shifted_stationarity < 0.01
    assert float(rounded.objective) == pytest.approx(
        float(objective_of(rounded.model, problem)), rel=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((0,), {}, "at least one layer"),
        ((100_000,), {}, r"layers \(--layers\) must be at most 10,000"),
        ((8,), {"optimizer": optax.sgd(0.1), "epochs": 10**9, "batch_size": 1}, "epochs times"),
        ((4,), {}, "more layers"),
        ((8, "even"), {}, "Unknown steps"),
        ((8,), {"batch_size": 2}, "needs an optax"),
        ((8,), {"epochs": 0}, "epochs must"),
        ((8,), {"optimizer": optax.sgd(0.1)}, "epochs must"),
        ((8,), {"optimizer": optax.sgd(0.1), "epochs": 5, "effort": 2}, "do not apply"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        geo.solve(linear(), method=geo.Layers(*arguments, **options))
