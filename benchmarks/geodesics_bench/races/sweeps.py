"""A sweep against a loop that solves each of its points alone."""

import itertools
from typing import Any

import jax
import numpy as np

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Row
from geodesics_bench.races.timing import race


def run(task: str, devices: int, depths: tuple = (2, 3, 5, 8), seeds: int = 2) -> list[Row]:
    """A softplus reference, or a ReLU teacher of rank 2. `devices` are a processor's."""
    jax.config.update("jax_num_cpu_devices", devices)
    options: dict[str, Any]
    if task == "softplus":
        data, options = problems.tanh_task(4, 8), {"activation": geo.Softplus(4)}
        method = geo.Direct(restarts=3)
    else:
        data, options = problems.teacher(10, 2, samples=200).single_precision()[:2], {"width": 16}
        method = geo.Layers(24, effort=0.05)

    def alone(depth: float, seed: int) -> float:
        problem, key = geo.Problem(data[0], data[1], depth, 0.01, **options), jax.random.key(seed)
        return float(geo.solve(problem, method=method, key=key, progress=False).objective)

    def swept() -> np.ndarray:
        problem = geo.Problem(data[0], data[1], weight_decay=0.01, **options)
        found = geo.sweep(problem, depth=depths, seed=range(seeds), method=method, progress=False)
        return found.objective.values.ravel()

    points = list(itertools.product(depths, range(seeds)))
    timings = race({"loop": lambda: np.array([alone(*p) for p in points]), "sweep": swept}, 1)
    changes = timings["sweep"].result / timings["loop"].result - 1
    return [
        {"task": task, "devices": devices, "points": len(points), "side": side}
        | timing.row()
        | {"points with a lower J": int(np.sum(changes < -1e-3))}
        | {"least change in J": float(changes.min()), "greatest": float(changes.max())}
        for side, timing in timings.items()
    ]
