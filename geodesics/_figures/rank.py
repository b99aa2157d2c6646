"""The evidence for a rank, against the effective depth."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from geodesics._figures import style
from geodesics._figures.style import Source
from geodesics._rank.result import RankEstimate
from geodesics._sweep.dataset import along_axes

Evidence = RankEstimate | xr.Dataset | Sequence[Source]


def _evidence(source: Evidence) -> xr.DataArray:
    """The measures, as (measure, depth, seed) with the depths in order."""
    if isinstance(source, xr.Dataset):
        table = along_axes(source, "depth", "seed")
        low, high = table.rank_range.transpose("bound", ...)
        rank = -2 * table.hamiltonian / table.depth
        found = table.objective.notnull().any("seed").values
        depths = table.depth.values[found]
        measures = np.array([rank, low, high, table.min_cost_of_identity, table.spectral_rank])
        measures = measures[:, found]
    else:
        if isinstance(source, RankEstimate):  # H_γ comes from A and W, and has no range
            counts = "narrowest_cost_of_identity", "spectral_rank"
            names = "depth", *["hamiltonian_rank"] * 3, *counts
            rows = np.transpose([source.evidence[name] for name in names])
        else:
            rows = np.reshape([_row(style.diagnosed(each)) for each in source], (-1, 6))
        rows = rows[np.argsort(rows[:, 0])]
        depths, measures = rows[:, 0], rows.T[1:, :, None]
    labels = {"measure": ["rank", "low", "high", "identity", "spectral"], "depth": depths}
    return xr.DataArray(measures, labels, ("measure", "depth", "seed"))


def _row(along: xr.Dataset) -> list[float]:
    rank = -2 * along.mean_hamiltonian / along.depth
    counts = along.min_cost_of_identity, along.spectral_rank
    return list(map(float, (along.depth, rank, *along.rank_range, *counts)))


def plot_rank(source: Evidence, ax: Axes | None = None, *, rank: int | None = None) -> Axes:
    """−2H/D rising and the least cost of identity falling towards the rank, as D grows.

    A bar shows the range of −2H/D. Where it is not resolved, there is only a mark on the axis.

    Args:
        source: a rank estimate; geodesics at several depths, or their diagnostics; or a sweep at
            one weight decay and width, which is drawn as the median and the range over its seeds.
        rank: the true one, to mark.
    """
    measures = _evidence(source)
    if not len(depths := measures.depth.values):
        raise ValueError("There is no network to draw the evidence of.")
    medians = measures.sel(measure=["rank", "identity", "spectral"]).median("seed").values
    hamiltonian, identity, spectral = medians
    least, most = (
        ends.to_dataset("measure") for ends in (measures.min("seed"), measures.max("seed"))
    )
    label, cost = "$-2H/D$", "least cost of identity"
    if isinstance(source, RankEstimate):
        label, cost = "$-2H_\\gamma/D$", "narrowest cost of identity"

    ax = style.prepared(ax)
    ax.plot(depths, identity, "s-", color=style.BLUE, markersize=4, label=cost)
    ax.plot(depths, hamiltonian, "o-", color=style.GREEN, markersize=4, label=label)
    ax.plot(depths, spectral, "x", color=style.RED, label="singular values above $D/2$")
    if measures.seed.size > 1:
        for name, colour in (("rank", style.GREEN), ("identity", style.BLUE)):
            ax.fill_between(depths, least[name], most[name], color=colour, alpha=0.2, linewidth=0)
        ax.vlines(depths, least["spectral"], most["spectral"], color=style.RED, linewidth=0.8)
    if (measures.sel(measure="low") < measures.sel(measure="high")).any():
        bars = depths, least["low"], most["high"]
        ax.vlines(*bars, color=style.GREEN, linewidth=5, alpha=0.35, label="range of $-2H/D$")
    if len(unresolved := depths[np.isnan(hamiltonian)]):
        on_axis = {"transform": ax.get_xaxis_transform(), "clip_on": False, "fillstyle": "none"}
        ax.plot(
            unresolved, 0 * unresolved, "o", color=style.GREEN, label="$H$ not resolved", **on_axis
        )
    if rank is not None:
        style.reference_line(ax, rank, "true rank")
    # The shallowest networks can be far from the rest, and may leave the frame.
    reach, deeper = 3 * max(spectral[-1], identity[-1], 1), medians[:, len(depths) // 3 :]
    low, high = min(-reach * 2 / 3, 1.1 * np.nanmin(deeper)), max(reach, 1.1 * np.nanmax(deeper))
    ax.set(
        xlabel="effective depth $D$", ylabel="dimensions", ylim=np.clip(ax.get_ylim(), low, high)
    )
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    style.legend_above(ax, 2)
    return ax
