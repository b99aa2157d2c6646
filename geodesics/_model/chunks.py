"""Work on a few samples at a time, so that the arrays stay in the cache and memory stays small.

Samples meet only in W. So J, its gradient and B σ(A)ᵀ are weighted means over chunks of samples,
each of which is a problem of its own. So is each device's part of a sharded problem.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from geodesics._base.shards import AXIS, Shards
from geodesics._model.problem import Problem
from solvekit import replace

Rows = tuple[Array, Array, Array]  # inputs, targets and weights

# Of one A. A processor wants them in its cache, and an accelerator wants large products.
_PROCESSOR_ENTRIES, _ACCELERATOR_ENTRIES = 2**18, 2**24
_FEWEST_SAMPLES = 512
_SUBSAMPLE_SIZE, _SUBSAMPLE_PER_NEURON = 4096, 16


def per_device(problem: Problem, samples: int) -> int:
    return math.ceil(samples / problem.shards.count) if problem.shards else samples


def chunk_size(problem: Problem, copies: int = 1) -> int:
    """`copies` says how many times more arrays than a gradient the work has in use at once."""
    on_processor = jax.default_backend() == "cpu"
    entries = _PROCESSOR_ENTRIES / copies if on_processor else _ACCELERATOR_ENTRIES
    samples = per_device(problem, problem.samples)
    ideal = max(entries / problem.width, _FEWEST_SAMPLES)
    return math.ceil(samples / max(round(samples / ideal), 1))


def gathered[Mean, Each](
    function: Callable[..., tuple[Mean, Each]], problem: Problem, *columns: Array, copies: int = 1
) -> tuple[Mean, Each]:
    """Call `function` with each chunk, its share of the weight, and its part of any `columns`.

    Average the first result, and join the second. Like the columns, that has the samples along its
    last axis. `copies` is as in `chunk_size`.
    """
    if problem.shards:
        return _gathered_over_devices(function, problem, columns, copies)
    samples, size = problem.samples, chunk_size(problem, copies)
    if size == samples:
        return function(problem, 1.0, *columns)
    at = jax.jit(partial(on_chunk, function, problem, columns, size))  # so that it is traced once
    zeros = nothing(jax.eval_shape(at, jnp.int32(0)), samples)
    count = jnp.int32(math.ceil(samples / size))
    return lax.fori_loop(jnp.int32(0), count, lambda i, sums: added(sums, at(i), i), zeros)


def on_chunk[Mean, Each](
    function: Callable[..., tuple[Mean, Each]],
    problem: Problem,
    columns: tuple[Array, ...],
    size: int,
    index: Array,
) -> tuple[Mean, Each]:
    """The results for one chunk, the first of them times the chunk's share."""
    last = problem.samples - size
    start = jnp.minimum(index * size, last)
    inputs, targets, weights = (
        lax.dynamic_slice_in_dim(rows, start, size)
        for rows in (problem.inputs, problem.targets, problem.sample_weights)
    )
    # The last chunk reaches back to be as large as the others, and they leave that part to it.
    weights *= (start == last) | (start + jnp.arange(size) < last)
    chunk, share = _part(problem, inputs, targets, weights / jnp.sum(problem.sample_weights))
    parts = (lax.dynamic_slice_in_dim(array, start, size, -1) for array in columns)
    mean, each = function(chunk, share, *parts)
    return jax.tree.map(lambda value: share * value, mean), each


def nothing[Mean, Each](found: tuple[Mean, Each], samples: int) -> tuple[Mean, Each]:
    """Zeros to which results like one chunk's can be added."""
    mean, each = found
    return (
        jax.tree.map(jnp.zeros_like, mean),
        jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], samples), part.dtype), each),
    )


def added[Mean, Each](
    so_far: tuple[Mean, Each], found: tuple[Mean, Each], index: Array
) -> tuple[Mean, Each]:
    def place(whole: Array, part: Array) -> Array:
        start = jnp.minimum(index * part.shape[-1], whole.shape[-1] - part.shape[-1])
        return lax.dynamic_update_slice_in_dim(whole, part, start, -1)

    return jax.tree.map(jnp.add, so_far[0], found[0]), jax.tree.map(place, so_far[1], found[1])


