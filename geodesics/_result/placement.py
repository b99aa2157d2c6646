"""Spread one problem over several devices, and bring its result back."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from geodesics._base.shards import AXIS, Shards
from geodesics._model.problem import Problem
from geodesics._result.geodesic import Geodesic
from solvekit import is_traced, replace


def shard(problem: Problem, devices: Sequence[Any] | None = None) -> Problem:
    """The same problem, with an equal part of the samples on each device, for `solve`.

    Samples meet only in W, so a gradient sends one array of W's size between the devices. Copies of
    the last sample, with no weight, fill up the last parts.

    Args:
        devices: by default all of `jax.devices()`. After `jax.distributed.initialize`, those are
            every host's, and every process must make the same calls with the whole problem.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"shard takes a Problem(inputs, targets), not {type(problem).__name__}.")
    devices = jax.devices() if devices is None else list(devices)
    if not devices or len(set(devices)) < len(devices):
        raise ValueError("devices must hold at least one of jax.devices(), and none twice.")
    problem = gathered_problem(problem)
    shards = Shards(Mesh(devices, (AXIS,)), problem.samples)
    if not is_traced(problem):
        shards.require_same("the problem, which must hold all samples", problem, problem.width)

    def spread(rows: Any, filling: str) -> jax.Array:
        padding = [(0, -len(rows) % shards.count)] + [(0, 0)] * (rows.ndim - 1)
        return shards.spread((jnp if is_traced(rows) else np).pad(rows, padding, filling))  # pyright: ignore

    return problem.with_samples(
        spread(problem.inputs, "edge"),
        spread(problem.targets, "edge"),
        spread(problem.sample_weights, "constant"),
        shards,
    )


def gathered_problem(problem: Problem) -> Problem:
    if (shards := problem.shards) is None:
        return problem
    problem = _collected(problem, shards)
    real = slice(shards.samples)
    return problem.with_samples(
        problem.inputs[real], problem.targets[real], problem.sample_weights[real]
    )


def gather(geodesic: Geodesic) -> Geodesic:
    """The result of a sharded problem as that of an ordinary one. Every process must call it.

    A and B then lie whole in each process's main memory.
    """
    if (shards := geodesic.problem.shards) is None:
        return geodesic
    rest = _collected(replace(geodesic, problem=None, trajectory=None), shards)
    trajectory = jax.tree.map(
        lambda x: shards.collected(x)[..., : shards.samples], geodesic.trajectory
    )
    return dataclasses.replace(
        rest, problem=gathered_problem(geodesic.problem), trajectory=trajectory
    )


def _collected(tree: Any, shards: Shards) -> Any:
    arrays, rest = eqx.partition(tree, lambda leaf: isinstance(leaf, jax.Array))
    return eqx.combine(jax.tree.map(lambda x: jnp.asarray(shards.collected(x)), arrays), rest)
