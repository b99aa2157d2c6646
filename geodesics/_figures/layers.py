"""What each layer holds, in a row of panels."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from geodesics._figures import style

_TITLES = {
    "probe_error": "held-out probe error",
    "abstraction": "abstraction $\\alpha$",
    "cross_context_accuracy": "accuracy across contexts",
    "cost_of_identity": "cost of identity",
    "stable_rank": "stable rank",
}
_MOST_NAMES = 16
_MOST_LEGEND = 8
_VISIBLE = 0.02


def _root(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(values))


def _places(table: xr.Dataset) -> np.ndarray:
    return table.p.values if "p" in table.coords else np.arange(table.layer.size)


def _is_unbalanced(analysis: xr.Dataset) -> bool:
    """Whether the plain error hides much. Files of release 0.1 have no other."""
    balanced = analysis.get("probe_balanced_error", analysis.probe_error)
    return bool(np.any(abs(balanced - analysis.probe_error) > _VISIBLE))


def _draw(axes: Axes, table: xr.Dataset, name: str, colour: object, label: str | None) -> None:
    x = _places(table)
    axes.plot(
        x,
        table[name],
        "o-",
        color=colour,
        markersize=3 * (len(x) <= 40),
        label=label,
        clip_on=False,
    )
    if f"{name}_interval" in table:
        axes.fill_between(x, *table[f"{name}_interval"].T, color=colour, alpha=0.15, linewidth=0)
        baseline = table[f"{name}_shuffled"]
        axes.plot(x, baseline, ":", color=colour, linewidth=1)


def _label_layers(axes: Axes, analysis: xr.Dataset) -> None:
    names = analysis.layer.values
    axes.set_xlabel("depth $p$" if "p" in analysis.coords else "layer")
    if "p" in analysis.coords:
        return
    if np.array_equal(names, np.arange(len(names))):
        return axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    shown = np.arange(0, len(names), -(-len(names) // _MOST_NAMES))
    slant = {"rotation": 45, "ha": "right"} if names.dtype.kind in "OU" else {}
    axes.set_xticks(
        shown, list(map(str, names[shown])), parse_math=False, fontsize="small", **slant
    )


def plot_layers(analysis: xr.Dataset, figure: Figure | None = None) -> Figure:
    """A panel for each measure of `analyze_layers`, with a line for each checkpoint."""
    names = [name for name in _TITLES if name in analysis]
    figure = figure or Figure(figsize=(3.3 * len(names), 3.4), layout="constrained")
    several = "checkpoint" in analysis.dims
    tables = (
        [analysis.isel(checkpoint=k) for k in range(analysis.checkpoint.size)]
        if several
        else [analysis]
    )
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(tables))) if several else [style.BLUE]
    step = -(-len(tables) // _MOST_LEGEND)
    panels = figure.subplots(1, len(names), sharex=True, squeeze=False)[0]
    for axes, name in zip(map(style.prepared, panels), names, strict=True):
        for number, (table, colour) in enumerate(zip(tables, colours, strict=True)):
            listed = several and name == names[0] and (len(tables) - 1 - number) % step == 0
            _draw(
                axes,
                table,
                name,
                colour,
                f"checkpoint {table.checkpoint.item()}" if listed else None,
            )
        _label_layers(axes, analysis)
        axes.set_ylabel(_TITLES[name])
    if _is_unbalanced(analysis):
        for table, colour in zip(tables, colours, strict=True):
            panels[0].plot(_places(table), table.probe_balanced_error, "--", color=colour, lw=1)
        panels[0].plot([], [], "--", color="0.3", label="balanced error")
    # Small errors differ most, and may be zero.
    panels[0].set_yscale("function", functions=(_root, np.square))
    panels[0].set(yticks=[0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1], ylim=(0, 1))
    panels[0].fill_between([], [], color=style.GREY, alpha=0.3, linewidth=0, label="95% interval")
    panels[0].plot([], [], ":", color="0.3", label="shuffled labels")
    legend = figure.legend(
        loc="outside upper center", ncols=_MOST_LEGEND + 3, frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
