"""Estimate what a mesh misses by halving it, and ask for intervals where it misses most."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from geodesics._discrete.passes import Passes, Path, Variables
from geodesics._discrete.schemes import Scheme
from geodesics._model.chunks import averaged
from geodesics._model.problem import Problem
from solvekit import Mesh, select, xp

_MOST_COARSENING = 0.75
_MOST_REFINEMENT = 3.0


class MeshErrors(NamedTuple):
    """Both errors are local to their interval, and relative."""

    weights: Float[Array, " capacity"]  # the part of B σ(A)ᵀ that the polynomials cannot hold
    states: Float[Array, " capacity"]  # one step against two halves


def estimate_errors(
    problem: Problem, path: Path, halved: Passes
) -> tuple[Array, Array, MeshErrors]:
    """J on the path and on its bisection, and the path's errors. `halved` may be of a subsample."""
    scheme, mesh = halved.scheme, path.mesh
    coefficients, steps = path.coefficients, problem.depth * mesh.lengths

    def on_chunk(chunk: Problem) -> tuple[Array, Array, Variables]:
        whole, halves = Passes(chunk, scheme, path), halved.over(chunk)
        # The bisection's own B_1 differs by the error in A_1 over λ, which would swamp the rest.
        _, pull = halves.backward(chunk.final_momentum(whole.final))
        return whole.objective, halves.objective, pull

    def step_error(i: Array) -> Array:
        start, end = halved.state(2 * i), halved.state(2 * i + 2)
        whole, _ = scheme.forward(start, coefficients[i], steps[i], problem.activation)
        size = jnp.linalg.norm(start) + jnp.linalg.norm(end)
        return jnp.linalg.norm(whole - end) / (size + jnp.finfo(size.dtype).tiny)

    objective, refined, pull = averaged(on_chunk, problem)
    held = Path(halved.path.mesh, pull).merged().bisected()
    missed = jnp.linalg.norm((pull - held.variables).reshape(mesh.capacity, -1), axis=1)
    return objective, refined, MeshErrors(missed / path.size(problem.depth), mesh.map(step_error))


class Remeshing(NamedTuple):
    """What is asked of a new mesh."""

    weights_tol: Any  # for the norm of the intervals' errors
    states_tol: Any  # for their sum
    growth: Any  # the least factor on the number of intervals
    slack: Any  # the old mesh stays unless some interval asks to become at least so many
    relocate: Any  # whether adaptive layers are to move


def remeshed(mesh: Mesh, errors: MeshErrors, scheme: Scheme, depth: Any, asked: Remeshing) -> Mesh:
    """With the intervals that the errors need, for them to add up to the tolerances."""
    count = mesh.count.astype(depth.dtype)
    for_weights = (errors.weights * count**0.5 / asked.weights_tol) ** (1 / (scheme.degree + 1.5))
    for_states = (errors.states * count / asked.states_tol) ** (1 / (scheme.order + 1))
    wanted = xp.nan_to_num(xp.maximum(for_weights, for_states), nan=_MOST_REFINEMENT)
    wanted = xp.clip(wanted, _MOST_COARSENING, _MOST_REFINEMENT)
    wanted = xp.maximum(wanted, depth * mesh.lengths / scheme.longest_step) * mesh.active
    wanted *= xp.maximum(asked.growth * count / xp.sum(wanted), 1)
    return select(xp.max(wanted) < asked.slack, mesh, mesh.equidistribute(wanted, mesh.capacity))
