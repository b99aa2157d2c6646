"""The cost model of the manual, beside what a solve takes: operations, memory and traffic."""

import json
import math
import re
from functools import partial

import jax
import psutil

import geodesics as geo
from geodesics._discrete.passes import Path, evaluate
from geodesics._discrete.schemes import Euler, RungeKutta4
from geodesics._discrete.setting import Setting
from geodesics._search.arguments import chain
from geodesics._search.tuning import LAST_SMOOTHING
from geodesics_bench import problems
from geodesics_bench.harness import Row, peak_bytes
from geodesics_bench.races.timing import race

_PRODUCTS = {True: 3, False: 15}  # of a layer, and of an interval with its repeated stages


def _bytes_sent(program: str | None) -> int:
    types = "".join(re.findall(r"= (.*) all-reduce(?:-start)?\(", program or ""))
    arrays = re.findall(r"f(\d+)(\[[\d,]*\])", types)
    return sum(int(bits) // 8 * math.prod(json.loads(shape)) for bits, shape in arrays)


def run(samples: int, width: int, layers: int | None) -> Row:
    """A short solve in float32, and then its gradient on one device and sharded over two."""
    jax.config.update("jax_num_cpu_devices", 2)
    data = problems.teacher(20, 3, samples=samples).single_precision()
    problem = geo.Problem(*data[:2], 4.0, 0.03, width=width)
    method = geo.Layers(layers, effort=0.02) if layers else geo.Direct(effort=0.02)
    before = psutil.Process().memory_info().rss
    geodesic = geo.solve(problem, method=method, progress=False)
    memory = peak_bytes() - before

    path = Path.from_weights(geodesic.weights, problem.depth)
    intervals = len(geodesic.weights.lengths)
    scheme, gradient = Euler() if layers else RungeKutta4(), jax.jit(evaluate)
    one = Setting.of(problem, LAST_SMOOTHING).apply(problem)
    rivals = {"one": one, "two": geo.shard(one, jax.devices()[:2])}
    timings = race({name: partial(gradient, p, scheme, path) for name, p in rivals.items()}, 7)
    seconds, matrix = timings["one"].median, width * problem.columns
    operations = 2 * _PRODUCTS[bool(layers)] * intervals * samples * matrix
    return {
        "network": "layers" if layers else "continuous",
        "samples": samples,
        "width": width,
        "intervals": intervals,
        "median s": seconds,
        "GFLOP/s": operations / seconds / 1e9,
        "two devices, times faster": seconds / timings["two"].median,
        "GB, model": chain(method, problem, 1)[0].memory(problem) / 1e9,
        "GB, measured": memory / 1e9,
        "bytes sent, model": 4 * (intervals * (scheme.degree + 1) * matrix + 2),
        "bytes sent": _bytes_sent(gradient.lower(rivals["two"], scheme, path).compile().as_text()),
    }
