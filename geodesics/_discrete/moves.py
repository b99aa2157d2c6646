"""Paths to start a descent from: new ones, deeper ones, and ones with a direction fewer."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from geodesics._discrete.level import Level
from geodesics._discrete.passes import Nodes, Path, Variables, for_path
from geodesics._model.collapse import in_middle
from geodesics._model.dynamics import features, velocity
from geodesics._model.problem import Problem
from geodesics._model.weights import near_identity
from solvekit import Mesh, kernel, on_host, select, xp

_LEAN = 0.1  # what a lean start keeps of the other neurons' weights


def first_mesh(level: Level, duration: Any) -> Mesh:
    """For a path of which nothing is known yet, except that its ends will be fast."""
    if level.steps:
        return level.steps.first(duration.dtype)
    count = xp.ceil(duration / level.scheme.longest_step) + 5
    even = Mesh.uniform(count, level.capacity, duration.dtype)
    towards_ends = (1 - xp.cos(math.pi * even.nodes)) / 2
    return Mesh(xp.where(even.nodes < 1, (even.nodes + towards_ends) / 2, 1), even.count)


def needed_growth(problem: Problem) -> Array:
    """The rate, in units of D, that takes small inputs to about the targets' scale."""
    ratio = problem.variance(problem.targets.T) / problem.variance(problem.inputs.T)
    return jnp.nan_to_num(jnp.maximum(jnp.log(ratio) / 2 - 1, 0), posinf=0) / problem.depth


def carrying_weights(
    problem: Problem, growth: Array, noise: Array, lean: Array, key: PRNGKeyArray
) -> Float[Array, "w columns"]:
    """A random U that carries the inputs to the end, at about the targets' scale.

    Small weights would fall into the collapsed minimum. A `lean` start carries only the output
    neurons, since steep growth in all can cost more than it gains.
    """
    dtype, activation = problem.dtype, problem.activation

    def steepest(points: Array) -> Array:
        return jnp.nanmax(jnp.abs(jax.jvp(activation, (points,), (jnp.ones_like(points),))[1]))

    A = problem.initial_state()
    # Inputs that must grow see only the slope where they are. Others soon roam.
    slope = jnp.maximum(steepest(A), (growth == 0) * steepest(jnp.linspace(-3, 3, 13, dtype=dtype)))
    U = near_identity(problem.width, problem.bias, noise, key, dtype)
    U = (U + growth * jnp.eye(*U.shape, dtype=dtype)) / jnp.where(slope > 0, slope, 1)
    spare = jnp.arange(problem.width)[:, None] >= problem.targets.shape[1]
    U = jnp.where(lean & spare, _LEAN * U, U)
    if problem.bias:
        # The differences between samples are to grow, while their mean stays where it is.
        U = U.at[:, -1].add(
            -(growth > 0).astype(dtype) * velocity(A, U, 1, activation) @ problem.shares
        )
    return U


def plus_constant(path: Path, U: Float[Array, "*intervals w columns"]) -> Path:
    """With weights added that are constant on each interval."""
    constant = Path.from_coefficients(path.mesh, U[..., None, :, :]).variables
    return Path(
        path.mesh, path.variables + xp.pad(constant, ((0, 0), (0, path.degree), (0, 0), (0, 0)))
    )


class Motion(NamedTuple):
    """How A moves on each interval."""

    speed: Float[Array, " capacity"]  # relative to A
    fit: Float[Array, "capacity w columns"]  # the ridge regression of its velocity on the features

    @classmethod
    def of(cls, problem: Problem, path: Path, states: Nodes) -> "Motion":
        """`states` holds, for each interval, the A on which its mean weights act."""
        coefficients = path.coefficients

        def on_interval(i: Array) -> tuple[Array, Array]:
            A = states[i]
            moving = velocity(A, coefficients[i, 0], 1, problem.activation)
            fit = problem.ridge_fit(features(A, problem.activation, problem.bias), moving)
            return jnp.linalg.norm(moving) / jnp.linalg.norm(A), fit

        return cls(*map(jnp.nan_to_num, path.mesh.map(on_interval)))


def deepened(path: Path, motion: Motion, old_depth: Any, depth: Any) -> Path:
    """Weights that trace the same path at another depth, with the extra time where it is slow."""
    mesh, old = path.mesh, old_depth * path.mesh.lengths
    share = select(depth > old_depth, old / (on_host(motion.speed) + 0.1) ** 2, old)
    new = old + (depth - old_depth) * share / xp.sum(share)
    nodes = xp.where(mesh.nodes < 1, xp.pad(xp.cumsum(new) / depth, (1, 0)), 1)
    stretched, slowing = Mesh(nodes, mesh.count), xp.where(mesh.active, 1 - old / new, 0)
    return Path(stretched, _slowed(path, stretched, motion.fit, slowing))


@partial(kernel, optimise=for_path)
def _slowed(path: Path, mesh: Mesh, fit: Array, slowing: Array) -> Variables:
    moved = Path.from_coefficients(mesh, path.coefficients)
    return plus_constant(moved, -slowing[:, None, None] * fit).variables


def pruned(path: Path, rank: Array) -> Path:
    """The path without the weakest of its bottleneck's `rank` directions.

    A direction that is no longer worth its weights stays a local minimum, so descent keeps it.
    """
    mesh, width = path.mesh, path.variables.shape[2]
    V = path.coefficients[:, 0, :, :width]
    _, directions = mesh.map(lambda i: jnp.linalg.eigh(V[i] @ V[i].T))
    removed = directions * ((jnp.arange(width) <= width - rank) & in_middle(mesh)[:, None, None])
    return Path(mesh, path.variables - (removed @ removed.mT)[:, None] @ path.variables)


def with_width(path: Path, width: int) -> Path:
    """Without the last neurons, or with more that do nothing. The bias stays last."""
    old = path.variables.shape[2]
    kept, extra = path.variables[:, :, :width], max(width - old, 0)
    V = xp.pad(kept[..., : min(old, width)], ((0, 0), (0, 0), (0, 0), (0, extra)))
    variables = xp.append(V, kept[..., old:], axis=-1)
    return Path(path.mesh, xp.pad(variables, ((0, 0), (0, 0), (0, extra), (0, 0))))


def perturbed(path: Path, first: int, size: float, key: PRNGKeyArray) -> Path:
    """With random inputs for the neurons from `first` on, so that descent finds a use for them.

    Neurons that start idle get no gradient, and those that start alike stay alike.
    """
    width, columns = path.variables.shape[2:]
    noise = jax.random.normal(key, (width, columns), path.variables.dtype) * size / width**0.5
    return plus_constant(path, noise.at[:first].set(0))
