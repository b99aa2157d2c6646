"""What the netCDF files share: checksums, a format's version, and the problem."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from xarray.backends import H5NetCDFStore

from geodesics._base.files import header_of, write_atomically
from geodesics._io.tables.encoding import Encoding
from geodesics._model.activations import (
    NAMED,
    Activation,
    Softplus,
    as_activation,
    describe,
    probed,
)
from geodesics._model.problem import Problem

Variables = dict[str, tuple[tuple[str, ...], str]]  # name: dimensions, meaning

PROBLEM: Variables = {
    "inputs": (("sample", "input"), "X"),
    "targets": (("sample", "output"), "Y, or class probabilities"),
    "sample_weights": (("sample",), "weights of the samples in the loss"),
    "activation_points": (("probe",), "arguments at which the activation is recorded"),
    "activation_values": (("probe",), "the activation at activation_points"),
}


def described(variables: Variables, values: dict[str, Any]) -> dict[str, tuple]:
    return {
        name: (dimensions, np.asarray(values[name]), {"long_name": meaning})
        for name, (dimensions, meaning) in variables.items()
    }


def problem_variables(problem: Problem) -> dict[str, tuple]:
    rows = problem.inputs, problem.targets, problem.sample_weights
    values = *rows, *probed(problem.activation, problem.dtype)
    return described(PROBLEM, dict(zip(PROBLEM, values, strict=True)))


def attributes_of(problem: Problem, name: str, version: int) -> dict[str, Any]:
    activation, names = problem.activation, {kind: name for name, kind in NAMED.items()}
    attributes = header_of(name, version) | {
        "loss": problem.loss,
        "activation": names.get(type(activation), "custom"),
        "activation_name": describe(activation),
    }
    if isinstance(activation, Softplus):
        attributes["sharpness"] = activation.sharpness
    return attributes


def write(dataset: xr.Dataset, path: str | PathLike[str], partial: Path | None = None) -> None:
    numbers = [name for name, array in dataset.items() if array.ndim and array.dtype.kind in "biuf"]
    checksums = {name: {"fletcher32": True} for name in numbers}
    # Not `to_netcdf`, which would ask any Dask client of the user's for a lock, and fail.
    content = io.BytesIO()
    with H5NetCDFStore.open(content, mode="w", lock=False) as store:
        dataset.dump_to_store(store, encoding=checksums)
    write_atomically(path, content.getvalue(), partial)


def read(path: str | PathLike[str], what: str) -> xr.Dataset:
    if not (path := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        return xr.load_dataset(path, engine="h5netcdf", phony_dims="access")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is not {what}, or is damaged: {error}") from None


def require(dataset: xr.Dataset, names: list[str], path: str | PathLike[str]) -> None:
    if missing := [name for name in names if name not in dataset]:
        raise ValueError(f"{path} is damaged: it lacks {', '.join(missing)}.")


def encoding_in(dataset: xr.Dataset) -> Encoding | None:
    text = dataset.attrs.get("table_encoding")
    return Encoding.from_json(text) if text else None


def problem_in(
    dataset: xr.Dataset, width: int, bias: bool, activation: str | Activation | None
) -> Problem:
    dtype = dataset["inputs"].dtype
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            "This is a float64 geodesic, whose certificate would not survive rounding to "
            "float32. Set JAX_ENABLE_X64=1, or call jax.config.update('jax_enable_x64', True)."
        )
    return Problem(
        *(dataset[name].values for name in ("inputs", "targets", "depth", "weight_decay")),
        width=width,
        activation=_activation(dataset, activation),
        bias=bias,
        loss=dataset.attrs["loss"],
        sample_weights=dataset["sample_weights"].values,
    )


def _activation(dataset: xr.Dataset, given: str | Activation | None) -> Activation:
    kind, name = dataset.attrs["activation"], dataset.attrs["activation_name"]
    if given is None:
        if kind == "custom":
            raise ValueError(
                f"This geodesic uses its own activation function, {name}, which a file cannot "
                "hold. Pass it again in Python, as in geodesics.load(path, activation=function)."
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
