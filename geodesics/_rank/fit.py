"""One network for a task, and what it says of the rank."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from geodesics._analysis.diagnostics import bottleneck, diagnose
from geodesics._analysis.directions import Directions, directions
from geodesics._base.interrupts import deferred_interrupt
from geodesics._discrete.level import Level
from geodesics._model.collapse import price_of_direction
from geodesics._model.energies import default_gamma
from geodesics._model.models import FiniteLeakyResNet, Network
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps
from geodesics._rank.data import Task
from geodesics._result.geodesic import Geodesic
from geodesics._search.layers import Layers
from geodesics._search.solve import solve

_STEPS = Steps(40, "adaptive")
_GRADIENTS = 900  # for one fit
_FEWEST_GRADIENTS, _MOST_WORK = 300, 8.0  # for wide networks; the work is in nominal seconds
# A direction that is just worth its price is faint, and the default γ would fade it out.
_GAMMA = 1e-5


class Difference(NamedTuple):
    """Between two held-out errors, on the same samples."""

    mean: float
    error: float  # the standard one

    @classmethod
    def of(cls, worse: np.ndarray, better: np.ndarray) -> "Difference":
        differences = worse - better
        return cls(float(differences.mean()), float(differences.std(ddof=1) / len(worse) ** 0.5))


@dataclasses.dataclass(frozen=True)
class Fit:
    geodesic: Geodesic
    directions: Directions
    errors: Float[np.ndarray, " n"]  # held out

    @property
    def depth(self) -> float:
        return float(self.geodesic.problem.depth)

    @property
    def decay(self) -> float:
        return float(self.geodesic.problem.weight_decay)

    @property
    def train_error(self) -> float:
        return float(self.geodesic.problem.cost(self.geodesic.trajectory.final))

    @property
    def threshold(self) -> float:
        return float(price_of_direction(self.geodesic.problem))

    @property
    def count(self) -> int:
        """How many directions are worth their price."""
        return int(np.sum(np.asarray(self.directions.worth) > self.threshold))

    @property
    def network(self) -> FiniteLeakyResNet:
        return cast(FiniteLeakyResNet, self.geodesic.model)

    def keeping(self, count: int) -> FiniteLeakyResNet:
        return self.directions.keeping(count, self.network)

    @functools.cached_property
    def evidence(self) -> dict[str, Any]:
        depth, along = self.depth, diagnose(self.geodesic, gamma=_GAMMA, progress=False)
        slowest, middle = along.sel(p=along.narrowest), along.sel(p=0.5, method="ffill")
        counts = bottleneck(self.geodesic, default_gamma(self.geodesic.problem))
        return {name: value.item() for name, value in counts.items()} | {
            "directions": self.count,
            "hamiltonian_rank": -2 * float(slowest.stable_hamiltonian) / depth,
            "narrowest_cost_of_identity": float(slowest.stable_cost_of_identity),
            "test_error": self.errors.mean(),
            "train_error": self.train_error,
            "threshold": self.threshold,
            "weight_spectrum": middle.weight_spectrum.values / depth,
            "worth": np.asarray(self.directions.worth),
        }


@eqx.filter_jit
def _predict(network: Network, inputs: np.ndarray) -> Array:
    return jax.vmap(network)(inputs)


@dataclasses.dataclass(frozen=True)
class Fitter:
    task: Task
    width: int
    effort: float
    dtype: DTypeLike
    key: PRNGKeyArray
    announce: Callable[[float, float], None]  # is told each depth and weight decay

    def __call__(self, depth: float, decay: float, start: FiniteLeakyResNet | None) -> Fit:
        """Raises KeyboardInterrupt, where a solve would return its best so far."""
        self.announce(depth, decay)
        task = self.task
        inputs, targets = (side.astype(self.dtype) for side in (task.inputs, task.targets))
        problem = Problem(inputs, targets, depth, decay, width=self.width)
        work = Level.of_layers(problem, _STEPS).work(problem, float(_STEPS.layers))
        epochs = int(np.clip(_MOST_WORK / work, _FEWEST_GRADIENTS, _GRADIENTS))
        method = Layers(_STEPS.layers, _STEPS.rule, epochs=epochs, effort=self.effort, restarts=0)
        with deferred_interrupt() as interrupt:
            geodesic = solve(problem, method=method, init=start, key=self.key, progress=False)
        if interrupt:
            raise KeyboardInterrupt
        predictions = _predict(geodesic.model, task.test_inputs.astype(self.dtype))
        return Fit(geodesic, directions(geodesic), task.errors(np.asarray(predictions, float)))
