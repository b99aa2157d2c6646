"""The README's example, call by call. This script runs with any release of the library."""

import json
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import geodesics as geo

INPUTS = np.array([[0.1, 1.2], [-0.9, 0.3], [0.7, -0.8], [-0.4, -1.1]])
TARGETS = np.tanh(INPUTS @ [[1.0, 0.5], [-0.6, -0.3]])


def _timed(name: str, call: Callable[[], Any]) -> Any:
    clock, processor = time.perf_counter(), time.process_time()
    found = jax.block_until_ready(call())
    print(json.dumps([name, time.perf_counter() - clock, time.process_time() - processor]))
    return found


def _certified(depth: float, **options: Any) -> "geo.Geodesic":
    problem = geo.Problem(INPUTS, TARGETS, depth, 0.01, activation=geo.Softplus(4))
    geodesic = geo.solve(problem, **options)
    if not geodesic.certified:
        raise RuntimeError(f"The solve ended {geodesic.outcome}.")
    return geodesic


def _read(g: "geo.Geodesic") -> tuple:
    return g.A(0.5), g.B(0.5), jax.vmap(g.model)(INPUTS), geo.diagnose(g)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    g = _timed("the first solve", lambda: _certified(8.0))
    _timed("one with init", lambda: _certified(10.0, init=g))
    _timed("A, B, model, diagnose", lambda: _read(g))
    _timed("the first solve again", lambda: _certified(8.0))
    _timed("with init again", lambda: _certified(10.0, init=g))
