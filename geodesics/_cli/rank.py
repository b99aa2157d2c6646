"""`geodesics rank`: how many dimensions a table's targets need."""

import json
from pathlib import Path

import jax
import numpy as np
import typer

from geodesics._base.files import write_atomically
from geodesics._cli.output import note, plain
from geodesics._cli.task import Task
from geodesics._figures import style
from geodesics._figures.rank import plot_rank
from geodesics._io.tables.encoding import Column, Encoding
from geodesics._rank.estimate import estimate_rank
from geodesics._rank.result import RankEstimate


def _in_own_units(columns: tuple[Column, ...]) -> tuple[Column, ...]:
    return tuple(Column(column.name, classes=column.classes) for column in columns)


def estimate(
    task: Task,
    standardize: bool | None,
    effort: float,
    max_samples: int,
    dtype: str,
    seed: int,
    progress: bool,
) -> RankEstimate:
    encoding = Encoding(_in_own_units(task.encoding.inputs), _in_own_units(task.encoding.targets))
    return estimate_rank(
        encoding.encode_inputs(task.train),
        encoding.encode_targets(task.train),
        groups=task.groups,
        standardize=standardize,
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
