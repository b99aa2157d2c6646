"""`geodesics predict`: a saved geodesic's answers for a table."""

import json
from collections.abc import Sequence
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import typer
from jaxtyping import Float

from geodesics._base.files import write_atomically
from geodesics._base.progress import tracked
from geodesics._cli.destination import check_destination
from geodesics._cli.output import note
from geodesics._cli.results import predictions
from geodesics._io.storage import load
from geodesics._io.tables.encoding import Column, Encoding
from geodesics._io.tables.names import listing
from geodesics._io.tables.read import Layout, read_table
from geodesics._io.tables.select import default_inputs
from geodesics._io.tables.table import Table
from geodesics._io.tables.write import to_csv
from geodesics._model.models import Network, weight_path
from geodesics._result.geodesic import Geodesic
from solvekit import with_dtype

_BATCH = 512
_FAR = 0.5  # of the training range's width; for normal data, beyond about 5 deviations


@eqx.filter_jit
def _applied(model: Network, batch: Float[np.ndarray, "n d_in"]) -> jax.Array:
    return jax.vmap(model)(batch)


def apply_model(
    model: Network, inputs: Float[np.ndarray, "n d_in"]
) -> Float[np.ndarray, "n d_out"]:
    size = min(_BATCH, len(inputs))
    # Equal batches compile once.
    padded = np.pad(inputs, ((0, -len(inputs) % size), (0, 0)), mode="edge")
    batches = padded.astype(weight_path(model).coefficients.dtype).reshape(
        -1, size, inputs.shape[1]
    )
    shown = tracked(batches, "predicting")
    outputs = np.concatenate([np.asarray(_applied(model, batch)) for batch in shown])[: len(inputs)]
    if failures := int(np.sum(~np.isfinite(outputs).all(axis=1))):
        raise ValueError(f"The network overflows on {failures} rows. Check them for huge values.")
    return outputs


def _unnamed_encoding(geodesic: Geodesic, table: Table, others: Sequence[str]) -> Encoding:
    """A geodesic solved from arrays knows no names, so it takes the numbers in their order."""
    taken, problem = [table.find_one(name) for name in others], geodesic.problem
    names = [name for name in default_inputs(table) if name not in taken]
    d_in, d_out = problem.inputs.shape[1], problem.targets.shape[1]
    if len(names) != d_in:
        raise ValueError(
            f"This geodesic was solved from arrays, so it needs a table of exactly its {d_in} "
            f"inputs, in order. This one has {len(names)} columns of numbers: {listing(names)}."
        )
    if unused := [n for n in table.names if n not in names + taken and not table.is_empty(n)]:
        note(f"Not used as inputs (text, dates or identifiers): {listing(unused)}.")
    targets = [Column(f"y{k}") for k in range(d_out)]
    if problem.loss == "cross_entropy":
        targets = [Column("label", classes=tuple(map(str, range(d_out))))]
    return Encoding(tuple(map(Column, names)), tuple(targets))


def table_for(
    geodesic: Geodesic, data: Path, decimal: str | None, layout: Layout, others: Sequence[str] = ()
) -> tuple[Table, Encoding]:
    """`others` are columns that the caller wants for itself."""
    stored = geodesic.encoding
    inputs = stored.inputs if stored else ()
    expected, labels = [c.name for c in inputs], [c.name for c in inputs if c.classes]
    table = read_table(data, [*expected, *others], decimal, layout, [*labels, *others])
    for text in table.notes:
        note(text)
    return table, stored or _unnamed_encoding(geodesic, table, others)


def input_rows(table: Table, encoding: Encoding, drop_missing: bool) -> pd.DataFrame:
    """An empty row is one with missing values, since each answer must stay on its own row."""
    found = {table.find_one(column.name): column for column in encoding.inputs}
    if len(found) < len(encoding.inputs):
        raise ValueError("Two of the inputs have names that match one column. Spell them exactly.")
    return table.complete_rows(
        [name for name, column in found.items() if column.classes is None],
        [name for name, column in found.items() if column.classes is not None],
        drop_missing,
    ).rename(columns={name: column.name for name, column in found.items()})


def _far_cells(
    inputs: Float[np.ndarray, "n d_in"], trained: Float[np.ndarray, "m d_in"], encoding: Encoding
) -> pd.DataFrame:
    """For each row and each column of numbers, whether it lies far outside what was fitted."""
    low, high = trained.min(axis=0), trained.max(axis=0)
    margin = _FAR * (high - low) + 1e-6 * np.maximum(abs(low), abs(high))
    owners = [column for column in encoding.inputs for _ in column.classes or [None]]
    far = pd.DataFrame((inputs < low - margin) | (inputs > high + margin))
    return far.set_axis([c.name for c in owners], axis=1).loc[:, [not c.classes for c in owners]]


def predict(
    run: Path,
    data: Path,
    out: Path | None,
    probabilities: bool,
    drop_missing: bool,
    decimal: str | None,
    layout: Layout,
    dtype: str,
    as_json: bool,
) -> None:
    geodesic = load(run)
    table, encoding = table_for(geodesic, data, decimal, layout)
    names = [f"P({label})" for label in encoding.classes or ()]
    if out is not None:
        columns = ["source_row", *names, *(column.name for column in encoding.targets)]
        check_destination(out, predictions(columns), run, data)
    if probabilities and not encoding.classes:
        raise ValueError("--probabilities needs classes, and this geodesic predicts numbers.")

    rows = input_rows(table, encoding, drop_missing)
    inputs = encoding.encode_inputs(rows)
    cells = _far_cells(inputs, np.asarray(geodesic.problem.inputs, float), encoding)
    if len(far := np.flatnonzero(cells.to_numpy().any(axis=1))):
        note(
            f"{len(far)} of {len(rows)} rows {'lies' if len(far) == 1 else 'lie'} far outside the "
            f"training range, the first at {table.place(rows.index[far[0]])}, column "
            f"{cells.iloc[far[0]].idxmax()!r}. Their answers are extrapolations; check for other "
            "units, or codes such as -9999."
        )
    model = with_dtype(geodesic.model, dtype)
    outputs = apply_model(model, inputs)

    answers = encoding.decode(outputs)
    if probabilities:
        answers[names] = np.asarray(geodesic.problem.predictions(outputs.T)).T  # pyright: ignore
    if dropped := len(table.cells) - len(rows):
        note(f"Dropped {dropped} rows with missing values; source_row numbers the others from 1.")
    if len(rows) < len(table.empty):
        answers.insert(0, "source_row", rows.index + 1)
    if out is not None:
        write_atomically(out, to_csv(answers).encode())
    if as_json:
        counts = {"samples": len(rows), "far_rows": len(far)}
        typer.echo(json.dumps(counts | {"predictions": answers.to_dict("list")}))
    elif out is None:
        typer.echo(to_csv(answers), nl=False)
