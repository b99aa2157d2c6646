"""A sweep as an xarray dataset: building it, its file, and a point's geodesic from it."""

import json
from os import PathLike
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from bvpax.kernels import kernel
from geodesics import _netcdf as netcdf
from geodesics._activations import Activation
from geodesics._certificate import Certificate, trajectory_of
from geodesics._collapse import gain_of_direction
from geodesics._files import check_format
from geodesics._geodesic import Geodesic
from geodesics._history import History
from geodesics._layer_certificate import layer_trajectory
from geodesics._layers import Layers
from geodesics._outcome import Outcome, Reason
from geodesics._storage import SWEEP_FORMAT, VARIABLES, built
from geodesics._sweep.grid import AXES
from geodesics._weights import WeightPath

if TYPE_CHECKING:
    from geodesics._sweep.schedule import Schedule

FORMAT_VERSION = 1

_WHAT = "a saved sweep"
_AS_IN_A_GEODESIC = (
    "objective hamiltonian stationarity drift objective_error tol hamiltonian_range smoothing"
)
_COLUMNS: netcdf.Variables = {name: VARIABLES[name] for name in _AS_IN_A_GEODESIC.split()} | {
    "train_error": ((), "the cost C for mse; the share of wrong classes for cross_entropy"),
    "test_error": ((), "the same on the held-out samples"),
    "rank_range": (("bound",), "what the certificate can say of -2H/D; NaN if nothing"),
    "min_cost_of_identity": ((), "least stable cost of identity at the mesh's nodes"),
    "spectral_rank": ((), "singular values of W above D/2 at p = 1/2"),
    "collapsed": ((), "whether the network ignores its inputs"),
    "certified": ((), "whether the whole certificate meets tol"),
    "outcome": ((), "certified, approximate, failed or missing"),
    "reason": ((), "why the search ended"),
    "start": ((), "whose start won: alone, or the shallower or deeper neighbour"),
    "seconds": ((), "this point's share of its batches' time, with any compilation"),
}
_BLANK = {"collapsed": False, "certified": False, "outcome": "missing", "reason": "interrupted"}


def dataset_of(schedule: "Schedule", keep_paths: bool) -> xr.Dataset:
    grid, study = schedule.grid, schedule.study
    blank = {name: np.full((2,) * len(more), np.nan) for name, (more, _) in _COLUMNS.items()}
    rows, paths = [], []
    for point in grid.points:
        winner, best = schedule.best(point)
        records = filter(
            None, map(schedule.record, [winner._replace(start="alone"), *grid.exchanges(point)])
        )
        seconds = sum(record.values.get("seconds", 0.0) for record in records)
        row = blank | _BLANK | (best.values if best else {})
        rows.append(row | {"start": winner.start, "seconds": float(seconds)})
        paths.append(
            schedule.folder.weights(winner) if keep_paths and best and best.has_path else None
        )

    variables, values = (
        dict(_COLUMNS),
        {name: np.array([row[name] for row in rows]) for name in _COLUMNS},
    )
    if keep_paths:
        variables |= {name: VARIABLES[name] for name in ("lengths", "coefficients")}
        for name in ("lengths", "coefficients"):
            arrays = [
                getattr(path, name, np.empty((0,) * len(variables[name][0]))) for path in paths
            ]
            values[name] = _stacked(arrays, study.problem.dtype)
    shape = [len(grid.values[name]) for name in AXES]
    variables = {name: ((*AXES, *more), meaning) for name, (more, meaning) in variables.items()}
    values = {name: array.reshape(*shape, *array.shape[1:]) for name, array in values.items()}

    problem = study.problem
    attributes = netcdf.attributes_of(problem, SWEEP_FORMAT, FORMAT_VERSION) | {
        "samples": problem.samples,
        "dtype": problem.dtype.name,
        "bias": int(problem.bias),
        "gain_of_direction": float(gain_of_direction(problem)),
        "method": json.dumps(study.search_at(grid.points[0]).settings(problem)),
    }
    if isinstance(study.method, Layers):
        attributes["layers"] = study.method.steps.layers
    dataset = xr.Dataset(netcdf.described(variables, values), grid.values, attributes)
    dataset = dataset.squeeze([name for name in AXES if name not in grid.dimensions])
    return dataset.assign(netcdf.problem_variables(problem)) if keep_paths else dataset


def _stacked(arrays: list[np.ndarray], dtype: Any) -> np.ndarray:
    """Each in the first corner of its block, and NaN in the rest."""
    shape = np.max([array.shape for array in arrays], axis=0).clip(1)
    stack = np.full((len(arrays), *shape), np.nan, dtype)
    for block, array in zip(stack, arrays, strict=True):
        block[tuple(map(slice, array.shape))] = array
    return stack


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
    netcdf.require(dataset, [*_COLUMNS, *AXES], path)
    return dataset


def load_sweep(path: str | PathLike[str]) -> xr.Dataset:
    """Read what `save_sweep` or the command `geodesics sweep` wrote."""
    return sweep_in(netcdf.read(path, _WHAT), path)


def geodesic_at(
    dataset: xr.Dataset, activation: str | Activation | None = None, **point: float
) -> Geodesic:
    """One point of a sweep that kept its paths, as in `geodesic_at(dataset, depth=8, seed=0)`.

    It has the sweep's certificate, and no history.

    Args:
        activation: as in `load`.
    """
    if "coefficients" not in dataset:
        raise ValueError("This sweep has no paths. Run it again with keep_paths or --keep-paths.")
    for name, label in point.items():
        if name not in AXES:
            raise ValueError(f"A sweep has no {name}. Its axes are {', '.join(AXES)}.")
        if label not in (labels := np.ravel(dataset[name]).tolist()):
            raise ValueError(f"This sweep has no {name} {label}, only {labels}.")
    found = dataset.sel({name: label for name, label in point.items() if name in dataset.dims})
    if unset := [name for name in AXES if found[name].size > 1]:
        raise ValueError(
            f"Say which {' and '.join(unset)}, as in {unset[0]}={found[unset[0]].values[0]}."
        )
    found = found.squeeze([name for name in AXES if name in found.dims])
    if found.objective.isnull():
        raise ValueError(
            f"This point is {found.outcome.item()} ({found.reason.item()}), and has no path."
        )

    width, bias, finite = int(found.width), bool(found.attrs["bias"]), "layers" in found.attrs
    problem = netcdf.problem_in(found, width, bias, activation)
    block = found.coefficients[:, :, :width, : problem.columns]
    coefficients = block.dropna("interval", how="all").dropna("degree", how="all").values
    weights = WeightPath(
        jnp.asarray(found.lengths.dropna("interval").values), jnp.asarray(coefficients)
    )
    numbers = found[_AS_IN_A_GEODESIC.split()].astype(problem.dtype)
    certificate = built(Certificate, numbers, finite=finite)
    error = jnp.maximum(certificate.stationarity, certificate.tol)
    return built(
        Geodesic,
        numbers,
        problem=problem,
        weights=weights,
        certificate=certificate,
        outcome=Outcome(jnp.int32(Reason.labelled(found.reason.item()))),
        collapsed=jnp.bool(found.collapsed.item()),
        history=History.empty(problem.dtype, 0),
        trajectory=_layer_trajectory(problem, weights)
        if finite
        else _trajectory(problem, weights, error),
        encoding=netcdf.encoding_in(found),
    )


_trajectory, _layer_trajectory = kernel(trajectory_of), kernel(layer_trajectory)
