"""Options that several commands share."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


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


class Reduce(enum.StrEnum):
    auto = "auto"
    flatten = "flatten"
    subset = "subset"
    pool = "pool"


class Decimal(enum.StrEnum):
    point = "."
    comma = ","


class Summaries(enum.StrEnum):
    refuse = "refuse"
    drop = "drop"
    keep = "keep"


Data = Annotated[
    Path, Argument(help="A row for each sample, as CSV, TSV, a workbook, Parquet, NPZ or NPY.")
]
Run = Annotated[Path, Argument(help="A file that `solve` saved.")]
Targets = Annotated[
    str | None,
    Option(help="Columns to predict, as a,b or 'y*'. A text column is taken as classes."),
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
Groups = Annotated[
    str | None,
    Option(
        help="A column, such as a subject's ID. Rows that share it stay on one side of a split."
    ),
]
HasHeader = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether a row names the columns. Without one they are 1, 2 and so on.",
        show_default="a header is looked for",
    ),
]
Sheet = Annotated[
    str | None, Option(help="Of a workbook.", show_default="the one with the named columns")
]
SummaryRows = Annotated[Summaries, Option(help="What to do about rows of sums or means.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
TestFraction = Annotated[float, Option(help="The share of the rows to hold out.")]
ActivationName = Annotated[str, Option(help="relu, softplus, tanh or identity.")]
Sharpness = Annotated[float | None, Option(help="Of softplus.", show_default="1")]
Bias = Annotated[bool, Option(help="Whether the layers have biases.")]
LossName = Annotated[Loss | None, Option(help="The loss.", show_default="by the target")]
Tol = Annotated[
    float | None, Option(help="For the certificate.", show_default="1e-6; 1e-2 in float32")
]
LayerCount = Annotated[
    int | None, Option(help="Solve for so many layers.", show_default="continuous depth")
]
StepRule = Annotated[Steps | None, Option(help="Where the layers go.", show_default="equidistant")]
