import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.slow
def test_descent_through_the_solve_lowers_the_validation_error():
    errors = runpy.run_path(str(EXAMPLES / "learn_weight_decay.py"))["errors"]
    assert errors[-1] < errors[0] / 2
