"""One self-contained page about a geodesic or a sweep."""

import base64
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import jinja2
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from geodesics import __version__
from geodesics._analysis.diagnostics import diagnose
from geodesics._base.files import check_writable, write_atomically
from geodesics._base.progress import tracked
from geodesics._figures import style
from geodesics._figures.along import plot_energies, plot_spectra
from geodesics._figures.collapse import plot_collapse
from geodesics._figures.paths import plot_convergence, plot_paths
from geodesics._figures.rank import plot_rank
from geodesics._io.netcdf import encoding_in
from geodesics._model.collapse import price_of_direction
from geodesics._result.geodesic import Geodesic, with_trajectory
from geodesics._result.summary import summary_rows
from geodesics._sweep import summary as sweep_summary
from geodesics._sweep.dataset import along_axes
from geodesics._sweep.grid import AXES


def _image(draw: Callable[[Axes], Axes]) -> str:
    figure, (axes,) = style.panels(1)
    draw(axes)
    return "data:image/svg+xml;base64," + base64.b64encode(style.image_of(figure, "svg")).decode()


def _bottleneck(geodesic: Geodesic, along: xr.Dataset) -> dict[str, str]:
    start, end = float(along.bottleneck_start), float(along.bottleneck_end)
    return {
        "slow layers": "none" if np.isnan(start) else f"from p = {start:.2f} to {end:.2f}",
        "least cost of identity": f"{float(along.min_cost_of_identity):.2f}",
        "singular values of W above D/2": f"{int(along.spectral_rank)}",
        "gap to the next": f"{float(along.spectral_gap):.3g} times",
        "length": f"{float(along.total_length):.3g}",
        "threshold λD/2": f"{float(price_of_direction(geodesic.problem)):.3g}",
    }


def _of_geodesic(geodesic: Geodesic, gamma: float | None, progress: bool | None) -> dict[str, Any]:
    geodesic = with_trajectory(geodesic)
    along = diagnose(geodesic, gamma=gamma, progress=progress)
    drawings = {
        "weights": partial(plot_spectra, along),
        "activations": partial(plot_spectra, along, of="activations"),
        "energies": partial(plot_energies, along),
        "paths": partial(plot_paths, geodesic),
        "convergence": partial(plot_convergence, geodesic),
    }
    return {
        "outcome": geodesic.outcome,
        "certificate": summary_rows(geodesic),
        "bottleneck": _bottleneck(geodesic, along),
        "images": {name: _image(draw) for name, draw in drawings.items()},
        "encoding": geodesic.encoding,
        "gamma": along.relative_gamma,
    }


def _of_sweep(sweep: xr.Dataset, gamma: float | None, progress: bool | None) -> dict[str, Any]:
    table, maps, ranks = along_axes(sweep, *AXES), {}, {}
    if gamma is not None and not np.isclose(gamma, used := sweep.relative_gamma, atol=0):
        raise ValueError(f"A sweep's costs of identity are already measured, at γ = {used:g} ‖K‖.")
    for width in table.width.values:
        part = table.sel(width=width)
        if part.depth.size * part.weight_decay.size > 1:
            maps[f"Width {width}"] = partial(plot_collapse, part)
        for decay in part.weight_decay.values if part.depth.size > 1 else []:
            if (line := part.sel(weight_decay=decay)).objective.notnull().any():
                ranks[f"Width {width}, λ = {decay:g}"] = partial(plot_rank, line)

    def images(drawings: dict[str, Callable]) -> dict[str, str]:
        return {name: _image(drawings[name]) for name in tracked(drawings, "figures", progress)}

    return {
        "summary": sweep_summary.summary_rows(sweep),
        "maps": images(maps),
        "ranks": images(ranks),
        "points": sweep_summary.point_rows(sweep),
        "encoding": encoding_in(sweep),
        "gamma": sweep.relative_gamma,
    }


def write_report(
    source: Geodesic | xr.Dataset,
    path: str | PathLike[str],
    *,
    title: str | None = None,
    gamma: float | None = None,
    progress: bool | None = None,
) -> None:
    """Write an HTML page about a geodesic or a sweep. It loads nothing and runs nothing.

    `gamma` is as in `diagnose`.
    """
    check_writable(path)
    if isinstance(source, Geodesic):
        kind, content = "geodesic", _of_geodesic(source, gamma, progress)
    else:
        kind, content = "sweep", _of_sweep(source, gamma, progress)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("geodesics._figures"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    title = title or {"geodesic": "Representation geodesic", "sweep": "A sweep of geodesics"}[kind]
    page = templates.get_template(f"{kind}.html").render(content, title=title, version=__version__)
    write_atomically(path, page.encode())
