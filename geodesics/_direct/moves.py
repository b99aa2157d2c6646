"""Paths to start a descent from: new ones, deeper ones, and ones with a direction fewer."""

import jax
import jax.numpy as jnp
from bvpax import Mesh
from jaxtyping import Array, PRNGKeyArray

from geodesics._direct.discrete import Passes, Path, per_interval
from geodesics._direct.schemes import Scheme
from geodesics._dynamics import features, velocity
from geodesics._problem import Problem
from geodesics._weights import WeightPath, near_identity


def constant_start(
    problem: Problem, scheme: Scheme, capacity: int, gain: Array, noise: Array, key: PRNGKeyArray
) -> Path:
    """Constant weights that carry the inputs to the end, at about the targets' scale.

    Small weights would fall into the collapsed minimum; a `gain` of zero asks for that.
    """
    dtype, activation = problem.dtype, problem.activation
    points = jnp.append(problem.inputs, jnp.linspace(-3, 3, 13, dtype=dtype))
    slope = jnp.nanmax(jnp.abs(jax.jvp(activation, (points,), (jnp.ones_like(points),))[1]))
    ratio = problem.variance(problem.targets.T) / problem.variance(problem.inputs.T)
    growth = jnp.nan_to_num(jnp.maximum(jnp.log(ratio) / 2 - 1, 0), posinf=0) / problem.depth

    U = near_identity(problem.width, problem.bias, noise, key, dtype)
    U += growth * jnp.eye(*U.shape, dtype=dtype)
    if problem.bias:
        # Only the differences between samples are to grow, not their mean.
        U = U.at[:, -1].add(-growth * (activation(problem.initial_state()) @ problem.shares))
    U *= gain / jnp.where(slope > 0, slope, 1)

    count = jnp.ceil(problem.depth * (1 + growth) / scheme.longest_step) + 5
    even = Mesh.uniform(count, capacity, dtype)
    towards_ends = (1 - jnp.cos(jnp.pi * even.nodes)) / 2
    mesh = Mesh(jnp.where(even.nodes < 1, (even.nodes + towards_ends) / 2, 1), even.count)
    return Path.from_coefficients(mesh, WeightPath.constant(U, mesh, scheme.degree).coefficients)


def deepened(problem: Problem, scheme: Scheme, path: Path, depth: Array) -> Path:
    """Weights that trace the same path at another depth, with the extra time where it is slow."""
    passes, mesh, coefficients = Passes(problem, scheme, path), path.mesh, path.coefficients

    def refit(i: Array) -> tuple[Array, Array]:
        """The ridge regression of the velocity on the features, and the relative speed."""
        A = (passes.state(i) + passes.state(i + 1)) / 2
        moving = velocity(A, coefficients[i, 0], 1, problem.activation)
        fit = problem.ridge_fit(features(A, problem.activation, problem.bias), moving)
        return fit, jnp.linalg.norm(moving) / jnp.linalg.norm(A)

    fit, speed = map(jnp.nan_to_num, mesh.map(refit))
    old = problem.depth * mesh.lengths
    share = jnp.where(depth > problem.depth, old / (speed + 0.1) ** 2, old)
    new = old + (depth - problem.depth) * share / jnp.sum(share)
    slowing = jnp.where(mesh.active, 1 - old / new, 0)
    coefficients -= per_interval(slowing) * jnp.zeros_like(coefficients).at[:, 0].set(fit)
    nodes = jnp.pad(jnp.cumsum(new) / depth, (1, 0))
    return Path.from_coefficients(
        Mesh(jnp.where(mesh.nodes < 1, nodes, 1), mesh.count), coefficients
    )


def pruned(path: Path, rank: Array) -> Path:
    """The path without the weakest of its bottleneck's `rank` directions.

    A direction that is no longer worth its weights stays a local minimum, so descent keeps it.
    """
    mesh, width = path.mesh, path.variables.shape[2]
    V = path.coefficients[:, 0, :, :width]
    _, directions = jnp.linalg.eigh(V @ V.mT)
    in_middle = (mesh.nodes[1:] > 0.25) & (mesh.nodes[:-1] < 0.75)
    removed = directions * ((jnp.arange(width) <= width - rank) & in_middle[:, None, None])
    return Path(mesh, path.variables - (removed @ removed.mT)[:, None] @ path.variables)
