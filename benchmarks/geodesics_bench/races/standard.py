"""The standard task: how soon `solve` reaches the J with which the paper's recipe ends."""

import importlib.util
from functools import partial

import jax.numpy as jnp
import numpy as np

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Findings, Row
from geodesics_bench.races import adam
from geodesics_bench.races.timing import Timing, race, timed

LAYERS, DEPTH = 20, 7.0
RATES = 3e-3, 1e-2, 3e-2, 1e-1
BEST_RATE = 1e-2  # as `rates` shows


def task(width: int = 100) -> tuple["geo.Problem", adam.Matrices]:
    """The problem, and W/D at the start."""
    data = problems.teacher(30, 3).single_precision()
    noise = np.random.default_rng(0).standard_normal((LAYERS, width, width + 1))
    start = np.eye(width, width + 1) + 0.1 * noise / width**0.5
    return geo.Problem(*data[:2], DEPTH, 0.03, width=width), start.astype(np.float32)


def network(matrices: adam.Matrices) -> "geo.FiniteLeakyResNet":
    weights = jnp.asarray(DEPTH * matrices)
    return geo.FiniteLeakyResNet(weights, jnp.ones(LAYERS, weights.dtype), DEPTH, "relu", 30, 30)


def _accuracy(geodesic: "geo.Geodesic") -> Row:
    test_error = problems.teacher(30, 3).single_precision().test_error(geodesic.model)
    return {"J": float(geodesic.objective), "test error": test_error}


def rates(width: int = 100, steps: int = 6000) -> list[Row]:
    problem, start = task(width)
    train = adam.in_jax(problem, start, steps)
    return [{"rate": r} | _accuracy(geo.certify(problem, network(train(r)))) for r in RATES]


def run(width: int = 100, steps: int = 6000, repeats: int = 3, effort: float = 1) -> Findings:
    problem, start = task(width)
    trainers = {"Adam in JAX": adam.in_jax}
    if importlib.util.find_spec("torch"):
        trainers["Adam in PyTorch"] = adam.in_torch
    rivals = {
        name: partial(make(problem, start, steps), BEST_RATE) for name, make in trainers.items()
    }
    peers = {
        name: timing._replace(result=geo.certify(problem, network(timing.result)))
        for name, timing in race(rivals, repeats).items()
    }
    peer = min(peers.values(), key=lambda timing: timing.median)
    goal = min(float(timing.result.objective) for timing in peers.values())

    method = geo.Layers(LAYERS, effort=effort)
    solve = partial(geo.solve, problem, method=method, init=network(start), progress=False)
    whole = race({"solve": solve}, repeats)["solve"]

    def within(seconds: float) -> Timing:
        """With the worst result of several runs. The clock stops the search at different points."""
        runs = [timed(partial(solve, max_seconds=seconds)) for _ in range(repeats + 2)]
        times, worst = [t for t, _ in runs], max((g for _, g in runs), key=lambda g: g.objective)
        return Timing(float(np.median(times)) + whole.first - whole.median, times, worst)

    # The certificate follows the search, and must fit into the time too.
    quarter = within(0.95 * peer.median / 4)
    seconds = peer.median / 64
    while (reached := within(seconds)).result.objective > goal and seconds < whole.median:
        seconds *= 2**0.25
    ours = {"solve, to the peers' J": reached, "solve, for a quarter": quarter, "solve": whole}
    rows = [{"side": name} | t.row() | _accuracy(t.result) for name, t in (peers | ours).items()]
    summary = {
        "the peers' J is reached": bool(reached.result.objective <= goal),
        "times faster": peer.median / reached.median,
        "times faster, with compiling": peer.first / reached.first,
        "J in a quarter of the time": float(quarter.result.objective),
    }
    return Findings(rows, summary)
