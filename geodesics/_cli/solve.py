"""`geodesics solve`: from a table to a saved geodesic."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from geodesics._activations import Softplus
from geodesics._boundary import Collocation, MultipleShooting
from geodesics._cli.output import check_destination, print_result, unused_name
from geodesics._cli.predict import apply_model
from geodesics._cli.task import Task
from geodesics._direct.method import Direct
from geodesics._geodesic import Geodesic
from geodesics._host import deferred_interrupt
from geodesics._layers import Layers
from geodesics._problem import Problem
from geodesics._sharding import gather, shard
from geodesics._solve import Choice, solve
from geodesics._steps import Rule
from geodesics._tables.table import listing

_LEAST_WIDTH = 8  # a flow cannot fold, so a table of one or two columns needs room beside them


def destination(out: Path | None, data: Path, checkpoint: Path | None) -> Path:
    out = out or unused_name(Path("run.nc"))
    check_destination(out, data)
    if checkpoint and checkpoint.resolve() == out.resolve():
        raise ValueError(f"--checkpoint and --out are both {out}. Give each its own file.")
    return out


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


def choose_method(name: str, effort: float, layers: int | None, steps: Rule | None) -> Choice:
    if layers is not None:
        if name != "direct":
            raise ValueError(f"--method {name} needs a continuous depth. Leave out --layers.")
        return Layers(layers, steps or "equidistant", effort=effort)
    if steps is not None:
        raise ValueError("--steps applies only with --layers.")
    refiner = {"collocation": Collocation, "shooting": MultipleShooting}.get(name)
    return refiner(direct=Direct(effort)) if refiner else Direct(effort)


def run(
    task: Task,
    problem: Problem,
    method: Choice,
    seed: int,
    sharded: bool,
    out: Path,
    as_json: bool,
    quiet: bool,
    options: dict[str, Any],
) -> None:
    problem, speaks = shard(problem) if sharded else problem, jax.process_index() == 0
    key = jax.random.key(seed)
    geodesic = solve(problem, method=method, key=key, progress=speaks and not quiet, **options)
    with deferred_interrupt():  # a Ctrl-C that comes just too late must not cost the result
        geodesic = dataclasses.replace(gather(geodesic), encoding=task.encoding)
        if speaks:
            geodesic.save(out)
    if speaks:
        _report(task, geodesic, out, as_json)


def _report(task: Task, geodesic: Geodesic, out: Path, as_json: bool) -> None:
    encoding, (inputs, targets) = task.encoding, task.names.values()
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
