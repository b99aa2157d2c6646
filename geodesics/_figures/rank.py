"""The evidence for a rank, against the effective depth."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from geodesics._figures import style
from geodesics._figures.style import Source
from geodesics._rank.result import RankEstimate


def plot_rank(
    source: RankEstimate | Sequence[Source], ax: Axes | None = None, *, rank: int | None = None
) -> Axes:
    """−2H/D rising and the least cost of identity falling towards the rank, as D grows.

    Args:
        source: a rank estimate, or geodesics at several depths, or their diagnostics.
        rank: the true one, to mark.
    """
    if isinstance(source, RankEstimate):
        names = "depth", "hamiltonian_rank", "min_cost_of_identity", "spectral_rank"
        rows, label = np.transpose([source.evidence[name] for name in names]), "$-2H_\\gamma/D$"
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
        rows, label = np.array(sorted(np.array(rows, float).tolist())), "$-2H/D$"
    if not len(rows):
        raise ValueError("There is no network to draw the evidence of.")
    depths, hamiltonian, identity, spectral = rows.T

    ax = style.prepared(ax)
    ax.plot(depths, identity, "s-", color=style.BLUE, markersize=4, label="least cost of identity")
    ax.plot(depths, hamiltonian, "o-", color=style.GREEN, markersize=4, label=label)
    ax.plot(depths, spectral, "x", color=style.RED, label="singular values above $D/2$")
    if rank is not None:
        style.reference_line(ax, rank, "true rank")
    # The shallowest networks can be far from the rest, and may leave the frame.
    reach, deeper = 3 * max(spectral[-1], identity[-1], 1), rows[len(rows) // 3 :, 1:]
    low, high = min(-reach * 2 / 3, 1.1 * deeper.min()), max(reach, 1.1 * deeper.max())
    ax.set(
        xlabel="effective depth $D$", ylabel="dimensions", ylim=np.clip(ax.get_ylim(), low, high)
    )
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    style.legend_above(ax, 2)
    return ax
