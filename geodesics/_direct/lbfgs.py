"""L-BFGS whose initial inverse Hessian is a preconditioner that may change between iterations."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from bvpax.control import select

Vector = Float[Array, "*shape"]

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 20
_MIXED = 10  # pairs; older ones no longer describe the function here


class Point(NamedTuple):
    x: Vector
    value: Float[Array, ""]
    gradient: Vector
    aux: Array  # whatever else the function wants kept


class Memory(eqx.Module):
    """The latest steps s and changes of gradient y, in a ring. Only pairs with s·y > 0 count."""

    steps: Float[Array, "pairs size"]
    changes: Float[Array, "pairs size"]
    products: Float[Array, "pairs pairs"]  # sᵢ·yⱼ, valid where pair i is no newer than pair j
    pushed: Int[Array, ""]

    @classmethod
    def empty(cls, pairs: int, like: Vector) -> "Memory":
        rows = jnp.zeros((pairs, like.size), like.dtype)
        return cls(rows, rows, jnp.zeros((pairs, pairs), like.dtype), jnp.int32(0))

    def push(self, step: Vector, change: Vector) -> "Memory":
        slot = self.pushed % len(self.steps)
        steps = self.steps.at[slot].set(step.ravel())
        products = self.products.at[:, slot].set(steps @ change.ravel())
        return Memory(steps, self.changes.at[slot].set(change.ravel()), products, self.pushed + 1)

    def cleared(self, condition: Array) -> "Memory":
        products = jnp.where(condition, 0, self.products)
        return Memory(self.steps, self.changes, products, self.pushed)

    def solve(self, gradient: Vector, precondition: Callable[[Vector], Vector]) -> Vector:
        """The inverse Hessian times the gradient: the two-loop recursion, as triangular solves."""
        pairs = len(self.steps)
        order = (self.pushed + jnp.arange(pairs)) % pairs
        slots = (jnp.arange(pairs) - self.pushed) % pairs
        products = self.products[order][:, order]
        curvature = jnp.diag(products)
        usable = curvature > 0
        upper = jnp.where(usable & usable[:, None], jnp.triu(products), jnp.eye(pairs, dtype=bool))

        def initial(flat: Array) -> Array:
            return precondition(flat.reshape(gradient.shape)).ravel()

        newest = self.changes[order[-1]]
        scale = jnp.where(usable[-1], curvature[-1] / jnp.vdot(newest, initial(newest)), 1)
        alpha = solve_triangular(upper, usable * (self.steps @ gradient.ravel())[order])
        r = scale * initial(gradient.ravel() - alpha[slots] @ self.changes)
        right = usable * (curvature * alpha - (self.changes @ r)[order])
        beta = solve_triangular(upper, right, trans="T")
        return (r + beta[slots] @ self.steps).reshape(gradient.shape)

    def calming(self, gradient: Vector) -> Vector:
        """The mix of the latest steps that best cancels the gradient (Anderson's extrapolation)."""
        latest = (self.pushed - 1 - jnp.arange(min(_MIXED, len(self.steps)))) % len(self.steps)
        changes = self.changes[latest]
        gram = changes @ changes.T
        gram += jnp.diag(1e-4 * jnp.diag(gram) + jnp.finfo(gram.dtype).tiny)
        shares = jnp.linalg.solve(gram, changes @ gradient.ravel())
        return -(shares @ self.steps[latest]).reshape(gradient.shape)


class _Bracket(NamedTuple):
    length: Array  # the next to try
    short: Array  # the longest that was too short
    long: Array  # the shortest that was too long
    best: Point
    accepted: Array
    trials: Array


def line_search(
    function: Callable[[Vector], Point], start: Point, direction: Vector, first: Array
) -> tuple[Point, Bool[Array, ""], Int[Array, ""]]:
    """A point that meets the weak Wolfe conditions, whether one was found, and the trials used."""
    slope = jnp.vdot(start.gradient, direction)
    noise = 100 * jnp.finfo(slope.dtype).eps * jnp.abs(start.value)

    def attempt(bracket: _Bracket) -> _Bracket:
        length = bracket.length
        trial = function(start.x + length * direction)
        rise, new_slope = trial.value - start.value, jnp.vdot(trial.gradient, direction)
        # Near a minimum the value drowns in rounding, while the slope still tells the decrease.
        rise = jnp.where(jnp.abs(rise) < noise, length * (slope + new_slope) / 2, rise)
        lower = (rise <= _SUFFICIENT_DECREASE * length * slope) & jnp.isfinite(new_slope)
        short = jnp.where(lower, length, bracket.short)
        long = jnp.where(lower, bracket.long, length)
        parabola = jnp.nan_to_num(-slope * length**2 / (2 * (rise - slope * length)))
        inside = jnp.clip(parabola, short + 0.1 * (long - short), (short + long) / 2)
        return _Bracket(
            length=jnp.where(jnp.isfinite(long), inside, 4 * length),
            short=short,
            long=long,
            best=select(lower, trial, bracket.best),
            accepted=lower & (new_slope >= _CURVATURE * slope),
            trials=bracket.trials + 1,
        )

    zero = jnp.zeros_like(first)
    end = lax.while_loop(
        lambda bracket: ~bracket.accepted & (bracket.trials < _MAX_TRIALS) & (slope < 0),
        attempt,
        _Bracket(first, zero, zero + jnp.inf, start, jnp.bool(False), jnp.int32(0)),
    )
    return end.best, end.accepted, end.trials


class Descent(NamedTuple):
    point: Point
    memory: Memory
    evaluations: Int[Array, ""]
    failures: Int[Array, ""]  # of the line search, in a row

    @property
    def stuck(self) -> Bool[Array, ""]:
        """The first failure clears the memory, so the second leaves nothing to try."""
        return self.failures >= 2


def minimise(
    function: Callable[[Vector], Point],
    precondition: Callable[[Vector], Vector],
    descent: Descent,
    done: Callable[[Descent], Bool[Array, ""]],
) -> Descent:
    def iterate(descent: Descent) -> Descent:
        old, memory = descent.point, descent.memory
        direction = -memory.solve(old.gradient, precondition)
        # A long move could leave the basin, and from the collapsed one there is no way back.
        reach = 0.1 * jnp.maximum(jnp.linalg.norm(old.x), 1)
        first = jnp.minimum(1, reach / jnp.linalg.norm(direction))
        new, accepted, trials = line_search(function, old, direction, first)
        return Descent(
            new,
            memory.push(new.x - old.x, new.gradient - old.gradient).cleared(~accepted),
            descent.evaluations + jnp.maximum(trials, 1),
            jnp.where(accepted, 0, descent.failures + 1),
        )

    return lax.while_loop(lambda descent: ~done(descent) & ~descent.stuck, iterate, descent)
