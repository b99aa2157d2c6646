"""How well a solved geodesic predicts a table's rows, in the table's own terms."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geodesics._base.deadline import Deadline
from geodesics._cli.predict import apply_model
from geodesics._cli.task import Task
from geodesics._io.tables.encoding import Encoding
from geodesics._io.tables.names import listing
from geodesics._result.geodesic import Geodesic
from geodesics._result.pieces import certificate_work
from geodesics._result.unchecked import rough_outputs
from geodesics._search.pace import NEGLIGIBLE_WORK

_MODEL_COST = 4  # for a row, in certificates of one. The model integrates each row by itself.
_HURRIED_ROWS = 4096


class Scores(NamedTuple):
    fields: dict[str, Any]  # for JSON
    rows: dict[str, str]


def scores(task: Task, geodesic: Geodesic, deadline: Deadline) -> Scores:
    encoding, found = task.encoding, Scores({}, {})
    for split, rows in {"train": task.train, "test": task.test}.items():
        if not len(rows):
            continue
        if split == "train" and not geodesic.trajectory.missing:
            used, outputs = rows, np.asarray(geodesic.problem.outputs(geodesic.trajectory.final)).T
        else:
            used, outputs = _predicted(geodesic, encoding, rows, deadline)
        predicted = encoding.decode(outputs).to_numpy()
        actual = encoding.decode(encoding.encode_targets(used)).to_numpy()
        part = f", on a random {len(used)} of {len(rows)} rows" if len(used) < len(rows) else ""
        found.fields[f"{split}_scored"] = len(used)
        if encoding.classes:
            found.fields[f"{split}_accuracy"] = accuracy = float(np.mean(predicted == actual))
            found.rows[f"{split} accuracy"] = f"{accuracy:.1%}{part or f' of {len(rows)} rows'}"
        else:
            errors = np.hypot.reduce(predicted - actual, axis=0, initial=0) / len(actual) ** 0.5
            by_name = dict(zip(task.names["targets"], errors.tolist(), strict=True))
            found.fields[f"{split}_rmse"] = by_name
            texts = [f"{name} {error:.4g}" for name, error in by_name.items()]
            found.rows[f"{split} RMS error"] = listing(texts, 8) + part
    return found


def _predicted(
    geodesic: Geodesic, encoding: Encoding, rows: pd.DataFrame, deadline: Deadline
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that there is time for, and their outputs."""
    problem = geodesic.problem
    work = certificate_work(problem, len(geodesic.weights.lengths), geodesic.finite)
    if _MODEL_COST * work * len(rows) / problem.samples < max(deadline.spare(), NEGLIGIBLE_WORK):
        return rows, apply_model(geodesic.model, encoding.encode_inputs(rows))
    rows = rows.sample(min(len(rows), _HURRIED_ROWS), random_state=0)
    return rows, np.asarray(rough_outputs(geodesic, encoding.encode_inputs(rows)))
