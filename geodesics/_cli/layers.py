"""`geodesics layers`: what each layer of a saved run, or of saved activations, holds."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import typer
import xarray as xr

from geodesics._base.arrays import checked_array
from geodesics._base.files import write_atomically
from geodesics._cli.destination import check_destination, figure_kind
from geodesics._cli.output import note, plain
from geodesics._cli.predict import input_rows, table_for
from geodesics._cli.results import ANALYSIS
from geodesics._cli.task import classes_of, codes_of
from geodesics._figures import style
from geodesics._figures.layers import plot_layers
from geodesics._io import netcdf
from geodesics._io.storage import load
from geodesics._io.tables.names import listing, name_key, split_names
from geodesics._io.tables.read import Layout, read_arrays
from geodesics._reading.analysis import analyze_layers
from geodesics._result.geodesic import Geodesic

_USUAL_LABELS = "labels", "label", "concept", "targets", "target", "y"
_HEADINGS = {
    "p": "p",
    "dimension": "features",
    "probe_error": "probe error",
    "probe_balanced_error": "balanced",
    "probe_error_shuffled": "shuffled",
    "abstraction": "abstraction",
    "cross_context_accuracy": "across contexts",
    "cost_of_identity": "COI",
    "stable_rank": "stable rank",
}


class Request(NamedTuple):
    labels: str | None
    context: str | None
    groups: str | None
    data: Path | None
    decimal: str | None
    layout: Layout
    drop_missing: bool


class _Found(NamedTuple):
    source: Any
    labels: Any
    context: Any
    groups: Any = None
    inputs: Any = None


def _of_activations(path: Path, request: Request) -> _Found:
    if request.data:
        raise ValueError("--data is for a saved run. An NPZ file holds its own labels.")
    arrays = read_arrays(path)

    def taken(*wanted: str) -> np.ndarray | None:
        names = [name for key in wanted for name in arrays if name_key(name) == name_key(key)]
        return arrays.pop(names[0]) if names else None

    def needed(option: str, *wanted: str) -> np.ndarray:
        if (array := taken(*wanted)) is None:
            raise ValueError(
                f"{path} has no array {wanted[0]!r}. Give {option} one of: {listing(list(arrays))}."
            )
        return array

    labels = needed("--labels", *([request.labels] if request.labels else _USUAL_LABELS))
    factors = [needed("--context", name) for name in split_names(request.context)]
    context = (
        np.column_stack([f.astype(object) for f in factors])
        if factors
        else taken("context", "contexts")
    )
    groups = needed("--groups", request.groups) if request.groups else None
    if others := [name for name, array in arrays.items() if array.ndim == 1]:
        note(f"Not taken as layers, having one value for each sample: {listing(others)}.")
    layers = {name: array for name, array in arrays.items() if array.ndim > 1}
    return _Found(layers, labels, context, groups)


def _of_run(path: Path, request: Request) -> _Found:
    geodesic = load(path)
    if request.data:
        return _on_table(geodesic, request.data, request)
    if (
        request.labels
        or request.context
        or request.groups
        or geodesic.problem.loss != "cross_entropy"
    ):
        raise ValueError(
            "A saved run knows only the classes that it was fitted to, if any. Pass a table with "
            "--data, and name its column of classes with --labels."
        )
    return _Found(geodesic, np.argmax(geodesic.problem.targets, axis=1), None)


def _on_table(geodesic: Geodesic, data: Path, request: Request) -> _Found:
    stored = geodesic.encoding
    label = request.labels or (stored.targets[0].name if stored and stored.classes else None)
    if label is None:
        raise ValueError("This run predicts no named classes. Name a column of them with --labels.")
    contexts = split_names(request.context)
    wanted = [label, *contexts, *filter(None, [request.groups])]
    table, encoding = table_for(geodesic, data, request.decimal, request.layout, wanted)
    table = table.without_empty_rows()
    names = list(map(table.find_one, wanted))
    rows = input_rows(table, encoding, request.drop_missing)
    rows, classes = rows.align(
        table.complete_rows([], names, request.drop_missing), "inner", axis=0
    )
    if dropped := len(table.cells) - len(rows):
        note(f"Dropped {dropped} rows with missing values.")

    def spelled_alike(name: str, option: str) -> np.ndarray:
        column = classes_of(classes.loc[:, name], option)
        return np.array(column.classes, object)[column.codes(classes.loc[:, name])]

    labels = spelled_alike(names[0], "--labels")
    factors = [spelled_alike(name, "--context") for name in names[1 : 1 + len(contexts)]]
    groups = codes_of(classes.loc[:, names[-1]]) if request.groups else None
    inputs = encoding.encode_inputs(rows).astype(geodesic.problem.dtype)
    return _Found(geodesic, labels, np.column_stack(factors) if factors else None, groups, inputs)


def _in(dtype: str, name: str, layer: np.ndarray) -> np.ndarray:
    if layer.dtype.kind not in "biuf":  # the analysis refuses it by name
        return layer
    return np.asarray(checked_array(name, layer, dtype, samples=True, finite=False))


def analysis(
    paths: list[Path], request: Request, seed: int, dtype: str, options: dict
) -> xr.Dataset:
    found = {}
    for path in paths:
        one = (_of_activations if path.suffix.lower() == ".npz" else _of_run)(path, request)
        first = next(iter(found.values()), one)
        if not all(map(np.array_equal, one[1:], first[1:], strict=True)):
            raise ValueError(f"{path} has other samples or labels than {paths[0]}.")
        if isinstance(one.source, dict):
            one = one._replace(source={n: _in(dtype, n, a) for n, a in one.source.items()})
        found[path.stem if len({p.stem for p in paths}) == len(paths) else str(path)] = one
    first, sources = next(iter(found.values())), {name: each.source for name, each in found.items()}
    source, key = sources if len(sources) > 1 else first.source, jax.random.key(seed)
    known = {"groups": first.groups, "inputs": first.inputs, "key": key}
    return analyze_layers(source, first.labels, first.context, **known, **options)


def check_outputs(out: Path | None, figure: Path | None, sources: list[Path]) -> str:
    if out:
        check_destination(out, ANALYSIS, *sources)
    return figure_kind(figure, *sources) if figure else ""


def show(
    dataset: xr.Dataset, out: Path | None, figure: Path | None, kind: str, as_json: bool
) -> None:
    if out:
        netcdf.write(dataset, out)
    if figure:
        write_atomically(figure, style.image_of(plot_layers(dataset), kind))
    axes = [name for name in ("checkpoint", "layer") if name in dataset.dims]
    table = dataset.stack(row=axes).transpose("row", ...)
    names = [*axes, *({"p"} & set(table.coords)), *table.data_vars]
    rows = pd.DataFrame({name: table[name].values.tolist() for name in names})
    if not dataset.probe_converged.all():
        note("Some probes did not converge, and may overstate the error.")
    if as_json:
        typer.echo(json.dumps(plain(dataset.attrs | {"layers": rows.to_dict("records")})))
    else:
        shown = rows.filter([*axes, *_HEADINGS]).rename(columns=_HEADINGS)
        typer.echo(shown.to_string(index=False, float_format="{:.3f}".format))
