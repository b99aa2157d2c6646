"""Both passes and the bottleneck, in one picture."""

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geodesics._figures import style
from geodesics._result.geodesic import Geodesic
from geodesics._result.placement import gather

_POINTS = 161
_MOST_SAMPLES = 48
_MOST_VALUES = 10


def _plot_pass(
    axes: Axes, p: np.ndarray, values: Float[np.ndarray, "p n w"], colours: np.ndarray
) -> None:
    for sample, colour in zip(values.transpose(1, 0, 2), colours, strict=True):
        axes.plot(p, sample, color=colour, linewidth=0.8, alpha=0.8)


def plot_overview(geodesic: Geodesic, figure: Figure | None = None) -> Figure:
    """The forward pass A, the backward pass B, and the singular values that show the bottleneck.

    Each line of a pass is one neuron on one sample, coloured by the sample's first target. Of a
    large problem, only the first samples and the liveliest neurons are drawn.
    """
    figure = Figure(figsize=(12, 3.7), layout="constrained") if figure is None else figure
    forward, backward, spectrum = figure.subplots(1, 3, sharex=True)
    geodesic = gather(geodesic)
    problem, p = geodesic.problem, np.linspace(0, 1, _POINTS)
    # One depth at a time, so that only the samples to be drawn are kept.
    A, B = (
        np.stack([np.asarray(quantity(depth))[:_MOST_SAMPLES] for depth in p])
        for quantity in (geodesic.A, geodesic.B)
    )
    neurons = np.argsort(-A.var(axis=1).mean(axis=0))[:_MOST_VALUES]
    targets = np.asarray(problem.targets)[:_MOST_SAMPLES]
    shade = targets[:, 0] if problem.loss == "mse" else targets.argmax(axis=1)
    colours = colormaps["viridis"](0.9 * (shade - shade.min()) / (np.ptp(shade) or 1))

    _plot_pass(forward, p, A[..., neurons], colours)
    forward.set(title="Forward: activations, from inputs to targets", ylabel="$A_p$")
    _plot_pass(backward, p, B[..., neurons], colours)
    backward.set(title="Backward: momenta, from the error", ylabel="$B_p$")

    V = np.asarray(geodesic.W(p))[..., : problem.width] / float(problem.depth)
    for rank, values in enumerate(np.linalg.svdvals(V).T[:_MOST_VALUES], start=1):
        spectrum.plot(p, values, label=f"$s_{{{rank}}}$")
    style.reference_line(spectrum, 1)
    spectrum.set(title="Bottleneck: singular values of the weights", ylabel="$s_k(W_p)\\,/\\,D$")
    spectrum.set_ylim(top=1.12 * spectrum.get_ylim()[1])  # room for the legend
    spectrum.legend(frameon=False, loc="upper center", ncols=5, columnspacing=1, handlelength=1.2)
    for axes in (forward, backward, spectrum):
        style.prepared(axes).set(xlabel="depth $p$", xlim=(0, 1))
    return figure
