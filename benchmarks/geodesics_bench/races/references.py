"""The softplus references to 1e-6 in J, and the largest size that each side solves in a minute.

A side's settings are tried from the cheapest up, and the first that reaches the error is timed.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import jax

import geodesics as geo
from geodesics_bench.harness import Row
from geodesics_bench.problems import SOFTPLUS_REFERENCES, tanh_task
from geodesics_bench.races import general_solvers as peers
from geodesics_bench.races.timing import Timing, timed

ERROR = 1e-6
SIZES = (4, 8), (6, 16), (8, 32), (12, 64), (16, 128), (24, 256), (32, 512)

# From a size and a depth: each setting's name, and what builds its solver, which returns J.
Settings = Iterator[tuple[str, Callable[[], Callable[[], float]]]]


def _solve(width: int, samples: int, depth: float, **options: object) -> float:
    problem = geo.Problem(*tanh_task(width, samples), depth, 0.01, activation=geo.Softplus(4))
    geodesic = geo.solve(problem, progress=False, **options)  # pyright: ignore[reportArgumentType]
    return float(geodesic.objective) if geodesic.certified else math.nan


def _defaults(*case: int) -> Settings:
    jax.clear_caches()  # so that it compiles for itself
    yield "defaults", lambda: partial(_solve, *case)


def _one_start(*case: int) -> Settings:
    """What the peers do: one local solve, to no more than the accuracy asked."""
    for tol in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        options = {"method": geo.Direct(restarts=0), "tol": tol}
        yield f"restarts=0, tol={tol:g}", partial(partial, _solve, *case, **options)


def _scipy(*case: int) -> Settings:
    for stages in (0, 12):
        for tol in (1e-2, 3e-3, 1e-3, 3e-4):
            yield (
                f"{stages} stages, tol={tol:g}",
                partial(partial, peers.with_scipy, *case, stages, tol),
            )


def _ipopt(width: int, samples: int, depth: int, stages: int = 0) -> Settings:
    def build(intervals: int, degree: int) -> Callable[[], float]:
        return partial(peers.Transcription(width, samples, intervals, degree).solve, depth, stages)

    meshes = (2, 5), (3, 4), (4, 4), (6, 4), (8, 4), (10, 4), (12, 4), (16, 4)
    # Continuation is for deep problems, where coarse meshes would use up the time by failing.
    for mesh in (mesh for mesh in meshes if not stages or mesh[0] >= depth):
        yield "{} intervals of degree {}".format(*mesh), partial(build, *mesh)


PEERS = {"SciPy": _scipy, "IPOPT": _ipopt, "IPOPT, from half the depth": partial(_ipopt, stages=1)}
SIDES = PEERS | {"solve, one start": _one_start, "solve": _defaults}


def _best(settings: Settings, reference: float, repeats: int) -> tuple[str, Timing]:
    compiling, deadline = None, time.monotonic() + peers.MOST_SECONDS
    for name, build in settings:
        building, solver = timed(build)
        first, objective = timed(solver)
        if compiling is None:  # later settings of ours reuse the first one's programs
            compiling = max(first - timed(solver)[0], 0)
        if abs(objective / reference - 1) <= ERROR:
            runs = [timed(solver)[0] for _ in range(repeats)]
            return name, Timing(building + compiling + statistics.median(runs), runs, objective)
        if time.monotonic() > deadline:
            break
    return "none reaches it", Timing(math.nan, [math.nan], math.nan)


def run(width: int, samples: int, depth: int, repeats: int = 3) -> list[Row]:
    reference = SOFTPLUS_REFERENCES[width, samples, depth][0]
    best = {side: _best(s(width, samples, depth), reference, repeats) for side, s in SIDES.items()}
    solved = [best[peer][1].median for peer in PEERS if best[peer][1].median > 0]
    return [
        {"width": width, "samples": samples, "depth": depth, "side": side, "settings": settings}
        | timing.row()
        | {"J / reference − 1": timing.result / reference - 1}
        | {"times faster": min(solved, default=math.inf) / timing.median}
        for side, (settings, timing) in best.items()
    ]


def largest(side: str, sizes: tuple[tuple[int, int], ...] = SIZES) -> list[Row]:
    """At D = 4, with building or compiling included, and the settings that serve at (4, 8)."""
    solvers = {
        "SciPy": lambda w, n: peers.with_scipy(w, n, 4, 12, 1e-3),
        "IPOPT": lambda w, n: peers.Transcription(w, n, 6, 4).solve(4),
        "solve": lambda w, n: _solve(w, n, 4, method=geo.Direct(restarts=0), max_seconds=55),
    }
    rows = []
    for width, samples in sizes:
        seconds, objective = timed(partial(solvers[side], width, samples))
        solved = math.isfinite(objective) and seconds <= peers.MOST_SECONDS
        row = {"side": side, "width": width, "samples": samples, "J": objective}
        rows.append(row | {"seconds": seconds, "solved": solved})
        if not solved:
            break
    return rows
