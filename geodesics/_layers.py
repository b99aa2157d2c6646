"""The method that gives a network with finitely many layers."""

import operator
from collections.abc import Sequence

import equinox as eqx
import optax

from geodesics import _checks as checks
from geodesics._direct.method import Minimiser
from geodesics._direct.plan import Level, Plan
from geodesics._method import Method
from geodesics._problem import Problem
from geodesics._steps import IRREGULARITY, Rule, Steps
from geodesics._training import Training


class _LayerSearch(Minimiser):
    steps: Steps = eqx.field(static=True)
    effort: float = eqx.field(static=True)
    restarts: int | None = eqx.field(static=True)
    sharpen: bool = eqx.field(static=True)
    epochs: int | None = eqx.field(static=True)

    def plan(self, problem: Problem, warm: bool) -> Plan:
        return Plan(Level.of_layers(problem, self.steps), None, warm)

    def budget(self, problem: Problem) -> float:
        if self.epochs is None:
            return super().budget(problem)
        work = Level.of_layers(problem, self.steps).work(problem, float(self.steps.layers))
        return self.effort * self.epochs * work


def _check_epochs(counts: tuple[int | None, ...], optimizers: int) -> None:
    if len(counts) != optimizers or not all(n and operator.index(n) > 0 for n in counts):
        raise ValueError(
            f"epochs must be one positive number for each of the {optimizers} optimizers, not "
            f"{list(counts)}."
        )


class Layers(eqx.Module):
    """Solve for a finite network, A ← (1 − ρ·D) A + ρ·W σ(A), with steps ρ that sum to 1.

    Args:
        layers: how many. Fixed steps need more layers than the depth D.
        steps: "equidistant"; "irregular", with ρ ∝ 1 + a (1/4 − |l/L − 1/2|) for layer l of L; or
            "adaptive", where every layer changes A by the same share, as far as ρ·D stays below
            1 (or 1.25 times its mean, if that is more).
        irregularity: the a of irregular steps.
        effort, restarts, sharpen: as in `Direct`, whose optimiser is the default.
        optimizer: an optax optimiser to use instead, or several to use in turn. They train W/D,
            from near the identity, and J already includes the weight decay.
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
        self.steps = Steps(layers, steps, irregularity)
        counts = tuple(epochs) if isinstance(epochs, Sequence) else (epochs,)
        if optimizer is None:
            if batch_size is not None:
                raise ValueError("batch_size needs an optax optimizer. Pass one too.")
            if epochs is not None:
                _check_epochs(counts, 1)
            self.search = _LayerSearch(
                steps=self.steps,
                effort=float(effort),
                restarts=restarts,
                sharpen=sharpen,
                epochs=counts[0],
            )
            return
        if effort != 1 or restarts is not None or not sharpen:
            raise ValueError("effort, restarts and sharpen do not apply to an optax optimizer.")
        optimizers = (optimizer,) if hasattr(optimizer, "update") else tuple(optimizer)
        _check_epochs(counts, len(optimizers))
        if batch_size is not None and operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be 1 or more, not {batch_size}.")
        self.search = Training(self.steps, optimizers, counts, batch_size)  # pyright: ignore

    def check(self, problem: Problem) -> None:
        if not self.steps.adaptive:
            checks.enough_layers(self.steps.layers, problem.depth)
        if problem.shards and isinstance(self.search, Training) and self.search.batch_size:
            raise ValueError(
                "Minibatches would send samples between the devices. Leave out batch_size, or do "
                "not shard the problem."
            )
