import io
import json
import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics_bench.problems import TABLES

# A test runner in the background would pass on an ignored SIGINT.
AS_FROM_A_TERMINAL = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("geodesics", run_name="__main__")
"""


def run(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A table in awkward units, and the command's result on it."""
    folder = tmp_path_factory.mktemp("regression")
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 40))
    table = {"a": 1e6 * a, "site": "north", "b": 7 + 1e-3 * b, "one": 1, "y": 500 + 40 * (a - b)}
    pd.DataFrame(table).to_csv(folder / "data.tsv", sep="\t", index=False)
    options = ["--test-fraction", 0.25, "--effort", 0.05, "--out", folder / "run.nc", "--json"]
    result = run("solve", folder / "data.tsv", "--targets", "y", *options)
    (folder / "result.json").write_text(result.stdout)
    return folder


def test_solve_reports_what_it_saved(folder):
    result, saved = json.loads((folder / "result.json").read_text()), geo.load(folder / "run.nc")
    assert (result["samples"], result["test_samples"]) == (30, 10)
    assert result["inputs"] == ["a", "b", "one"]
    assert (result["objective"], result["certified"]) == (saved.objective, saved.certified)
    assert result["test_rmse"]["y"] < 3  # of a spread of 33


def test_a_finite_network_is_solved_and_predicts(folder):
    data, out = folder / "data.tsv", folder / "finite.nc"
    options = ["--layers", 12, "--steps", "irregular", "--effort", 0.05, "--out", out, "--json"]
    error = json.loads(run("solve", data, "--targets", "y", *options).stdout)["train_rmse"]["y"]
    predicted = pd.read_csv(io.StringIO(run("predict", out, data).stdout))["y"]
    assert error == pytest.approx(
        np.mean((predicted - pd.read_csv(data, sep="\t")["y"]) ** 2) ** 0.5
    )
    assert error < 3 and len(np.unique(geo.load(out).model.steps.round(9))) > 5
    assert (
        "only with --layers" in run("solve", data, "--targets", "y", "--steps", "adaptive").stderr
    )


def test_predict_finds_columns_by_name_and_answers_in_the_targets_units(folder):
    table = pd.read_csv(folder / "data.tsv", sep="\t")
    table[["one", "b", "a"]].rename(columns=str.upper).to_csv(folder / "new.csv")
    predicted = pd.read_csv(
        io.StringIO(run("predict", folder / "run.nc", folder / "new.csv").stdout)
    )
    assert list(predicted) == ["y"]
    result = json.loads((folder / "result.json").read_text())
    squares = 30 * result["train_rmse"]["y"] ** 2 + 10 * result["test_rmse"]["y"] ** 2
    assert np.sum((predicted["y"] - table["y"]) ** 2) == pytest.approx(squares, rel=1e-4)


def test_predict_numbers_the_rows_that_it_keeps(folder):
    (folder / "gaps.csv").write_text("a,b,one\n0,7,1\n,7,1\n1e5,7,1\n")
    result = run("predict", folder / "run.nc", folder / "gaps.csv", "--drop-missing", "--json")
    assert json.loads(result.stdout)["predictions"]["source_row"] == [1, 3]


@pytest.mark.parametrize("empty", ["", ",,"])
def test_predict_keeps_answers_on_their_rows_across_an_empty_one(empty, folder, tmp_path):
    (data := tmp_path / "new.csv").write_text(f"a,b,one\n0,7,1\n{empty}\n1e5,7,1\n\n")
    assert "missing values (empty, NA or NaN), the first at row 2 (line 3)" in (
        run("predict", folder / "run.nc", data).stderr
    )
    result = run("predict", folder / "run.nc", data, "--drop-missing", "--json")
    assert json.loads(result.stdout)["predictions"]["source_row"] == [1, 3]


def test_predict_counts_the_rows_far_outside_the_training_range(folder, tmp_path):
    (data := tmp_path / "new.csv").write_text("a,b,one\n1.1e6,7,1\n0,7.01,1\n-9e6,7,1\n")
    result = run("predict", folder / "run.nc", data, "--json")
    assert json.loads(result.stdout)["far_rows"] == 2
    assert "2 of 3 rows lie far outside" in result.stderr
    assert "row 2 (line 3), column 'b'" in result.stderr
    assert "far outside" not in run("predict", folder / "run.nc", folder / "data.tsv").stderr


@pytest.mark.parametrize(
    ("options", "standardize"),
    [([], None), (["--standardize"], True), (["--no-standardize"], False)],
)
def test_rank_leaves_the_units_and_the_split_to_the_library(
    options, standardize, tmp_path, monkeypatch
):
    def record(inputs, targets, **passed):
        assert inputs.tolist() == [[1.5], [4], [2]] and targets[:, 0].tolist() == [900, 50, 70]
        assert passed["standardize"] is standardize and passed["groups"].tolist() == [0, 1, 0]
        return "the estimate"

    monkeypatch.setattr("geodesics._cli.rank.estimate_rank", record)
    (data := tmp_path / "data.csv").write_text("a,y,nest\n1.5,900,7\n4,50,8\n2,70,7\n")
    result = run("rank", data, "--targets", "y", "--groups", "nest", *options)
    assert result.stdout == "the estimate\n"


