import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.slow
def test_descent_through_the_solve_lowers_the_validation_error():
    errors = runpy.run_path(str(EXAMPLES / "learn_weight_decay.py"))["errors"]
    assert errors[-1] < errors[0] / 2


@pytest.mark.slow
def test_the_swept_ranks_rise_to_one(in_scratch_folder):
    ranks = runpy.run_path(str(EXAMPLES / "sweep_depths.py"))["ranks"].values
    assert list(ranks) == sorted(ranks) and ranks[0] < 0 and 0.9 < ranks[-1] < 1


@pytest.mark.slow
def test_the_layers_untangle_the_product(in_scratch_folder):
    found = runpy.run_path(str(EXAMPLES / "read_layers.py"))["found"]
    assert found.probe_error[0] > 0.3 > 0.1 > found.probe_error[-1]
    assert found.abstraction[0] < -0.9 and found.abstraction[-1] > 0
