"""`geodesics demo`: four inputs and four targets, with one number's worth of signal between."""

import io
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase

from geodesics._activations import Softplus
from geodesics._cli.output import check_destination, print_result
from geodesics._figures import plot_overview
from geodesics._files import write_atomically
from geodesics._problem import Problem
from geodesics._solve import solve


def demo_problem(dtype: str) -> Problem:
    inputs = np.random.default_rng(0).standard_normal((16, 4))
    signal = np.tanh(inputs @ [0.8, -0.6, 0.4, 0.2])
    targets = np.outer(signal, [1.0, 0.5, -0.8, -0.3])
    return Problem(inputs.astype(dtype), targets.astype(dtype), 16.0, 0.01, activation=Softplus(4))


def demo(out: Path, dtype: str, as_json: bool, progress: bool) -> None:
    check_destination(out)
    kind = out.suffix[1:].lower()
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot draw a figure as {out}. End its name in .png, .pdf or .svg.")
    geodesic = solve(demo_problem(dtype), progress=progress)
    image = io.BytesIO()
    plot_overview(geodesic).savefig(image, format=kind, dpi=150)
    write_atomically(out, image.getbuffer())
    print_result(geodesic, as_json, {"figure": str(out)}, {"figure": str(out)})
