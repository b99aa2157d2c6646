"""The weights in a sweep's dataset, and a point's geodesic from them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from geodesics._base.outcome import Outcome, Reason
from geodesics._io import netcdf
from geodesics._io.storage import VARIABLES, built, unfitted
from geodesics._model.activations import Activation
from geodesics._model.weights import WeightPath
from geodesics._result.between import retraced
from geodesics._result.certificate import SCALARS, Certificate
from geodesics._result.geodesic import Geodesic
from geodesics._result.history import History
from geodesics._result.momenta import with_fitted_momenta
from geodesics._sweep.grid import AXES

# The variables that a sweep has as a saved geodesic does.
CERTIFIED = ("objective", "hamiltonian", "unchecked_hamiltonian", "hamiltonian_range", *SCALARS)
WEIGHTS = {name: VARIABLES[name] for name in ("lengths", "coefficients")}


def stacked(paths: list[WeightPath | None], dtype: Any) -> dict[str, np.ndarray]:
    """Each path in the first corner of its block, and NaN in the rest."""
    stacks = {}
    for name, (axes, _) in WEIGHTS.items():
        arrays = [getattr(path, name, np.empty((0,) * len(axes))) for path in paths]
        shape = np.max([array.shape for array in arrays], axis=0).clip(1)
        stacks[name] = np.full([len(arrays), *map(int, shape)], np.nan, dtype)
        for block, array in zip(stacks[name], arrays, strict=True):
            block[tuple(map(slice, array.shape))] = array
    return stacks


def _selected(dataset: xr.Dataset, point: dict[str, float]) -> xr.Dataset:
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

    return found


def geodesic_at(
    dataset: xr.Dataset, activation: str | Activation | None = None, **point: float
) -> Geodesic:
    """One point of a sweep that kept its paths, as in `geodesic_at(dataset, depth=8, seed=0)`.

    It has the sweep's certificate, and no history. A sweep keeps no momenta, so unless the point is
    certified they are fitted again, and H and the shift are measured again.

    Args:
        activation: as in `load`.
    """
    found = _selected(dataset, point)
    width, finite = int(found.width), "layers" in found.attrs
    problem = netcdf.problem_in(found, width, bool(found.attrs["bias"]), activation)
    block = found[list(WEIGHTS)].isel(neuron=slice(width), feature=slice(problem.columns))
    block = block.dropna("interval", how="all").dropna("degree", how="all", subset=["coefficients"])
    weights, numbers = built(WeightPath, block), found[list(CERTIFIED)].astype(problem.dtype)
    certificate = built(Certificate, numbers.assign(unfitted(numbers)), finite=finite)
    geodesic = built(
        Geodesic,
        numbers,
        problem=problem,
        weights=weights,
        certificate=certificate,
        outcome=Outcome(jnp.int32(Reason.labelled(found.reason.item()))),
        collapsed=jnp.bool(found.collapsed.item()),
        history=History.empty(problem.dtype, 0),
        trajectory=retraced(problem, weights, certificate),
        encoding=netcdf.encoding_in(found),
    )
    return with_fitted_momenta(geodesic)
