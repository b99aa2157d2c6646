"""Damped Newton iteration on one mesh.

A step is judged by the size of the correction that the same Jacobian would make after it
(Deuflhard's natural monotonicity test), which no scaling of the equations can change.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from bvpax._equations import Equations, Jacobian
from bvpax._piecewise import Values
from bvpax._system import Scalar
from solvekit import first

_MOST_ITERATIONS = 60
_LEAST_DAMPING = 1e-10
_CAUTION = 0.5  # the longest cautious step, relative to the solution
_CRAWL, _LONGEST_CRAWL = 0.01, 8  # so many steps in a row, each this short, lead nowhere


class Newton(NamedTuple):
    damping: Scalar
    iterations: Int[Array, ""]
    crawled: Int[Array, ""]
    converged: Bool[Array, ""]
    failed: Bool[Array, ""]

    @classmethod
    def start(cls, like: Scalar) -> "Newton":
        zero, no = jnp.int32(0), jnp.bool(False)
        return cls(jnp.ones_like(like), zero, zero, no, no)


class _Trial(NamedTuple):
    damping: Scalar  # the next to try, unless this one was accepted
    residual: Values
    correction: Values
    accepted: Bool[Array, ""]


def iterate(
    newton: Newton,
    equations: Equations,
    values: Values,
    residual: Values,
    jacobian: Jacobian,
    tol: Scalar,
    cautious: Bool[Array, ""],
) -> tuple[Newton, Values]:
    """One step. If `cautious`, only a short, full one that contracts well, to keep to a branch."""
    rounding = 100 * jnp.finfo(tol.dtype).eps * jacobian.magnitude
    scale, sizes = jacobian.scale[:, None], 1 + jnp.max(jnp.abs(values), axis=(0, 1))
    step = -jacobian.solve(residual)

    def norm(change: Values) -> Scalar:
        # In units of the step, so that squares neither overflow nor vanish.
        return jnp.linalg.norm(change / sizes / jnp.max(jnp.abs(step / sizes)))

    def is_small(residual: Values) -> Bool[Array, ""]:
        """A small step proves nothing where a derivative is huge."""
        allowed = jnp.broadcast_to(1 + scale, values.shape).at[0, 0].set(1)
        return jnp.all(jnp.abs(residual) <= tol * allowed + rounding)

    # If a full step fails from here, noise is to blame.
    settled = is_small(residual) & jnp.all(jnp.abs(step) <= 0.1 * tol * (1 + jnp.abs(values)))
    settled |= jnp.all(jnp.abs(residual) <= rounding)
    length = norm(step)
    usable = jnp.isfinite(length) & ~(cautious & (jnp.max(jnp.abs(step / sizes)) > _CAUTION))

    def attempt(trial: _Trial) -> _Trial:
        damping = trial.damping
        residual = equations.residual(values + damping * step)
        correction = -jacobian.solve(residual)
        accepted = norm(correction) <= jnp.where(cautious, 0.5, 1 - damping / 4) * length
        best = damping**2 * length / (2 * norm(correction - (1 - damping) * step))
        shorter = jnp.clip(jnp.nan_to_num(best, nan=damping / 3), damping / 10, damping / 2)
        shorter = jnp.where(settled | cautious, 0, shorter)
        return _Trial(jnp.where(accepted, damping, shorter), residual, correction, accepted)

    trial = lax.while_loop(
        lambda trial: ~trial.accepted & (trial.damping >= _LEAST_DAMPING) & usable,
        attempt,
        _Trial(jnp.where(settled, 1, newton.damping), residual, step, jnp.bool(False)),
    )
    arrived = trial.accepted & (trial.damping == 1) & is_small(trial.residual)
    arrived &= jnp.all(jnp.abs(trial.correction) <= 1e-3 * tol * scale)
    converged = arrived | (settled & ~trial.accepted)
    values = first(
        (arrived, values + step + trial.correction),
        (trial.accepted, values + trial.damping * step),
        otherwise=values,
    )
    crawled = jnp.where(trial.damping < _CRAWL, newton.crawled + 1, 0)
    hopeless = (newton.iterations >= _MOST_ITERATIONS) | (crawled >= _LONGEST_CRAWL)
    failed = ~converged & (~trial.accepted | hopeless)
    damping = jnp.minimum(4 * trial.damping, 1)
    return Newton(damping, newton.iterations + 1, crawled, converged, failed), values
