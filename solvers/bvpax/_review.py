"""Judge a mesh on which Newton's method has ended."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bvpax._conditioning import conditioning
from bvpax._equations import Equations, Jacobian
from bvpax._errors import Errors, derivative_errors, value_errors
from bvpax._piecewise import CHUNK, Values
from bvpax._refine import Demand
from bvpax._result import RESULTS
from bvpax._state import State, Task
from bvpax._system import Scalar, time_at
from solvekit import first, select


class Review(NamedTuple):
    errors: Errors  # of the values and any derivative together
    error: Scalar  # of the values alone
    derivative: Values | None
    amplification: Float[Array, " 2"]
    stiffness: Demand  # the splitting that the fast modes need, whatever the error
    unresolved: Demand  # local errors of the probe of the conditioning
    plausible: Bool[Array, ""]  # whether the iterate is a fair start on another mesh
    unsplittable: Bool[Array, ""]  # whether the worst interval is too short to split
    noisy: Bool[Array, ""]  # whether the problem is far too ill-conditioned on this mesh
    verified: Bool[Array, ""]
    hopeless: Bool[Array, ""]
    diagnosis: RESULTS  # if this mesh is the last, and is not verified
    hardest_at: Scalar


def _undefined(equations: Equations, values: Values) -> Bool[Array, " capacity"]:
    """The intervals inside which the field is not finite."""
    points = jnp.array(equations.method.points[1:-1], values.dtype)
    slopes = equations.mesh.map(
        lambda i: jax.vmap(equations.field(i))(points, values[i, 1:-1]), CHUNK
    )
    return ~jnp.isfinite(slopes).all(axis=(1, 2))


def _stiffness(equations: Equations, residual: Values, jacobian: Jacobian) -> Demand:
    if equations.method.largest_growth is None:
        return jnp.zeros_like(jacobian.growth)
    parts = jnp.log(jnp.maximum(jacobian.growth, 1)) / math.log(equations.method.largest_growth)
    crossed = jnp.isfinite(parts) & jnp.isfinite(residual[:, 1:]).all(axis=(1, 2))
    return jnp.where(crossed, parts, 4)


def review(task: Task, state: State, residual: Values, jacobian: Jacobian) -> Review:
    """The residual and its Jacobian are those from before Newton's last step."""
    equations, tol, earlier = state.equations(task), state.tolerance(task), state.earlier
    mesh, values, converged = state.curve.mesh, state.curve.values, state.newton.converged
    condition = conditioning(equations, jacobian, values, state.homotopy.rates, tol)
    noise, excess, amplification, unresolved, singular = condition
    errors, plausible = value_errors(equations, jacobian, values, earlier.values, noise, tol)
    error, derivative = errors.total, None
    if task.direction is not None and earlier.derivative is not None:
        more, derivative = derivative_errors(
            equations, jacobian, values, task.direction, earlier.derivative, tol
        )
        # A derivative that is not finite must not keep the values from being verified.
        more = select(jnp.isfinite(more.total), more, errors._replace(total=more.total))
        errors = jax.tree.map(jnp.maximum, errors, more)

    undefined, stiffness = _undefined(equations, values), _stiffness(equations, residual, jacobian)
    unstarted = (undefined.any() | ~jnp.isfinite(residual[0, 0]).all()) & (state.found.meshes == 0)
    worst = jnp.argmax(jnp.where(undefined.any(), undefined, errors.local))
    shortest = mesh.lengths[worst] < 4 * task.system.resolution(mesh)[worst]
    unsplittable = converged & shortest & (errors.local[worst] > 1)

    # The conditioning of an iterate that has run away says nothing of the problem's.
    near = jnp.all(jnp.abs(residual) <= 0.01 * jacobian.magnitude.max(axis=0))
    noisy = (excess > 1) & jnp.all(stiffness <= 1)
    noisy &= converged | near | (state.newton.iterations == 1)
    checked = converged & earlier.is_coarser
    believable = condition.agrees_with(earlier.amplification, task.method) & (excess <= 1)
    stalled_at_goal = ~converged & near & state.at_goal & (errors.local[worst] <= 1)
    return Review(
        errors=errors,
        error=jnp.where(checked, error * tol, jnp.inf),
        derivative=derivative,
        amplification=amplification,
        stiffness=stiffness,
        unresolved=(converged & state.at_goal) * unresolved,
        plausible=converged & plausible,
        unsplittable=unsplittable,
        noisy=noisy & singular & (excess > 10) & plausible & (converged | near),
        verified=checked & believable & (error <= 1),
        hopeless=unstarted | (noisy & (checked | stalled_at_goal)),
        diagnosis=first(
            (unstarted, RESULTS.non_finite),
            (noisy & singular, RESULTS.singular),
            (noisy | unsplittable, RESULTS.precision),
            (converged | jnp.any(stiffness > 1), RESULTS.node_limit),
            otherwise=RESULTS.no_convergence,
        ),
        hardest_at=time_at(task.system.frame, mesh.nodes[worst] + mesh.lengths[worst] / 2),
    )
