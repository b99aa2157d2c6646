"""Sweeps that are killed, refused, crowded out or short of disk lose nothing."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import jax
import pytest
import xarray as xr
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics._sweep import workers
from geodesics_bench.problems import tanh_task

COMMON = "--targets", "c,d", "--activation", "tanh", "--layers", "6", "--width", "2", "--json"
SWEEP = *COMMON, "--depth", "1,2,3", "--seeds", "0,1,2,3", "--test-fraction", "0.2", "--keep-paths"
LAYERS = geo.Layers(6)


def invoked(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def stamps(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob("*.npz")}


def assert_same(path, other):
    xr.testing.assert_identical(*(geo.load_sweep(p).drop_vars("seconds") for p in (path, other)))


def small(seed=0, **options):
    return geo.Problem(*tanh_task(2, 4, seed), 2.0, 0.01, **{"activation": "tanh"} | options)


@pytest.fixture(scope="module")
def unbroken(table):
    out = table.with_name("unbroken.nc")
    result = invoked("sweep", table, *SWEEP, "--out", out)
    record = json.loads(result.stdout)
    assert record["complete"] and record["samples"] == 4 and len(record["points"]) == 12
    assert all(point["certified"] and point["test_error"] > 0 for point in record["points"])
    return out


def test_a_killed_sweep_does_only_what_is_missing(table, unbroken, killed, tmp_path):
    out, folder = tmp_path / "sweep.nc", tmp_path / "sweep.nc.points"
    command = "sweep", table, *SWEEP, "--out", out
    rival = killed(command, once=lambda: len(stamps(folder)) >= 3)
    assert rival.exit_code == 1 and "Another run is using" in rival.stderr
    before = stamps(folder)
    assert len(before) < 12 and not out.exists()
    (folder / ".partial").write_bytes(b"as if killed while writing")
    assert invoked(*command).exit_code == 0
    assert before.items() < stamps(folder).items() and not (folder / ".partial").exists()
    assert_same(out, unbroken)


def test_a_full_disk_ends_a_sweep_with_its_points_whole(table, unbroken, tmp_path):
    """A limit on the size of files makes the system refuse a write halfway, as a full disk does."""
    out, folder = tmp_path / "sweep.nc", tmp_path / "sweep.nc.points"
    shutil.copytree(f"{unbroken}.points", folder)
    for file in folder.glob("D3.0_*"):
        file.unlink()
    before, command = stamps(folder), ("sweep", table, *SWEEP, "--out", out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        result = invoked(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "make room, and resume" in result.stderr
    assert stamps(folder) == before and not (folder / ".partial").exists()
    assert invoked(*command).exit_code == 0
    assert_same(out, unbroken)


def test_a_damaged_point_is_solved_again(table, unbroken, tmp_path):
    folder = shutil.copytree(f"{unbroken}.points", tmp_path / "points")
    damaged = next(folder.glob("D2.0_*_alone.npz"))
    damaged.write_bytes(damaged.read_bytes()[:500])
    with pytest.warns(UserWarning, match="solved again"):
        invoked("sweep", table, *SWEEP, "--folder", folder, "--out", tmp_path / "sweep.nc")
    assert_same(tmp_path / "sweep.nc", unbroken)


@pytest.mark.usefixtures("as_from_a_terminal")
def test_ctrl_c_returns_the_points_so_far(monkeypatch, tmp_path):
    def then_interrupt(*arguments):
        records = solved(*arguments)
        os.kill(os.getpid(), signal.SIGINT)
        return records

    solved, options = workers.solved, {"depth": [1, 2], "method": LAYERS, "folder": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(workers, "solved", then_interrupt)
        part = geo.sweep(small(), **options)
    assert part.outcome.values.tolist() == ["certified", "missing"] and not part.attrs["complete"]
    geo.write_report(part, tmp_path / "part.html")
    assert "missing (interrupted)" in (tmp_path / "part.html").read_text()
    whole = geo.sweep(small(), **options)
    assert whole.certified.all() and whole.objective[0] == part.objective[0]


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ({"seed": 1}, {}, "other data"),
        ({"activation": lambda z: 1.001 * jax.numpy.tanh(z)}, {}, "other activation"),
        ({"bias": False}, {}, "other bias"),
        ({}, {"depth": [2, 3]}, r"other depth \(it had \[2.0\]\)"),
        ({}, {"tol": 1e-4}, "other tol"),
        ({}, {"method": geo.Layers(7)}, "other layers"),
        ({}, {"held_out": tanh_task(2, 9)}, "other held_out"),
    ],
)
def test_a_sweep_resumes_only_with_the_same_settings(problem, options, message, tmp_path):
    usual = {"depth": [2], "method": LAYERS, "folder": tmp_path}
    geo.sweep(small(), **usual)
    before = stamps(tmp_path)
    with pytest.raises(ValueError, match=message):
        geo.sweep(small(**problem), **usual | options)
    assert stamps(tmp_path) == before


def test_the_default_name_never_replaces_another_sweep(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep.nc").write_text("mine")
    assert "--out" in invoked("sweep", table, *SWEEP).stderr
    assert Path("sweep.nc").read_text() == "mine"


def test_report_takes_a_sweep(unbroken, tmp_path):
    result = invoked("report", unbroken, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "12 certified" in result.stdout and page.count("<img") == 2
    assert all(f"{J:.6g}" in page for J in geo.load_sweep(unbroken).objective.values.ravel())
