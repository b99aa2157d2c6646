"""Copies, groups and units in the measures of layers and in a rank's data."""

import jax
import numpy as np
import pytest

import geodesics as geo
from geodesics._rank.data import prepare
from geodesics_bench.problems import teacher

pytestmark = pytest.mark.filterwarnings("error:.*copies of fitted")

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
ORIGIN = RNG.permutation(800) // 4
COPIES, LABELS = RNG.standard_normal((200, 240))[ORIGIN], ORIGIN % 2
NEAR = COPIES + 0.05 * RNG.standard_normal(COPIES.shape)
CONTEXT = RNG.integers(2, size=800)


@pytest.mark.parametrize(("layer", "groups"), [(COPIES, None), (NEAR, ORIGIN)])
def test_random_labels_cannot_be_read_from_copies(layer, groups):
    found = geo.analyze_layers([layer], LABELS, CONTEXT, groups=groups).isel(layer=0)
    assert found.groups == 200 and found.probe_train_error == 0 and found.probe_error > 0.3
    assert np.ptp(found.probe_error_interval.values) > 0.25  # as for 40 samples, not 160
    assert abs(found.abstraction) < 0.25 and abs(found.cross_context_accuracy - 0.5) < 0.12
    for measure in (geo.abstraction, geo.cross_context_accuracy):
        alone = measure(layer, LABELS, CONTEXT, groups=groups)
        assert float(alone) == pytest.approx(float(found[measure.__name__]))
    assert (
        geo.cross_context_accuracy(layer, LABELS, CONTEXT, groups=groups, probe="logistic") < 0.62
    )


def test_copies_within_a_cell_do_not_pass_for_less_noise():
    concept, context = np.divmod(np.arange(40) % 4, 2)
    Z = np.pad(np.c_[4 * concept], ((0, 0), (0, 19))) + RNG.standard_normal((40, 20))
    once = float(geo.abstraction(Z, concept, context, debias=True))
    Z, concept, context = (np.repeat(side, 5, axis=0) for side in (Z, concept, context))
    for features, kernel in ((Z, False), (Z @ Z.T, True)):
        found = geo.abstraction(features, concept, context, debias=True, kernel=kernel)
        assert float(found) == pytest.approx(once)


def test_near_copies_and_a_split_through_copies_are_warned_of():
    test = np.arange(800) >= 640
    with pytest.warns(UserWarning, match="are near copies"):
        geo.analyze_layers([NEAR], LABELS)
    with pytest.warns(UserWarning, match="are near copies"):
        prepare(NEAR, LABELS, 2000, KEY)
    with pytest.warns(UserWarning, match="are copies"):
        geo.probe(COPIES[~test], LABELS[~test], held_out=(COPIES[test], LABELS[test]))
    with pytest.raises(ValueError, match="one group on both sides"):
        geo.analyze_layers([NEAR], LABELS, groups=ORIGIN, held_out=test)


def test_classes_that_have_drawn_together_are_no_near_copies():
    layer = 100 * np.eye(240)[ORIGIN % 20] + RNG.standard_normal((800, 240))
    assert geo.analyze_layers([layer], ORIGIN % 20).probe_error == 0


def test_the_few_points_of_a_hidden_layer_are_no_copies():
    layer = RNG.standard_normal((4, 240))[2 * LABELS + CONTEXT]
    found = geo.analyze_layers([layer], LABELS ^ CONTEXT)
    assert found.groups == 800 and found.probe_error == 0


def test_the_analysis_gives_and_draws_the_balanced_error_of_a_rare_class():
    found = geo.analyze_layers([RNG.standard_normal((800, 2))], np.arange(800) < 20)
    assert found.probe_error == 0.025 and found.probe_balanced_error == 0.5
    assert found.probe_balanced_error_shuffled.item() == pytest.approx(0.5)
    (legend,) = geo.plot_layers(found).legends
    assert "balanced error" in [text.get_text() for text in legend.get_texts()]


def test_a_rank_is_tested_on_other_groups_and_counts_each_once():
    task = prepare(NEAR, ORIGIN, 2000, KEY, groups=ORIGIN)
    fitted, tested = (set(side[:, 0].round(8)) for side in (task.targets, task.test_targets))
    assert len(tested) == len(task.constant_errors) == 40 and not fitted & tested
    assert task.errors(0.0).mean() == pytest.approx(np.mean(task.test_targets**2))
    with pytest.raises(ValueError, match="are 4 independent samples"):
        prepare(NEAR, ORIGIN, 2000, KEY, groups=ORIGIN % 4)


A, B, C = RNG.standard_normal((3, 200))
A32, B32 = A.astype("float32"), B.astype("float32")


@pytest.mark.parametrize(
    ("columns", "standardized", "shares"),
    [
        ([600 * A, 4 * B], True, 2),
        ([1e150 * A, 1e141 * B], True, 2),
        ([1e6 * A, B > 0.5], True, 2),
        ([A, 3 * B], False, 2),
        ([A, B, (A - B) / 100], False, 2),
        ([A, B, (0.3 + C) - C], False, 2),
        ([A32, B32, A32 + B32 - A32 - B32], False, 2),
        ([600 * A, B, 1e-16 * C], True, 2),
    ],
)
def test_columns_are_standardised_where_units_differ(columns, standardized, shares):
    task = prepare(np.c_[A, B, C], np.column_stack(columns), 2000, KEY)
    assert task.standardized == "targets" * standardized
    assert np.sum(task.target_shares > 0.05) == len(task.target_shares) == shares


def test_standardising_can_be_asked_for_or_refused():
    mixed, even = np.c_[600 * A, B], np.c_[A, 2 * C]
    found = [prepare(mixed, even, 2000, KEY, None, s).standardized for s in (None, True, False)]
    assert found == ["inputs", "inputs and targets", ""]
    assert not any(prepare(*teacher(25, 1, seed)[:2], 2000, KEY).standardized for seed in range(4))
