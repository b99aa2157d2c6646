"""A geodesic as one self-describing netCDF file. Reading one runs no code from it."""

import dataclasses
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from geodesics import __version__
from geodesics._activations import NAMED, Activation, Softplus, as_activation, describe
from geodesics._certificate import Certificate, Trajectory
from geodesics._files import write_atomically
from geodesics._geodesic import Geodesic
from geodesics._history import History
from geodesics._outcome import Outcome, Reason
from geodesics._problem import Problem
from geodesics._tables.encoding import Encoding
from geodesics._weights import WeightPath

FORMAT = "representation-geodesic"
FORMAT_VERSION = 1

_NODES = ("interval", "sample", "neuron")
_VARIABLES = (
    {  # name: dimensions, meaning
        "inputs": (("sample", "input"), "X"),
        "targets": (("sample", "output"), "Y, or class probabilities"),
        "sample_weights": (("sample",), "weights of the samples in the loss"),
        "depth": ((), "effective depth D"),
        "weight_decay": ((), "lambda"),
        "lengths": (("interval",), "lengths of the mesh intervals in p"),
        "coefficients": (
            ("interval", "degree", "neuron", "feature"),
            "W = sum over k of coefficients[k] sqrt(2k + 1) P_k(2s - 1), for s from 0 to 1 across "
            "the interval and Legendre polynomials P_k; a bias is the last feature",
        ),
        "A": (_NODES, "activations at the left end of each interval"),
        "B": (_NODES, "momenta at the right end of each interval"),
        "A_final": (_NODES[1:], "activations at p = 1"),
        "objective": ((), "J, by adaptive integration"),
        "hamiltonian": ((), "H, averaged over the depth"),
        "stationarity": ((), "|W - D B sigma(A)^T| / max(|W|, 1)"),
        "drift": ((), "range of 2H/D over p, divided by max(1, |2H/D|)"),
        "objective_error": ((), "|J - J on the mesh| / J"),
        "tol": ((), "what stationarity, drift and objective_error must meet"),
        "hamiltonian_range": (("bound",), "least and greatest H along the path"),
        "smoothing": ((), "half-width of the rounding of ReLU behind stationarity, drift and H"),
        "activation_points": (("probe",), "arguments at which the activation is recorded"),
        "activation_values": (("probe",), "the activation at activation_points"),
    }
    | {
        f"history_{field.name}": (("stage",), f"{field.name} at each stage of the search")
        for field in dataclasses.fields(History)
    }
)


def _fields(module: Any, prefix: str = "") -> dict[str, Any]:
    return {prefix + f.name: getattr(module, f.name) for f in dataclasses.fields(module)}


def _dataset(geodesic: Geodesic) -> xr.Dataset:
    problem, (states, momenta, final) = geodesic.problem, geodesic.trajectory
    activation = problem.activation
    sizes = np.geomspace(1e-3, 1e3, 61)
    points = jnp.asarray(np.concatenate([-sizes[::-1], [0], sizes]), problem.dtype)
    values = _fields(problem) | _fields(geodesic) | _fields(geodesic.weights)
    values |= _fields(geodesic.certificate) | _fields(geodesic.history, "history_")
    values |= {"A": states.mT, "B": momenta.mT, "A_final": final.T}
    values |= {"activation_points": points, "activation_values": activation(points[None])[0]}
    names = {kind: name for name, kind in NAMED.items()}
    attributes = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "geodesics_version": __version__,
        "outcome": geodesic.outcome.name,
        "reason": geodesic.outcome.reason,
        "collapsed": int(geodesic.collapsed),
        "loss": problem.loss,
        "activation": names.get(type(activation), "custom"),
        "activation_name": describe(activation),
    }
    if isinstance(activation, Softplus):
        attributes["sharpness"] = activation.sharpness
    if geodesic.finite:
        attributes["layers"] = len(geodesic.weights.lengths)
    if geodesic.encoding is not None:
        attributes["table_encoding"] = geodesic.encoding.to_json()
    variables = {
        name: (dimensions, np.asarray(values[name]), {"long_name": meaning})
        for name, (dimensions, meaning) in _VARIABLES.items()
    }
    return xr.Dataset(variables, attrs=attributes)


