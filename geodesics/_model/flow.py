"""The Hamiltonian flow as an initial-value problem."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._model.dynamics import hamiltonian_field
from geodesics._model.integrate import checked_adjoint, typical_size
from geodesics._model.problem import Problem
from geodesics._model.trajectory import checked_times, integrated, reached
from solvekit import kernel

_MAX_STEPS = 20_000


def flow(
    problem: Problem,
    A: Float[ArrayLike, "n w"],
    B: Float[ArrayLike, "n w"],
    p: ArrayLike = 1.0,
    *,
    tol: float | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
) -> tuple[Float[Array, "*p n w"], Float[Array, "*p n w"]]:
    """Integrate dA/dp = ∂H/∂B and dB/dp = −∂H/∂A from (A, B) at p = 0, with adaptive steps.

    The problem gives the depth, the activation and the bias; its data play no part. The flow can
    magnify errors by e^D and more, so that of a deep geodesic's start soon leaves it.

    Args:
        p: a depth from 0 up, or an array of them.
        tol: the relative error of each step; by default 1e-12 in float64 and 1e-6 in float32.
        adjoint: how diffrax differentiates. For forward mode, pass `diffrax.ForwardMode()`.
        throw: whether to raise if the flow blows up. If not, or under a trace, the result is NaN.
    """
    A, B = checks.phase_point(A, B, problem.width, problem.dtype)
    p = checked_times("p", checked_array("p", p, None, finite=False), problem.dtype)
    if tol is None:
        tol = 1e-12 if problem.dtype == jnp.float64 else 1e-6
    elif not jnp.finfo(problem.dtype).eps <= tol < 1:
        raise ValueError(f"tol must lie between the precision of {problem.dtype} and 1, not {tol}.")
    result = _integrate(problem, A, B, p, float(tol), checked_adjoint(adjoint))
    return reached(result) if throw else result


@kernel
def _integrate(
    problem: Problem,
    A: Array,
    B: Array,
    p: Array,
    tol: float,
    adjoint: diffrax.AbstractAdjoint | None,
) -> tuple[Array, Array]:
    units = jnp.stack([typical_size(A), typical_size(B)])
    # What starts from zero takes the other's size, so that it still has a tolerance.
    units = jnp.maximum(units, tol * units.max())[:, None, None]

    # `BacksolveAdjoint` differentiates nothing that a function closes over, so these ride along.
    constants, rest = eqx.partition(
        (units, problem.depth, problem.activation), eqx.is_inexact_array
    )

    def field(_: Array, state: tuple) -> tuple:
        units, depth, activation = eqx.combine(state[1], rest)
        A, B = (units * state[0]).mT
        dA, dB = hamiltonian_field(A, B, depth, activation, problem.bias)
        return jnp.stack([dA, dB]).mT / units, jax.tree.map(jnp.zeros_like, state[1])

    # Relative as far down as possible: what has decayed by e^−D may matter again.
    start = jnp.stack([A, B]) / units, constants
    states = units * integrated(field, start, p, tol, 1e-3, adjoint, _MAX_STEPS)[0]
    return states[..., 0, :, :], states[..., 1, :, :]
