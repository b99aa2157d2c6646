"""A few huge values do not hide what the rest of a layer holds."""

import jax
import numpy as np
import pytest

import geodesics as geo
from geodesics._reading.scaling import Scaling
from geodesics_bench.reading.classifiers import small_digits

RNG = np.random.default_rng(0)
LABELS, CONTEXT = RNG.integers(2, size=(2, 1500))
PLAIN = RNG.standard_normal((1500, 32)) + np.pad(np.c_[4 * LABELS, 2 * CONTEXT], ((0, 0), (0, 30)))
TURN = np.linalg.qr(RNG.standard_normal((32, 32))).Q


def spiked(share, *sizes):
    layer = PLAIN.copy()
    for unit, size in enumerate(sizes, 5):
        layer[RNG.random(len(layer)) < share, unit] = size
    return layer


def stretched(unit, factor):
    return PLAIN * np.where(np.arange(32) == unit, factor, 1)


RARE = {
    "one unit": spiked(0.03, 1e4),
    "far larger": spiked(0.03, -1e12),
    "three rows": spiked(0.002, 1e6),
    "several sizes": spiked(0.02, 1e6, 1e4, 300),
    "whole rows": PLAIN * np.where(RNG.random((1500, 1)) < 0.02, 1e4, 1),
}
OTHERS = {
    "turned": spiked(0.02, 1e4) @ TURN,
    "often": spiked(0.3, 1e4),
    "many units": spiked(0.03, *[1e4] * 20),
    "always": stretched(5, 1e4),
    "always, turned": stretched(5, 1e4) @ TURN,
}


@pytest.fixture(scope="module")
def analysis():
    return geo.analyze_layers({"plain": PLAIN} | RARE | OTHERS, LABELS, CONTEXT, resamples=2)


@pytest.mark.parametrize("name", RARE | OTHERS)
def test_the_measures_are_as_without_them(analysis, name):
    plain, found = analysis.sel(layer="plain"), analysis.sel(layer=name)
    assert plain.probe_error < 0.04 and plain.huge_units == 0
    assert found.probe_converged and found.huge_units > 0
    for measure in ("probe_error", "abstraction", "cross_context_accuracy"):
        assert float(found[measure]) == pytest.approx(float(plain[measure]), abs=0.025)
    for measure in ("stable_rank", "cost_of_identity") * (name in RARE):
        assert float(found[measure]) == pytest.approx(float(plain[measure]), rel=0.25)


@pytest.mark.thorough
def test_they_are_found_in_traced_float32_too():
    @jax.jit
    def error(layer):
        return geo.probe(
            layer[:1200], LABELS[:1200], held_out=(layer[1200:], LABELS[1200:])
        ).test_error

    with jax.enable_x64(False):
        for layer in (PLAIN, RARE["one unit"], OTHERS["always"], OTHERS["always, turned"]):
            assert error(layer) < 0.05


def test_a_huge_unit_that_holds_the_concept_stays_readable_and_keeps_its_weight():
    layer = stretched(0, 1e4)
    assert geo.probe(layer[:1200], LABELS[:1200]).train_error < 0.04
    assert geo.abstraction(layer, LABELS, CONTEXT) > 1 - 1e-6


def test_a_bottleneck_keeps_its_dimensions_and_can_be_left_unshrunk():
    layers = [stretched(1, 1e4)]
    shrunk, whole = (geo.analyze_layers(layers, LABELS, shrink=s) for s in (None, False))
    assert shrunk.stable_rank == whole.stable_rank < 1.01
    assert shrunk.probe_error < 0.04 and whole.probe_error > 0.4


def test_ordinary_features_are_divided_by_one_number():
    layers = [small_digits().pixels, RNG.lognormal(size=(500, 20)), np.eye(40), PLAIN[:, :2]]
    for _ in range(30):  # their spectra fall ever more steeply, and ever more units die
        start = layers[-1] if len(layers) > 4 else layers[0]
        layers.append(np.maximum(start @ RNG.standard_normal((64, 64)), 0))
    for layer in layers:
        centred = layer - layer.mean(axis=0)
        expected = centred / np.sqrt(np.mean(centred**2))
        np.testing.assert_allclose(Scaling.of(layer)(layer), expected, atol=1e-10)
