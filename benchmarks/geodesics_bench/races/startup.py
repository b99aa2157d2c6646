"""What a new process spends on compiling, and what it keeps."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import geodesics as geo
from geodesics._base.progress import tracked
from geodesics_bench.harness import Row
from geodesics_bench.problems import tanh_task
from geodesics_bench.races.timing import spread


def _without_cache() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}


def _demo(folder: str) -> tuple[float, float]:
    """Seconds to the answer, and to the figure. The command sets up its cache in `folder`."""
    environment = _without_cache() | {"XDG_CACHE_HOME": folder, "MPLCONFIGDIR": _matplotlib_cache()}
    command = [sys.executable, "-m", "geodesics", "demo", "--out", f"{folder}/demo.png"]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        answer, seconds = process.stdout.readline(), time.perf_counter() - start
        process.communicate()
    if process.returncode or answer.strip() != b"Geodesic: certified":
        raise RuntimeError(f"The demo ended with {answer!r} and code {process.returncode}.")
    return seconds, time.perf_counter() - start


def _matplotlib_cache() -> str:
    import matplotlib.font_manager  # lists the fonts, once for each installation

    return matplotlib.get_cachedir()


def run(repeats: int = 3) -> list[Row]:
    """The demo, with and without programs from an earlier process."""
    runs = {"empty": [], "filled": []}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            for each in runs.values():
                each.append(_demo(folder))
    return [
        {"cache": cache, "until": until} | spread(times)
        for cache, each in runs.items()
        for until, times in zip(("answer", "figure"), zip(*each, strict=True), strict=True)
    ]


def _calls(checkout: str | None) -> list[list]:
    """Each call's name, and its seconds on the clock and on the processor."""
    environment = _without_cache()
    if checkout:
        environment["PYTHONPATH"] = os.pathsep.join([checkout, f"{checkout}/solvers"])
    command = [sys.executable, "-P", Path(__file__).with_name("first_calls.py")]
    output = subprocess.check_output(command, env=environment)
    return [json.loads(line) for line in output.splitlines()]


def first_calls(repeats: int = 3) -> list[Row]:
    """Against another version too, if GEODESICS_BASELINE names a checkout of it."""
    baseline = os.environ.get("GEODESICS_BASELINE")
    sides = [None, baseline] if baseline else [None]
    runs = [[_calls(side) for side in sides] for _ in range(repeats)]
    rows = []
    for call, (name, *_) in enumerate(runs[0][0]):
        clock, processor = (
            [statistics.median(run[side][call][kind] for run in runs) for side in range(len(sides))]
            for kind in (1, 2)
        )
        rows.append({"call": name, "seconds": clock[0], "processor s": processor[0]})
        if baseline:
            ratios = {"times sooner": clock, "times less work": processor}
            rows[-1] |= {"baseline s": clock[1]} | {k: b / a for k, (a, b) in ratios.items()}
    return rows


def shapes(count: int = 100) -> list[Row]:
    """What the process holds as it solves problems of ever more samples."""
    process, rows, start = psutil.Process(), [], time.perf_counter()
    for solved in tracked(range(1, count + 1), "shapes"):
        problem = geo.Problem(*tanh_task(2, 3 + solved), 2.0, 0.1, activation=geo.Softplus(4))
        if not (geodesic := geo.solve(problem, method=geo.Direct(restarts=0))).certified:
            raise RuntimeError(f"{problem.samples} samples ended {geodesic.outcome}.")
        if solved in (1, count) or solved % 20 == 0:
            row = {"shapes": solved, "seconds": time.perf_counter() - start}
            if sys.platform == "linux":  # which by default ends a process that has 65,530
                row["memory maps"] = len(process.memory_maps(grouped=False))
            rows.append(row | {"GB": process.memory_info().rss / 1e9})
    return rows
