"""Reading a table as the commands do, against `pandas.read_csv` alone."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from geodesics._cli.task import read_task
from geodesics_bench.harness import Row, peak_bytes

_COLUMNS = 20
_PANDAS_NEEDS = {"title": {"skiprows": 2}, "decimal commas": {"sep": ";", "decimal": ","}}


def _write(path: Path, kind: str, rows: int) -> None:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, _COLUMNS))
    frame = pd.DataFrame(values if kind == "all digits" else values.round(4))
    frame.columns = [*(f"x{k}" for k in range(_COLUMNS - 1)), "y"]
    if kind == "text target":
        frame["y"] = rng.choice(["setosa", "versicolor", "virginica"], rows)
    if kind == "missing cells":
        frame = frame.mask(rng.random(frame.shape) < 1e-5)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("Measurements\n\n" if kind == "title" else "")
        spelling = _PANDAS_NEEDS[kind] if kind == "decimal commas" else {}
        frame.to_csv(file, index=False, **spelling)


def _read(side: str, path: Path, kind: str) -> tuple[float, float, int]:
    """Seconds on the clock and of all cores, and the bytes by which the process's peak rose."""
    before = time.perf_counter(), time.process_time(), peak_bytes()
    if side == "pandas":
        pd.read_csv(path, **_PANDAS_NEEDS.get(kind, {}))
    else:
        fraction = 0.2 if kind == "test fraction" else 0
        read_task(path, "y", None, None, None, kind == "missing cells", None, fraction, 0)
    return (
        time.perf_counter() - before[0],
        time.process_time() - before[1],
        peak_bytes() - before[2],
    )


def run(kind: str, rows: int = 10**6, repeats: int = 5) -> list[Row]:
    """The best of `repeats` for each side, in turns and each in a new process."""
    found = {"pandas": [], "geodesics": []}
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        path = Path(folder) / "table.csv"
        pool.submit(_write, path, kind, rows).result()  # a child would inherit this process's peak
        for side in [*found] * repeats:
            found[side].append(pool.submit(_read, side, path, kind).result())
    peer, ours = (np.array(each).min(axis=0).ravel() for each in found.values())
    ratios = (ours / np.maximum(peer, 1e-9)).tolist()
    return [
        {"table": kind, "rows": rows, "seconds": float(ours[0]), "GB": float(ours[2]) / 1e9}
        | dict(zip(("time / pandas", "CPU / pandas", "memory / pandas"), ratios, strict=True))
    ]
