import json

import jax
import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from geodesics_bench.cli import app
from geodesics_bench.problems import linear_optimum, teacher

pytestmark = pytest.mark.thorough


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


def quick(name, *options):
    result = CliRunner().invoke(app, ["run", name, "--quick", "--json", *map(str, options)])
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "name", ["figure1", "figure1-first", "figure1-deep", "figure1-fine", "figure3"]
)
def test_the_quick_figures_learn_and_record_how(name, tmp_path):
    record = quick(name, "--out", tmp_path)
    assert json.loads((tmp_path / f"quick-{name}.json").read_text(encoding="utf-8")) == record
    assert record["seeds"] == [0] and record["versions"]["jax"] == jax.__version__
    assert record["hardware"]["cores"] >= 1
    shallow, deep = record["cases"]
    assert deep["min COI"] < shallow["min COI"] and deep["unchecked"] > shallow["unchecked"]
    resolved = max(deep["shifted stationarity"], deep["shift"]) <= 0.05
    assert deep["−2H/D"] == (deep["unchecked"] if resolved else None)
    assert deep["test error"] < deep["width"] / 4  # the targets' variance is the width here
    assert [imread(figure).std() > 0 for figure in tmp_path.glob("*.png")] == [True, True]


def test_the_quick_figure_2_compares_the_rules_seed_by_seed():
    record = quick("figure2")
    errors = np.reshape([case["test error"] for case in record["cases"]], (3, 2))
    change = 100 * np.mean(errors[2] / errors[0] - 1)
    assert record["seeds"] == [0, 1]
    assert record["summary"]["adaptive, test error"].startswith(f"{change:+.1f}%")


def test_the_quick_teacher_gets_its_rank():
    assert quick("teachers")["summary"]["right"] == 1
