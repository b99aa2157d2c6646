"""The commands and their options."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from geodesics._cli.options import (
    ActivationName,
    AsJson,
    Bias,
    Categorical,
    Data,
    DecimalMark,
    DropMissing,
    Dtype,
    Effort,
    Groups,
    HasHeader,
    Inputs,
    LayerCount,
    LossName,
    Method,
    Precision,
    Quiet,
    Reduce,
    Run,
    Seed,
    Sharpness,
    Sheet,
    StepRule,
    Summaries,
    SummaryRows,
    Targets,
    TestFraction,
    Tol,
)
from geodesics._cli.setup import command
from geodesics._cli.supervision import Commands

app = Commands(
    help="Representation geodesics of Leaky ResNets.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def solve(
    data: Data,
    targets: Targets = None,
    inputs: Inputs = None,
    categorical: Categorical = None,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    sheet: Sheet = None,
    summary_rows: SummaryRows = Summaries.refuse,
    test_fraction: TestFraction = 0.0,
    groups: Groups = None,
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
    activation: ActivationName = "relu",
    sharpness: Sharpness = None,
    bias: Bias = True,
    loss: LossName = None,
    dtype: Precision = Dtype.float64,
    tol: Tol = None,
    method: Annotated[
        Method, Option(help="The last two refine small, smooth problems.")
    ] = Method.direct,
    layers: LayerCount = None,
    steps: StepRule = None,
    effort: Effort = 1.0,
    max_seconds: Annotated[
        float | None, Option(help="End by then, compilation aside, and keep the best path.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(help="A file for the search's state. The same command resumes from it.")
    ] = None,
    shard: Annotated[bool, Option("--shard", help="Spread the samples over all devices.")] = False,
    distributed: Annotated[
        bool,
        Option("--distributed", help="Spread them over all tasks of a SLURM, MPI or TPU job."),
    ] = False,
    out: Annotated[
        Path | None, Option(help="Where to save.", show_default="run.nc, or run-2.nc if taken")
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Find a geodesic from a table's inputs to its targets. Ctrl-C keeps the best path so far."""
    with command(distributed):
        from geodesics._cli import solve as job
        from geodesics._cli.task import read_task
        from geodesics._io.tables.read import Layout

        out = job.destination(out, data, checkpoint)
        table = data, targets, inputs, categorical, loss, drop_missing, decimal
        task = read_task(*table, test_fraction, seed, groups, Layout(header, sheet, summary_rows))
        problem = job.pose(task, depth, weight_decay, width, activation, sharpness, bias, dtype)
        chosen = job.choose_method(method, effort, layers, steps.value if steps else None)
        options = {"tol": tol, "max_seconds": max_seconds, "checkpoint": checkpoint}
        job.run(task, problem, chosen, seed, shard or distributed, out, as_json, quiet, options)


