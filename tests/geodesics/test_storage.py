import os
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr

import geodesics as geo

VERSION_1 = Path(__file__).parent / "data" / "version-1.nc"


def test_a_round_trip_restores_everything(solved, tmp_path):
    solved.save(tmp_path / "run.nc")
    loaded = geo.load(tmp_path / "run.nc")
    assert eqx.tree_equal(loaded, solved)
    assert str(loaded) == str(solved)
    np.testing.assert_array_equal(loaded.B(0.3), solved.B(0.3))
    assert os.listdir(tmp_path) == ["run.nc"]


def test_format_version_1_opens_whole(scipy_check, tmp_path):
    geodesic = geo.load(VERSION_1)
    scipy = scipy_check(geodesic.problem, geodesic.weights, "softplus4")
    assert geodesic.certified and scipy.stationarity <= 1e-6
    assert geodesic.objective == pytest.approx(scipy.objective, rel=1e-9)
    np.testing.assert_allclose(geodesic.B(0.3), scipy.B(0.3), atol=1e-7)
    geodesic.save(tmp_path / "again.nc")
    assert geo.load(tmp_path / "again.nc").encoding.classes == ("large", "small")


def test_the_file_describes_itself():
    dataset = xr.load_dataset(VERSION_1)
    assert (dataset.attrs["format_version"], dataset.attrs["outcome"]) == (1, "certified")
    assert all(variable.attrs["long_name"] for variable in dataset.values())


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "run.nc").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        geo.load(VERSION_1).save(tmp_path / "run.nc")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.nc": "earlier"}


def flip_a_weight(path):
    content = bytearray(VERSION_1.read_bytes())
    content[content.index(xr.load_dataset(VERSION_1)["coefficients"].values.tobytes()[:16])] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("a,b\n1,2\n"), "not a saved geodesic"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:5000]), "damaged"),
        (flip_a_weight, "damaged"),
        (lambda path: xr.Dataset({"a": 1}).to_netcdf(path), "not a saved geodesic"),
        (lambda path: xr.load_dataset(VERSION_1).drop_vars("B").to_netcdf(path), "lacks B"),
        (
            lambda path: xr.load_dataset(VERSION_1).assign_attrs(format_version=99).to_netcdf(path),
            "version 99.*Upgrade",
        ),
    ],
)
def test_a_bad_file_gets_a_clear_message(write, message, tmp_path):
    write(tmp_path / "bad.nc")
    with pytest.raises(ValueError, match=message):
        geo.load(tmp_path / "bad.nc")


def test_float64_is_not_narrowed_in_silence():
    with jax.enable_x64(False), pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
        geo.load(VERSION_1)
