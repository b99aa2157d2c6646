"""The one derivative rule, which wraps the whole search and never looks inside it."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from geodesics._control import is_traced, replace
from geodesics._geodesic import Geodesic
from geodesics._problem import Problem


def with_sensitivities(
    problem: Problem, search: Callable[..., Geodesic], *arguments: Any
) -> Geodesic:
    """`search(problem, *arguments)`, with the derivatives of the optimal J.

    Those of every other result are NaN, where zero would be silently wrong.
    """
    arrays, rest = eqx.partition((problem, arguments), eqx.is_inexact_array)
    # The search sees concrete values wherever the caller's are, since they set its shapes.
    frozen = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, arrays)
    fixed, arguments = eqx.combine(frozen, rest)
    return replace(_attach(problem, search(fixed, *arguments)), problem=problem)


@eqx.filter_custom_jvp
def _attach(problem: Problem, geodesic: Geodesic) -> Geodesic:
    return geodesic


@_attach.def_jvp
def _attach_jvp(primals: tuple, tangents: tuple) -> tuple[Geodesic, Geodesic]:
    problem, geodesic = primals
    _, change = eqx.filter_jvp(lambda p: _envelope(p, geodesic), (problem,), (tangents[0],))

    def unknown(leaf: Array) -> Array | None:
        return jnp.full_like(leaf, jnp.nan) * change if eqx.is_inexact_array(leaf) else None

    if jax.tree.leaves(tangents[0].activation):
        change *= jnp.nan
    return geodesic, replace(jax.tree.map(unknown, geodesic), objective=change)


def _envelope(problem: Problem, geodesic: Geodesic) -> Array:
    """A function of the problem with the same first derivatives as the optimal J."""
    fixed, final = geodesic.problem, geodesic.trajectory.final
    at_fixed_depth = replace(problem, depth=fixed.depth)
    return (
        at_fixed_depth.objective(final, geodesic.weights.squared_norm())
        - fixed.weight_decay * jnp.sum(geodesic.B(0.0).T * problem.initial_state())
        - fixed.weight_decay * geodesic.hamiltonian / fixed.depth * problem.depth
    )
