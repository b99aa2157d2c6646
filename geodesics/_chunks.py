"""Work on a few samples at a time, so that the arrays stay in the cache and memory stays small.

Samples meet only in W. So J, its gradient and B σ(A)ᵀ are weighted means over chunks of samples,
each of which is a problem of its own.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from bvpax.control import replace
from geodesics._problem import Problem

_Mean = TypeVar("_Mean")
_Each = TypeVar("_Each")

# Of one A. A processor wants them in its cache, and an accelerator wants large products.
_PROCESSOR_ENTRIES, _ACCELERATOR_ENTRIES = 2**18, 2**24
_FEWEST_SAMPLES = 512
_SURVEY_SAMPLES, _SURVEY_PER_NEURON = 4096, 16


def chunk_size(problem: Problem) -> int:
    entries = _PROCESSOR_ENTRIES if jax.default_backend() == "cpu" else _ACCELERATOR_ENTRIES
    samples, ideal = len(problem.inputs), max(entries / problem.width, _FEWEST_SAMPLES)
    return math.ceil(samples / max(round(samples / ideal), 1))


def gathered(
    function: Callable[[Problem, ArrayLike], tuple[_Mean, _Each]], problem: Problem
) -> tuple[_Mean, _Each]:
    """Call `function` with each chunk and its share of the weight. Average its first result, and
    join its second along the last axis, which runs over the samples.
    """
    samples, size = len(problem.inputs), chunk_size(problem)
    if size == samples:
        return function(problem, 1.0)
    count, last, shares = math.ceil(samples / size), samples - size, problem.shares

    @jax.jit  # so that it is traced once
    def on_chunk(index: Array) -> tuple[_Mean, _Each]:
        start = jnp.minimum(index * size, last)
        inputs, targets, weights = (
            lax.dynamic_slice_in_dim(rows, start, size)
            for rows in (problem.inputs, problem.targets, shares)
        )
        # The last chunk reaches back to be as large as the others, and they leave that part to it.
        weights *= (index == count - 1) | (start + jnp.arange(size) < last)
        share = jnp.sum(weights)
        weights = jnp.where(share > 0, weights, 1)
        chunk = replace(problem, inputs=inputs, targets=targets, sample_weights=weights)
        mean, each = function(chunk, share)
        return jax.tree.map(lambda value: share * value, mean), each

    def add(index: Array, so_far: tuple[_Mean, _Each]) -> tuple[_Mean, _Each]:
        def place(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, part, jnp.minimum(index * size, last), -1)

        mean, each = on_chunk(index)
        return jax.tree.map(jnp.add, so_far[0], mean), jax.tree.map(place, so_far[1], each)

    mean, each = jax.eval_shape(on_chunk, jnp.int32(0))
    nothing = (
        jax.tree.map(jnp.zeros_like, mean),
        jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], samples), part.dtype), each),
    )
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), add, nothing)


def averaged(function: Callable[[Problem], _Mean], problem: Problem) -> _Mean:
    """`function(problem)`, for a function that is a weighted mean over the samples."""
    return gathered(lambda chunk, _: (function(chunk), None), problem)[0]


def survey_size(problem: Problem) -> int:
    return min(len(problem.inputs), max(_SURVEY_SAMPLES, _SURVEY_PER_NEURON * problem.width))


def survey(problem: Problem) -> Problem:
    """Enough of the samples to estimate their covariances: one at random from each stratum."""
    size = survey_size(problem)
    if size == len(problem.inputs):
        return problem
    ends = jnp.cumsum(problem.shares)
    draws = jnp.arange(size) + 1 - jax.random.uniform(jax.random.key(0), (size,), problem.dtype)
    chosen = jnp.searchsorted(ends, ends[-1] * (draws / size))
    return replace(
        problem,
        inputs=problem.inputs[chosen],
        targets=problem.targets[chosen],
        sample_weights=jnp.ones(size, problem.dtype),
    )
