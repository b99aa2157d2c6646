"""Estimate what a mesh misses by halving it, and ask for intervals where it misses most."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from bvpax import Mesh
from geodesics._direct.discrete import Passes, Path
from geodesics._direct.schemes import Scheme, State

_MOST_COARSENING = 0.75
_MOST_REFINEMENT = 3.0


class MeshErrors(NamedTuple):
    """Both errors are local to their interval, and relative."""

    weights: Float[Array, " capacity"]  # the part of B σ(A)ᵀ that the polynomials cannot hold
    states: Float[Array, " capacity"]  # one step against two halves


def estimate_errors(path: Path, passes: Passes, final_momentum: State) -> MeshErrors:
    """The errors of `path`, given the passes along its bisection.

    B starts from the path's own B_1. The bisection's differs by the error in A_1 over λ, which
    would swamp the local errors.
    """
    problem, scheme, mesh, halved = passes.problem, passes.scheme, path.mesh, passes.path.mesh
    pull = Path(halved, passes.backward(final_momentum)[1])
    held = pull.onto(mesh, path.degree).bisected()
    missed = (pull.variables - held.variables).reshape(mesh.capacity, -1)
    coefficients, steps = path.coefficients, problem.depth * mesh.lengths

    def step_error(i: Array) -> Array:
        start, end = passes.state(2 * i), passes.state(2 * i + 2)
        whole, _ = scheme.forward(start, coefficients[i], steps[i], problem.activation)
        size = jnp.linalg.norm(start) + jnp.linalg.norm(end)
        return jnp.linalg.norm(whole - end) / (size + jnp.finfo(size.dtype).tiny)

    weights = jnp.linalg.norm(missed, axis=1) / path.size(problem.depth)
    return MeshErrors(weights, mesh.map(step_error))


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
