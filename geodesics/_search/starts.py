"""The path from which a stage starts. On the host, NumPy makes meshes and kernels make weights."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from geodesics._discrete.hessian import differentiable, least_curvature
from geodesics._discrete.level import Level
from geodesics._discrete.moves import (
    carrying_weights,
    deepened,
    first_mesh,
    perturbed,
    plus_constant,
    pruned,
    with_width,
)
from geodesics._discrete.passes import Passes, Path, Variables, for_path
from geodesics._discrete.refinement import remeshed
from geodesics._discrete.schemes import Euler, RungeKutta4
from geodesics._discrete.setting import Setting
from geodesics._discrete.transfer import following, relayered
from geodesics._model.chunks import subsample
from geodesics._model.compiling import for_data, for_passes
from geodesics._model.dynamics import on_polygon
from geodesics._model.models import FiniteLeakyResNet, Network, weight_path
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps
from geodesics._search.kernels import Findings
from geodesics._search.record import Facts, Origin, Scalar, Stage
from solvekit import Mesh, kernel, namespace, on_host, replace, when, with_dtype, xp

_ESCAPE = 0.1  # how far to move from a saddle, relative to the weights


def with_host_mesh(path: Path) -> Path:
    return Path(on_host(path.mesh), path.variables)


def zero_path(problem: Problem, level: Level, mesh: Mesh, like: Scalar) -> Path:
    shape = level.capacity, level.scheme.degree + 1, problem.width, problem.columns
    return Path(mesh, namespace(like).zeros(shape, problem.dtype))


def refitted(path: Path, problem: Problem, level: Level) -> Path:
    """In the shapes and the precision of another problem's level."""
    return with_dtype(with_width(level.fit(path), problem.width), problem.dtype)


def constant_path(
    problem: Problem, level: Level, last: Level, facts: Facts, stage: Stage, key: PRNGKeyArray
) -> Path:
    """For a RANDOM or ZERO origin on `level`, in the shapes of the `last`."""
    depth, gain = stage.setting.depth, stage.origin == Origin.RANDOM
    growth = facts.growth * facts.setting.depth / depth
    mesh = first_mesh(level, depth * (1 + growth))
    given = stage.setting, mesh, growth, gain, stage.noise, stage.lean, key, stage.number
    return Path(mesh, _constant(problem, last, *given))


@partial(kernel, optimise=for_data)
def _constant(
    problem: Problem,
    level: Level,
    setting: Setting,
    mesh: Mesh,
    growth: Array,
    gain: Array,
    noise: Array,
    lean: Array,
    key: PRNGKeyArray,
    number: Array,
) -> Variables:
    key = jax.random.fold_in(key, number)
    U = gain * carrying_weights(setting.apply(problem), growth, noise, lean, key)
    return plus_constant(zero_path(problem, level, mesh, U), U).variables


_pruned, _perturbed = kernel(pruned, for_path), kernel(perturbed, for_path)


def pruned_path(path: Path, rank: Scalar) -> Path:
    return Path(path.mesh, _pruned(path, rank).variables)


def perturbed_path(path: Path, first: int, size: float, key: PRNGKeyArray) -> Path:
    return Path(path.mesh, _perturbed(path, first, size, key).variables)


def way_down(problem: Problem, smoothing: Scalar, path: Path) -> tuple[Scalar, Path]:
    """The least curvature of J, and the path moved a little along it."""
    path = on_host(path)
    curvature, _, direction = least_curvature(problem, smoothing, differentiable(path))
    size = path.size(on_host(problem.depth))
    return curvature, Path(
        path.mesh, path.variables + _ESCAPE * size * direction[:, : path.degree + 1]
    )


