"""Where each attempt starts, and the continuation that takes it to the problem."""

import enum
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from geodesics._discrete.level import Level
from geodesics._discrete.moves import constant_start, needed_growth
from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.schemes import Euler, RungeKutta4
from geodesics._discrete.transfer import following, relayered
from geodesics._model.activations import ReLU
from geodesics._model.chunks import survey
from geodesics._model.dynamics import on_polygon
from geodesics._model.models import FiniteLeakyResNet, Network, weight_path
from geodesics._model.problem import Problem
from geodesics._search.stage import Setting
from geodesics._search.state import Attempt, Search
from solvekit import choose, replace, select

_DEPTH_RATIO = 1.35  # from one stage to the next
_DECAY_RATIO = 4.0
_MOST_STAGES = 64
_ADAPTATIONS = 3  # the fewest stages for adaptive steps, which move only between stages
# ReLU's smoothing, relative to the data's scale, at the first and last stage of a continuation.
_FIRST_SMOOTHING, _LAST_SMOOTHING = 0.1, 0.03

# Fresh starts cycle through these. The first suits most tasks. The next three are the ones that
# follow a collapse: with less weight decay, a weak signal survives until the network has found it.
_RECIPES = np.array(
    [  # depth, share of the weight decay, noise
        (3.0, 1.0, 0.1),
        (6.0, 0.03, 0.3),
        (3.0, 0.01, 0.6),
        (10.0, 0.1, 0.3),
        (1.5, 1.0, 0.5),
        (5.0, 1.0, 0.5),
        (3.0, 1.0, 1.0),
        (6.0, 0.25, 1.0),
    ]
)
_RESCUES = 4  # fresh starts that are made, whatever they cost, before collapse is accepted
_LEAN_RESCUES = 2  # and then these, with the second and third recipe, if the inputs have to grow


class Move(enum.IntEnum):
    FRESH = 0
    PRUNE = 1
    ZERO = 2
    SETTLE = 3


def data_scale(problem: Problem) -> Array:
    """The smaller of the inputs' and the outputs' root mean squares, ignoring a zero."""
    outputs = problem.targets if problem.loss == "mse" else jnp.ones_like(problem.targets)
    squares = jnp.stack([jnp.mean(problem.shares @ data**2) for data in (problem.inputs, outputs)])
    least = jnp.min(jnp.where(squares > 0, squares, jnp.inf))
    return jnp.where(jnp.isfinite(least), jnp.sqrt(least), 1)


def final_setting(problem: Problem) -> Setting:
    smoothing = _LAST_SMOOTHING * data_scale(problem) * isinstance(problem.activation, ReLU)
    return Setting(problem.depth, problem.weight_decay, smoothing)


def attempt_from(problem: Problem, level: Level, number: Array, start: Setting) -> Attempt:
    end = final_setting(problem)
    stages = jnp.maximum(
        jnp.abs(jnp.log(end.depth / start.depth)) / math.log(_DEPTH_RATIO),
        jnp.abs(jnp.log(end.weight_decay / start.weight_decay)) / math.log(_DECAY_RATIO),
    )
    # A setting that underflows would ask for infinitely many.
    stages = jnp.fmin(jnp.ceil(stages), _MOST_STAGES)
    stages = jnp.maximum(stages, start.smoothing > end.smoothing)
    if level.steps and level.steps.adaptive:
        stages = jnp.maximum(stages, _ADAPTATIONS)
    return Attempt(number, start, stages.astype(jnp.int32), jnp.int32(0))


def setting_of(problem: Problem, attempt: Attempt) -> Setting:
    """Geometric steps from the attempt's start to the problem."""
    left = jnp.maximum(attempt.last - attempt.stage, 0) / jnp.maximum(attempt.last, 1)

    def between(start: Array, end: Array) -> Array:
        return end * jnp.where(end > 0, start / end, 1) ** left.astype(end.dtype)

    return jax.tree.map(between, attempt.start, final_setting(problem))


