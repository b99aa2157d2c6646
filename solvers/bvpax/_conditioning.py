"""How much a problem magnifies small changes, and whether the mesh is fine enough to tell."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from bvpax._chain import Rows
from bvpax._equations import Equations, Jacobian
from bvpax._errors import generic, least_magnitude, local_errors, peak, unavoidable
from bvpax._method import Method
from bvpax._piecewise import Values
from bvpax._system import Scalar, Vector
from solvekit import replace

_PROBES = 2  # one random perturbation can miss the sensitive direction by luck
# An amplification that changes by more than these on halving is a far larger one, dimly seen.
_SETTLED = (5.0, 1.5)
_MASKING = 30.0


class Conditioning(NamedTuple):
    noise: Rows  # the effect of rounding
    excess: Scalar  # the most by which that exceeds what can be put up with
    amplification: Float[Array, " 2"]  # of a change in the conditions, and of a smooth force
    unresolved: Float[Array, " capacity"]  # local errors of their responses, as multiples
    singular: Bool[Array, ""]  # whether any excess is the problem's fault, and not the tolerance's

    def agrees_with(self, amplification: Float[Array, " 2"], method: Method) -> Bool[Array, ""]:
        """Whether it can be believed, given the amplification before the mesh was halved."""
        growth = jnp.maximum(self.amplification, 1) / jnp.maximum(amplification, 1)
        steady = jnp.all(growth <= jnp.array(_SETTLED, growth.dtype))
        if method.largest_growth is None:  # others feel the force as kicks, which shrink on halving
            steady &= growth[1] >= 1 / _SETTLED[1]
        return steady & jnp.all(self.unresolved <= 1)


def _smooth_probes(equations: Equations, jacobian: Jacobian, force: Array, shift: Vector) -> Array:
    """Two right-hand sides that mean the same on every mesh: in the conditions, and the force."""
    system, mesh, nothing = equations.system, equations.mesh, jnp.zeros_like(jacobian.magnitude)
    points = jnp.array(jacobian.points[1:], force.dtype)
    shapes = system.force_shapes(mesh.nodes[:-1, None] + mesh.lengths[:, None] * points)
    pushed = system.span * mesh.lengths[:, None, None] * (shapes @ force)
    return jnp.stack([nothing.at[0, 0].set(shift), nothing.at[:, 1:].set(pushed)])


def conditioning(
    equations: Equations, jacobian: Jacobian, values: Values, rates: Vector, tol: Scalar
) -> Conditioning:
    """Solve the linearised problem for a few generic perturbations.

    Collocation carries an unresolved fast mode along undamped, so a mesh that suits the solution
    can make a hopeless problem look benign. It must therefore resolve these responses too.
    """
    system, eps = equations.system, jnp.finfo(tol.dtype).eps
    sizes = equations.accuracy.floor + peak(values).max(axis=0)
    signs = generic((_PROBES, *values.shape), values.dtype)
    # In proportion to each equation's terms, or a stiff one would hardly feel it.
    force = sizes * signs[:, 0, 1] * (1 / jnp.abs(system.span) + rates)
    rounding = signs * jacobian.magnitude
    probes = _smooth_probes(equations, jacobian, force, rounding[0, 0, 0])
    responses = jax.vmap(jacobian.solve)(jnp.concatenate([probes, rounding]))
    peaks = jnp.nan_to_num(peak(responses), nan=jnp.inf, posinf=jnp.inf)
    noise = eps / 2 * jnp.max(peaks[2:], axis=0)
    amplification = jnp.max(peaks[:2] / sizes, axis=(1, 2))

    def defect(force: Array, values: Values) -> Values:
        return replace(equations, system=replace(system, force=force)).defect(values)

    def errors(force: Array, response: Values) -> Float[Array, " capacity"]:
        missed = jax.jvp(defect, (jnp.zeros_like(force), values), (force, response))[1]
        allowed = eps ** (1 / 3) * peak(response).max(axis=0) + eps ** (3 / 4) * sizes + 10 * noise
        return jnp.nan_to_num(jnp.max(local_errors(jacobian, missed) / allowed, axis=1), posinf=0)

    unresolved = jnp.zeros_like(equations.mesh.lengths)
    if equations.method.largest_growth is None:  # any other method follows every mode
        at_ends, inside = jax.vmap(errors)(jnp.stack([0 * force, force]), responses[:2])
        # A large response can mask a layer at an end. At a singular end, conditions cannot change.
        masked = (amplification[1] > _MASKING) & ~system.singular_ends(
            *equations.ends(values)
        ).any()
        unresolved = jnp.maximum(inside, masked * at_ends)

    # So near to 1/eps an amplification cannot be measured, however loose the tolerance.
    tol = jnp.minimum(tol, 100 * eps**0.5)
    bearable = tol * (jnp.max(equations.accuracy.floor) + least_magnitude(equations, values))
    excess = jnp.max(noise / jnp.maximum(bearable, unavoidable(values, tol)))
    singular = excess * tol > jnp.maximum(3 * eps**0.5, 1e5 * eps)
    return Conditioning(noise, excess, amplification, unresolved, singular)
