"""Time rivals in turn, so that a change in the machine's speed hits them alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from geodesics_bench.harness import Row


def spread(seconds: Sequence[float]) -> Row:
    return {
        "median s": statistics.median(seconds),
        "fastest": min(seconds),
        "slowest": max(seconds),
    }


class Timing(NamedTuple):
    first: float  # with any compilation
    later: list[float]
    result: Any  # of the last run

    @property
    def median(self) -> float:
        return statistics.median(self.later)

    def row(self) -> Row:
        return spread(self.later) | {"with compiling": self.first}


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    import jax

    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - start, result


def race(rivals: dict[str, Callable[[], Any]], repeats: int) -> dict[str, Timing]:
    """Run each rival once to compile it, and then `repeats` times more."""
    rounds = [[timed(run) for run in rivals.values()] for _ in range(repeats + 1)]
    return {
        name: Timing(first[0], [seconds for seconds, _ in later], later[-1][1])
        for name, (first, *later) in zip(rivals, zip(*rounds, strict=True), strict=True)
    }
