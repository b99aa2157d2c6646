"""Linear probes against scikit-learn and tabulated values, and inside a training loop."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.metrics import balanced_accuracy_score

import geodesics as geo
from geodesics_bench.races.probes import scikit_objective
from geodesics_bench.reading.classifiers import mnist, small_digits

PIXELS, LABELS = DIGITS = small_digits()
TEST = DIGITS.held_out
RNG = np.random.default_rng(0)
SMALL = RNG.standard_normal((60, 5))
CLASSES = np.digitize(SMALL[:, 0] + RNG.standard_normal(60), [-0.7, 0.7])


def on_digits(features, labels=LABELS, **options):
    return geo.probe(
        features[~TEST], labels[~TEST], held_out=(features[TEST], labels[TEST]), **options
    )


def test_the_probe_of_mnists_pixels():
    pixels, labels = data = mnist()
    assert pixels.shape == (5000, 784) and np.round(255 * pixels).sum() == 131_267_102
    test = data.held_out
    found = geo.probe(pixels[~test], labels[~test], held_out=(pixels[test], labels[test]))
    assert found.converged and float(found.objective) == pytest.approx(0.211405, abs=1e-5)
    np.testing.assert_allclose([found.train_error, found.test_error], [0.024, 0.087], atol=0.002)


ROTATION = np.linalg.qr(RNG.standard_normal((64, 64))).Q
MOVES = [lambda h: h, lambda h: 1e-9 * h, lambda h: 1e-200 * h, lambda h: 1e6 + h @ ROTATION]


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("move", MOVES)
def test_scaling_shifting_and_rotating_change_nothing(move, double):
    with jax.enable_x64(double):
        found = on_digits(move(PIXELS))
    assert found.converged and float(found.objective) == pytest.approx(0.225203, abs=1e-5)
    assert (round(1438 * float(found.train_error)), round(359 * float(found.test_error))) == (
        23,
        12,
    )


@pytest.mark.parametrize("labels", [CLASSES, CLASSES > 0, np.array(["b", "a", "c"])[CLASSES]])
def test_layers_of_any_width_agree_with_scikit_learn(labels):
    layers = {
        "wide": RNG.standard_normal((60, 2100)),
        "plain": SMALL,
        "skewed": SMALL * np.geomspace(1, 1e-4, 5),
    }
    probes = geo.probe_layers(layers, labels)
    assert list(probes) == list(layers)
    for name, found in probes.items():
        expected = scikit_objective(layers[name], labels, 1e-10)
        assert found.converged and float(found.objective) == pytest.approx(expected, abs=1e-8)
        assert np.mean(found.predict(layers[name]) != labels) == found.train_error


def test_constant_features_give_the_classes_frequencies():
    found, shares = geo.probe(np.full((60, 5), 0.1), CLASSES), np.bincount(CLASSES) / 60
    assert float(found.objective) == pytest.approx(-shares @ np.log(shares), abs=1e-9)
    assert not found.weights.any()


def test_a_probe_that_stops_early_says_so_and_can_go_on():
    early, whole = on_digits(PIXELS, max_iterations=5), on_digits(PIXELS)
    assert not early.converged and early.iterations == 5 and "NOT converged" in str(early)
    assert (
        early.objective > whole.objective + 1e-3 and on_digits(PIXELS, init=whole).iterations == 0
    )
    papers = on_digits(PIXELS, optimizer=optax.rmsprop(5e-4), max_iterations=1500)
    assert not papers.converged and 0 < papers.objective - whole.objective < 0.01


@pytest.mark.parametrize(
    "optimizer",
    [optax.lbfgs(), optax.chain(optax.sgd(4.0), optax.scale_by_backtracking_linesearch(20))],
)
def test_optimisers_that_search_along_a_line_reach_the_minimum(optimizer):
    found = geo.probe(SMALL, CLASSES, optimizer=optimizer)
    assert found.converged
    assert float(found.objective) == pytest.approx(
        scikit_objective(SMALL, CLASSES, 1e-10), abs=1e-8
    )


def test_the_balanced_error_shows_that_a_rare_class_is_missed():
    labels = np.arange(len(PIXELS)) % 49 == 0
    found = on_digits(PIXELS, labels, penalty=1.0)
    assert found.test_error < 0.025 and found.balanced_test_error == 0.5
    assert "(balanced 0.5000)" in str(found)
    found = on_digits(PIXELS, np.minimum(LABELS, 2))
    expected = balanced_accuracy_score(
        np.minimum(LABELS, 2)[TEST], found.predict(PIXELS[TEST]).astype(int)
    )
    assert float(found.balanced_test_error) == pytest.approx(1 - expected)


def test_a_large_offset_is_taken_off_before_float32_can_lose_the_rest():
    seconds = 1_700_000_000 + np.arange(60)
    with jax.enable_x64(False):
        assert geo.probe(seconds, np.arange(60) < 30).train_error == 0
        with pytest.raises(ValueError, match="distinct values"):
            geo.AuxiliaryHeads.init(1, 1, 2, key=jax.random.key(0))(seconds[None, :, None] + 0.0)


def test_a_class_that_only_the_held_out_samples_have_counts_as_wrong():
    found = geo.probe(SMALL, CLASSES, held_out=(-SMALL[:3], ["new"] * 3))
    assert found.test_error == found.balanced_test_error == 1


def test_without_a_penalty_every_layer_of_a_linear_network_is_alike():
    model = geo.FiniteLeakyResNet.init(5, 5, 2.0, 4, key=jax.random.key(0), activation="identity")
    model = eqx.tree_at(lambda m: m.weights, model, model.weights + RNG.standard_normal((4, 5, 6)))
    free, penalised = (
        geo.probe_layers(model.activations(SMALL), CLASSES, penalty=r) for r in (0, 0.1)
    )
    assert (
        np.ptp([p.objective for p in free]) < 1e-8 < 1e-3 < np.ptp([p.objective for p in penalised])
    )
    assert len({float(p.train_error) for p in free}) == 1


def test_probes_leave_the_gradients_alone_and_auxiliary_heads_do_not():
    model = geo.FiniteLeakyResNet.init(5, 3, 2.0, 4, key=jax.random.key(0), activation="tanh")
    heads = geo.AuxiliaryHeads.init(1, 5, 3, key=jax.random.key(1))

    @eqx.filter_jit
    @eqx.filter_grad(has_aux=True)
    def gradient(model, labels, probed, helped):
        layers = model.activations(SMALL)
        measured = geo.probe(layers[2], labels, classes=range(3)).objective
        return jnp.sum(layers[-1] ** 2) + probed * measured + helped * heads.loss(
            layers[2:3], labels
        ), measured

    labels, (no, yes) = jnp.asarray(CLASSES), jnp.arange(2.0)
    (plain, measured), (probed, _), (helped, _) = (
        gradient(model, labels, *a) for a in [(no, no), (yes, no), (no, yes)]
    )
    np.testing.assert_array_equal(plain.weights, probed.weights)
    assert np.any(helped.weights != plain.weights, axis=(1, 2)).tolist() == [
        True,
        True,
        False,
        False,
    ]
    expected = scikit_objective(np.array(model.activations(SMALL)[2]), CLASSES, 1e-10)
    assert float(measured) == pytest.approx(expected, abs=1e-8)
    assert not np.isfinite(gradient(model, labels + 1, no, no)[1])


@pytest.mark.thorough
def test_heads_can_read_a_continuous_network():
    model = geo.LeakyResNet.init(5, 3, 2.0, key=jax.random.key(0), intervals=2, activation="tanh")
    heads = geo.AuxiliaryHeads.init(2, 5, 3, key=jax.random.key(1))

    def loss(gain):
        scaled = eqx.tree_at(
            lambda m: m.weights.coefficients, model, gain * model.weights.coefficients
        )
        return heads.loss(scaled.activations(SMALL, [0.3, 0.5]), CLASSES)

    assert float(jax.grad(loss)(1.0)) == pytest.approx(
        float(loss(1.0001) - loss(0.9999)) / 2e-4, rel=1e-5
    )
    each = optax.softmax_cross_entropy_with_integer_labels(
        heads(model.activations(SMALL, [0.3, 0.5])), np.stack([CLASSES] * 2)
    )
    assert float(loss(1.0)) == pytest.approx(float(each.mean(axis=1).sum()))


def test_reductions():
    images = RNG.standard_normal((3, 4, 6, 50))
    pooled = images.reshape(3, 2, 2, 2, 3, 50).mean((2, 4)).reshape(3, 200)
    np.testing.assert_allclose(geo.Reduction("pool")(images), pooled)
    np.testing.assert_allclose(
        geo.Reduction("pool", channels="first")(np.moveaxis(images, 3, 1)), pooled
    )
    subset = geo.Reduction()(images)
    assert len(set(subset[0]) & set(images[0].ravel())) == 1000
    np.testing.assert_array_equal(geo.Reduction()(2 * images[1:]), 2 * subset[1:])
    assert (
        geo.Reduction("flatten")(images).shape
        == geo.Reduction()(images.reshape(3, -1)).shape
        == (3, 1200)
    )


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        (SMALL, np.ones(60), {}, "only one class"),
        (SMALL, CLASSES[:50], {}, "60 rows, but there are 50 labels"),
        (np.where(SMALL[7, 1] == SMALL, np.inf, SMALL), CLASSES, {}, "first in row 7"),
        (SMALL, [None, *CLASSES[1:]], {}, "missing values"),
        (SMALL, SMALL[:, 0], {}, "measurements, not classes"),
        (SMALL, np.eye(3)[CLASSES], {}, "one value for each sample"),
        (SMALL.astype(str), CLASSES, {}, "real numbers"),
        (SMALL, CLASSES, {"held_out": (SMALL[:, :2], CLASSES)}, "widths 2"),
        (np.ma.masked_greater(SMALL, 2), CLASSES, {}, "features has . masked"),
        (list(np.ma.masked_greater(SMALL, 2)), CLASSES, {}, "features has . masked"),
        (SMALL, np.ma.masked_equal(CLASSES, 2), {}, "labels has .* masked"),
        (SMALL, CLASSES, {"held_out": (np.ma.masked_greater(SMALL, 2), CLASSES)}, "masked"),
        (2**62 + np.arange(60), CLASSES, {}, "1 of its 60 distinct values"),
        (SMALL, CLASSES, {"classes": [0, 1]}, "no other"),
        (SMALL, CLASSES, {"penalty": -1}, "penalty"),
    ],
)
def test_bad_input_is_named(features, labels, options, message):
    with pytest.raises(ValueError, match=message):
        geo.probe(features, labels, **options)