def next_path(
    problem: Problem, level: Level, path: Path, found: Findings | None, old: Setting, stage: Stage
) -> Path:
    """Where a stage at the `old` setting ended, at the next one's depth and on its mesh."""
    depth, asked = stage.setting.depth, stage.remeshing
    if steps := level.steps:

        def moved(path: Path) -> Path:
            return with_host_mesh(_relayered(problem, old, path, steps, depth))

        return when(asked.relocate | (depth != old.depth), moved, path)

    assert found
    errors, motion = found
    if motion:
        path = when(depth != old.depth, lambda path: deepened(path, motion, old.depth, depth), path)
    mesh = remeshed(path.mesh, on_host(errors), level.scheme, depth, asked)
    return when(
        xp.any(mesh.nodes != path.mesh.nodes), lambda path: path.onto(mesh, path.degree), path
    )


@partial(kernel, optimise=for_passes)
def _relayered(problem: Problem, setting: Setting, path: Path, steps: Steps, depth: Array) -> Path:
    return relayered(_passes(setting.apply(problem), path, steps.layers), steps, depth)


def _passes(problem: Problem, path: Path, capacity: int) -> Passes:
    """Of a subsample, along a path of either kind, with room to compare it with so many steps."""
    if path.degree == 0:
        return Passes(subsample(problem), Euler(), path)
    level = Level(RungeKutta4(), 2 * (path.mesh.capacity + capacity), 0)
    return Passes(subsample(problem), level.scheme, _resolved(path, level, 2 * problem.depth, 1))


def _resolved(path: Path, level: Level, depth: Scalar, degree: int) -> Path:
    """The same weights, on a mesh whose steps the level's scheme can take."""
    wanted = xp.maximum(depth * path.mesh.lengths / level.scheme.longest_step, 1)
    return path.onto(path.mesh.equidistribute(wanted, level.capacity), degree)


class Given(NamedTuple):
    """A start from the user, or from a neighbour in a sweep. Only a finite one has degree 0."""

    path: Path
    depth: Scalar

    @classmethod
    def of(cls, model: Network, problem: Problem) -> "Given":
        weights = with_dtype(on_host(weight_path(model)), problem.dtype)
        depth = with_dtype(on_host(model.depth), problem.dtype)
        mesh = Mesh(weights.nodes, xp.sum(weights.lengths > 0, dtype=jnp.int32))
        path = Path.from_coefficients(mesh, weights.coefficients / depth)
        degree = 0 if isinstance(model, FiniteLeakyResNet) else max(path.degree, 1)
        return cls(path.resized(mesh.capacity, degree), depth)

    def layers(self, problem: Problem, steps: Steps, depth: Scalar) -> Path:
        """As such a finite network, at any depth."""
        setting = Setting(self.depth, problem.weight_decay, 0 * self.depth)

        def moved(path: Path) -> Path:
            return with_host_mesh(_relayered(problem, setting, path, steps, depth))

        if self.path.degree or self.path.mesh.capacity != steps.layers:
            return moved(self.path)
        change = xp.max(abs(self.path.mesh.nodes - steps.first(problem.dtype).nodes))
        other_steps = (change > 100 * jnp.finfo(problem.dtype).eps) & (not steps.adaptive)
        return when(other_steps | (depth != self.depth), moved, self.path)

    def on(self, problem: Problem, level: Level, last: Level) -> Path:
        """At its own depth, for `level` and in the shapes of the `last`."""
        degree = last.scheme.degree
        if level.steps:
            return self.layers(problem, level.steps, self.depth)
        # In the usual shapes, so that a path of another length compiles nothing.
        padded = self.path.resized(max(self.path.mesh.capacity, level.capacity), degree)
        path = _resolved(padded, level, self.depth, degree)
        if self.path.degree:
            return path
        return Path(path.mesh, _following(problem, level, self, path).variables)


@partial(kernel, optimise=for_passes)
def _following(problem: Problem, level: Level, layers: Given, path: Path) -> Path:
    passes = _passes(replace(problem, depth=layers.depth), layers.path, level.capacity)
    waypoints = on_polygon(passes.path.mesh, passes.nodes, path.mesh.nodes[1:])
    corrected = following(passes.problem, level.scheme, level.fit(path), waypoints)
    return corrected.resized(level.capacity, path.degree)
