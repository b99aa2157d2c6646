"""How well a solved geodesic predicts a table's rows, in the table's own terms."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geodesics._cli.predict import BATCH, apply_model
from geodesics._cli.task import Task
from geodesics._deadline import Deadline
from geodesics._geodesic import Geodesic
from geodesics._progress import tracked
from geodesics._tables.encoding import Encoding
from geodesics._tables.names import listing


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
            # One batch of training rows will do, which leaves the time to the test rows.
            used, outputs = _predicted(geodesic, encoding, rows, deadline, split == "test")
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
    geodesic: Geodesic, encoding: Encoding, rows: pd.DataFrame, deadline: Deadline, all_rows: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows in a random order, at least one batch and as many as there is time for, with outputs."""
    rows, model, outputs = rows.sample(frac=1, random_state=0), geodesic.model, []
    size = min(BATCH, len(rows))
    for start in tracked(range(0, len(rows), size), "predicting"):
        # The last batch reaches back to be as large as the others, and so compiles nothing.
        first, before = min(start, len(rows) - size), deadline.worked()
        batch = apply_model(model, encoding.encode_inputs(rows.iloc[first : first + size]), False)
        outputs.append(batch[start - first :])
        if not all_rows or deadline.spare() < deadline.worked() - before:
            break
    return rows.head(sum(map(len, outputs))), np.concatenate(outputs)
