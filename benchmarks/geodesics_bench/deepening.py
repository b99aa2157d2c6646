"""The paper's Figures 1 and 3: one teacher, learnt at ever greater effective depth."""

import dataclasses
import time
from typing import TYPE_CHECKING

import numpy as np
import typer

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Findings

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

_GAMMA = 1e-4
_PRUNED_FROM = 11  # in a shallower network, descent itself drops what is not needed


@dataclasses.dataclass(frozen=True)
class Series:
    """Each depth starts from the network of the one before."""

    name: str
    dimension: int
    rank: int
    width: int
    layers: int
    steps: str
    epochs: dict[float, int]  # by depth
    weight_decay: float = 0.002
    seed: int = 0

    def small(self) -> "Series":
        first, *_, last = self.epochs
        epochs = {first: 300, min(last, 12): 300}
        return dataclasses.replace(self, width=self.dimension, layers=16, epochs=epochs)


_SHALLOW = dict.fromkeys((2, 3, 4.5, 6, 7.5), 900)
FIGURE_1 = Series("figure1", 20, 5, 200, 50, "adaptive", _SHALLOW)
FIRST = Series("figure1-first", 30, 3, 100, 20, "equidistant", dict.fromkeys((2, 3, 5, 7), 1500))
DEEP = dataclasses.replace(
    FIGURE_1, name="figure1-deep", epochs=_SHALLOW | {11: 700, 16: 700, 23: 700, 32: 2000}
)
# A network conserves H only as its steps shrink, and H needs a settled solve. These spend their
# work on that and not on width. The first has the library's default weight decay.
FINE = [
    dataclasses.replace(
        FIGURE_1,
        name=f"figure1-fine-{decay}",
        width=32,
        layers=128,
        epochs=dict.fromkeys((2, 3, 4.5, 6, 7.5, 11, 16, 23), epochs) | {32: 12000},
        weight_decay=decay,
    )
    for decay, epochs in ((0.01, 4000), (0.002, 2000))
]


def run(series: Series) -> Findings:
    import jax

    data = problems.teacher(series.dimension, series.rank, series.seed)
    data, found, start = data.single_precision(), Findings(), None
    for depth, epochs in series.epochs.items():
        began = time.perf_counter()
        problem = geo.Problem(*data[:2], depth, series.weight_decay, width=series.width)
        method = geo.Layers(series.layers, series.steps, epochs=epochs, restarts=0, sharpen=False)  # pyright: ignore
        geodesic = geo.solve(problem, method=method, init=start, key=jax.random.key(series.seed))
        if geodesic.outcome.reason == "interrupted":
            raise KeyboardInterrupt
        start = geo.prune(geodesic) if depth >= _PRUNED_FROM else geodesic.model
        along = geo.diagnose(geodesic, gamma=_GAMMA)
        found.datasets[f"{series.name}-D{depth:g}"] = along.assign_attrs(
            series=series.name, rank=series.rank
        )
        row = {
            "width": series.width,
            "layers": series.layers,
            "λ": series.weight_decay,
            "seed": series.seed,
            "D": depth,
            "−2H/D": float(-2 * geodesic.hamiltonian / depth),
            "unchecked": float(-2 * geodesic.unchecked_hamiltonian / depth),
            "min COI": float(along.min_cost_of_identity),
            "spectral rank": int(along.spectral_rank),
            "gap": float(along.spectral_gap),
            "length": float(along.total_length),
            "max ‖B‖": float(along.momentum_norm.max()),
            "max ‖Bσᵀ‖": float(along.pull_norm.max()),
            "J": float(geodesic.objective),
            "test error": data.test_error(geodesic.model),
            "stationarity": float(geodesic.certificate.stationarity),
            "shifted stationarity": float(geodesic.certificate.shifted_stationarity),
            "shift": float(geodesic.certificate.shift),
            "seconds": time.perf_counter() - began,
        }
        typer.echo(f"D = {depth:g}: J = {row['J']:.4g}, −2H/D = {row['−2H/D']:.2f}", err=True)
        found.rows.append(row)
    return found


def draw(found: Findings) -> Findings:
    """Both figures for each series, and how near its deepest network comes to the rank."""
    conclusions = Findings()
    for name in dict.fromkeys(along.series for along in found.datasets.values()):
        series = [along for along in found.datasets.values() if along.series == name]
        last = series[-1]
        miss = float(-2 * last.mean_hamiltonian / last.depth - last.attrs["rank"])
        conclusions.summary[f"{name}: −2H/D − rank at D = {float(last.depth):g}"] = miss
        conclusions.figures[name] = _figure_1(series)
        conclusions.figures[name.replace("figure1", "figure3")] = _figure_3(series)
    return conclusions


def _figure_1(series: "list[Dataset]") -> "Figure":
    """The rank against D, beside the spectrum and the energies of the deepest network."""
    (figure, panels), last = geo.panels(3), series[-1]
    geo.plot_rank(series, panels[0], rank=int(last.attrs["rank"]))
    geo.plot_spectra(last, panels[1])
    geo.plot_energies(last, panels[2])
    for axes in panels[1:]:
        axes.set_xlabel(f"depth $p$, at $D = {float(last.depth):g}$")
    return figure


def _figure_3(series: "list[Dataset]") -> "Figure":
    """What the paper's theorem needs to stay bounded."""
    depths = [float(along.depth) for along in series]
    figure, panels = geo.panels(3)
    panels[0].plot(depths, [along.total_length for along in series], "o-", markersize=4)
    panels[0].set_ylabel("length $\\ell$")
    labels = {"momentum_norm": "$\\|B_p\\|$", "pull_norm": "$\\|B_p\\,\\sigma(A_p)^T\\|$"}
    for axes, (name, label) in zip(panels[1:], labels.items(), strict=True):
        for statistic, title in ((np.max, "largest"), (np.median, "median")):
            values = [statistic(along[name].values) for along in series]
            axes.plot(depths, values, "o-", markersize=4, label=f"{title} over the layers")
        axes.set_ylabel(label)
        axes.legend(frameon=False)
    for axes in panels:
        axes.set(xlabel="effective depth $D$", ylim=(0, None))
    return figure
