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


def _evidence(source: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The depths in order, and the three measures as (measure, depth, seed)."""
    if isinstance(source, xr.Dataset):
        table = along_axes(source, "depth", "seed")
        measures = (
            -2 * table.hamiltonian / table.depth,
            table.min_cost_of_identity,
            table.spectral_rank,
        )
        found = table.objective.notnull().any("seed").values
        return table.depth.values[found], np.array(measures)[:, found]
    if isinstance(source, RankEstimate):
        names = "depth", "hamiltonian_rank", "min_cost_of_identity", "spectral_rank"
        rows = np.transpose([source.evidence[name] for name in names])
    else:
        rows = [
            (
                d.depth,
                -2 * d.mean_hamiltonian / d.depth,
                d.stable_cost_of_identity.min(),
                d.spectral_rank,
            )
            for d in map(style.diagnosed, source)
        ]
        rows = np.reshape(sorted(np.array(rows, float).tolist()), (-1, 4))
    return rows[:, 0], rows.T[1:, :, None]


def plot_rank(source: Evidence, ax: Axes | None = None, *, rank: int | None = None) -> Axes:
    """−2H/D rising and the least cost of identity falling towards the rank, as D grows.

    Args:
        source: a rank estimate; geodesics at several depths, or their diagnostics; or a sweep at
            one weight decay and width, which is drawn as the median and the range over its seeds.
        rank: the true one, to mark.
    """
    depths, measures = _evidence(source)
    if not len(depths):
        raise ValueError("There is no network to draw the evidence of.")
    hamiltonian, identity, spectral = medians = np.nanmedian(measures, axis=2)
    label = "$-2H_\\gamma/D$" if isinstance(source, RankEstimate) else "$-2H/D$"

    ax = style.prepared(ax)
    ax.plot(depths, identity, "s-", color=style.BLUE, markersize=4, label="least cost of identity")
    ax.plot(depths, hamiltonian, "o-", color=style.GREEN, markersize=4, label=label)
    ax.plot(depths, spectral, "x", color=style.RED, label="singular values above $D/2$")
    if measures.shape[2] > 1:
        low, high = np.nanmin(measures, axis=2), np.nanmax(measures, axis=2)
        for index, colour in enumerate((style.GREEN, style.BLUE)):
            ax.fill_between(depths, low[index], high[index], color=colour, alpha=0.2, linewidth=0)
        ax.vlines(depths, low[2], high[2], color=style.RED, linewidth=0.8)
    if rank is not None:
        style.reference_line(ax, rank, "true rank")
    # The shallowest networks can be far from the rest, and may leave the frame.
    reach, deeper = 3 * max(spectral[-1], identity[-1], 1), medians[:, len(depths) // 3 :]
    low, high = min(-reach * 2 / 3, 1.1 * deeper.min()), max(reach, 1.1 * deeper.max())
    ax.set(
        xlabel="effective depth $D$", ylabel="dimensions", ylim=np.clip(ax.get_ylim(), low, high)
    )
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    style.legend_above(ax, 2)
    return ax
