"""The Hamiltonian flow as an initial-value problem."""

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from bvpax.control import is_traced
from bvpax.kernels import kernel
from geodesics import _checks as checks
from geodesics._integrate import typical_size
from geodesics._outcome import SolveError
from geodesics._problem import Problem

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
    p = jnp.asarray(p, problem.dtype)
    if not is_traced(p) and not np.all((p >= 0) & np.isfinite(p)):
        raise ValueError(f"p must be finite and 0 or more, not {p}.")
    if tol is None:
        tol = 1e-12 if problem.dtype == jnp.float64 else 1e-6
    elif not jnp.finfo(problem.dtype).eps <= tol < 1:
        raise ValueError(f"tol must lie between the precision of {problem.dtype} and 1, not {tol}.")
    result = _integrate(problem, A, B, p, tol, adjoint or diffrax.RecursiveCheckpointAdjoint(32))
    if throw and not is_traced(result) and not np.isfinite(result).all():
        raise SolveError(
            f"The flow blew up, or needs more than {_MAX_STEPS} steps. Lower p, or raise tol."
        )
    return result


@kernel
def _integrate(
    problem: Problem, A: Array, B: Array, p: Array, tol: float, adjoint: diffrax.AbstractAdjoint
) -> tuple[Array, Array]:
    units, order = jnp.stack([typical_size(A), typical_size(B)]), jnp.argsort(p.ravel())
    # What starts from zero takes the other's size, so that it still has a tolerance.
    units = jnp.maximum(units, tol * units.max())[:, None, None]
    depths = p.ravel()[order]
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, y, __: jnp.stack(problem.field(*(units * y))) / units),
        diffrax.Tsit5(),
        t0=jnp.zeros_like(depths[0]),
        t1=depths[-1],
        dt0=None,
        y0=jnp.stack([A, B]) / units,
        saveat=diffrax.SaveAt(ts=depths),
        # Relative as far down as possible: what has decayed by e^−D may matter again.
        stepsize_controller=diffrax.PIDController(rtol=tol, atol=1e-3 * tol),
        adjoint=adjoint,
        max_steps=_MAX_STEPS,
        throw=False,
    )
    states = units * solution.ys[jnp.argsort(order)]  # pyright: ignore[reportOptionalSubscript]
    states = jnp.where(jnp.isfinite(states), states, jnp.nan)
    return states[:, 0].reshape(*p.shape, *A.shape), states[:, 1].reshape(*p.shape, *A.shape)
