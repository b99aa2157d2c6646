"""`geodesics rank`: how many dimensions a table's targets need."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import typer

from geodesics._cli.output import note, plain
from geodesics._cli.task import Task
from geodesics._figures import style
from geodesics._figures.rank import plot_rank
from geodesics._files import write_atomically
from geodesics._rank.estimate import estimate_rank
from geodesics._rank.result import RankEstimate
from geodesics._tables.encoding import Column, Encoding

_MIXED_UNITS = 10.0  # a ratio between two columns' deviations


def _in_own_units(task: Task, role: str) -> tuple[Column, ...]:
    columns: tuple[Column, ...] = getattr(task.encoding, role)
    varying = [c for c in columns if len(set(task.train[c.name])) > 1]
    spreads = sorted((c.scale, c.name) for c in varying)
    if spreads and spreads[-1][0] > _MIXED_UNITS * spreads[0][0]:
        (least, small), (most, large) = spreads[0], spreads[-1]
        note(
            f"Among the {role}, {large!r} varies {most / least:.3g} times as much as {small!r}, "
            "and counts for that much more. If their units differ, pass --standardize."
        )
    return tuple(dataclasses.replace(column, scale=1.0) for column in columns)


def estimate(
    task: Task,
    standardize: bool,
    effort: float,
    max_samples: int,
    dtype: str,
    seed: int,
    progress: bool,
) -> RankEstimate:
    encoding = task.encoding
    if not standardize:
        encoding = Encoding(_in_own_units(task, "inputs"), _in_own_units(task, "targets"))
    return estimate_rank(
        encoding.encode_inputs(task.train),
        encoding.encode_targets(task.train),
        effort=effort,
        max_samples=max_samples,
        dtype=np.dtype(dtype),
        key=jax.random.key(seed),
        progress=progress,
    )


def show(task: Task, result: RankEstimate, as_json: bool) -> None:
    if not as_json:
        if task.dropped:
            note(f"Dropped {task.dropped} rows with missing values.")
        typer.echo(result)
        return

    def rows(name: str) -> list[dict]:
        table = getattr(result, name).drop_dims("index", errors="ignore").to_dataframe()
        return plain(table.reset_index().to_dict("records"))

    fields = {k: v for k, v in vars(result).items() if isinstance(v, int | float | str)}
    tables = {name: rows(name) for name in ("evidence", "baselines")}
    typer.echo(json.dumps(fields | tables | task.names | {"dropped": task.dropped}))


def draw(result: RankEstimate, out: Path, kind: str) -> None:
    figure, (axes,) = style.panels(1)
    plot_rank(result, axes)
    write_atomically(out, style.image_of(figure, kind))