@app.command()
def sweep(
    data: Data,
    targets: Targets = None,
    inputs: Inputs = None,
    categorical: Categorical = None,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    sheet: Sheet = None,
    summary_rows: SummaryRows = Summaries.refuse,
    test_fraction: TestFraction = 0.0,
    groups: Groups = None,
    split_seed: Annotated[int, Option(min=0, help="For the rows that are held out.")] = 0,
    depth: Annotated[list[str] | None, Option("--depth", "--depths", help="As 2,4,8.")] = None,
    weight_decay: Annotated[
        list[str] | None, Option("--weight-decay", "--weight-decays", help="As 0.001,0.01.")
    ] = None,
    width: Annotated[list[str] | None, Option("--width", "--widths", help="As 16,32.")] = None,
    seed: Annotated[
        list[str] | None, Option("--seed", "--seeds", help="For the starts, as 0,1,2.")
    ] = None,
    activation: ActivationName = "relu",
    sharpness: Sharpness = None,
    bias: Bias = True,
    loss: LossName = None,
    dtype: Precision = Dtype.float64,
    tol: Tol = None,
    layers: LayerCount = None,
    steps: StepRule = None,
    effort: Effort = 1.0,
    warm_start: Annotated[bool, Option(help="Also start from the neighbours in depth.")] = True,
    keep_paths: Annotated[
        bool, Option("--keep-paths", help="Put the weights and the data in the file.")
    ] = False,
    batch_size: Annotated[
        int | None, Option(help="The most points at once.", show_default="by the devices")
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="The address of a Dask scheduler whose workers are to solve.")
    ] = None,
    out: Annotated[Path | None, Option(help="Where to save.", show_default="sweep.nc")] = None,
    folder: Annotated[
        Path | None, Option(help="Keeps the points as they end.", show_default="OUT.points")
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Solve over a grid of depths, weight decays, widths and seeds. The same command resumes."""
    with command():
        from geodesics._cli import sweep as job
        from geodesics._cli.solve import choose_method, pose
        from geodesics._cli.task import read_task
        from geodesics._io.tables.read import Layout

        grid = job.grid(depth=depth, weight_decay=weight_decay, width=width, seed=seed)
        out, folder = job.destinations(out, folder, data)
        table = data, targets, inputs, categorical, loss, drop_missing, decimal
        layout = Layout(header, sheet, summary_rows)
        task = read_task(*table, test_fraction, split_seed, groups, layout)
        problem = pose(task, None, None, None, activation, sharpness, bias, dtype)
        options = grid | {
            "method": choose_method("direct", effort, layers, steps.value if steps else None),
            "tol": tol,
            "warm_start": warm_start,
            "keep_paths": keep_paths,
            "batch_size": batch_size,
            "progress": not quiet,
        }
        job.show(job.run(task, problem, out, folder, scheduler, options), out, as_json)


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
    header: HasHeader = None,
    sheet: Sheet = None,
    summary_rows: SummaryRows = Summaries.refuse,
    dtype: Precision = Dtype.float64,
    as_json: AsJson = False,
) -> None:
    """Apply a saved geodesic to a table, and answer in the targets' units or labels."""
    with command():
        from geodesics._cli.predict import predict
        from geodesics._io.tables.read import Layout

        layout = Layout(header, sheet, summary_rows)
        predict(run, data, out, probabilities, drop_missing, decimal, layout, dtype, as_json)


@app.command()
def rank(
    data: Data,
    targets: Targets = None,
    inputs: Inputs = None,
    categorical: Categorical = None,
    standardize: Annotated[
        bool | None,
        Option(
            "--standardize/--no-standardize",
            "--standardise/--no-standardise",
            help="Whether to give each column a variance of 1.",
            show_default="where units plainly differ",
        ),
    ] = None,
    groups: Groups = None,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    sheet: Sheet = None,
    summary_rows: SummaryRows = Summaries.refuse,
    effort: Effort = 1.0,
    max_samples: Annotated[int, Option(help="The most rows to fit, and to hold out.")] = 2000,
    seed: Seed = 0,
    dtype: Precision = Dtype.float32,
    figure: Annotated[Path | None, Option(help="Where to draw the evidence.")] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Say how many dimensions it takes to predict a table's targets, and on what evidence."""
    with command():
        from geodesics._cli import rank as job
        from geodesics._cli.destination import figure_kind
        from geodesics._cli.task import read_task
        from geodesics._io.tables.read import Layout

        kind = figure_kind(figure, data) if figure else ""
        table = data, targets, inputs, categorical, None, drop_missing, decimal
        task = read_task(*table, 0, seed, groups, Layout(header, sheet, summary_rows))
        result = job.estimate(task, standardize, effort, max_samples, dtype, seed, not quiet)
        job.show(task, result, as_json)
        if figure:
            job.draw(result, figure, kind)


@app.command()
def layers(
    sources: Annotated[
        list[Path],
        Argument(help="A saved run, or an NPZ file of activations. Several are checkpoints."),
    ],
    labels: Annotated[
        str | None, Option(help="The array or column of classes.", show_default="labels")
    ] = None,
    context: Annotated[
        str | None, Option(help="Those of the context, as a,b.", show_default="context, if any")
    ] = None,
    data: Annotated[
        Path | None, Option(help="A table for a saved run.", show_default="its own samples")
    ] = None,
    drop_missing: DropMissing = False,
    decimal: DecimalMark = None,
    header: HasHeader = None,
    sheet: Sheet = None,
    summary_rows: SummaryRows = Summaries.refuse,
    test_fraction: TestFraction = 0.2,
    groups: Groups = None,
    reduce: Annotated[Reduce, Option(help="For layers with many features.")] = Reduce.auto,
    channels_first: Annotated[
        bool, Option("--channels-first", help="For pooling, as in PyTorch's images.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="For the split and the draws.")] = 0,
    dtype: Precision = Dtype.float64,
    out: Annotated[Path | None, Option(help="A netCDF file for the dataset.")] = None,
    figure: Annotated[Path | None, Option(help="Where to draw it.")] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Probe each layer for the labels, and measure its abstraction and its dimensions."""
    with command():
        from geodesics._cli import layers as job
        from geodesics._io.tables.read import Layout
        from geodesics._reading.reduction import Reduction

        kind = job.check_outputs(out, figure, [*sources, *([data] if data else [])])
        layout = Layout(header, sheet, summary_rows)
        request = job.Request(labels, context, groups, data, decimal, layout, drop_missing)
        reduction = Reduction(
            reduce.value, channels="first" if channels_first else "last", seed=seed
        )
        options = {"held_out": test_fraction, "reduce": reduction, "progress": not quiet}
        job.show(job.analysis(sources, request, seed, dtype, options), out, figure, kind, as_json)


@app.command()
def report(
    run: Annotated[Path, Argument(help="A file that `solve` or `sweep` saved.")],
    out: Annotated[
        Path | None, Option(help="The page to write.", show_default="RUN.html, unless taken")
    ] = None,
    gamma: Annotated[
        float | None,
        Option(
            help="For the costs of identity, relative to ‖K‖.",
            show_default="0.001, or less for small data",
        ),
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Write one self-contained HTML page about a saved geodesic or sweep."""
    with command():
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
    with command():
        from geodesics._cli.demo import demo

        demo(out, dtype, as_json, not quiet)
