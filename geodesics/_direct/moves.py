"""Paths to start a descent from: new ones, deeper ones, and ones with a direction fewer."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from bvpax import Mesh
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
    ratio = problem.variance(problem.targets.T) / problem.variance(problem.inputs.T)
    growth = jnp.nan_to_num(jnp.maximum(jnp.log(ratio) / 2 - 1, 0), posinf=0) / problem.depth

    def steepest(points: Array) -> Array:
        return jnp.nanmax(jnp.abs(jax.jvp(activation, (points,), (jnp.ones_like(points),))[1]))

    A = problem.initial_state()
    # Inputs that must grow see only the slope where they are. Others soon roam.
    slope = jnp.maximum(steepest(A), (growth == 0) * steepest(jnp.linspace(-3, 3, 13, dtype=dtype)))
    U = near_identity(problem.width, problem.bias, noise, key, dtype)
    U = (U + growth * jnp.eye(*U.shape, dtype=dtype)) / jnp.where(slope > 0, slope, 1)
    if problem.bias:
        # The differences between samples are to grow, while their mean stays where it is.
        U = U.at[:, -1].add(
            -(growth > 0).astype(dtype) * velocity(A, U, 1, activation) @ problem.shares
        )
    U *= gain

    count = jnp.ceil(problem.depth * (1 + growth) / scheme.longest_step) + 5
    even = Mesh.uniform(count, capacity, dtype)
    towards_ends = (1 - jnp.cos(jnp.pi * even.nodes)) / 2
    mesh = Mesh(jnp.where(even.nodes < 1, (even.nodes + towards_ends) / 2, 1), even.count)
    return Path.from_coefficients(mesh, WeightPath.constant(U, mesh, scheme.degree).coefficients)


def deepened(path: Path, halved: Passes, depth: Array) -> Path:
    """Weights that trace the same path at another depth, with the extra time where it is slow."""
    problem, mesh, coefficients = halved.problem, path.mesh, path.coefficients

    def refit(i: Array) -> tuple[Array, Array]:
        """The ridge regression of the velocity on the features, and the relative speed."""
        A = halved.states[2 * i + 1]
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
