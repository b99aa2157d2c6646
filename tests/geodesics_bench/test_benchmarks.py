import json

import numpy as np
import pytest
from typer.testing import CliRunner

from geodesics_bench.cli import app
from geodesics_bench.problems import linear_optimum, teacher


@pytest.mark.parametrize(
    ("depth", "objective", "rank"),
    [(2, 0.0373017218, 1.50999802), (8, 0.1204834056, 2.98455850), (32, 0.4800208999, 2.99903564)],
)
def test_the_linear_optimum_has_its_tabulated_values(depth, objective, rank):
    assert linear_optimum((2, 1, 0.5, 0), depth, 0.01) == pytest.approx((objective, rank), rel=3e-9)


def test_a_teacher_of_rank_one_puts_its_targets_on_a_curve():
    split = teacher(10, 1)
    targets = np.vstack([split.targets, split.test_targets])
    assert targets.shape == (2000, 10) and targets.std() == pytest.approx(1)
    # Without biases, the decoder is linear on each side of zero.
    assert np.linalg.matrix_rank(targets, tol=1e-8) == 2


def test_a_quick_run_reports_its_measurements():
    assert "softplus" in CliRunner().invoke(app, ["list"]).stdout
    result = CliRunner().invoke(app, ["run", "linear", "--quick", "--json"])
    (case,) = json.loads(result.stdout)["cases"]
    assert case["outcome"] == "certified" and abs(case["J / reference − 1"]) < 1e-8
