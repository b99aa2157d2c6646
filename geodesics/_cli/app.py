"""The commands and their options."""

import contextlib
import enum
import gc
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Representation geodesics of Leaky ResNets.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


class Dtype(enum.StrEnum):
    float32 = "float32"
    float64 = "float64"


class Loss(enum.StrEnum):
    mse = "mse"
    cross_entropy = "cross_entropy"


class Method(enum.StrEnum):
    direct = "direct"
    collocation = "collocation"
    shooting = "shooting"


class Steps(enum.StrEnum):
    equidistant = "equidistant"
    irregular = "irregular"
    adaptive = "adaptive"


class Decimal(enum.StrEnum):
    point = "."
    comma = ","


Data = Annotated[Path, Argument(help="A CSV, TSV or NPZ file with a row for each sample.")]
Run = Annotated[Path, Argument(help="A file that `solve` saved.")]
Targets = Annotated[
    str | None, Option(help="Columns to predict, as a,b. A text column is taken as classes.")
]
Inputs = Annotated[
    str | None, Option(help="Input columns.", show_default="the other columns of numbers")
]
Categorical = Annotated[
    str | None, Option(help="Columns to treat as classes: text inputs, or a numbered target.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="For the split and the starts.")]
Effort = Annotated[float, Option(help="Scales the budget of work.")]
Precision = Annotated[Dtype, Option(help="The precision to compute in.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
DropMissing = Annotated[bool, Option("--drop-missing", help="Leave out rows with missing values.")]
DecimalMark = Annotated[Decimal | None, Option(help="The decimal mark, where it is ambiguous.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


def _keep_compiled_programs() -> None:
    """Switch on JAX's compilation cache, unless the user has set it up."""
    import jax
    from platformdirs import user_cache_dir

    if jax.config.jax_compilation_cache_dir is None:  # pyright: ignore[reportAttributeAccessIssue]
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("geodesics"))
        jax.config.update("jax_compilation_cache_max_size", 10**9)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def _command() -> Iterator[None]:
    """Allow float64, and turn what a user can put right into a message and an exit code."""
    gc.set_threshold(100_000)  # importing and tracing make millions of objects that all stay
    import jax

    from geodesics._outcome import SolveError

    jax.config.update("jax_enable_x64", True)
    _keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # like the files, whatever the locale
    try:
        yield
    except (ValueError, OSError, MemoryError, SolveError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def solve(
    data: Data,
    targets: Targets = None,
    inputs: Inputs = None,
    categorical: Categorical = None,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    test_fraction: Annotated[float, Option(help="The share of the rows to hold out.")] = 0.0,
    seed: Seed = 0,
    depth: Annotated[
        float | None, Option(help="The effective depth D.", show_default="8; 1 for classes")
    ] = None,
    weight_decay: Annotated[
        float | None, Option(help="The weight decay.", show_default="0.01; 0.001 for classes")
    ] = None,
    width: Annotated[
        int | None, Option(help="Neurons.", show_default="the data's, and at least 8")
    ] = None,
    activation: Annotated[str, Option(help="relu, softplus, tanh or identity.")] = "relu",
    sharpness: Annotated[float | None, Option(help="Of softplus.", show_default="1")] = None,
    bias: Annotated[bool, Option(help="Whether the layers have biases.")] = True,
    loss: Annotated[Loss | None, Option(help="The loss.", show_default="by the target")] = None,
    dtype: Precision = Dtype.float64,
    tol: Annotated[
        float | None, Option(help="For the certificate.", show_default="1e-6; 1e-2 in float32")
    ] = None,
    method: Annotated[
        Method, Option(help="The last two refine small, smooth problems.")
    ] = Method.direct,
    layers: Annotated[
        int | None, Option(help="Solve for so many layers.", show_default="continuous depth")
    ] = None,
    steps: Annotated[
        Steps | None, Option(help="Where the layers go.", show_default="equidistant")
    ] = None,
    effort: Effort = 1.0,
    max_seconds: Annotated[
        float | None, Option(help="End the search by then, and keep the best path.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Where to save.", show_default="run.nc, or run-2.nc if taken")
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Find a geodesic from a table's inputs to its targets. Ctrl-C keeps the best path so far."""
    with _command():
        from geodesics._cli import solve as job
        from geodesics._cli.task import read_task

        out = job.destination(out, data)
        task = read_task(
            data, targets, inputs, categorical, loss, drop_missing, decimal, test_fraction, seed
        )
        problem = job.pose(task, depth, weight_decay, width, activation, sharpness, bias, dtype)
        chosen = job.choose_method(method, effort, layers, steps.value if steps else None)
        geodesic = job.solve_and_save(task, problem, chosen, tol, max_seconds, seed, out, not quiet)
        job.report(task, geodesic, out, as_json)


@app.command()
def predict(
    run: Run,
    data: Data,
    out: Annotated[
        Path | None, Option(help="A CSV file to write.", show_default="standard output")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    dtype: Precision = Dtype.float64,
    as_json: AsJson = False,
) -> None:
    """Apply a saved geodesic to a table, and answer in the targets' units or labels."""
    with _command():
        from geodesics._cli.predict import predict

        predict(run, data, out, probabilities, drop_missing, decimal, dtype, as_json)


@app.command()
def rank(
    data: Data,
    targets: Targets = None,
    inputs: Inputs = None,
    categorical: Categorical = None,
    standardize: Annotated[
        bool,
        Option("--standardize", "--standardise", help="Scale each column, if their units differ."),
    ] = False,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    effort: Effort = 1.0,
    max_samples: Annotated[int, Option(help="The most rows to fit, and to hold out.")] = 2000,
    seed: Seed = 0,
    dtype: Precision = Dtype.float32,
    figure: Annotated[Path | None, Option(help="Where to draw the evidence.")] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Say how many dimensions it takes to predict a table's targets, and on what evidence."""
    with _command():
        from geodesics._cli import rank as job
        from geodesics._cli.output import figure_kind
        from geodesics._cli.task import read_task

        kind = figure_kind(figure, data) if figure else ""
        task = read_task(data, targets, inputs, categorical, None, drop_missing, decimal, 0, seed)
        result = job.estimate(task, standardize, effort, max_samples, dtype, seed, not quiet)
        job.show(task, result, as_json)
        if figure:
            job.draw(result, figure, kind)


@app.command()
def report(
    run: Run,
    out: Annotated[
        Path | None, Option(help="The page to write.", show_default="RUN.html, unless taken")
    ] = None,
    gamma: Annotated[float, Option(help="For the costs of identity, relative to ‖K‖.")] = 1e-3,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Write one self-contained HTML page with a saved geodesic's certificate and figures."""
    with _command():
        from geodesics._cli.report import report

        report(run, out, gamma, as_json, not quiet)


@app.command()
def demo(
    out: Annotated[Path, Option(help="The figure to write.")] = Path("geodesic.png"),
    dtype: Precision = Dtype.float64,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Solve a small task with a bottleneck, and draw its geodesic."""
    with _command():
        from geodesics._cli.demo import demo

        demo(out, dtype, as_json, not quiet)
