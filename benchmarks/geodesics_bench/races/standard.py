"""The standard task: how soon `solve` reaches the J with which the paper's recipe ends."""

import importlib.util
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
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


def _solver(width: int, effort: float) -> Callable[..., "geo.Geodesic"]:
    (problem, start), method = task(width), geo.Layers(LAYERS, effort=effort)
    return partial(geo.solve, problem, method=method, init=network(start), progress=False)


def _first_run(width: int, effort: float, seconds: float) -> tuple[float, float]:
    """The time and J of a solve that compiles all it needs. Call it in a new process."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the parent holds most of a GPU
    jax.config.update("jax_enable_compilation_cache", False)
    taken, geodesic = timed(partial(_solver(width, effort), max_seconds=seconds))
    return taken, float(geodesic.objective)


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

    solve = _solver(width, effort)
    whole = race({"solve": solve}, repeats)["solve"]

    def within(seconds: float) -> Timing:
        """With the worst result of several runs. The clock stops the search at different points."""
        runs = [timed(partial(solve, max_seconds=seconds)) for _ in range(repeats + 2)]
        worst = max((geodesic for _, geodesic in runs), key=lambda geodesic: geodesic.objective)
        return Timing(np.nan, [taken for taken, _ in runs], worst)

    def first_run(seconds: float) -> tuple[float, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_first_run, width, effort, seconds).result()

    # The certificate follows the search, and must fit into the time too.
    quarter = within(0.95 * peer.median / 4)
    seconds = peer.median / 64
    while (reached := within(seconds)).result.objective > goal and seconds < whole.median:
        seconds *= 2**0.25
    while (first := first_run(seconds))[1] > goal and seconds < whole.median:
        seconds *= 2
    reached = reached._replace(first=first[0])
    ours = {"solve, to the peers' J": reached, "solve, for a quarter": quarter, "solve": whole}
    rows = [{"side": name} | t.row() | _accuracy(t.result) for name, t in (peers | ours).items()]
    summary = {
        "the peers' J is reached": max(float(reached.result.objective), first[1]) <= goal,
        "times faster": peer.median / reached.median,
        "times faster, with compiling": peer.first / reached.first,
        "J in a quarter of the time": float(quarter.result.objective),
    }
    return Findings(rows, summary)
