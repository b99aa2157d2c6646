import os
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr

import geodesics as geo

VERSION_1 = Path(__file__).parents[1] / "data" / "version-1.nc"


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


def test_an_approximate_path_of_version_1_opens_as_it_was_stored(tmp_path):
    path = VERSION_1.with_name("version-1-relu.nc")
    geodesic, stored = geo.load(path), xr.load_dataset(path)
    certificate = geodesic.certificate
    assert certificate.shift == 0 and certificate.shifted_stationarity == stored.stationarity.item()
    # These three are what release 0.1 gave.
    assert geodesic.hamiltonian == -1.5585147492058504
    np.testing.assert_allclose(geodesic.B(0.3)[0], [1.85497045, 0.38482627], rtol=1e-6)
    assert geo.diagnose(geodesic, 0.3).hamiltonian == pytest.approx(-1.54999267, rel=1e-4)
    geodesic.save(tmp_path / "again.nc")
    again = xr.load_dataset(tmp_path / "again.nc")[list(stored)]
    xr.testing.assert_equal(again.drop_dims("probe"), stored.drop_dims("probe"))
    # The activation is probed anew, at points whose last bit depends on the processor.
    xr.testing.assert_allclose(again, stored, rtol=1e-14, atol=0)
    assert geo.certify(geodesic.problem, geodesic).certificate.shift > 0


def test_a_hamiltonian_of_version_1_that_is_noise_is_kept_but_withheld(tmp_path):
    stored = xr.load_dataset(VERSION_1).assign(stationarity=2.0)
    stored.assign_attrs(outcome="approximate", reason="budget").to_netcdf(tmp_path / "rough.nc")
    geodesic = geo.load(tmp_path / "rough.nc")
    assert np.isnan(geodesic.hamiltonian)
    assert geodesic.unchecked_hamiltonian == stored.hamiltonian.item()


def test_a_rough_sweep_of_version_1_opens_and_its_points_get_fitted_momenta(tmp_path):
    stored = xr.load_dataset(VERSION_1.with_name("sweep-1-rough.nc"))
    stored.stationarity[1] = 2.0
    stored.to_netcdf(tmp_path / "sweep.nc")
    sweep = geo.load_sweep(tmp_path / "sweep.nc")
    np.testing.assert_array_equal(sweep.unchecked_hamiltonian, stored.hamiltonian)
    np.testing.assert_array_equal(sweep.hamiltonian, [stored.hamiltonian[0], np.nan])
    assert sweep.rank_range.isnull().values.tolist() == [[False, False], [True, True]]
    assert -2 * geo.geodesic_at(sweep, depth=8).hamiltonian / 8 == pytest.approx(0.96, abs=0.02)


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