def save(geodesic: Geodesic, path: str | PathLike[str]) -> None:
    if geodesic.outcome.failed:
        raise ValueError(f"A failed solve has no path to save. {geodesic.outcome.advice}")
    dataset = _dataset(geodesic)
    checksums = {name: {"fletcher32": True} for name, array in dataset.items() if array.ndim}
    write_atomically(path, dataset.to_netcdf(engine="h5netcdf", encoding=checksums))


def _read(path: Path) -> xr.Dataset:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf", phony_dims="access")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is not a saved geodesic, or is damaged: {error}") from None
    if dataset.attrs.get("format") != FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not a saved geodesic.")
    if (version := dataset.attrs.get("format_version", 0)) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade geodesics."
        )
    if missing := [name for name in _VARIABLES if name not in dataset]:
        raise ValueError(f"{path} is damaged: it lacks {', '.join(missing)}.")
    dtype = dataset["coefficients"].dtype
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            f"{path} holds a float64 geodesic, whose certificate would not survive rounding to "
            "float32. Set JAX_ENABLE_X64=1, or call jax.config.update('jax_enable_x64', True)."
        )
    return dataset


def _activation(dataset: xr.Dataset, given: str | Activation | None) -> Activation:
    kind, name = dataset.attrs["activation"], dataset.attrs["activation_name"]
    if given is None:
        if kind == "custom":
            raise ValueError(
                f"This geodesic uses its own activation function, {name}, which a file cannot "
                "hold. Pass it again in Python: geodesics.load(path, activation=function)."
            )
        return Softplus(dataset.attrs["sharpness"]) if kind == "softplus" else as_activation(kind)
    activation, recorded = as_activation(given), dataset["activation_values"].values
    values = activation(jnp.asarray(dataset["activation_points"].values)[None])[0]
    tol = 1000 * np.finfo(recorded.dtype).eps
    if not np.allclose(values, recorded, rtol=tol, atol=tol / 100, equal_nan=True):
        raise ValueError(
            f"This activation differs from {name}, with which the geodesic was solved. "
            "Pass the same function."
        )
    return activation


def load(path: str | PathLike[str], activation: str | Activation | None = None) -> Geodesic:
    """Read what `Geodesic.save` wrote.

    Args:
        activation: needed if the geodesic was solved with your own function. It is checked
            against values of that function which the file records.
    """
    dataset = _read(Path(path).expanduser())
    arrays = {name: jnp.asarray(dataset[name].values) for name in _VARIABLES}
    attributes, width = dataset.attrs, dataset.sizes["neuron"]

    def build(kind: type, prefix: str = "", **given: Any) -> Any:
        names = [field.name for field in dataclasses.fields(kind) if field.name not in given]
        return kind(**{name: arrays[prefix + name] for name in names}, **given)

    problem = Problem(
        *(arrays[name] for name in ("inputs", "targets", "depth", "weight_decay")),
        width=width,
        activation=_activation(dataset, activation),
        bias=dataset.sizes["feature"] > width,
        loss=attributes["loss"],
        sample_weights=arrays["sample_weights"],
    )
    reasons = {reason.label: reason for reason in Reason}
    encoding = attributes.get("table_encoding")
    return Geodesic(
        problem=problem,
        weights=build(WeightPath),
        objective=arrays["objective"],
        hamiltonian=arrays["hamiltonian"],
        certificate=build(Certificate, finite="layers" in attributes),
        outcome=Outcome(jnp.int32(reasons[attributes["reason"]])),
        collapsed=jnp.bool(attributes["collapsed"]),
        history=build(History, "history_"),
        trajectory=Trajectory(arrays["A"].mT, arrays["B"].mT, arrays["A_final"].T),
        encoding=Encoding.from_json(encoding) if encoding else None,
    )
