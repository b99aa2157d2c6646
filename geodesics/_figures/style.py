"""What the figures share."""

import io

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geodesics._analysis.diagnostics import diagnose
from geodesics._result.geodesic import Geodesic

# Okabe and Ito's colours, which stay distinct with any colour vision.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
GREY = "0.6"
PANEL = 4.6, 3.5  # inches

Source = Geodesic | xr.Dataset


def prepared(axes: Axes | None) -> Axes:
    if axes is None:
        from matplotlib import pyplot  # late, since it chooses a backend

        axes = pyplot.figure(figsize=PANEL, layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def diagnosed(source: Source) -> xr.Dataset:
    return source if isinstance(source, xr.Dataset) else diagnose(source)


def reference_line(axes: Axes, level: float, label: str | None = None) -> None:
    axes.axhline(level, color=GREY, linewidth=0.8, linestyle="--", zorder=0, label=label)


def legend_above(axes: Axes, columns: int) -> None:
    """Outside, where it covers no line whatever the data."""
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        handlelength=1.6,
        borderaxespad=0.2,
    )


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with a row of axes in the plots' own proportions, made without pyplot."""
    figure = Figure(figsize=(count * PANEL[0], PANEL[1]), layout="constrained")
    return figure, list(map(prepared, figure.subplots(1, count, squeeze=False)[0]))


def image_of(figure: Figure, kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=150)
    return image.getvalue()
