"""The one derivative rule, which wraps the whole search and never looks inside it.

J has its sensitivities, which hold for an approximate path too if its momenta are resolved. The
weights move so as to stay stationary, by the implicit function theorem, and A, B and H follow them.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array

from geodesics._discrete.hessian import hessian, passes_along, path_of
from geodesics._discrete.passes import Path, Variables
from geodesics._discrete.preconditioner import kronecker_preconditioner
from geodesics._model.chunks import subsample
from geodesics._model.problem import Problem
from geodesics._result.certificate import Trajectory
from geodesics._result.geodesic import Geodesic
from geodesics._result.layer_certificate import layer_imbalance, layer_moments
from solvekit import frozen, precisely, replace

_MOST_PRODUCTS = 10_000


def with_derivatives(
    problem: Problem, search: Callable[..., Geodesic], *arguments: Any
) -> Geodesic:
    """`search(problem, *arguments)`, as a differentiable function of the problem."""
    return replace(_attach(problem, search(*frozen((problem, *arguments)))), problem=problem)


@eqx.filter_custom_jvp
def _attach(problem: Problem, geodesic: Geodesic) -> Geodesic:
    return geodesic


@_attach.def_jvp
@precisely
def _attach_jvp(primals: tuple, tangents: tuple) -> tuple[Geodesic, Geodesic]:
    problem = primals[0]
    geodesic = _attach(*primals)  # attached again, for second derivatives
    moves_activation = bool(jax.tree.leaves(tangents[0].activation))

    def nearby(moved: Problem) -> Geodesic:
        objective = _envelope(moved, replace(geodesic, problem=problem), moves_activation)
        return replace(_stationary(moved, geodesic), objective=objective)

    return geodesic, eqx.filter_jvp(nearby, (problem,), (tangents[0],))[1]


def _envelope(problem: Problem, geodesic: Geodesic, moves_activation: bool) -> Array:
    """A function of the problem with the same first derivatives as the optimal J."""
    fixed, (_, momenta, final, _) = geodesic.problem, geodesic.trajectory
    first = geodesic.certificate.if_resolved(geodesic.B(0.0).T)
    last = momenta[geodesic.weights.mesh.count - 1]
    # The momenta are those of the shifted targets, and so must the cost's own slopes be.
    targets = problem.targets + lax.stop_gradient(fixed.target_shift(final, last))
    at_fixed_depth = replace(problem, depth=fixed.depth, targets=targets)
    value = (
        at_fixed_depth.objective(final, geodesic.weights.squared_norm())
        - fixed.weight_decay * jnp.sum(first * problem.initial_state()[:, : fixed.samples])
        - fixed.weight_decay * geodesic.hamiltonian / fixed.depth * problem.depth
    )
    if moves_activation:
        moved = replace(fixed, activation=problem.activation)
        path = path_of(geodesic.weights, fixed.depth, geodesic.finite)
        passes = passes_along(moved, geodesic.certificate.smoothing, path, True)
        value -= fixed.weight_decay * jnp.sum(geodesic.certificate.if_resolved(last) * passes.final)
    return value


def _stationary(problem: Problem, geodesic: Geodesic) -> Geodesic:
    """The geodesic on its own mesh, as a function of the problem."""
    fixed = frozen(geodesic)
    start = path_of(fixed.weights, fixed.problem.depth, fixed.finite)
    mesh, smoothing = start.mesh, fixed.certificate.smoothing

    def gradient(variables: Variables) -> Variables:
        return passes_along(problem, smoothing, Path(mesh, variables), True).gradient()

    def solve(_: Callable, right: Variables, transposed: bool = False) -> Variables:
        # In reverse mode, a result that the loss does not use must not spoil the gradient.
        unused = transposed & jnp.all(right == 0)
        return jnp.where(unused, 0, _inverse_hessian(fixed, start, right))

    def tangent_solve(matvec: Callable, right: Variables) -> Variables:
        return lax.custom_linear_solve(matvec, right, solve, lambda _, b: solve(_, b, True))

    path = Path(mesh, lax.custom_root(gradient, start.variables, lambda _, x: x, tangent_solve))
    passes = passes_along(problem, smoothing, path, True)
    final_momentum = problem.final_momentum(passes.final)
    left, _ = passes.backward(final_momentum)
    right = passes.at_right_ends(left, final_momentum)
    terms = fixed.weights.coefficients.shape[1]
    weights = replace(
        fixed.weights, coefficients=path.weights(problem.depth).coefficients[:, :terms]
    )
    rounded = None if fixed.trajectory.rounded is None else passes.states
    trajectory = Trajectory(passes.states, right, passes.final, rounded)
    if fixed.finite:
        moments = layer_moments(trajectory, passes.problem.activation, problem.bias)
        hamiltonian = layer_imbalance(problem, weights, moments).hamiltonian
    else:
        hamiltonian = passes.problem.hamiltonian(passes.states[0].T, left[0].T)
    return replace(fixed, weights=weights, trajectory=trajectory, unchecked_hamiltonian=hamiltonian)


def _inverse_hessian(geodesic: Geodesic, path: Path, right: Variables) -> Variables:
    """By conjugate gradients; NaN unless the path is certified and they converge."""
    problem, smoothing = geodesic.problem, geodesic.certificate.smoothing
    product, eps = hessian(problem, smoothing, path), float(jnp.finfo(problem.dtype).eps)
    passes = passes_along(subsample(problem), smoothing, path, False)
    preconditioner = kronecker_preconditioner(passes, jax.random.key(0))
    size = jnp.maximum(jnp.max(jnp.abs(right)), jnp.finfo(problem.dtype).tiny)
    unit = jnp.where(geodesic.certified, right / size, 0)
    x, _ = cg(product, unit, tol=eps**0.65, maxiter=_MOST_PRODUCTS, M=lambda r: preconditioner(r))
    converged = jnp.linalg.norm(product(x) - unit) <= eps**0.4 * jnp.linalg.norm(unit)
    return jnp.where(geodesic.certified & converged, size * x, jnp.nan)
