"""Recognise the collapsed branch, on which the network ignores its inputs."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from geodesics._problem import Problem
from geodesics._weights import WeightPath

# A direction that crosses the bottleneck gives W a singular value near D, and a dead one near 0.
_LIVE_SINGULAR_VALUE = 0.5
_NEGLIGIBLE_VARIANCE = 0.01


def live_directions(problem: Problem, weights: WeightPath) -> Int[Array, ""]:
    """How many directions the weights carry through the middle of the path."""
    V = jnp.nan_to_num(weights(0.5)[:, : problem.width] / problem.depth, posinf=0, neginf=0)
    return jnp.sum(jnp.linalg.eigvalsh(V @ V.T) > _LIVE_SINGULAR_VALUE**2, dtype=jnp.int32)


def is_collapsed(problem: Problem, final: Float[Array, "w n"], live: Array) -> Bool[Array, ""]:
    """Whether the weights carry nothing and the predictions barely vary."""
    predicted = problem.variance(problem.predictions(final))
    flat = predicted <= _NEGLIGIBLE_VARIANCE * problem.variance(problem.targets.T)
    # With targets that barely vary themselves, what leaks through from the inputs is the measure.
    leaked = jnp.exp(-2 * problem.depth) * problem.variance(problem.inputs.T)
    only_leak = (predicted <= 4 * leaked) & (problem.cost(final) >= problem.constant_cost())
    return (live == 0) & (flat | only_leak)
