"""How to know an earlier result of each command, which it may replace."""

from collections.abc import Callable, Collection
from pathlib import Path

import pandas as pd
import xarray as xr

from geodesics._cli.destination import Kind
from geodesics._io.storage import FORMAT, SWEEP_FORMAT
from geodesics._io.tables.write import as_text


def _netcdf(name: str, holds: Callable[[xr.Dataset], bool]) -> Kind:
    def opened(path: Path) -> bool:
        with xr.open_dataset(path, engine="h5netcdf", phony_dims="access") as dataset:
            return holds(dataset)

    return Kind(name, opened)


GEODESIC = _netcdf("a saved geodesic", lambda dataset: dataset.attrs["format"] == FORMAT)
SWEEP = _netcdf("a saved sweep", lambda dataset: dataset.attrs["format"] == SWEEP_FORMAT)
ANALYSIS = _netcdf("an analysis of layers", lambda dataset: "probe_error" in dataset)
# Every release's pages have this policy, which no page with a script or a stylesheet can have.
REPORT = Kind("a report", lambda path: b"default-src 'none'; img-src data:;" in path.read_bytes())


def predictions(columns: Collection[str]) -> Kind:
    def holds(path: Path) -> bool:
        return set(pd.read_csv(path, nrows=0).columns) <= set(map(as_text, columns))

    return Kind("a file of these predictions", holds)
