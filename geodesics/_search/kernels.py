"""The arithmetic of a stage. Each kernel is compiled for shapes, dtype, scheme and activation."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from geodesics._discrete.level import Level
from geodesics._discrete.moves import Motion, needed_growth
from geodesics._discrete.passes import Passes, Path, Variables, evaluate, for_path, gradient_unit
from geodesics._discrete.preconditioner import kronecker_preconditioner
from geodesics._discrete.refinement import MeshErrors, estimate_errors
from geodesics._discrete.schemes import Gauss
from geodesics._discrete.setting import Setting
from geodesics._discrete.sketch import path_sketch
from geodesics._discrete.transfer import is_misplaced
from geodesics._model.chunks import averaged, subsample
from geodesics._model.collapse import is_collapsed, is_wasteful, live_directions
from geodesics._model.compiling import for_data, for_passes
from geodesics._model.problem import Problem
from geodesics._search import tuning
from geodesics._search.record import Review, Scalar
from solvekit import Descent, Metric, Optimise, kernel, minimise


def _often(problem: Problem, level: Level, *_: object) -> Optimise:
    return Optimise.FULLY if level.is_large(problem) else Optimise.QUICKLY


@partial(kernel, optimise=for_data)
def measured(problem: Problem, leak: Array) -> dict[str, Scalar]:
    """The facts of a problem, and J of the network that only lets a share of its inputs leak."""
    return {
        "setting": Setting.of(problem, tuning.LAST_SMOOTHING),
        "valid": problem.valid,
        "amplification": problem.amplification(),
        "constant_cost": problem.constant_cost(),
        "growth": needed_growth(problem),
        "idle_objective": problem.cost(leak * problem.initial_state()),
    }


@kernel
def new_descent(path: Path, level: Level) -> Descent:
    return Descent.at(level.fit(path).variables, level.pairs)


@partial(kernel, optimise=for_passes)
def preconditioner(
    problem: Problem, level: Level, setting: Setting, path: Path, key: PRNGKeyArray, number: Array
) -> Metric:
    problem, path, key = setting.apply(problem), level.fit(path), jax.random.fold_in(key, number)
    if level.rows:
        return path_sketch(problem, path, level.rows, key)
    return kronecker_preconditioner(
        Passes(subsample(problem), level.scheme, path), key, level.damping
    )


class Standing(NamedTuple):
    """Of a descent."""

    objective: Scalar
    gradient: Scalar  # scaled like the certificate's stationarity
    evaluations: Scalar
    stuck: Scalar


@partial(kernel, optimise=_often)
def descended(
    problem: Problem,
    level: Level,
    setting: Setting,
    path: Path,
    descent: Descent,
    metric: Metric,
    target: Array,
    until: Array,
) -> tuple[Descent, Variables, Standing]:
    """Go on to the target, or to so many evaluations in all. `path` gives the mesh and shapes."""
    problem, mesh = setting.apply(problem), path.mesh

    def gradient(descent: Descent) -> Array:
        return descent.steepness / gradient_unit(descent.size, problem.depth)

    descent = minimise(
        lambda x: evaluate(problem, level.scheme, Path(mesh, x)),
        metric,
        descent,
        lambda descent: (gradient(descent) <= target) | (descent.evaluations >= until),
    )
    variables = Path(mesh, descent.point.x).resized(mesh.capacity, path.degree).variables
    objective = descent.point.value * problem.depth * problem.weight_decay
    standing = Standing(objective, gradient(descent), descent.evaluations, descent.stuck)
    return descent, variables, standing


class Findings(NamedTuple):
    """What a review shows of each interval, for the next mesh."""

    errors: MeshErrors
    motion: Motion | None  # on a level that continuation uses


@partial(kernel, optimise=for_passes)
def reviewed(
    problem: Problem, level: Level, setting: Setting, path: Path, sharpens: bool
) -> tuple[Review, Findings | None]:
    """A path as the network on a halved mesh sees it, so that cheating shows.

    What only the descent knows is left out.
    """
    posed, path, scheme = setting.apply(problem), level.fit(path), level.scheme
    explores = not isinstance(scheme, Gauss)  # a polish changes neither depth nor rank
    if level.steps:  # a finite network is its own problem, and its mesh misses nothing
        passes, findings = Passes(subsample(posed), scheme, path), None
        objective = refined = averaged(lambda chunk: passes.over(chunk).objective, posed)
        errors, misplaced = (0 * objective, 0 * objective), is_misplaced(passes, level.steps)
    else:
        passes, misplaced = Passes(subsample(posed), scheme, path.bisected()), jnp.bool(False)
        objective, refined, local = estimate_errors(posed, path, passes)
        errors = jnp.linalg.norm(local.weights), jnp.sum(local.states)
        motion = Motion.of(passes.problem, path, passes.states[1::2]) if explores else None
        findings = Findings(local, motion)

    score = refined
    if sharpens:
        passes = Passes(subsample(problem), scheme, passes.path)
        score = averaged(lambda chunk: passes.over(chunk).objective, problem)
    rank, collapsed, wasteful = jnp.int32(0), jnp.bool(False), jnp.bool(False)
    if explores:
        rank = live_directions(problem, path.weights(problem.depth))
        collapsed, wasteful = (
            test(passes.problem, passes.final, rank) for test in (is_collapsed, is_wasteful)
        )
    score = jnp.nan_to_num(score, nan=jnp.inf, posinf=jnp.inf)
    review = Review(objective, refined, score, *errors, misplaced, rank, collapsed, wasteful)
    return review, findings


weights_of = kernel(Path.weights, for_path)
