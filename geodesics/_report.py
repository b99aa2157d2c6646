"""One self-contained page about a geodesic."""

import base64
from collections.abc import Callable
from functools import partial
from os import PathLike

import jinja2
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from geodesics import __version__
from geodesics._collapse import price_of_direction
from geodesics._diagnostics import diagnose
from geodesics._energies import GAMMA
from geodesics._figures import style
from geodesics._figures.along import plot_energies, plot_spectra
from geodesics._figures.paths import plot_convergence, plot_paths
from geodesics._files import check_writable, write_atomically
from geodesics._geodesic import Geodesic
from geodesics._summary import summary_rows


def _image(draw: Callable[[Axes], Axes]) -> str:
    figure, (axes,) = style.panels(1)
    draw(axes)
    return "data:image/svg+xml;base64," + base64.b64encode(style.image_of(figure, "svg")).decode()


def _bottleneck(geodesic: Geodesic, along: xr.Dataset) -> dict[str, str]:
    start, end = float(along.bottleneck_start), float(along.bottleneck_end)
    return {
        "slow layers": "none" if np.isnan(start) else f"from p = {start:.2f} to {end:.2f}",
        "least cost of identity": f"{float(along.stable_cost_of_identity.min()):.2f}",
        "singular values of W above D/2": f"{int(along.spectral_rank)}",
        "gap to the next": f"{float(along.spectral_gap):.3g} times",
        "length": f"{float(along.total_length):.3g}",
        "threshold λD/2": f"{float(price_of_direction(geodesic.problem)):.3g}",
    }


def write_report(
    geodesic: Geodesic,
    path: str | PathLike[str],
    *,
    title: str = "Representation geodesic",
    gamma: float = GAMMA,
    progress: bool | None = None,
) -> None:
    """Write an HTML page with the certificate and the figures. It loads nothing and runs nothing.

    `gamma` is as in `cost_of_identity`.
    """
    check_writable(path)
    along = diagnose(geodesic, gamma=gamma, progress=progress)
    drawings = {
        "weights": partial(plot_spectra, along),
        "activations": partial(plot_spectra, along, of="activations"),
        "energies": partial(plot_energies, along),
        "paths": partial(plot_paths, geodesic),
        "convergence": partial(plot_convergence, geodesic),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("geodesics", "_templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        title=title,
        version=__version__,
        outcome=geodesic.outcome,
        certificate=summary_rows(geodesic),
        bottleneck=_bottleneck(geodesic, along),
        images={name: _image(draw) for name, draw in drawings.items()},
        encoding=geodesic.encoding,
        gamma=gamma,
    )
    write_atomically(path, page.encode())
