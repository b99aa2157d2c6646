"""`geodesics solve`: from a table to a saved geodesic."""

import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from geodesics._activations import Softplus
from geodesics._boundary import BoundaryMethod, Collocation, MultipleShooting
from geodesics._cli.output import check_destination, note, print_result
from geodesics._cli.predict import apply_model
from geodesics._direct.method import Direct
from geodesics._geodesic import Geodesic
from geodesics._host import deferred_interrupt
from geodesics._problem import Problem
from geodesics._solve import solve
from geodesics._tables.encoding import Column, Encoding
from geodesics._tables.read import read_table
from geodesics._tables.select import select_columns, split_names
from geodesics._tables.table import listing

_LEAST_WIDTH = 8  # a flow cannot fold, so a table of one or two columns needs room beside them


class Task(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    encoding: Encoding
    dropped: int


def destination(out: Path | None, data: Path) -> Path:
    if out is None:
        names = itertools.chain(["run.nc"], (f"run-{n}.nc" for n in itertools.count(2)))
        out = next(path for path in map(Path, names) if not path.exists())
    check_destination(out, data)
    return out


def read_task(
    data: Path,
    targets: str | None,
    inputs: str | None,
    categorical: str | None,
    loss: str | None,
    drop_missing: bool,
    decimal: str | None,
    test_fraction: float,
    seed: int,
) -> Task:
    table = read_table(data, split_names(targets) + split_names(inputs), decimal)
    chosen = select_columns(table, targets, inputs, categorical, loss)
    rows = table.complete_rows(chosen.numeric, chosen.categorical, drop_missing)
    held_out = _held_out(len(rows), test_fraction, seed)
    train = rows.loc[~held_out]

    def column(name: str) -> Column:
        if name in chosen.categorical:
            return Column.of_classes(name, rows[name].to_numpy())
        scaled = Column.of_inputs if name in chosen.inputs else Column.of_numbers
        return scaled(name, train[name].to_numpy())

    encoding = Encoding(tuple(map(column, chosen.inputs)), tuple(map(column, chosen.targets)))
    if encoding.classes is not None and len(encoding.classes) == 1:
        raise ValueError(
            f"Target {chosen.targets[0]!r} has only the class {encoding.classes[0]!r}. "
            "Classification needs at least two."
        )
    if chosen.ignored:
        note(f"Not used as inputs (text or row numbers): {listing(chosen.ignored)}.")
    return Task(train, rows.loc[held_out], encoding, len(table.cells) - len(rows))


def _held_out(samples: int, fraction: float, seed: int) -> np.ndarray:
    count = round(fraction * samples) if 0 <= fraction < 1 else samples
    if fraction != 0 and not 0 < count < samples:
        raise ValueError(
            f"--test-fraction {fraction:g} of {samples} rows leaves none to "
            f"{'train' if count else 'test'} on. Use a share between 0 and 1, such as 0.2."
        )
    return np.random.default_rng(seed).permutation(samples) < count


def pose(
    task: Task,
    depth: float | None,
    weight_decay: float | None,
    width: int | None,
    activation: str,
    sharpness: float | None,
    bias: bool,
    dtype: str,
) -> Problem:
    if sharpness is not None and activation.lower() != "softplus":
        raise ValueError("--sharpness applies only to --activation softplus.")
    inputs = task.encoding.encode_inputs(task.train).astype(dtype)
    targets = task.encoding.encode_targets(task.train).astype(dtype)
    return Problem(
        inputs,
        targets,
        depth,
        weight_decay,
        width=max(inputs.shape[1], targets.shape[1], _LEAST_WIDTH) if width is None else width,
        activation=activation if sharpness is None else Softplus(sharpness),
        bias=bias,
        loss="cross_entropy" if task.encoding.classes else "mse",
    )


def choose_method(name: str, effort: float) -> Direct | BoundaryMethod:
    refiner = {"collocation": Collocation, "shooting": MultipleShooting}.get(name)
    return refiner(direct=Direct(effort)) if refiner else Direct(effort)


def solve_and_save(
    task: Task,
    problem: Problem,
    method: Direct | BoundaryMethod,
    tol: float | None,
    max_seconds: float | None,
    seed: int,
    out: Path,
    progress: bool,
) -> Geodesic:
    geodesic = solve(
        problem,
        method=method,
        tol=tol,
        key=jax.random.key(seed),
        max_seconds=max_seconds,
        progress=progress,
    )
    with deferred_interrupt():  # a Ctrl-C that comes just too late must not cost the result
        geodesic = dataclasses.replace(geodesic, encoding=task.encoding)
        geodesic.save(out)
    return geodesic


def report(task: Task, geodesic: Geodesic, out: Path, as_json: bool) -> None:
    encoding = task.encoding
    inputs, targets = (
        [column.name for column in role] for role in (encoding.inputs, encoding.targets)
    )
    fields = {
        "test_samples": len(task.test),
        "dropped": task.dropped,
        "inputs": inputs,
        "targets": targets,
        "classes": encoding.classes,
    }
    rows = {"inputs": listing(inputs, 8), "targets": listing(targets, 8)}
    if task.dropped:
        rows["dropped"] = f"{task.dropped} rows with missing values"
    outputs = {"train": np.asarray(geodesic.problem.outputs(geodesic.trajectory.final)).T}
    if len(task.test):
        outputs["test"] = apply_model(geodesic.model, encoding.encode_inputs(task.test))
    for split, values in outputs.items():
        truth = encoding.encode_targets(getattr(task, split))
        predicted, actual = (encoding.decode(array).to_numpy() for array in (values, truth))
        if encoding.classes:
            fields[f"{split}_accuracy"] = accuracy = float(np.mean(predicted == actual))
            rows[f"{split} accuracy"] = f"{accuracy:.1%} of {len(actual)} rows"
        else:
            errors = np.hypot.reduce(predicted - actual, axis=0, initial=0) / len(actual) ** 0.5
            fields[f"{split}_rmse"] = by_name = dict(zip(targets, errors.tolist(), strict=True))
            rows[f"{split} RMS error"] = listing([f"{n} {e:.4g}" for n, e in by_name.items()], 8)
    print_result(geodesic, as_json, fields | {"out": str(out)}, rows | {"saved": str(out)})
