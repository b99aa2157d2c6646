"""Paths to start a descent from: new ones, deeper ones, and ones with a direction fewer."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from geodesics._discrete.level import Level
from geodesics._discrete.passes import Nodes, Path, per_interval
from geodesics._model.collapse import in_middle
from geodesics._model.dynamics import features, velocity
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath, near_identity
from solvekit import Mesh

_STIRRING = 0.5
_LEAN = 0.1  # what a lean start keeps of the other neurons' weights


def first_mesh(level: Level, duration: Array) -> Mesh:
    """For a path of which nothing is known yet, except that its ends will be fast."""
    if level.steps:
        return level.steps.first(duration.dtype)
    count = jnp.ceil(duration / level.scheme.longest_step) + 5
    even = Mesh.uniform(count, level.capacity, duration.dtype)
    towards_ends = (1 - jnp.cos(jnp.pi * even.nodes)) / 2
    return Mesh(jnp.where(even.nodes < 1, (even.nodes + towards_ends) / 2, 1), even.count)


def needed_growth(problem: Problem) -> Array:
    """The rate, in units of D, that takes small inputs to about the targets' scale."""
    ratio = problem.variance(problem.targets.T) / problem.variance(problem.inputs.T)
    return jnp.nan_to_num(jnp.maximum(jnp.log(ratio) / 2 - 1, 0), posinf=0) / problem.depth


def constant_start(
    problem: Problem, level: Level, gain: Array, noise: Array, lean: ArrayLike, key: PRNGKeyArray
) -> Path:
    """Constant weights that carry the inputs to the end, at about the targets' scale.

    Small weights would fall into the collapsed minimum; a `gain` of zero asks for that. A `lean`
    start carries only the output neurons, since steep growth in all can cost more than it gains.
    """
    dtype, activation, growth = problem.dtype, problem.activation, needed_growth(problem)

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
    U *= gain

    mesh = first_mesh(level, problem.depth * (1 + growth))
    weights = WeightPath.constant(U, mesh, level.scheme.degree)
    return Path.from_coefficients(mesh, weights.coefficients)


def deepened(problem: Problem, path: Path, states: Nodes, depth: Array) -> Path:
    """Weights that trace the same path at another depth, with the extra time where it is slow.

    `states` holds, for each interval, the A on which its mean weights act.
    """
    mesh, coefficients = path.mesh, path.coefficients

    def refit(i: Array) -> tuple[Array, Array]:
        """The ridge regression of the velocity on the features, and the relative speed."""
        A = states[i]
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
    _, directions = mesh.map(lambda i: jnp.linalg.eigh(V[i] @ V[i].T))
    removed = directions * ((jnp.arange(width) <= width - rank) & in_middle(mesh)[:, None, None])
    return Path(mesh, path.variables - (removed @ removed.mT)[:, None] @ path.variables)


def with_width(path: Path, width: int) -> Path:
    """Without the last neurons, or with more that do nothing. The bias stays last."""
    old = path.variables.shape[2]
    kept, extra = path.variables[:, :, :width], max(width - old, 0)
    V = jnp.pad(kept[..., : min(old, width)], ((0, 0), (0, 0), (0, 0), (0, extra)))
    variables = jnp.concatenate([V, kept[..., old:]], axis=-1)
    return Path(path.mesh, jnp.pad(variables, ((0, 0), (0, 0), (0, extra), (0, 0))))


def stirred(path: Path, first: int, key: PRNGKeyArray, size: float = _STIRRING) -> Path:
    """With random inputs for the neurons from `first` on, so that descent finds a use for them.

    Neurons that start idle get no gradient, and those that start alike stay alike.
    """
    width, columns = path.variables.shape[2:]
    noise = jax.random.normal(key, (width, columns), path.variables.dtype) * size / width**0.5
    weights = WeightPath.constant(noise.at[:first].set(0), path.mesh, path.degree)
    added = Path.from_coefficients(path.mesh, weights.coefficients)
    return Path(path.mesh, path.variables + added.variables)
