"""The `geodesics-bench` command."""

import json
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

from geodesics_bench.targets import BENCHMARKS, measured

app = typer.Typer(help="Benchmarks of geodesics.", add_completion=False, no_args_is_help=True)


@app.command("list")
def list_benchmarks() -> None:
    """Name the benchmarks."""
    for name, benchmark in BENCHMARKS.items():
        typer.echo(f"{name:<10}{benchmark.description}")


@app.command()
def run(
    name: str,
    quick: Annotated[bool, typer.Option("--quick", help="Run only the first case.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run each case in a new process, so that its time includes imports and compilation."""
    if name not in BENCHMARKS:
        raise typer.BadParameter(f"Choose one of {', '.join(BENCHMARKS)}.")
    cases = BENCHMARKS[name].cases[: 1 if quick else None]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        shown = track(cases, name, console=Console(stderr=True), transient=True)
        rows = [row for case in shown for row in pool.submit(measured, case).result()]
    machine = f"{platform.machine()}, {os.cpu_count()} cores, jax {version('jax')}"
    if as_json:
        typer.echo(json.dumps({"benchmark": name, "machine": machine, "cases": rows}))
        return
    table = Table(*rows[0], caption=machine, box=None)
    for row in rows:
        table.add_row(*(f"{x:.4g}" if isinstance(x, float) else str(x) for x in row.values()))
    Console(width=160).print(table)
