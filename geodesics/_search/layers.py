"""The method that gives a network with finitely many layers."""

import operator
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
import optax

from geodesics._base import checks
from geodesics._discrete.level import Level
from geodesics._model.problem import Problem
from geodesics._model.steps import IRREGULARITY, Rule, Steps
from geodesics._search.direct import Minimiser
from geodesics._search.method import Method
from geodesics._search.plan import Plan
from geodesics._search.training import Training


class _LayerSearch(Minimiser):
    steps: Steps = eqx.field(static=True)
    effort: float = eqx.field(static=True)
    restarts: int | None = eqx.field(static=True)
    sharpen: bool = eqx.field(static=True)
    epochs: int | None = eqx.field(static=True)

    def plan(self, problem: Problem) -> Plan:
        return Plan.finite(problem, self.steps)

    def budget(self, problem: Problem) -> float:
        if self.epochs is None:
            return super().budget(problem)
        work = Level.of_layers(problem, self.steps).work(problem, float(self.steps.layers))
        return self.effort * self.epochs * work


def _epochs(given: Any, optimizers: int) -> tuple[int, ...]:
    counts = list(given) if np.ndim(given) else [given]
    if given is None or len(counts) != optimizers:
        raise ValueError(
            f"epochs must be one positive number for each of the {optimizers} optimizers, not "
            f"{counts}."
        )
    return tuple(checks.count("epochs", count) for count in counts)


class Layers(eqx.Module):
    """Solve for a finite network, A ← (1 − ρ·D) A + ρ·W σ(A), with steps ρ that sum to 1.

    Args:
        layers: how many, up to 10,000. Fixed steps need more layers than the depth D.
        steps: "equidistant"; "irregular", with ρ ∝ 1 + a (1/4 − |l/L − 1/2|) for layer l of L; or
            "adaptive", where every layer changes A by the same share, as far as ρ·D stays below
            1 (or 1.25 times its mean, if that is more).
        irregularity: the a of irregular steps.
        effort, restarts, sharpen: as in `Direct`, whose optimiser is the default.
        optimizer: an optax optimiser to use instead, or several to use in turn. They train W/D,
            from near the identity, and J already includes the weight decay. They see a list with
            one matrix for each layer.
        epochs: passes over the data, for each optax optimiser. For ours, a budget in about so
            many gradients, whatever they cost; `effort` scales it.
        batch_size: for optax; by default all samples.
    """

    steps: Steps = eqx.field(static=True)
    search: Method

    def __init__(
        self,
        layers: int,
        steps: Rule = "equidistant",
        *,
        irregularity: float = IRREGULARITY,
        effort: float = 1.0,
        restarts: int | None = None,
        sharpen: bool = True,
        optimizer: optax.GradientTransformation
        | Sequence[optax.GradientTransformation]
        | None = None,
        epochs: int | Sequence[int] | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.steps = Steps(operator.index(layers), steps, float(irregularity))
        if layers > checks.MOST_STEPS:
            raise ValueError(
                f"layers (--layers) must be at most {checks.MOST_STEPS:,}, not {layers}. For more, "
                "solve at continuous depth, without layers, and call `to_layers` on the result."
            )
        if optimizer is None:
            if batch_size is not None:
                raise ValueError("batch_size needs an optax optimizer. Pass one too.")
            self.search = _LayerSearch(
                steps=self.steps,
                effort=float(effort),
                restarts=None if restarts is None else checks.count("restarts", restarts, 0),
                sharpen=bool(sharpen),
                epochs=None if epochs is None else _epochs(epochs, 1)[0],
            )
            return
        if effort != 1 or restarts is not None or not sharpen:
            raise ValueError("effort, restarts and sharpen do not apply to an optax optimizer.")
        optimizers = (optimizer,) if hasattr(optimizer, "update") else tuple(optimizer)
        counts = _epochs(epochs, len(optimizers))
        batch_size = None if batch_size is None else checks.count("batch_size", batch_size)
        self.search = Training(self.steps, optimizers, counts, batch_size)  # pyright: ignore

    def check(self, problem: Problem) -> None:
        if not self.steps.adaptive:
            checks.enough_layers(self.steps.layers, problem.depth)
        if isinstance(self.search, Training):
            updates = sum(self.search.epochs) * self.search.batches(problem)[0]
            checks.count("epochs times the batches of an epoch", updates, most=2**30)
        if problem.shards and isinstance(self.search, Training) and self.search.batch_size:
            raise ValueError(
                "Minibatches would send samples between the devices. Leave out batch_size, or do "
                "not shard the problem."
            )
