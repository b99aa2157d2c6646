"""Estimate what a mesh misses by halving it, and ask for intervals where it misses most."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from geodesics._discrete.passes import Passes, Path, Variables
from geodesics._discrete.schemes import Scheme
from geodesics._model.chunks import averaged
from geodesics._model.problem import Problem
from solvekit import Mesh

_MOST_COARSENING = 0.75
_MOST_REFINEMENT = 3.0


class MeshErrors(NamedTuple):
    """Both errors are local to their interval, and relative."""

    weights: Float[Array, " capacity"]  # the part of B σ(A)ᵀ that the polynomials cannot hold
    states: Float[Array, " capacity"]  # one step against two halves


def estimate_errors(problem: Problem, path: Path, halved: Passes) -> tuple[Array, MeshErrors]:
    """J on the bisection of `path`, and the path's errors. `halved` may be of a survey."""
    scheme, mesh = halved.scheme, path.mesh
    coefficients, steps = path.coefficients, problem.depth * mesh.lengths

    def on_chunk(chunk: Problem) -> tuple[Array, Variables]:
        # The bisection's own B_1 differs by the error in A_1 over λ, which would swamp the rest.
        momentum = chunk.final_momentum(Passes(chunk, scheme, path).final)
        passes = halved.over(chunk)
        return passes.objective, passes.backward(momentum)[1]

    def step_error(i: Array) -> Array:
        start, end = halved.state(2 * i), halved.state(2 * i + 2)
        whole, _ = scheme.forward(start, coefficients[i], steps[i], problem.activation)
        size = jnp.linalg.norm(start) + jnp.linalg.norm(end)
        return jnp.linalg.norm(whole - end) / (size + jnp.finfo(size.dtype).tiny)

    objective, pull = averaged(on_chunk, problem)
    held = Path(halved.path.mesh, pull).merged().bisected()
    missed = jnp.linalg.norm((pull - held.variables).reshape(mesh.capacity, -1), axis=1)
    return objective, MeshErrors(missed / path.size(problem.depth), mesh.map(step_error))


def demand(
    errors: MeshErrors,
    mesh: Mesh,
    scheme: Scheme,
    depth: Array,
    weights_tol: Array,
    states_tol: Array,
) -> Float[Array, " capacity"]:
    """How many intervals each one should become, for the errors to add up to the tolerances."""
    count = mesh.count.astype(depth.dtype)
    for_weights = (errors.weights * count**0.5 / weights_tol) ** (1 / (scheme.degree + 1.5))
    for_states = (errors.states * count / states_tol) ** (1 / (scheme.order + 1))
    wanted = jnp.nan_to_num(jnp.maximum(for_weights, for_states), nan=_MOST_REFINEMENT)
    wanted = jnp.clip(wanted, _MOST_COARSENING, _MOST_REFINEMENT)
    return jnp.maximum(wanted, depth * mesh.lengths / scheme.longest_step) * mesh.active
