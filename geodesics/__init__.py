"""Representation geodesics: the paths of features through a Leaky ResNet of least weight norm."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geodesics._analysis.curvature import Curvature as Curvature
    from geodesics._analysis.curvature import curvature as curvature
    from geodesics._analysis.diagnostics import diagnose as diagnose
    from geodesics._analysis.directions import prune as prune
    from geodesics._analysis.minima import minima as minima
    from geodesics._base.outcome import Outcome as Outcome
    from geodesics._base.outcome import SolveError as SolveError
    from geodesics._figures.along import plot_energies as plot_energies
    from geodesics._figures.along import plot_spectra as plot_spectra
    from geodesics._figures.collapse import plot_collapse as plot_collapse
    from geodesics._figures.layers import plot_layers as plot_layers
    from geodesics._figures.overview import plot_overview as plot_overview
    from geodesics._figures.paths import plot_convergence as plot_convergence
    from geodesics._figures.paths import plot_paths as plot_paths
    from geodesics._figures.rank import plot_rank as plot_rank
    from geodesics._figures.report import write_report as write_report
    from geodesics._figures.style import panels as panels
    from geodesics._io.storage import load as load
    from geodesics._model.activations import Softplus as Softplus
    from geodesics._model.energies import cost_of_identity as cost_of_identity
    from geodesics._model.flow import flow as flow
    from geodesics._model.models import FiniteLeakyResNet as FiniteLeakyResNet
    from geodesics._model.models import LeakyResNet as LeakyResNet
    from geodesics._model.problem import Problem as Problem
    from geodesics._model.weights import WeightPath as WeightPath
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
    from geodesics._result.certificate import Certificate as Certificate
    from geodesics._result.certify import certify as certify
    from geodesics._result.geodesic import Geodesic as Geodesic
    from geodesics._result.history import History as History
    from geodesics._result.placement import gather as gather
    from geodesics._result.placement import shard as shard
    from geodesics._search.boundary import Collocation as Collocation
    from geodesics._search.boundary import MultipleShooting as MultipleShooting
    from geodesics._search.direct import Direct as Direct
    from geodesics._search.layers import Layers as Layers
    from geodesics._search.solve import solve as solve
    from geodesics._sweep.dataset import load_sweep as load_sweep
    from geodesics._sweep.dataset import save_sweep as save_sweep
    from geodesics._sweep.paths import geodesic_at as geodesic_at
    from geodesics._sweep.run import sweep as sweep

__version__ = "0.1.0"

# Names load on first use, so that a command can configure JAX before it is imported.
_MODULES = {
    "AuxiliaryHeads": "_reading.heads",
    "Certificate": "_result.certificate",
    "Collocation": "_search.boundary",
    "Curvature": "_analysis.curvature",
    "Direct": "_search.direct",
    "FiniteLeakyResNet": "_model.models",
    "Geodesic": "_result.geodesic",
    "History": "_result.history",
    "Layers": "_search.layers",
    "LeakyResNet": "_model.models",
    "MultipleShooting": "_search.boundary",
    "Outcome": "_base.outcome",
    "Probe": "_reading.probes",
    "Problem": "_model.problem",
    "RankEstimate": "_rank.result",
    "Reduction": "_reading.reduction",
    "Softplus": "_model.activations",
    "SolveError": "_base.outcome",
    "WeightPath": "_model.weights",
    "abstraction": "_reading.cells",
    "analyze_layers": "_reading.analysis",
    "certify": "_result.certify",
    "cost_of_identity": "_model.energies",
    "cross_context_accuracy": "_reading.cells",
    "curvature": "_analysis.curvature",
    "diagnose": "_analysis.diagnostics",
    "estimate_rank": "_rank.estimate",
    "flow": "_model.flow",
    "gather": "_result.placement",
    "geodesic_at": "_sweep.paths",
    "load": "_io.storage",
    "load_sweep": "_sweep.dataset",
    "minima": "_analysis.minima",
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
    "prune": "_analysis.directions",
    "save_sweep": "_sweep.dataset",
    "shard": "_result.placement",
    "solve": "_search.solve",
    "sweep": "_sweep.run",
    "write_report": "_figures.report",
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
