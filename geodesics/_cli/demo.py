"""`geodesics demo`: four inputs and four targets, with one number's worth of signal between."""

from pathlib import Path

import numpy as np

from geodesics._activations import Softplus
from geodesics._cli.output import figure_kind, print_result
from geodesics._figures.overview import plot_overview
from geodesics._figures.style import image_of
from geodesics._files import write_atomically
from geodesics._problem import Problem
from geodesics._solve import solve


def demo_problem(dtype: str) -> Problem:
    inputs = np.random.default_rng(0).standard_normal((16, 4))
    signal = np.tanh(inputs @ [0.8, -0.6, 0.4, 0.2])
    targets = np.outer(signal, [1.0, 0.5, -0.8, -0.3])
    return Problem(inputs.astype(dtype), targets.astype(dtype), 16.0, 0.01, activation=Softplus(4))


def demo(out: Path, dtype: str, as_json: bool, progress: bool) -> None:
    kind = figure_kind(out)
    geodesic = solve(demo_problem(dtype), progress=progress)
    write_atomically(out, image_of(plot_overview(geodesic), kind))
    print_result(geodesic, as_json, {"figure": str(out)}, {"figure": str(out)})
