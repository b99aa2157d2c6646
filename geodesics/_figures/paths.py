"""Where the samples go, and where the search went."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from geodesics._figures import style
from geodesics._result.geodesic import Geodesic
from geodesics._result.placement import gather

_PARTS = 4  # of each interval, for a continuous path to look smooth


def plot_paths(geodesic: Geodesic, ax: Axes | None = None, *, samples: int = 6) -> Axes:
    """The first samples' paths, with a dot at each layer or node of the mesh.

    The plane is that of their two principal components, about the samples' mean at each p.
    """
    geodesic = gather(geodesic._single())
    problem, mesh = geodesic.problem, geodesic.weights.mesh
    nodes, parts = np.asarray(mesh.nodes)[: int(mesh.count) + 1], 1 if geodesic.finite else _PARTS
    p = np.interp(np.arange(parts * (len(nodes) - 1) + 1) / parts, np.arange(len(nodes)), nodes)
    shares = np.asarray(problem.shares)
    states = np.stack([(A - shares @ A)[:samples] for A in map(np.asarray, map(geodesic.A, p))])
    plane = np.linalg.svd(states.reshape(-1, problem.width), full_matrices=False).Vh[:2]
    x, y = np.pad(states @ plane.T, ((0, 0), (0, 0), (0, 2 - len(plane)))).transpose(2, 0, 1)

    ax = style.prepared(ax)
    ax.plot(x, y, color=style.GREY, linewidth=0.8, zorder=1)
    shades = np.broadcast_to(nodes[:, None], x[::parts].shape)
    dots = ax.scatter(
        x[::parts], y[::parts], 12, shades, cmap=colormaps["viridis"], norm=Normalize(0, 1)
    )
    for end, marker, label in ((0, "o", "inputs"), (-1, "s", "outputs")):
        ax.plot(x[end], y[end], marker, color="black", fillstyle="none", label=label)
    ax.figure.colorbar(dots, ax=ax, label="depth $p$", aspect=30).outline.set_visible(False)  # pyright: ignore
    ax.set(xlabel="first component", ylabel="second component")
    style.legend_above(ax, 2)
    return ax


def plot_convergence(geodesic: Geodesic, ax: Axes | None = None) -> Axes:
    """J and the size of its gradient after each stage of the search.

    Hollow marks are stages on the way, at another depth or weight decay.
    """
    problem, history, ax = geodesic._single().problem, geodesic.history, style.prepared(ax)
    used = np.asarray(history.intervals) > 0
    ax.set(xlabel="gradients evaluated", yscale="log")
    if not used.any():
        ax.text(0.5, 0.5, "These weights were given.", ha="center", transform=ax.transAxes)
        return ax
    spent = np.asarray(history.evaluations)
    arrived = np.isclose(history.depth, problem.depth) & used
    arrived &= np.isclose(history.weight_decay, problem.weight_decay, atol=0)
    series = (history.objective, style.BLUE, "$J$"), (history.gradient, style.ORANGE, "gradient")
    for values, colour, label in series:
        values, size = np.where(values > 0, values, np.nan), 4 if used.sum() < 100 else 1.5
        ax.plot(spent[used], values[used], "o-", c=colour, ms=size, lw=0.8, mfc="white")
        ax.plot(spent[arrived], values[arrived], "o", color=colour, markersize=size, label=label)
    style.reference_line(ax, float(geodesic.certificate.tol), "tolerance")
    style.legend_above(ax, 3)
    return ax
