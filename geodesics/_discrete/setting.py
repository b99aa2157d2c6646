"""The values that continuation moves."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from geodesics._model.activations import ReLU, smoothed
from geodesics._model.problem import Problem
from solvekit import replace


class Setting(NamedTuple):
    depth: Float[Array, ""]
    weight_decay: Float[Array, ""]
    smoothing: Float[Array, ""]  # the half-width of ReLU's rounded kink

    @classmethod
    def of(cls, problem: Problem, share: float) -> "Setting":
        """The problem's own, with a smoothing that is a share of the data's scale."""
        return cls(problem.depth, problem.weight_decay, share * _scale(problem))

    def apply(self, problem: Problem) -> Problem:
        activation = smoothed(problem.activation, self.smoothing)
        return replace(
            problem, depth=self.depth, weight_decay=self.weight_decay, activation=activation
        )


def _scale(problem: Problem) -> Float[Array, ""]:
    """The smaller of the inputs' and the outputs' root mean squares, ignoring a zero."""
    if not isinstance(problem.activation, ReLU):
        return jnp.zeros_like(problem.depth)
    outputs = problem.targets if problem.loss == "mse" else jnp.ones_like(problem.targets)
    squares = jnp.stack([jnp.mean(problem.shares @ data**2) for data in (problem.inputs, outputs)])
    least = jnp.min(jnp.where(squares > 0, squares, jnp.inf))
    return jnp.where(jnp.isfinite(least), jnp.sqrt(least), 1)
