"""What a mesh misses of a solution and of its derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bvpax._chain import Rows
from bvpax._equations import Equations, Jacobian
from bvpax._piecewise import Piecewise, Values, end_weights
from bvpax._system import Scalar, System, Vector
from solvekit import replace


class Errors(NamedTuple):
    """Each error is a multiple of what the tolerance allows."""

    local: Float[Array, " capacity"]  # what each interval adds
    total: Scalar  # only meaningful on the halves of the mesh before


def floor_for(values: Values, reference: Scalar, tol: Scalar) -> Vector:
    """For each component, the size below which its error counts as absolute.

    That is 1, unless the component stays smaller; but it is never so small beside the others, or
    the guess's `reference` size, that only rounding would be left.
    """
    sizes, eps = jnp.max(jnp.abs(values), axis=(0, 1)), jnp.finfo(tol.dtype).eps
    largest = jnp.maximum(jnp.max(sizes), reference)
    unit = jnp.where(largest > 0, jnp.minimum(largest, 1), 1)
    least = unit * jnp.clip(1e3 * eps / tol, eps**0.5, 1)
    return jnp.where(sizes > 0, jnp.clip(sizes, least, 1), unit)


def peak(values: Values) -> Rows:
    return jnp.max(jnp.abs(values), axis=-2)


def least_magnitude(equations: Equations, values: Values) -> Rows:
    """The least |y| on each interval, which is zero where the sign changes."""
    end = end_weights(equations.method.points).astype(values.dtype) @ values
    low, high = jnp.minimum(values.min(axis=1), end), jnp.maximum(values.max(axis=1), end)
    return jnp.maximum(jnp.maximum(low, -high), 0)


def unavoidable(values: Values, tol: Scalar) -> Vector:
    """Near its zeros, a huge component cannot be known better than to a share of its size."""
    share = jnp.maximum(100 * jnp.finfo(tol.dtype).eps, 1e-3 * tol)
    return jnp.minimum(share, tol) * jnp.max(jnp.abs(values), axis=(0, 1))


def generic(shape: tuple[int, ...], dtype: jnp.dtype, seed: int = 0) -> Array:
    """Fixed numbers of order one, with no pattern that a problem could share."""
    draws = np.random.default_rng(seed).uniform(-1, 1, shape)
    return jnp.asarray(draws + np.sign(draws) / 2, dtype)


def local_errors(jacobian: Jacobian, defect: Values) -> Rows:
    local = peak(jacobian.solve_inside(defect[:, 1:]))
    # No mesh removes rounding, however much the problem magnifies it.
    return jnp.where(local < 30 * jnp.finfo(local.dtype).eps * jacobian.scale, 0, local)


def _errors(
    jacobian: Jacobian, defect: Values, change: Values, allowed: Rows
) -> tuple[Errors, Rows]:
    """The errors, and the local ones in the components' own units."""
    absolute = local_errors(jacobian, defect)
    local = jnp.max(absolute / allowed, axis=1)
    total = jnp.max(peak(jnp.abs(change) + jnp.abs(jacobian.solve(defect))) / allowed)
    # Halving makes this term negligible, except at a kink, where the other two have no margin.
    total += 8 * jnp.max(local)
    return Errors(
        *(jnp.nan_to_num(e, nan=jnp.inf, posinf=jnp.inf) for e in (local, total))
    ), absolute


def value_errors(
    equations: Equations,
    jacobian: Jacobian,
    values: Values,
    earlier: Values,
    noise: Rows,
    tol: Scalar,
) -> tuple[Errors, Bool[Array, ""]]:
    """The errors, and whether the iterate is even roughly a solution.

    The change since the mesh was halved is about the error before, and so overstates the error
    now. The defect adds what both meshes would miss alike.
    """
    allowed = tol * (equations.accuracy.floor + least_magnitude(equations, values))
    excusable = jnp.maximum(unavoidable(values, tol), tol * jnp.max(equations.accuracy.floor))
    allowed = jnp.maximum(allowed, jnp.minimum(10 * noise, excusable))
    errors, local = _errors(jacobian, equations.defect(values), values - earlier, allowed)
    return errors, jnp.all(local < 0.05 * jacobian.scale.max(axis=0))


def generic_direction(system: System, tangent: System, guess: Piecewise) -> System:
    """A relative change of order one in everything that has a `tangent`."""
    leaves, structure = jax.tree.flatten(tangent, is_leaf=lambda leaf: leaf is None)
    changes = [
        None
        if given is None
        else generic(jnp.shape(leaf), leaf.dtype, seed) * jnp.where(leaf == 0, 1, leaf)
        for seed, (leaf, given) in enumerate(
            zip(structure.flatten_up_to(system), leaves, strict=True)
        )
    ]
    direction = jax.tree.unflatten(structure, changes)
    if direction.ends is None:
        return direction
    # An end with a singular term cannot move.
    movable = ~system.singular_ends(*jax.vmap(guess)(jnp.array([0, 1], system.ends.dtype)))
    return replace(direction, ends=movable * system.span * generic((2,), system.ends.dtype))


def derivative_errors(
    equations: Equations,
    jacobian: Jacobian,
    values: Values,
    direction: System,
    earlier: Values,
    tol: Scalar,
) -> tuple[Errors, Values]:
    """The errors of the solution's derivative along `direction`, and that derivative.

    It can have layers that the solution lacks, and it is less smooth at a kink.
    """

    def along(quantity: Callable[[Equations, Values], Values], change: Values) -> Values:
        def function(system: System, values: Values) -> Values:
            return quantity(replace(equations, system=system), values)

        return eqx.filter_jvp(function, (equations.system, values), (direction, change))[1]

    derivative = -jacobian.solve(along(Equations.residual, jnp.zeros_like(values)))
    # At a kink it converges so slowly that the change on halving leaves no margin.
    tol = jnp.maximum(tol / 10, jnp.finfo(tol.dtype).eps ** 0.5)
    allowed = tol * (peak(derivative) + jacobian.scale.max(axis=0))
    errors, _ = _errors(
        jacobian, along(Equations.defect, derivative), derivative - earlier, allowed
    )
    return errors, derivative
