"""Representation geodesics: the paths of features through a Leaky ResNet of least weight norm."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geodesics._activations import Softplus as Softplus
    from geodesics._boundary import Collocation as Collocation
    from geodesics._boundary import MultipleShooting as MultipleShooting
    from geodesics._certificate import Certificate as Certificate
    from geodesics._certify import certify as certify
    from geodesics._curvature import Curvature as Curvature
    from geodesics._curvature import curvature as curvature
    from geodesics._diagnostics import diagnose as diagnose
    from geodesics._direct.method import Direct as Direct
    from geodesics._directions import prune as prune
    from geodesics._energies import cost_of_identity as cost_of_identity
    from geodesics._figures.along import plot_energies as plot_energies
    from geodesics._figures.along import plot_spectra as plot_spectra
    from geodesics._figures.collapse import plot_collapse as plot_collapse
    from geodesics._figures.layers import plot_layers as plot_layers
    from geodesics._figures.overview import plot_overview as plot_overview
    from geodesics._figures.paths import plot_convergence as plot_convergence
    from geodesics._figures.paths import plot_paths as plot_paths
    from geodesics._figures.rank import plot_rank as plot_rank
    from geodesics._figures.style import panels as panels
    from geodesics._flow import flow as flow
    from geodesics._geodesic import Geodesic as Geodesic
    from geodesics._history import History as History
    from geodesics._layers import Layers as Layers
    from geodesics._minima import minima as minima
    from geodesics._models import FiniteLeakyResNet as FiniteLeakyResNet
    from geodesics._models import LeakyResNet as LeakyResNet
    from geodesics._outcome import Outcome as Outcome
    from geodesics._outcome import SolveError as SolveError
    from geodesics._problem import Problem as Problem
    from geodesics._rank.estimate import estimate_rank as estimate_rank
    from geodesics._rank.result import RankEstimate as RankEstimate
    from geodesics._reading.analysis import analyze_layers as analyze_layers
    from geodesics._reading.cells import abstraction as abstraction
    from geodesics._reading.cells import cross_context_accuracy as cross_context_accuracy
    from geodesics._reading.heads import AuxiliaryHeads as AuxiliaryHeads
    from geodesics._reading.probes import Probe as Probe
    from geodesics._reading.probes import probe as probe
    from geodesics._reading.probes import probe_layers as probe_layers
    from geodesics._reading.reduction import Reduction as Reduction
    from geodesics._report import write_report as write_report
    from geodesics._sharding import gather as gather
    from geodesics._sharding import shard as shard
    from geodesics._solve import solve as solve
    from geodesics._storage import load as load
    from geodesics._sweep.dataset import load_sweep as load_sweep
    from geodesics._sweep.dataset import save_sweep as save_sweep
    from geodesics._sweep.paths import geodesic_at as geodesic_at
    from geodesics._sweep.run import sweep as sweep
    from geodesics._weights import WeightPath as WeightPath

__version__ = "0.1.0"

# Names load on first use, so that a command can configure JAX before it is imported.
_MODULES = {
    "AuxiliaryHeads": "_reading.heads",
    "Certificate": "_certificate",
    "Collocation": "_boundary",
    "Curvature": "_curvature",
    "Direct": "_direct.method",
    "FiniteLeakyResNet": "_models",
    "Geodesic": "_geodesic",
    "History": "_history",
    "Layers": "_layers",
    "LeakyResNet": "_models",
    "MultipleShooting": "_boundary",
    "Outcome": "_outcome",
    "Probe": "_reading.probes",
    "Problem": "_problem",
    "RankEstimate": "_rank.result",
    "Reduction": "_reading.reduction",
    "Softplus": "_activations",
    "SolveError": "_outcome",
    "WeightPath": "_weights",
    "abstraction": "_reading.cells",
    "analyze_layers": "_reading.analysis",
    "certify": "_certify",
    "cost_of_identity": "_energies",
    "cross_context_accuracy": "_reading.cells",
    "curvature": "_curvature",
    "diagnose": "_diagnostics",
    "estimate_rank": "_rank.estimate",
    "flow": "_flow",
    "gather": "_sharding",
    "geodesic_at": "_sweep.paths",
    "load": "_storage",
    "load_sweep": "_sweep.dataset",
    "minima": "_minima",
    "panels": "_figures.style",
    "plot_collapse": "_figures.collapse",
    "plot_convergence": "_figures.paths",
    "plot_energies": "_figures.along",
    "plot_layers": "_figures.layers",
    "plot_overview": "_figures.overview",
    "plot_paths": "_figures.paths",
    "plot_rank": "_figures.rank",
    "plot_spectra": "_figures.along",
    "probe": "_reading.probes",
    "probe_layers": "_reading.probes",
    "prune": "_directions",
    "save_sweep": "_sweep.dataset",
    "shard": "_sharding",
    "solve": "_solve",
    "sweep": "_sweep.run",
    "write_report": "_report",
}
_SUBMODULES = "abstraction_dynamics", "fields", "pretrained"
__all__ = list(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, *_SUBMODULES, "__version__"]