def within[Mean, Each](
    function: Callable[..., tuple[Mean, Each]], copies: int
) -> Callable[..., tuple[Mean, Each]]:
    """The same function for a part of a problem that is itself too large for one chunk."""

    def on_part(part: Problem, share: Array, *columns: Array) -> tuple[Mean, Each]:
        def scaled(chunk: Problem, inner: ArrayLike, *parts: Array) -> tuple[Mean, Each]:
            return function(chunk, share * inner, *parts)

        return gathered(scaled, part, *columns, copies=copies)

    return on_part


def _part(problem: Problem, inputs: Array, targets: Array, shares: Array) -> tuple[Problem, Array]:
    """Some of the samples as a problem, and their share of the weight, which may be none."""
    share = jnp.sum(shares)
    return problem.with_samples(inputs, targets, jnp.where(share > 0, shares, 1)), share


def _on_each_device[Mean, Each](
    function: Callable[..., tuple[Mean, Each]], problem: Problem, *more: Array
) -> tuple[Mean, Each]:
    """The first result is to be the same on all devices. The second, like `more`, is in rows."""
    assert problem.shards
    rest = replace(problem, inputs=None, targets=None, sample_weights=None)
    return jax.shard_map(
        lambda rest, rows: function(*_part(rest, *rows[:3]), *rows[3:]),
        mesh=problem.shards.mesh,
        in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        out_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        check_vma=False,  # diffrax's loops do not declare what varies between devices
    )(rest, (problem.inputs, problem.targets, problem.shares, *more))


def _gathered_over_devices[Mean, Each](
    function: Callable[..., tuple[Mean, Each]], problem: Problem, columns: tuple, copies: int
) -> tuple[Mean, Each]:
    """Each device works alone, with its own steps, up to one sum at the end."""

    def on_device(part: Problem, share: Array, *rows: Array) -> tuple[Mean, Each]:
        mean, each = within(function, copies)(part, share, *map(jnp.transpose, rows))
        mean = lax.psum(jax.tree.map(lambda value: share * value, mean), AXIS)
        return mean, jax.tree.map(jnp.transpose, each)

    mean, each = _on_each_device(on_device, problem, *map(jnp.transpose, columns))
    return mean, jax.tree.map(jnp.transpose, each)


def averaged[Mean](function: Callable[[Problem], Mean], problem: Problem, copies: int = 1) -> Mean:
    """`function(problem)`, for a function that is a weighted mean over the samples."""
    return gathered(lambda chunk, _: (function(chunk), None), problem, copies=copies)[0]


def of_chunk(chunk: Problem, share: ArrayLike, B: Array) -> Array:
    """Momenta as a chunk has them: its weights sum to one, and it leaves some samples to others."""
    return B * (chunk.sample_weights > 0) / jnp.where(jnp.greater(share, 0), share, 1)


def subsample_size(problem: Problem) -> int:
    return min(problem.samples, max(_SUBSAMPLE_SIZE, _SUBSAMPLE_PER_NEURON * problem.width))


def subsample(problem: Problem) -> Problem:
    """Enough of the samples to estimate their covariances."""
    size, key = subsample_size(problem), jax.random.key(0)
    if size == problem.samples:
        return problem
    if not problem.shards:
        return drawn(problem, size, key)
    count = per_device(problem, size)
    _, rows = _on_each_device(lambda part, share: (None, _strata(part, count, share, key)), problem)
    return problem.with_samples(*rows, Shards(problem.shards.mesh, size))


def drawn(problem: Problem, size: int, key: PRNGKeyArray) -> Problem:
    """About so many samples, repeated if need be, as a problem that every device holds whole."""
    count = per_device(problem, size)
    if not problem.shards:
        return problem.with_samples(*_strata(problem, count, 1, key))

    def shared(part: Problem, share: Array) -> tuple[Rows, None]:
        return lax.all_gather(_strata(part, count, share, key), AXIS, tiled=True), None

    return problem.with_samples(*_on_each_device(shared, problem)[0])


def _strata(problem: Problem, count: int, weight: ArrayLike, key: PRNGKeyArray) -> Rows:
    """One sample at random from each of `count` strata of equal weight."""
    ends, dtype = jnp.cumsum(problem.shares), problem.dtype
    draws = jnp.arange(count) + 1 - jax.random.uniform(key, (count,), dtype)
    chosen = jnp.searchsorted(ends, ends[-1] * (draws / count))
    return problem.inputs[chosen], problem.targets[chosen], jnp.full(count, weight, dtype)
