"""`geodesics solve`: from a table to a saved geodesic."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from geodesics._base.deadline import Deadline, deadline_in
from geodesics._base.interrupts import TERMINATIONS
from geodesics._cli.destination import check_destination, unused_name
from geodesics._cli.output import note, print_result
from geodesics._cli.results import GEODESIC
from geodesics._cli.safe import DEFAULT, Safe
from geodesics._cli.scores import Scores, scores
from geodesics._cli.setup import seconds_so_far
from geodesics._cli.supervision import supervised
from geodesics._cli.task import Task
from geodesics._io.tables.names import listing
from geodesics._model.activations import Softplus
from geodesics._model.problem import Problem
from geodesics._model.steps import Rule
from geodesics._result.geodesic import Geodesic
from geodesics._result.placement import gather, shard
from geodesics._search.arguments import Choice, checked, raised
from geodesics._search.boundary import Collocation, MultipleShooting
from geodesics._search.direct import Direct
from geodesics._search.layers import Layers
from geodesics._search.solve import host_solve

_LEAST_WIDTH = 8  # a flow cannot fold, so a table of one or two columns needs room beside them


def destination(out: Path | None, data: Path, checkpoint: Path | None) -> Path | None:
    """A default name is only chosen when it is needed, since another run may take it before."""
    likely = out or unused_name(DEFAULT)
    check_destination(likely, GEODESIC, data)
    if checkpoint and checkpoint.resolve() == likely.resolve():
        raise ValueError(f"--checkpoint and --out are both {likely}. Give each its own file.")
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
    out: Path | None,
    as_json: bool,
    quiet: bool,
    options: dict[str, Any],
) -> None:
    method, tol = checked(problem, method, options["tol"])
    posed, speaks = shard(problem) if sharded else problem, jax.process_index() == 0
    with deadline_in(options["max_seconds"], *TERMINATIONS, spent=seconds_so_far()) as deadline:
        safe = Safe(out, problem, task.encoding, tol, deadline.interrupt)

        def work() -> Scores:
            given = jax.random.key(seed), deadline, options["checkpoint"], speaks and not quiet
            geodesic = raised(host_solve(posed, method, None, tol, *given, safe.keep))
            geodesic = safe.finish(gather(geodesic))
            return scores(task, geodesic, deadline) if speaks else Scores({}, {})

        found = _in_time(work, safe, deadline)
        if speaks and safe.saved:
            _report(task, safe.saved, found or Scores({}, {}), safe.out, as_json)


def _in_time(work: Callable[[], Scores], safe: Safe, deadline: Deadline) -> Scores | None:
    """However the work ends, or fails to, the best path is saved."""
    heard = False

    def overdue() -> bool:
        nonlocal heard
        overrun = deadline.overrun
        if deadline.interrupt and not heard:
            heard = True
            note("Interrupted. Saving the best path so far.")
            safe.secure()
        elif overrun or (heard and not safe.saved):
            safe.secure()
        return overrun and safe.saved is not None

    try:
        return supervised(work, overdue)
    except KeyboardInterrupt:  # the second
        safe.secure()
        if safe.saved is None:
            raise
    finally:
        safe.close()


def _report(task: Task, geodesic: Geodesic, found: Scores, out: Path | None, as_json: bool) -> None:
    inputs, targets = task.names.values()
    fields = {
        "test_samples": len(task.test),
        "dropped": task.dropped,
        "inputs": inputs,
        "targets": targets,
        "classes": task.encoding.classes,
    }
    rows = {"inputs": listing(inputs, 8), "targets": listing(targets, 8)}
    if task.dropped:
        rows["dropped"] = f"{task.dropped} rows with missing values"
    fields, rows = fields | found.fields | {"out": str(out)}, rows | found.rows
    print_result(geodesic, as_json, fields, rows | {"saved": str(out)})
