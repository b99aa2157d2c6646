"""Every quantity along a path, as one dataset."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.progress import tracked
from geodesics._model.collapse import MIDDLE, live_directions
from geodesics._model.energies import (
    GAMMA,
    Energies,
    Momenta,
    default_gamma,
    energies,
    min_cost_of_identity,
    momenta,
)
from geodesics._model.weights import WeightPath, restricted
from geodesics._result.between import Route, retraced
from geodesics._result.geodesic import Geodesic, for_geodesic, phase_point, with_trajectory
from geodesics._result.placement import gather
from solvekit import kernel, on_host, replace

_PARTS = 4  # of each mesh interval, for the default depths and the length
_FAST = 0.5  # (speed/D)², which is in dimensions, as the cost of identity is

DESCRIPTIONS = {
    "gamma": "γ",
    "cost_of_identity": "‖A σ(A)⁺‖²",
    "stable_cost_of_identity": "‖A‖²_γ",
    "stable_rank": "‖A‖²_* / ‖A‖²",
    "speed": "‖dA/dp‖_γ",
    "kinetic_energy": "‖dA/dp‖²_γ / (2D)",
    "potential_energy": "−(D/2) ‖A‖²_γ",
    "cross_term": "⟨dA/dp, A⟩_γ",
    "hamiltonian": "H(A, B); NaN unless it is resolved",
    "stable_hamiltonian": "H_γ, kinetic plus potential energy",
    "momentum_norm": "‖B‖",
    "pull_norm": "‖B σ(A)ᵀ‖",
    "weight_norm": "‖W‖",
    "negativity": "‖min(A, 0)‖ / ‖A‖",
    "activation_spectrum": "singular values of A / √N",
    "weight_spectrum": "singular values of W without its bias",
    "length": "∫ ‖dA/dp‖_γ from 0 to p",
    "balance": "‖W‖² − 2D ∫ ‖b‖² from 0 to p",
    "fast": "whether (speed / D)² exceeds 1/2",
    "total_length": "∫ ‖dA/dp‖_γ from 0 to 1",
    "bottleneck_start": "where the longest slow stretch starts",
    "bottleneck_end": "where the longest slow stretch ends",
    "narrowest": "the p between 1/4 and 3/4 with the least ‖A‖²_γ",
    "min_cost_of_identity": "the least ‖A‖²_γ at the start of any layer or interval",
    "spectral_rank": "how many singular values of W exceed D/2 at p = 1/2",
    "spectral_gap": "the last of those, over the next",
    "mean_hamiltonian": "H, as the steady depth average; NaN unless it is resolved",
    "rank_range": "what the certificate can say of −2H/D; NaN if nothing",
    "depth": "D",
    "weight_decay": "λ",
}


def diagnose(
    geodesic: Geodesic,
    p: ArrayLike | None = None,
    *,
    gamma: float | None = None,
    relative: bool = True,
    progress: bool | None = None,
) -> xr.Dataset:
    """Energies, costs of identity, norms and spectra along a path, at a cost linear in N.

    Each variable's formula is its `long_name`. Those made from B (`hamiltonian`, `momentum_norm`
    and `pull_norm`) use the result's own momenta and rounding of ReLU's kink. They are as good as
    its shifted stationarity, which is among the attributes, and H is NaN unless it is resolved.

    Args:
        p: the depths. By default they follow the mesh, and so crowd where the path is fast. For a
            finite network they are the layers' starts, and any p gets the values of its layer.
        gamma, relative: as in `cost_of_identity`. By default a relative `gamma` is lowered for
            small data, and the attribute `relative_gamma` is the one that was used.
        progress: whether to show a bar on standard error; by default, if that is a terminal.
    """
    if on_host(geodesic._single().outcome).failed:
        raise ValueError(f"This solve failed, so it has no path. {geodesic.outcome.advice}")
    geodesic = with_trajectory(gather(geodesic))
    if gamma is None:
        gamma = float(default_gamma(geodesic.problem)) if relative else GAMMA
    checks.non_negative("gamma", gamma)
    problem, certificate = geodesic.problem, geodesic.certificate
    mesh = on_host(geodesic.weights).mesh
    nodes = mesh.nodes[: mesh.count + 1]
    own = nodes[:-1]
    if not geodesic.finite:
        own = np.append(np.linspace(own, nodes[1:], _PARTS, endpoint=False).T, nodes[-1])
    wanted = own if p is None else np.asarray(geodesic._depths(p)).ravel()
    grid = np.union1d(own, wanted)

    gamma_array = problem.dtype.type(gamma)
    if float(certificate.smoothing) and geodesic.trajectory.rounded is None:  # format version 1
        geodesic = replace(geodesic, trajectory=retraced(problem, geodesic.weights, certificate))
    shown = tracked(grid, "diagnostics", progress)
    rows = [on_host(_at(geodesic, depth, gamma_array, relative)) for depth in shown]
    found, from_b, balance = jax.tree.map(lambda *values: np.stack(values), *rows)

    # A layer has one speed across its step. Elsewhere this is the trapezoidal rule.
    speeds = found.speed
    if not geodesic.finite:
        speeds = (speeds + np.pad(speeds[1:], (0, 1))) / 2
    length = np.pad(np.cumsum(speeds * np.diff(grid, append=1)), (1, 0))
    fast = (found.speed / float(problem.depth)) ** 2 > _FAST
    start, end = _longest_slow_stretch(np.pad(grid, (0, 1), constant_values=1), fast)

    along = found._asdict() | from_b._asdict()
    along |= {"length": length[:-1], "balance": balance, "fast": fast}
    dataset = xr.Dataset(
        {name: (("p", "index")[: values.ndim], values) for name, values in along.items()},
        coords={"p": grid, "index": np.arange(1, problem.width + 1)},
        attrs={
            "outcome": str(geodesic.outcome),
            "stationarity": float(certificate.stationarity),
            "shift": float(certificate.shift),
            "shifted_stationarity": float(certificate.shifted_stationarity),
            "layers": int(mesh.count) * geodesic.finite,
            "relative_gamma": float(gamma) if relative else np.nan,
        },
    ).assign(on_host(bottleneck(geodesic, gamma_array, relative)))
    dataset = dataset.assign(
        narrowest=_narrowest(grid, found),
        total_length=length[-1],
        bottleneck_start=start,
        bottleneck_end=end,
        mean_hamiltonian=float(geodesic.hamiltonian),
        rank_range=("bound", np.asarray(geodesic.rank_range)),
        depth=float(problem.depth),
        weight_decay=float(problem.weight_decay),
    )
    for name, description in DESCRIPTIONS.items():
        dataset[name].attrs["long_name"] = description
    return dataset.sel(p=wanted)


def _longest_slow_stretch(edges: np.ndarray, fast: np.ndarray) -> tuple[float, float]:
    runs = itertools.groupby(range(len(fast)), fast.__getitem__)
    slow = [list(run) for is_fast, run in runs if not is_fast]
    spans = [(float(edges[run[0]]), float(edges[run[-1] + 1])) for run in slow]
    return max(spans, key=lambda span: span[1] - span[0], default=(np.nan, np.nan))


def _narrowest(grid: np.ndarray, found: Energies) -> float:
    middle = (grid >= MIDDLE[0]) & (grid <= MIDDLE[1])
    return grid[np.argmin(np.where(middle, found.stable_cost_of_identity, np.inf))]


@partial(kernel, optimise=for_geodesic)
def bottleneck(geodesic: Geodesic, gamma: Array, relative: bool = True) -> dict[str, Array]:
    """The counts of dimensions that diagnostics, sweeps and rank estimates all report."""
    problem, weights, states = geodesic.problem, geodesic.weights, geodesic.trajectory.states
    live = live_directions(problem, weights)
    spectrum = jnp.linalg.svdvals(jnp.nan_to_num(weights(0.5)[:, : problem.width])) / problem.depth
    spectrum = jnp.pad(spectrum, 1, constant_values=(1, 0))
    least = min_cost_of_identity(problem, weights.mesh, states, gamma, relative)
    return {
        "min_cost_of_identity": least,
        "spectral_rank": live,
        "spectral_gap": spectrum[live]
        / jnp.maximum(spectrum[live + 1], jnp.finfo(least.dtype).eps),
    }


def _at(
    geodesic: Geodesic, p: Array, gamma: Array, relative: bool
) -> tuple[Energies, Momenta, Array]:
    # The kernels of `A` and `B` serve here too, so that the integrator is not compiled again.
    point = None if geodesic.finite else phase_point(geodesic, p)
    return _measured(geodesic, p, point, gamma, relative)


@partial(kernel, optimise=for_geodesic)
def _measured(
    geodesic: Geodesic, p: Array, point: tuple | None, gamma: Array, relative: bool
) -> tuple[Energies, Momenta, Array]:
    problem, weights, trajectory = geodesic.problem, geodesic.weights, geodesic.trajectory
    rounded = Route(problem, weights, trajectory).rounded(geodesic.certificate.smoothing)
    if point:
        A, *pair = (rows.T for rows in point)
    else:
        layer, _ = weights.mesh.locate(p)
        p, A = weights.mesh.nodes[layer], trajectory.states[layer]
        pair = rounded.trajectory.states[layer], trajectory.momenta[layer]
    found = energies(problem, A, weights(p), gamma, relative)
    biases = _squared_bias_until(weights, p) if problem.bias else 0
    balance = found.weight_norm**2 - 2 * problem.depth * biases
    from_b = momenta(rounded.problem, *pair)
    hamiltonian = geodesic.certificate.if_resolved(from_b.hamiltonian)
    return found, from_b._replace(hamiltonian=hamiltonian), balance


def _squared_bias_until(weights: WeightPath, p: Array) -> Float[Array, ""]:
    mesh, biases = weights.mesh, weights.coefficients[..., -1:]
    index, s = mesh.locate(p)
    whole = mesh.lengths * jnp.sum(biases**2, axis=(1, 2, 3))
    part = restricted(biases[index], 0 * s, s, biases.shape[1] - 1)
    before = jnp.arange(mesh.capacity) < index
    return jnp.sum(whole * before) + s * mesh.lengths[index] * jnp.sum(part**2)
