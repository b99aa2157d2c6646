"""`geodesics demo`: four inputs and four targets, with one number's worth of signal between."""

from pathlib import Path

import numpy as np
import typer

from geodesics._base.files import write_atomically
from geodesics._cli.destination import figure_kind
from geodesics._cli.output import print_result
from geodesics._model.activations import Softplus
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from geodesics._result.summary import format_rows
from geodesics._search.solve import solve


def demo_problem(dtype: str) -> Problem:
    inputs = np.random.default_rng(0).standard_normal((16, 4))
    signal = np.tanh(inputs @ [0.8, -0.6, 0.4, 0.2])
    targets = np.outer(signal, [1.0, 0.5, -0.8, -0.3])
    return Problem(inputs.astype(dtype), targets.astype(dtype), 16.0, 0.01, activation=Softplus(4))


def demo(out: Path, dtype: str, as_json: bool, progress: bool) -> None:
    kind = figure_kind(out)
    geodesic = solve(demo_problem(dtype), progress=progress)
    if as_json:
        _draw(geodesic, out, kind)
        print_result(geodesic, as_json, {"figure": str(out)}, {})
        return
    typer.echo(geodesic)  # the answer need not wait for the figure
    _draw(geodesic, out, kind)
    typer.echo(format_rows({"figure": str(out)}))


def _draw(geodesic: Geodesic, out: Path, kind: str) -> None:
    from geodesics._figures.overview import plot_overview
    from geodesics._figures.style import image_of

    write_atomically(out, image_of(plot_overview(geodesic), kind))
