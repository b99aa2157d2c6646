"""Preconditioned conjugate gradients that can be stopped at any step."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Vector = Float[Array, "*shape"]
Operator = Callable[[Vector], Vector]


class Iterate(NamedTuple):
    x: Vector
    residual: Vector  # right − operator(x)
    steps: Int[Array, ""]


class _State(NamedTuple):
    smoothed: Iterate
    x: Vector
    residual: Vector
    direction: Vector
    energy: Float[Array, ""]  # of the last residual, in the preconditioner's norm


def _dot(a: Vector, b: Vector) -> Float[Array, ""]:
    return jnp.sum(a * b)


def conjugate_gradients(
    operator: Operator,
    right: Vector,
    precondition: Operator,
    done: Callable[[Iterate], Bool[Array, ""]],
    loop: Callable = lax.while_loop,
) -> Iterate:
    """Solve `operator(x) = right` for a positive definite operator, from zero until `done`.

    On a stiff operator the method's own residual jumps by orders of magnitude. What `done` sees,
    and what is returned, has minimal residual smoothing (Schönauer and Weiss), so that its residual
    never grows. The iteration also ends if it is exact, or if rounding breaks it down. A `loop`
    that runs on the host lets the caller act between the steps.
    """

    def step(state: _State) -> _State:
        preconditioned = precondition(state.residual)
        energy = _dot(state.residual, preconditioned)
        direction = preconditioned + energy / state.energy * state.direction
        image = operator(direction)
        length = energy / _dot(direction, image)
        x, residual = state.x + length * direction, state.residual - length * image

        old, change = state.smoothed, residual - state.smoothed.residual
        share = -_dot(old.residual, change) / _dot(change, change)
        sound = (energy > 0) & (length > 0) & jnp.isfinite(share)
        smoothed = Iterate(
            jnp.where(sound, old.x + share * (x - old.x), old.x),
            jnp.where(sound, old.residual + share * change, old.residual),
            old.steps + 1,
        )
        return _State(smoothed, x, residual, direction, jnp.where(sound, energy, 0))

    zero = jnp.zeros_like(right)
    start = _State(Iterate(zero, right, jnp.int32(0)), zero, right, zero, jnp.ones((), right.dtype))
    return loop(lambda s: (s.energy > 0) & ~done(s.smoothed), step, start).smoothed
