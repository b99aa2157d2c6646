"""A sweep as an xarray dataset: building it, and its file."""

import json
from os import PathLike
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from geodesics._analysis.diagnostics import DESCRIPTIONS
from geodesics._base.files import check_format
from geodesics._io import netcdf
from geodesics._io.storage import SWEEP_FORMAT, VARIABLES, upgraded
from geodesics._model.collapse import gain_of_direction
from geodesics._model.energies import GAMMA, default_gamma, min_cost_of_identity
from geodesics._model.weights import WeightPath
from geodesics._result.between import retraced
from geodesics._search.layers import Layers
from geodesics._sweep.grid import AXES, Job, Point
from geodesics._sweep.measures import certificate_in, from_momenta
from geodesics._sweep.paths import CERTIFIED, WEIGHTS, stacked
from solvekit import kernel

if TYPE_CHECKING:
    from geodesics._sweep.schedule import Schedule

FORMAT_VERSION = 2

_WHAT = "a saved sweep"
_COLUMNS: netcdf.Variables = {name: VARIABLES[name] for name in CERTIFIED} | {
    "train_error": ((), "the cost C for mse; the share of wrong classes for cross_entropy"),
    "test_error": ((), "the same on the held-out samples"),
    "rank_range": (("bound",), "what the certificate can say of -2H/D; NaN if nothing"),
    "min_cost_of_identity": ((), DESCRIPTIONS["min_cost_of_identity"]),
    "spectral_rank": ((), DESCRIPTIONS["spectral_rank"]),
    "collapsed": ((), "whether the network ignores its inputs"),
    "certified": ((), "whether the whole certificate meets tol"),
    "outcome": ((), "certified, approximate, failed or missing"),
    "reason": ((), "why the search ended"),
    "start": ((), "whose start won: alone, or the shallower or deeper neighbour"),
    "seconds": ((), "this point's share of its batches' time, with any compilation"),
}
_BLANK: dict[str, Any] = {
    name: np.full((2,) * len(more), np.nan) for name, (more, _) in _COLUMNS.items()
}
_BLANK |= {"collapsed": False, "certified": False, "outcome": "missing", "reason": "interrupted"}
_min_cost_of_identity = kernel(min_cost_of_identity)


def _row(schedule: "Schedule", point: Point) -> dict[str, Any]:
    winner, best = schedule.best(point)
    records = map(schedule.record, [Job(point), *schedule.grid.exchanges(point)])
    seconds = sum(record.values.get("seconds", 0.0) for record in records if record)
    return (
        _BLANK | (best.values if best else {}) | {"start": winner.start, "seconds": float(seconds)}
    )


def _path(schedule: "Schedule", point: Point) -> WeightPath | None:
    winner, best = schedule.best(point)
    return schedule.folder.weights(winner) if best and best.has_path else None


def _at_gamma(schedule: "Schedule", point: Point, gamma: float) -> dict[str, Any]:
    """A point's row. Format version 1 measured small data at GAMMA too, so that is done again."""
    row = _row(schedule, point)
    if "relative_gamma" in row or np.isclose(gamma, GAMMA) or not (path := _path(schedule, point)):
        return row
    problem, weights = schedule.study.problem_at(point), jax.tree.map(jnp.asarray, path)
    certificate = certificate_in(row, row["finite"], problem.dtype)
    states = retraced(problem, weights, certificate).states
    least = _min_cost_of_identity(problem, weights.mesh, states, gamma)
    return row | {"min_cost_of_identity": float(least)}


def dataset_of(schedule: "Schedule", keep_paths: bool) -> xr.Dataset:
    grid, study = schedule.grid, schedule.study
    gamma = float(default_gamma(study.problem))
    rows = [_at_gamma(schedule, point, gamma) for point in grid.points]
    values = {name: np.array([row[name] for row in rows]) for name in _COLUMNS}
    variables = _COLUMNS | (WEIGHTS if keep_paths else {})
    if keep_paths:
        values |= stacked([_path(schedule, point) for point in grid.points], study.problem.dtype)
    shape = [len(grid.values[name]) for name in AXES]
    variables = {name: ((*AXES, *more), meaning) for name, (more, meaning) in variables.items()}
    values = {name: array.reshape(*shape, *array.shape[1:]) for name, array in values.items()}

    problem = study.problem
    attributes = netcdf.attributes_of(problem, SWEEP_FORMAT, FORMAT_VERSION) | {
        "samples": problem.samples,
        "dtype": problem.dtype.name,
        "bias": int(problem.bias),
        "relative_gamma": gamma,
        "gain_of_direction": float(gain_of_direction(problem)),
        "method": json.dumps(study.search_at(grid.points[0]).settings(problem)),
    }
    if isinstance(study.method, Layers):
        attributes["layers"] = study.method.steps.layers
    dataset = xr.Dataset(netcdf.described(variables, values), grid.values, attributes)
    dataset = dataset.squeeze([name for name in AXES if name not in grid.dimensions])
    return dataset.assign(netcdf.problem_variables(problem)) if keep_paths else dataset


def is_sweep(source: object) -> bool:
    return isinstance(source, xr.Dataset) and source.attrs.get("format") == SWEEP_FORMAT


def along_axes(dataset: xr.Dataset, *axes: str) -> xr.Dataset:
    """A sweep's values with exactly these axes, each in increasing order."""
    if not is_sweep(dataset):
        raise ValueError("This is not the dataset of a sweep, or it has lost its attributes.")
    table, others = dataset[list(_COLUMNS)], [name for name in AXES if name not in axes]
    if several := [name for name in others if table[name].size > 1]:
        example = ", ".join(f"{name}={table[name].values[0]}" for name in several)
        raise ValueError(f"Choose one {' and '.join(several)}, as in sweep.sel({example}).")
    table = table.squeeze([name for name in others if name in table.dims])
    table = table.expand_dims([name for name in axes if name not in table.dims])
    return table.sortby(list(axes)).transpose(*axes, ...)


def save_sweep(dataset: xr.Dataset, path: str | PathLike[str]) -> None:
    """Write a sweep's netCDF file, which replaces any at `path` only once it is complete."""
    if not is_sweep(dataset):
        raise ValueError("save_sweep takes the dataset of a sweep, with its attributes.")
    netcdf.write(dataset.drop_encoding(), path)


def sweep_in(dataset: xr.Dataset, path: str | PathLike[str]) -> xr.Dataset:
    check_format(dataset.attrs, path, SWEEP_FORMAT, FORMAT_VERSION, _WHAT)
    dataset = upgraded(dataset, path)
    netcdf.require(dataset, [*_COLUMNS, *AXES], path)
    if dataset.attrs["format_version"] < 2:
        depth = dataset.depth.broadcast_like(dataset.objective).values
        for name, values in from_momenta(dataset, depth, "layers" in dataset.attrs).items():
            dataset[name] = dataset[name].dims, values, {"long_name": _COLUMNS[name][1]}
        dataset.attrs["relative_gamma"] = GAMMA
    return dataset.assign_attrs(format_version=FORMAT_VERSION)


def load_sweep(path: str | PathLike[str]) -> xr.Dataset:
    """Read what `save_sweep` or the command `geodesics sweep` wrote."""
    return sweep_in(netcdf.read(path, _WHAT), path)
