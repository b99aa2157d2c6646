"""A geodesic as one self-describing netCDF file. Reading one runs no code from it."""

import dataclasses
from os import PathLike
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from geodesics._base.files import check_format
from geodesics._base.outcome import Outcome, Reason
from geodesics._io import netcdf
from geodesics._model.activations import Activation
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import Certificate, Trajectory
from geodesics._result.geodesic import Geodesic
from geodesics._result.history import History
from geodesics._result.placement import gather

FORMAT, FORMAT_VERSION = "representation-geodesic", 2
SWEEP_FORMAT = "representation-geodesic-sweep"

_WHAT = "a saved geodesic"
_NODES = ("interval", "sample", "neuron")
VARIABLES: netcdf.Variables = {
    "depth": ((), "effective depth D"),
    "weight_decay": ((), "lambda"),
    "lengths": (("interval",), "lengths of the mesh intervals in p"),
    "coefficients": (
        ("interval", "degree", "neuron", "feature"),
        "W = sum over k of coefficients[k] sqrt(2k + 1) P_k(2s - 1), for s from 0 to 1 across "
        "the interval and Legendre polynomials P_k; a bias is the last feature",
    ),
    "objective": ((), "J of the stored network"),
    "hamiltonian": ((), "H, averaged over the depth; NaN unless it is resolved"),
    "unchecked_hamiltonian": ((), "the same, even where it is not resolved and may be far off"),
    "stationarity": ((), "|W - D B sigma(A)^T| / max(|W|, 1)"),
    "drift": ((), "range of 2H/D over p, divided by max(1, |2H/D|)"),
    "objective_error": ((), "|J - J on the mesh| / J"),
    "tol": ((), "what stationarity, drift and objective_error must meet"),
    "shift": ((), "relative change of the targets for which B is exact"),
    "shifted_stationarity": ((), "stationarity for those targets"),
    "hamiltonian_range": (("bound",), "least and greatest H along the path"),
    "smoothing": ((), "half-width of the rounding of ReLU behind B and all that comes from it"),
} | {
    f"history_{field.name}": (("stage",), f"{field.name} at each stage of the search")
    for field in dataclasses.fields(History)
}
_TRAJECTORY: netcdf.Variables = {
    "A": (_NODES, "activations at the left end of each interval"),
    "B": (_NODES, "momenta at the right end of each interval; fitted where shift is above 0"),
    "A_final": (_NODES[1:], "activations at p = 1"),
    "A_rounded": (_NODES, "A with ReLU's kink rounded, as B has it"),
}


def fields_of(module: Any, prefix: str = "") -> dict[str, Any]:
    return {prefix + f.name: getattr(module, f.name) for f in dataclasses.fields(module)}


def built(kind: type, dataset: xr.Dataset, prefix: str = "", **given: Any) -> Any:
    """The inverse of `fields_of`."""
    names = [field.name for field in dataclasses.fields(kind) if field.name not in given]
    return kind(**{name: jnp.asarray(dataset[prefix + name].values) for name in names}, **given)


def upgraded(dataset: xr.Dataset, path: str | PathLike[str]) -> xr.Dataset:
    """A geodesic or a sweep with the variables of format version 2."""
    if dataset.attrs.get("format_version", 0) >= 2:
        return dataset
    netcdf.require(dataset, ["stationarity", "hamiltonian"], path)
    added = unfitted(dataset)
    return dataset.assign({n: v.assign_attrs(long_name=VARIABLES[n][1]) for n, v in added.items()})


def unfitted(values: Any) -> dict[str, Any]:
    """What a result of format version 1 lacks. Its momenta were not fitted, so it has no shift."""
    return {
        "shift": np.minimum(values["stationarity"], 0),  # and NaN where a sweep has no path
        "shifted_stationarity": values["stationarity"],
        "unchecked_hamiltonian": values["hamiltonian"],
    }


def dataset_of(geodesic: Geodesic) -> xr.Dataset:
    problem = geodesic.problem
    values = fields_of(problem) | fields_of(geodesic) | fields_of(geodesic.weights)
    values |= fields_of(geodesic.certificate) | fields_of(geodesic.history, "history_")
    values["hamiltonian"] = geodesic.hamiltonian
    attributes = netcdf.attributes_of(problem, FORMAT, FORMAT_VERSION) | {
        "outcome": geodesic.outcome.name,
        "reason": geodesic.outcome.reason,
        "collapsed": int(geodesic.collapsed),
    }
    if geodesic.finite:
        attributes["layers"] = len(geodesic.weights.lengths)
    if geodesic.encoding is not None:
        attributes["table_encoding"] = geodesic.encoding.to_json()
    variables = netcdf.problem_variables(problem) | netcdf.described(VARIABLES, values)
    if not geodesic.trajectory.missing:
        parts = zip(_TRAJECTORY, geodesic.trajectory, strict=True)
        arrays = {name: np.asarray(part).mT for name, part in parts if part is not None}
        variables |= netcdf.described({name: _TRAJECTORY[name] for name in arrays}, arrays)
    return xr.Dataset(variables, attrs=attributes)


def save(geodesic: Geodesic, path: str | PathLike[str]) -> None:
    if geodesic.outcome.failed:
        raise ValueError(f"A failed solve has no path to save. {geodesic.outcome.advice}")
    shards, geodesic = geodesic.problem.shards, gather(geodesic)
    if shards is None or shards.leads:
        netcdf.write(dataset_of(geodesic), path)


def load(path: str | PathLike[str], activation: str | Activation | None = None) -> Geodesic:
    """Read what `Geodesic.save` wrote.

    Args:
        activation: needed if the geodesic was solved with your own function. It is checked
            against values of that function which the file records.
    """
    return geodesic_in(netcdf.read(path, _WHAT), path, activation)


def geodesic_in(
    dataset: xr.Dataset, path: str | PathLike[str], activation: str | Activation | None = None
) -> Geodesic:
    attributes = dataset.attrs
    if attributes.get("format") == SWEEP_FORMAT:
        raise ValueError(f"{path} is a sweep, not one geodesic. Use geodesics.load_sweep(path).")
    check_format(attributes, path, FORMAT, FORMAT_VERSION, _WHAT)
    dataset = upgraded(dataset, path)
    netcdf.require(dataset, [*netcdf.PROBLEM, *VARIABLES], path)
    trajectory = Trajectory.none(dataset["inputs"].dtype)
    if arrays := [name for name in _TRAJECTORY if name in dataset]:
        netcdf.require(dataset, ["A", "B", "A_final"], path)
        trajectory = Trajectory(*(jnp.asarray(dataset[name].values).mT for name in arrays))
    width, columns = dataset.sizes["neuron"], dataset.sizes["feature"]
    return built(
        Geodesic,
        dataset,
        problem=netcdf.problem_in(dataset, width, columns > width, activation),
        weights=built(WeightPath, dataset),
        certificate=built(Certificate, dataset, finite="layers" in attributes),
        outcome=Outcome(jnp.int32(Reason.labelled(attributes["reason"]))),
        collapsed=jnp.bool(attributes["collapsed"]),
        history=built(History, dataset, "history_"),
        trajectory=trajectory,
        encoding=netcdf.encoding_in(dataset),
    )
