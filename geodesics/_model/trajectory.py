"""A flow at given times, by diffrax."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike

from geodesics._base.outcome import SolveError
from solvekit import is_traced

_MAX_STEPS = 200_000


def checked_times(name: str, times: Any, dtype: DTypeLike) -> Array:
    if not is_traced(times) and not np.all((np.asarray(times) >= 0) & np.isfinite(times)):
        raise ValueError(f"{name} must be finite and 0 or more, not {times}.")
    return jnp.asarray(times, dtype)


def integrated[State](
    field: Callable[[Array, State], State],
    start: State,
    times: Array,
    tol: float | None = None,
    size: ArrayLike = 1.0,
    adjoint: diffrax.AbstractAdjoint | None = None,
    max_steps: int = _MAX_STEPS,
) -> State:
    """The states, with the times' shape in front. They are NaN where the integration fails.

    Entries below `size` are held to an absolute error of `tol` times that.
    """
    tol, order = tol or (1e-11 if times.dtype == jnp.float64 else 1e-6), jnp.argsort(times.ravel())
    ordered = times.ravel()[order]
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: field(t, y)),  # pyright: ignore[reportArgumentType]
        diffrax.Tsit5(),
        t0=jnp.zeros_like(ordered[0]),
        t1=ordered[-1],
        dt0=None,
        y0=start,
        saveat=diffrax.SaveAt(ts=ordered),
        stepsize_controller=diffrax.PIDController(rtol=tol, atol=tol * size),  # pyright: ignore
        adjoint=adjoint or diffrax.RecursiveCheckpointAdjoint(32),
        max_steps=max_steps,
        throw=False,
    )

    def arranged(states: Array) -> Array:
        states = states[jnp.argsort(order)].reshape(*times.shape, *states.shape[1:])
        return jnp.where(jnp.isfinite(states), states, jnp.nan)

    return jax.tree.map(arranged, solution.ys)


def reached[State](states: State) -> State:
    """Raise if concrete states show that their integration failed."""
    if not is_traced(states) and not all(np.isfinite(x).all() for x in jax.tree.leaves(states)):
        raise SolveError("The flow blew up, or needs too many steps. Go less far, or raise tol.")
    return states
