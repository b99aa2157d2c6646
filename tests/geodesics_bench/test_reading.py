"""The three experiments with probes meet their expected bounds."""

import numpy as np
import pytest

from geodesics_bench.reading import convnet, deep, untrained

pytestmark = pytest.mark.thorough


def test_an_untrained_network_hides_the_label():
    rows = untrained.run(layers=untrained.LISTED).rows
    expected = {
        "training error": [0.008, 0.107, 0.163, 0.224, 0.278, 0.324, 0.359],
        "held-out error": [0.062, 0.172, 0.233, 0.303, 0.366, 0.417, 0.451],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found := [row[name] for row in rows], values, atol=0.01)
        assert np.all(np.diff(found) > 0)


@pytest.mark.slow
def test_random_convolutions_help_and_training_orders_the_layers():
    before, after = convnet.run().rows
    assert before["pool 2"] < 0.06 and before["logits"] > 0.25
    assert max(after[name] for name in convnet.NAMES[-3:]) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("quick", [True, False])
def test_a_very_deep_network_needs_heads_and_a_skip_leaves_half_of_it_useless(quick):
    plain, helped, skipping = (
        deep.run(variant, quick).rows for variant in ("plain", "auxiliary", "skip")
    )
    assert plain[0]["layer 128"] > 0.6 and plain[-1]["model error"] > (0.8 if quick else 0.85)
    assert helped[-1]["model error"] < 0.5
    assert skipping[-1]["layer 64"] > 0.5 and skipping[-1]["layer 65"] < 0.2
