"""Accuracy, time and memory of `solve` with its defaults, on problems with a known answer."""

import contextlib
import io
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.boundary import Row, against_scipy, three_methods
from geodesics_bench.bvp_problems import PROBLEMS


class Benchmark(NamedTuple):
    description: str
    cases: list[Callable[[], Row | list[Row]]]


def measured(case: Callable[[], Row | list[Row]]) -> list[Row]:
    """A case's rows; a lone one with its time and the peak memory. Call it in a new process."""
    start = time.perf_counter()
    import jax

    jax.config.update("jax_enable_x64", True)
    row = case()
    if isinstance(row, list):
        return row
    unit = 1 if sys.platform == "darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [row | {"seconds": time.perf_counter() - start, "GB": peak / 1e9}]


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


def _linear(depth: float) -> Row:
    gains = (2, 1, 0.5, 0)
    data = problems.linear_task(gains, 8)
    problem = geo.Problem(*data, depth, 0.01, activation="identity", bias=False)
    return _against(problem, *problems.linear_optimum(gains, depth, 0.01))


def _softplus(width: int, samples: int, depth: int) -> Row:
    data = problems.tanh_task(width, samples)
    problem = geo.Problem(*data, depth, 0.01, activation=geo.Softplus(4))
    return _against(problem, *problems.SOFTPLUS_REFERENCES[width, samples, depth])


def _relu(width: int, samples: int, depth: int) -> Row:
    problem = geo.Problem(*problems.tanh_task(width, samples), depth, 0.01)
    return _against(problem, *problems.RELU_REFERENCES[width, samples, depth])


def _teacher() -> Row:
    inputs, targets, *_ = (array.astype(np.float32) for array in problems.teacher(20, 5))
    geodesic = geo.solve(geo.Problem(inputs, targets, 28, 0.05, width=40))
    fifth, sixth = np.linalg.svdvals(geodesic.W(0.5))[4:6].tolist()
    return {
        "outcome": str(geodesic.outcome),
        "J": float(geodesic.objective),
        "s5 / D": fifth / 28,
        "s5 / s6": fifth / sixth,
    }


def _table(name: str, seed: int) -> Row:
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


BENCHMARKS = {
    "linear": Benchmark(
        "The linear closed form at three depths.", [partial(_linear, depth) for depth in (2, 8, 32)]
    ),
    "softplus": Benchmark(
        "Twelve small problems with known minima.",
        [partial(_softplus, *case) for case in problems.SOFTPLUS_REFERENCES],
    ),
    "relu": Benchmark(
        "The smallest three of those, with ReLU.",
        [partial(_relu, *case) for case in problems.RELU_REFERENCES],
    ),
    "teacher": Benchmark("A rank-5 teacher: 1,000 samples, width 40, depth 28.", [_teacher]),
    "tables": Benchmark(
        "Penguins and digits from the command line, on three splits each.",
        [partial(_table, name, seed) for name in problems.TABLES for seed in range(3)],
    ),
    "methods": Benchmark(
        "Collocation and multiple shooting against the direct method.",
        [partial(three_methods, *size) for size in ((2, 4), (4, 8))],
    ),
    "bvp": Benchmark(
        "bvpax and SciPy on 23 boundary-value problems, each easy and hard.",
        [partial(against_scipy, number) for number in PROBLEMS],
    ),
}