def test_predict_takes_a_geodesic_that_was_solved_from_arrays(solved, tmp_path):
    solved.save(tmp_path / "run.nc")
    np.savez(tmp_path / "x.npz", x=solved.problem.inputs)
    run("predict", tmp_path / "run.nc", tmp_path / "x.npz", "--out", tmp_path / "y.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "y.csv"), solved.A(1.0), atol=1e-8)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve absent.csv --targets y", "no file absent.csv"),
        ("solve data.tsv --targets z --out run.nc", "columns are: a, site, b, one, y"),
        ("solve data.tsv --targets y --out run.nc --depth 0", "depth must be positive"),
        ("solve data.tsv --targets y --weight-decay -1", "weight_decay must be positive"),
        ("solve data.tsv --targets y --width 2", "at least 3"),
        ("solve data.tsv --targets y --width 300000", "GB"),
        ("solve data.tsv --targets y --dtype float32 --tol 1e-9", "beyond float32"),
        ("solve data.tsv --targets y --out nowhere/run.nc", "folder does not exist"),
        ("solve data.tsv --targets y --out data.tsv", "would overwrite"),
        ("predict data.tsv data.tsv", "not a saved geodesic"),
        ("solve data.tsv --targets y --sheet Data", "for workbooks"),
        ("solve data.tsv --targets y --groups site --test-fraction 0.2", "of one group"),
        ("predict run.nc result.json", "no rows"),
        ("predict run.nc data.tsv --out run.nc", "would overwrite"),
        ("demo --out figure.txt", ".png"),
    ],
)
def test_bad_input_gives_a_message_and_touches_no_file(command, message, folder, monkeypatch):
    monkeypatch.chdir(folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(*command.split())
    assert result.exit_code == 1 and message in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_ctrl_c_saves_the_best_path_without_overwriting_an_earlier_run(folder, tmp_path):
    (tmp_path / "run.nc").write_text("earlier")
    arguments = [
        "solve",
        folder / "data.tsv",
        "--targets",
        "y",
        "--test-fraction",
        "0.25",
        "--json",
    ]
    with subprocess.Popen(
        [sys.executable, "-c", AS_FROM_A_TERMINAL, *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any("compiling" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=300)
    assert process.returncode == 0 and "Traceback" not in errors
    assert json.loads(printed)["reason"] == "interrupted"
    assert geo.load(tmp_path / "run-2.nc").objective == json.loads(printed)["objective"]
    assert (tmp_path / "run.nc").read_text() == "earlier"


@pytest.mark.parametrize("name", ["penguins", pytest.param("digits", marks=pytest.mark.slow)])
@pytest.mark.thorough
def test_real_tables_are_classified(name, tmp_path):
    data, out = tmp_path / "data.csv", tmp_path / "run.nc"
    options = TABLES[name](data)
    result = run("solve", data, *options, "--test-fraction", 0.2, "--out", out, "--json")
    assert json.loads(result.stdout)["test_accuracy"] >= 0.95

    printed = run("predict", out, data, "--drop-missing", "--probabilities").stdout
    predicted, actual = pd.read_csv(io.StringIO(printed)), pd.read_csv(data)[options[1]]
    rows = predicted["source_row"] - 1 if "source_row" in predicted else predicted.index
    assert np.mean(predicted[options[1]].to_numpy() == actual[rows].to_numpy()) >= 0.95
    np.testing.assert_allclose(predicted.filter(like="P(").sum(axis=1), 1)


@pytest.mark.thorough
def test_the_demo_is_certified_and_drawn(tmp_path):
    result = json.loads(run("demo", "--out", tmp_path / "demo.png", "--json").stdout)
    assert result["certified"]
    assert -2 * result["hamiltonian"] / result["depth"] == pytest.approx(1, abs=0.05)
    assert imread(tmp_path / "demo.png").std() > 0.05


def test_the_figure_draws_the_path(solved):
    forward, backward, spectrum = geo.plot_overview(solved).axes
    ends = [
        [line.get_ydata()[k] for line in axes.lines] for axes, k in ((forward, 0), (backward, -1))
    ]
    expected = (solved.problem.inputs, 2 * (solved.problem.targets - solved.A(1.0)) / 0.04)
    for drawn, values in zip(ends, jax.device_get(expected), strict=True):
        np.testing.assert_allclose(sorted(drawn), np.sort(values.ravel()), atol=1e-8)
    largest = np.linalg.norm(solved.W(0.0)[:, :2], 2) / 4
    assert spectrum.lines[0].get_ydata()[0] == pytest.approx(largest)


@pytest.mark.skipif(sys.platform != "linux", reason="the cache's place follows XDG only there")
@pytest.mark.thorough
def test_a_command_keeps_its_compiled_programs(tmp_path):
    np.savez(tmp_path / "data.npz", inputs=[[0.0], [1.0], [2.0]], targets=[[1.0], [0.0], [2.0]])
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, "-m", "geodesics", "solve", "data.npz", "--layers", "3"]
    command += ["--depth", "1", "--effort", "0.01", "--out", "run.nc"]
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert list((tmp_path / "geodesics").glob("*descended*"))
