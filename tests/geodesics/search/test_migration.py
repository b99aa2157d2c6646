"""What another release stored goes on from its paths and its history."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import geodesics as geo
from geodesics._base.files import read_arrays, write_arrays
from geodesics._search import checkpoint
from geodesics._sweep import workers

DATA = Path(__file__).parents[1] / "data"
OPTIMUM = pytest.approx(0.06443269654785, rel=1e-9)  # as release 0.1 found it
TWO_STARTS = geo.Direct(restarts=1)


def stored_problem():
    rows = np.array([[0.1, 1.2], [-0.9, 0.3], [0.7, -0.8], [-0.4, -1.1]])
    targets = np.array([[-0.55, -0.3], [-0.79, -0.49], [0.83, 0.53], [0.25, 0.13]])
    return geo.Problem(rows, targets, 4.0, 0.01, activation=geo.Softplus(4))


def resumed(path, method):
    """The result, and the phases that followed the stored stages, all of which it must keep."""
    stored, phases = read_arrays(Path(path), "a checkpoint")[1], []
    options = {"checkpoint": path, "callback": lambda search: phases.append(search.phase)}
    g = geo.solve(stored_problem(), method=method, **options)
    before = stored["history.objective"][stored["history.intervals"] > 0]
    assert g.certified and float(g.objective) == OPTIMUM and len(before) > 2
    np.testing.assert_array_equal(g.history.objective[: len(before)], before)
    assert len(phases) == len(g.history.objective) - len(before)
    return g, phases


def test_version_1_of_a_checkpoint_goes_on_exploring(tmp_path):
    _, phases = resumed(shutil.copy(DATA / "checkpoint-1.npz", tmp_path), geo.Direct())
    assert "explore" in phases


def test_version_1_of_a_checkpoint_goes_on_polishing(tmp_path):
    _, phases = resumed(shutil.copy(DATA / "checkpoint-1-polishing.npz", tmp_path), TWO_STARTS)
    assert set(phases) <= {"polish", "certify"}


@pytest.mark.parametrize("phase", ["explore", "polish"])
def test_the_core_of_a_checkpoint_is_enough_for_a_later_release(phase, monkeypatch, tmp_path):
    def stop(search):
        return search.phase == phase and len(search.history.objective) > 2

    geo.solve(stored_problem(), method=TWO_STARTS, checkpoint=tmp_path / "state", callback=stop)
    header, arrays = read_arrays(tmp_path / "state", "a checkpoint")
    assert header["format_version"] == 2 and header["stage"]["phase"] == phase
    core = {name: x for name, x in arrays.items() if name.startswith(("path", "best", "history"))}
    # Its record has the same names, but with values that would end this release's search at once.
    other = {name: np.full_like(x, 5) for name, x in arrays.items() if name not in core}
    write_arrays(tmp_path / "state", header, core | other, tmp_path / "partial")
    monkeypatch.setattr(checkpoint, "__version__", "99")
    resumed(tmp_path / "state", TWO_STARTS)


def test_version_1_of_a_sweep_and_of_its_folder_open(monkeypatch, tmp_path):
    stored = geo.load_sweep(DATA / "sweep-1.nc")
    assert geo.certify(stored_problem(), geo.geodesic_at(stored, depth=4)).certified
    monkeypatch.delattr(workers, "solved")
    folder = shutil.copytree(DATA / "sweep-1.points", tmp_path / "points")
    again = geo.sweep(stored_problem(), depth=[2, 4], keep_paths=True, folder=folder)
    xr.testing.assert_allclose(again[list(stored)], stored)


def test_version_1_of_a_half_finished_sweep_solves_only_the_rest(tmp_path):
    folder = shutil.copytree(DATA / "sweep-1.points", tmp_path / "points")
    (kept,) = folder.glob("D2.0_*_alone.npz")
    for file in set(folder.glob("*.npz")) - {kept}:
        file.unlink()
    written, stored = kept.stat().st_mtime_ns, geo.load_sweep(DATA / "sweep-1.nc")
    whole = geo.sweep(stored_problem(), depth=[2, 4], keep_paths=True, folder=folder)
    assert whole.certified.all() and kept.stat().st_mtime_ns == written
    assert whole.objective[0] == stored.objective[0]
    np.testing.assert_allclose(whole.objective, stored.objective, rtol=1e-9)
