"""Carry a path over to other steps, or between a continuous and a finite network.

The same weights would trace another path there, so they are corrected to keep the activations.
"""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from geodesics._discrete.moves import Motion, deepened
from geodesics._discrete.passes import Nodes, Passes, Path
from geodesics._discrete.schemes import Euler, Scheme, State
from geodesics._model.dynamics import features, on_polygon
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps
from solvekit import replace

_ADAPTATION_RATE = 0.7  # the weights answer new steps, so going the whole way overshoots
_NEARLY_RIGHT = 1.1  # new steps move the minimum, so those within this factor are kept


def following(problem: Problem, scheme: Scheme, path: Path, waypoints: Nodes) -> Path:
    """The path, with each interval corrected to end as near to its waypoint as it can."""
    mesh, activation, guesses = path.mesh, problem.activation, path.coefficients

    def cross(i: Array, A: State) -> tuple[State, Array]:
        h = problem.depth * mesh.lengths[i]
        acted_on = A if isinstance(scheme, Euler) else (A + waypoints[i]) / 2
        inputs = features(acted_on, activation, problem.bias)

        def correct(_: int, U: Array) -> Array:
            miss = waypoints[i] - scheme.forward(A, U, h, activation)[0]
            return U.at[0].add(problem.ridge_fit(inputs, miss / h))

        U = lax.fori_loop(0, scheme.order, correct, guesses[i])
        return scheme.forward(A, U, h, activation)[0], U

    return Path.from_coefficients(mesh, mesh.scan(cross, problem.initial_state())[1])


def is_misplaced(passes: Passes, steps: Steps) -> Bool[Array, ""]:
    """Whether adaptive layers are far from where their rule would put them."""
    if not steps.adaptive:
        return jnp.bool(False)
    mesh = passes.path.mesh
    wanted = steps.along(passes.problem, mesh, passes.nodes, _ADAPTATION_RATE)
    return ~(jnp.max(jnp.abs(jnp.log(wanted.lengths / mesh.lengths))) < math.log(_NEARLY_RIGHT))


def relayered(passes: Passes, steps: Steps, depth: Array) -> Path:
    """Layers for the given depth that follow the path of any kind of `passes`."""
    old, nodes, finite = passes.problem, passes.nodes, isinstance(passes.scheme, Euler)
    motion = Motion.of(old, passes.path, nodes[:-1] if finite else (nodes[:-1] + nodes[1:]) / 2)
    path, problem = deepened(passes.path, motion, old.depth, depth), replace(old, depth=depth)
    same_layers = finite and path.mesh.capacity == steps.layers
    mesh = steps.along(problem, path.mesh, nodes, _ADAPTATION_RATE if same_layers else 1)
    waypoints = on_polygon(path.mesh, nodes, mesh.nodes[1:])
    return following(problem, Euler(), path.onto(mesh, 0), waypoints)
