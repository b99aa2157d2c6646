"""Quantities against the depth p."""

from typing import Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from geodesics._figures import style
from geodesics._figures.style import Source

_MOST_MARKS = 32  # layers that can each have a dot


def _draw(axes: Axes, along: xr.Dataset, values: xr.DataArray, **options: object) -> list:
    marker = "." if 0 < along.layers <= _MOST_MARKS else None
    return axes.plot(along.p, values, marker=marker, markersize=3, **options)  # pyright: ignore


def _frame(axes: Axes, along: xr.Dataset) -> None:
    """Label p, and shade the fast layers."""
    p, fast = np.pad(along.p.values, (0, 1), constant_values=1), along.fast.values
    axes.fill_between(
        np.repeat(p, 2)[1:-1],
        0,
        1,
        where=np.repeat(fast, 2).tolist(),
        transform=axes.get_xaxis_transform(),
        color="0.94",
        linewidth=0,
        zorder=-1,
        label="fast layers" if fast.any() else None,
    )
    axes.set(xlabel="depth $p$", xlim=(0, 1))


def plot_spectra(
    source: Source,
    ax: Axes | None = None,
    *,
    of: Literal["weights", "activations"] = "weights",
    count: int = 12,
) -> Axes:
    """The largest singular values of W/D or A/√N. Those that cross the bottleneck are in colour.

    `source` is a geodesic, or what `diagnose` made of one.
    """
    if of not in ("weights", "activations"):
        raise ValueError(f"of must be 'weights' or 'activations', not {of!r}.")
    along, ax = style.diagnosed(source).sortby("p"), style.prepared(ax)
    values = along.weight_spectrum / along.depth if of == "weights" else along.activation_spectrum
    rank = int(along.spectral_rank)
    values = values[:, : max(count, rank + 1)]
    groups = [
        (values[:, :rank], style.BLUE, 1.3, f"the first {rank}" if rank > 1 else "the first"),
        (values[:, rank:], style.GREY, 0.8, "the others" if rank else "singular values"),
    ]
    for group, colour, width, label in groups:
        if group.size:
            _draw(ax, along, group, color=colour, linewidth=width)[0].set_label(label)
    _frame(ax, along)
    if of == "weights":
        style.reference_line(ax, 1)
        # The first and last layers can be far above the rest.
        top = min(float(values.max()), 2.5 * float(values[:, 0].quantile(0.3)))
        ax.set(ylabel="singular values of $W_p\\,/\\,D$", ylim=(0, 1.1 * max(top, 1)))
    else:
        top = float(values.max()) or 1
        ax.set(ylabel="singular values of $A_p\\,/\\,\\sqrt{N}$", yscale="log")
        ax.set_ylim(max(1e-4 * top, min(float(values.min()), top) / 1.5), 1.5 * top)
    style.legend_above(ax, 3)
    return ax


def plot_energies(source: Source, ax: Axes | None = None) -> Axes:
    """The potential and kinetic energy and the Hamiltonian, scaled by 2/D to count dimensions.

    H from A and B is drawn with its range, if it is resolved. The ends usually leave the frame.
    """
    along, ax = style.diagnosed(source).sortby("p"), style.prepared(ax)
    scale = 2 / along.depth
    identity, stable = -scale * along.potential_energy, -scale * along.stable_hamiltonian
    _draw(ax, along, identity, color=style.BLUE, label="cost of identity")
    _draw(ax, along, scale * along.kinetic_energy, color=style.ORANGE, label="kinetic energy")
    _draw(ax, along, stable, color=style.GREEN, label="$-2H_\\gamma/D$")
    low, high = along.rank_range.values
    if np.isfinite(low):
        rank = -scale * along.hamiltonian
        _draw(ax, along, rank, color="black", linewidth=1, linestyle=":", label="$-2H/D$")
    if low < high:
        ax.axhspan(low, high, color="black", alpha=0.15, linewidth=0, label="range of $-2H/D$")
    _frame(ax, along)
    style.reference_line(ax, 0)
    typical = float(stable.sel(p=along.narrowest, method="nearest"))
    top = 3 * max(float(identity.min()), float(scale * along.kinetic_energy.min()), 1)
    ax.set(ylabel="dimensions", ylim=(np.nanmin([-0.1 * top, 1.5 * typical, 1.1 * low]), top))
    style.legend_above(ax, 3)
    return ax
