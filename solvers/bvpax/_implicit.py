"""Derivatives of a solution by the implicit function theorem, never through the search."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from bvpax import _refine as refine
from bvpax._adapt import adapt
from bvpax._collocation import Collocation
from bvpax._equations import Equations
from bvpax._errors import generic_direction
from bvpax._jumps import a_jump_moves
from bvpax._method import Accuracy, Method
from bvpax._piecewise import Values
from bvpax._result import RESULTS
from bvpax._state import Found, Task
from bvpax._system import System
from solvekit import frozen, precisely, replace, select


def _collocation_like(method: Method) -> Collocation:
    return Collocation(len(method.points) - 1)


def _run(task: Task, refusal: RESULTS, continued: Array) -> Found:
    """The solution at Gauss points, whatever the method."""
    found, points = adapt(task, refusal, continued), _collocation_like(task.method).points
    if found.curve.points == points:
        return found
    return found._replace(curve=found.curve.onto(found.curve.mesh, points))


@eqx.filter_custom_jvp
def search(task: Task, refusal: RESULTS, continued: Array) -> Found:
    """`adapt`, with derivatives with respect to the system."""
    return _run(task, refusal, continued)


@search.def_jvp
@precisely
def _search_jvp(primals: tuple, tangents: tuple) -> tuple[Found, Found]:
    (task, refusal, continued), system, tangent = primals, primals[0].system, tangents[0].system
    task = frozen(task)
    direction = generic_direction(task.system, tangent, task.guess)
    if isinstance(task.method, Collocation):
        found = _run(replace(task, direction=direction), refusal, continued)
    else:
        found = _with_collocation(task, direction, _run(task, refusal, continued))
    task = replace(task, direction=direction)
    return eqx.filter_jvp(lambda system: _attached(system, task, found), (system,), (tangent,))


def _with_collocation(task: Task, direction: System, found: Found) -> Found:
    """Another method's solution, taken over by collocation, whose equations can be transposed."""
    mesh = found.curve.mesh
    coarser = refine.remeshed(mesh, jnp.full_like(mesh.lengths, 0.5), False, task.system)
    guess, method = found.curve.onto(coarser), _collocation_like(task.method)
    again = Task(task.system, method, guess, task.tol, direction)
    refined = adapt(again, found.result, jnp.bool(False))
    return select(refined.differentiable, refined, found._replace(differentiable=jnp.bool(False)))


def _attached(system: System, task: Task, found: Found) -> Found:
    """`found`, as a function of the system."""
    mesh, values = found.curve.mesh, found.curve.values
    accuracy = Accuracy(task.tol, task.floor(values))
    equations = Equations(task.system, _collocation_like(task.method), mesh, accuracy)
    jacobian = equations.linearise(values)[1]

    def residual(system: System, values: Values = values) -> Values:
        return replace(equations, system=system).residual(values, chunk=mesh.capacity)

    assert task.direction is not None
    derivative = -jacobian.solve(eqx.filter_jvp(residual, (task.system,), (task.direction,))[1])
    missed = a_jump_moves(*frozen((task.system, found.curve, task.direction, derivative, task.tol)))
    exists = found.differentiable & ~missed

    def solve(_: Callable, residual: Values) -> Values:
        return jnp.where(exists, jacobian.solve(residual), jnp.nan)

    def solve_transposed(_: Callable, change: Values) -> Values:
        # A failed member of a batch that the loss leaves out does not spoil shared arguments.
        unknown = jnp.where(jnp.all(change == 0), jnp.zeros_like(change), jnp.nan)
        return jnp.where(exists, jacobian.solve_transposed(change), unknown)

    # So that NaN also reaches an argument that enters f only through a comparison.
    nothing = sum(jnp.sum(0 * x) for x in jax.tree.leaves(system) if eqx.is_inexact_array(x))
    nothing = jnp.real(nothing).astype(values.dtype)
    values = lax.custom_root(
        lambda values: residual(system, values) + nothing,
        values,
        lambda _, values: values,
        lambda matvec, residual: lax.custom_linear_solve(matvec, residual, solve, solve_transposed),
    )
    return found._replace(curve=replace(found.curve, values=values))
