"""Where in a sweep the network carries how many directions, and where none."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from geodesics._figures import style
from geodesics._sweep.dataset import along_axes

_MOST_TICKS = 8
_COLLAPSED = {"facecolor": "0.9", "edgecolor": "0.65", "hatch": "///", "linewidth": 0}


def _place(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where values fall on an axis whose cells have these labels, and which goes on evenly."""
    logs = np.log10(labels)
    outer = np.diff(logs)[[0, -1]] if len(logs) > 1 else (1, 1)
    ends = np.concatenate([[logs[0] - 100 * outer[0]], logs, [logs[-1] + 100 * outer[1]]])
    return np.interp(np.log10(values), ends, [-100, *range(len(logs)), len(logs) + 99])


def plot_collapse(sweep: xr.Dataset, ax: Axes | None = None) -> Axes:
    """A map over depth and weight decay of the directions that cross the middle, at one width.

    Each cell shows its seed of least J. On the line, one direction costs all that it could gain.
    """
    table = along_axes(sweep, "weight_decay", "depth", "seed")
    table = table.isel(seed=table.objective.fillna(np.inf).argmin("seed"))
    depths, decays, ranks = (table[n].values for n in ("depth", "weight_decay", "spectral_rank"))

    ax, most = style.prepared(ax), int(np.nanmax(ranks, initial=1))
    shades = BoundaryNorm(np.arange(most + 2) - 0.5, 256)
    cells = ax.imshow(ranks, colormaps["viridis"], shades, aspect="auto", origin="lower")
    bar = ax.figure.colorbar(cells, ax=ax, label="singular values above $D/2$", aspect=30)
    bar.set_ticks(MaxNLocator(integer=True))
    bar.minorticks_off()
    bar.outline.set_visible(False)  # pyright: ignore[reportCallIssue]
    for number, (row, column) in enumerate(np.argwhere(table.collapsed.values)):
        label = None if number else "collapsed"
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, label=label, **_COLLAPSED))
    if len(lost := np.argwhere(np.isnan(ranks))):
        ax.plot(*lost.T[::-1], "x", color="black", label="no result")

    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    if (gain := sweep.attrs["gain_of_direction"]) > 0:
        along = np.geomspace(depths[0] / 10, depths[-1] * 10, 400)
        line = _place(along, depths), _place(2 * gain / along, decays)
        ax.plot(*line, "--", color=style.RED, label=f"$\\lambda D/2 = {gain:.3g}$")
    for axis, labels in ((ax.xaxis, depths), (ax.yaxis, decays)):
        shown = np.arange(0, len(labels), -(-len(labels) // _MOST_TICKS))
        axis.set_ticks(shown, [f"{label:.3g}" for label in labels[shown]])
    ax.set(xlabel="effective depth $D$", ylabel="weight decay $\\lambda$")
    style.legend_above(ax, 3)
    return ax
