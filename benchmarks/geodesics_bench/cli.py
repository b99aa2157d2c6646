"""The `geodesics-bench` command."""

import json
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from geodesics._base.extras import MissingExtraError, advice
from geodesics_bench.catalogue import BENCHMARKS
from geodesics_bench.harness import Case, Findings, Row, hardware, measured, versions

app = typer.Typer(help="Benchmarks of geodesics.", add_completion=False, no_args_is_help=True)


@app.command("list")
def list_benchmarks() -> None:
    """Name the benchmarks."""
    for name, benchmark in BENCHMARKS.items():
        typer.echo(f"{name:<16}{benchmark.description}")


@app.command()
def run(
    name: str,
    quick: Annotated[bool, typer.Option("--quick", help="Run a small form, as a check.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A folder for the record, figures and data.", file_okay=False, writable=True
        ),
    ] = None,
) -> None:
    """Run each case in a new process, so that its time includes imports and compilation."""
    if name not in BENCHMARKS:
        raise typer.BadParameter(f"Choose one of {', '.join(BENCHMARKS)}.")
    if out is not None:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise typer.BadParameter(str(error), param_hint="--out") from None
    benchmark, start = BENCHMARKS[name], time.perf_counter()
    try:
        found = _run((benchmark.quick or benchmark.cases[:1]) if quick else benchmark.cases)
    except (ModuleNotFoundError, MissingExtraError) as error:
        missing = advice(error, "bench") if isinstance(error, ModuleNotFoundError) else error
        typer.echo(f"Error: {missing}", err=True)
        raise typer.Exit(1) from None
    if benchmark.conclude:
        found += benchmark.conclude(found)
    record = {
        "benchmark": name,
        "quick": quick,
        "seeds": sorted({row.get("seed", 0) for row in found.rows}),
        "versions": versions(),
        "hardware": hardware(),
        "seconds": time.perf_counter() - start,
        "summary": _finite(found.summary),
        "cases": list(map(_finite, found.rows)),
    }
    if as_json:
        typer.echo(json.dumps(record))
    else:
        _print(record)
    if out is not None:
        _save(record, found, out, "quick-" * quick)


def _run(cases: list[Case]) -> Findings:
    found, context = Findings(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for number, case in enumerate(cases, start=1):
            typer.echo(f"case {number} of {len(cases)}", err=True)
            found += pool.submit(measured, case).result()
    return found


def _finite(row: Row) -> Row:
    """JSON has no NaN or infinity."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}


def _print(record: Row) -> None:
    def text(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    table = Table(*record["cases"][0], box=None)
    for row in record["cases"]:
        table.add_row(*map(text, row.values()))
    Console(width=200).print(table)
    for name, value in record["summary"].items():
        typer.echo(f"{name}: {text(value)}")
    typer.echo(f"seeds: {record['seeds']}")
    for name in ("versions", "hardware"):
        typer.echo(f"{name}: " + ", ".join(f"{k} {v}" for k, v in record[name].items()))


def _save(record: Row, found: Findings, out: Path, prefix: str) -> None:
    """A quick run has its own names, so that it cannot replace a full one."""
    text = json.dumps(record, indent=2, ensure_ascii=False)
    (out / f"{prefix}{record['benchmark']}.json").write_text(text + "\n", encoding="utf-8")
    for name, dataset in found.datasets.items():
        dataset.to_netcdf(out / f"{prefix}{name}.nc", engine="h5netcdf")
    for name, figure in found.figures.items():
        for kind in ("png", "pdf"):
            figure.savefig(out / f"{prefix}{name}.{kind}", dpi=150)
