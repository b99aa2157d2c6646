"""Accuracy, time and memory of `solve` with its defaults, on problems with a known answer."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Row


def _against(problem: "geo.Problem", objective: float, rank: float) -> Row:
    geodesic = geo.solve(problem)
    return {
        "width": problem.width,
        "samples": len(problem.inputs),
        "depth": float(problem.depth),
        "outcome": str(geodesic.outcome),
        "J / reference − 1": float(geodesic.objective / objective - 1),
        "−2H/D − reference": float(-2 * geodesic.hamiltonian / problem.depth - rank),
        "worst of certificate": float(geodesic.certificate.worst),
    }


def linear(depth: float) -> Row:
    gains = (2, 1, 0.5, 0)
    data = problems.linear_task(gains, 8)
    problem = geo.Problem(*data, depth, 0.01, activation="identity", bias=False)
    return _against(problem, *problems.linear_optimum(gains, depth, 0.01))


def softplus(width: int, samples: int, depth: int) -> Row:
    data = problems.tanh_task(width, samples)
    problem = geo.Problem(*data, depth, 0.01, activation=geo.Softplus(4))
    return _against(problem, *problems.SOFTPLUS_REFERENCES[width, samples, depth])


def relu(width: int, samples: int, depth: int) -> Row:
    problem = geo.Problem(*problems.tanh_task(width, samples), depth, 0.01)
    return _against(problem, *problems.RELU_REFERENCES[width, samples, depth])


def teacher() -> Row:
    inputs, targets, *_ = problems.teacher(20, 5).single_precision()
    geodesic = geo.solve(geo.Problem(inputs, targets, 28, 0.05, width=40))
    fifth, sixth = np.linalg.svdvals(geodesic.W(0.5))[4:6].tolist()
    return {
        "outcome": str(geodesic.outcome),
        "J": float(geodesic.objective),
        "s5 / D": fifth / 28,
        "s5 / s6": fifth / sixth,
    }


def table(name: str, seed: int) -> Row:
    from geodesics._cli.app import app

    with tempfile.TemporaryDirectory() as folder:
        data, printed = Path(folder, "data.csv"), io.StringIO()
        options = problems.TABLES[name](data)
        options += ["--test-fraction", "0.2", "--seed", str(seed), "--json", "--quiet"]
        with contextlib.redirect_stdout(printed):
            app(["solve", str(data), "--out", f"{folder}/run.nc", *options], standalone_mode=False)
    result = json.loads(printed.getvalue())
    keys = ("samples", "test_samples", "test_accuracy", "objective", "reason")
    return {"table": name, "seed": seed} | {key: result[key] for key in keys}