def lean_rescue(search: Search) -> Bool[Array, ""]:
    """Whether the next fresh start is to be a lean one."""
    fresh = search.agenda.fresh
    due = (fresh >= _RESCUES) & (fresh < _RESCUES + _LEAN_RESCUES)
    return due & search.best.collapsed & (needed_growth(search.problem) > 0)


def fresh_start(
    problem: Problem, level: Level, fresh: Array, zero: Array, key: Array, lean: ArrayLike = False
) -> tuple[Setting, Path]:
    """Start number `fresh` or, if `zero`, no weights at all at the problem's own setting."""
    recipe = jnp.where(lean, fresh - _RESCUES + 1, fresh % len(_RECIPES))
    depth, share, noise = jnp.asarray(_RECIPES, problem.dtype)[recipe]
    end = final_setting(problem)
    start = Setting(
        jnp.minimum(depth, end.depth),
        share * end.weight_decay,
        end.smoothing * _FIRST_SMOOTHING / _LAST_SMOOTHING,
    )
    start, gain = select(zero, end, start), (~zero).astype(problem.dtype)
    key = jax.random.fold_in(key, fresh)
    return start, constant_start(start.apply(problem), level, gain, noise, lean, key)


def passes_of(problem: Problem, model: Network, capacity: int) -> Passes:
    """A survey of the inputs on their way through a model, at the model's depth."""
    problem = replace(survey(problem), depth=jnp.asarray(model.depth, problem.dtype))
    weights = jax.tree.map(lambda array: array.astype(problem.dtype), weight_path(model))
    path = Path.from_weights(weights, problem.depth)
    if isinstance(model, FiniteLeakyResNet):
        return Passes(problem, Euler(), path)
    level = Level(RungeKutta4(), 2 * (path.mesh.capacity + capacity), 0)
    return Passes(problem, level.scheme, for_level(path, level, 2 * problem.depth))


def warm_start(problem: Problem, level: Level, model: Network) -> tuple[Setting, Path]:
    """A model's path, at the model's depth."""
    start = final_setting(problem)._replace(depth=jnp.asarray(model.depth, problem.dtype))
    if level.steps:
        passes = passes_of(problem, model, level.capacity)
        return start, relayered(passes, level.steps, start.depth)
    weights = jax.tree.map(lambda array: array.astype(problem.dtype), weight_path(model))
    path = for_level(Path.from_weights(weights, start.depth), level, start.depth)
    if isinstance(model, FiniteLeakyResNet):
        passes = passes_of(problem, model, level.capacity)
        waypoints = on_polygon(passes.path.mesh, passes.nodes, path.mesh.nodes[1:])
        path = following(passes.problem, level.scheme, path, waypoints)
    return start, path


def for_level(path: Path, level: Level, depth: Array) -> Path:
    """The same weights in the level's shapes. A finite network has them already."""
    if level.steps:
        return path
    wanted = jnp.maximum(depth * path.mesh.lengths / level.scheme.longest_step, 1)
    return path.onto(path.mesh.equidistribute(wanted, level.capacity), level.scheme.degree)


def next_move(search: Search) -> Int[Array, ""]:
    agenda, best, problem = search.agenda, search.best, search.problem
    cheap = search.work < jnp.minimum(agenda.cheap_work, search.budget / 2)
    rescue = (best.collapsed | ~jnp.isfinite(best.score)) & (agenda.fresh < _RESCUES)
    # A shallow network has no barrier between ranks, and descent alone drops a direction.
    prune = ~agenda.pruned & (best.rank > 0) & (problem.depth > 3) & ~search.exhausted
    prune &= (search.work < 2 * agenda.cheap_work) | best.wasteful
    zero = ~agenda.zeroed & ~best.collapsed & (best.score > problem.constant_cost() / 2)
    return choose(
        (agenda.lone, Move.SETTLE),
        (rescue | lean_rescue(search) | (cheap & (agenda.fresh < agenda.wanted)), Move.FRESH),
        (prune, Move.PRUNE),
        (zero, Move.ZERO),
        otherwise=Move.SETTLE,
    )
