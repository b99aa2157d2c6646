"""`geodesics sweep`: from a table to a saved grid of results."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
import xarray as xr

from geodesics._base.deadline import deadline_in
from geodesics._base.interrupts import TERMINATIONS
from geodesics._cli.destination import check_destination
from geodesics._cli.output import note, plain
from geodesics._cli.results import SWEEP
from geodesics._cli.supervision import supervised
from geodesics._cli.task import Task
from geodesics._model.problem import Problem
from geodesics._result.summary import format_rows
from geodesics._sweep.dataset import save_sweep
from geodesics._sweep.run import sweep
from geodesics._sweep.summary import point_rows, points_of, summary_rows
from geodesics._sweep.workers import client_of

_INTERRUPTED = 130


def grid(**options: list[str] | None) -> dict[str, Any]:
    """An option may list its values, or be repeated."""

    def numbers(name: str, texts: list[str]) -> list[float]:
        text = " ".join(texts)
        try:
            return [float(word) for word in re.findall(r"[^\s,]+", text)]
        except ValueError:
            option = name.replace("_", "-")
            raise ValueError(f"--{option} takes numbers such as 1,2,4, not {text!r}.") from None

    return {name: numbers(name, texts) for name, texts in options.items() if texts}


def destinations(out: Path | None, folder: Path | None, data: Path) -> tuple[Path, Path]:
    """The names stay the same from run to run, since that is how a sweep resumes."""
    chosen = out or Path("sweep.nc")
    folder = folder or chosen.with_name(f"{chosen.name}.points")
    if out is None and chosen.exists() and not folder.exists():
        raise ValueError(f"{chosen} exists, and may be another sweep's. Name a file with --out.")
    if folder.resolve() == chosen.resolve():
        raise ValueError(f"--folder and --out are both {chosen}. Give each its own name.")
    check_destination(chosen, SWEEP, data)
    return chosen, folder


def run(
    task: Task, problem: Problem, out: Path, folder: Path, scheduler: str | None, options: dict
) -> xr.Dataset:
    encoding, held_out = task.encoding, None
    if len(task.test):
        held_out = encoding.encode_inputs(task.test), encoding.encode_targets(task.test)
    cluster = client_of(scheduler) if scheduler else None

    def work() -> xr.Dataset:
        dataset = sweep(problem, held_out=held_out, folder=folder, client=cluster, **options)
        dataset.attrs["table_encoding"] = encoding.to_json()
        save_sweep(dataset, out)
        return dataset

    with cluster or contextlib.nullcontext(), deadline_in(None, *TERMINATIONS) as deadline:
        dataset = supervised(work, lambda: deadline.overrun)
        if dataset is None or not dataset.attrs["complete"]:
            note(f"Interrupted. {folder} keeps the points, and the same command will do the rest.")
    if dataset is None:
        raise typer.Exit(_INTERRUPTED)
    return dataset


def print_sweep(dataset: xr.Dataset, as_json: bool, fields: dict, rows: dict[str, str]) -> None:
    if not as_json:
        typer.echo(f"Sweep\n{format_rows(summary_rows(dataset) | rows)}")
        return
    common = {"samples": int(dataset.attrs["samples"]), "complete": bool(dataset.attrs["complete"])}
    typer.echo(json.dumps(common | fields | {"points": plain(points_of(dataset))}))


def show(dataset: xr.Dataset, out: Path, as_json: bool) -> None:
    if not as_json:
        typer.echo(pd.DataFrame(point_rows(dataset)).to_string(index=False, max_rows=60) + "\n")
    print_sweep(dataset, as_json, {"out": str(out)}, {"saved": str(out)})
    if not dataset.attrs["complete"]:
        raise typer.Exit(_INTERRUPTED)
    if np.all(dataset.outcome == "failed"):
        raise ValueError("Every point failed.")
