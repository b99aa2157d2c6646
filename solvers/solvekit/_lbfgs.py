"""L-BFGS whose initial inverse Hessian is a preconditioner that may change between iterations."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import equinox as eqx
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from solvekit._control import first, select, when

Vector = Float[Array, "*shape"]

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 20


class Point(NamedTuple):
    x: Vector
    value: Float[Array, ""]
    gradient: Vector


class Metric(Protocol):
    """A rough inverse Hessian."""

    def __call__(self, gradient: Vector, /) -> Vector: ...

    def squared_norm(self, gradient: Vector, /) -> Float[Array, ""]:
        """gradient · self(gradient)."""
        ...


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

    def push(self, step: Vector, change: Vector, condition: ArrayLike = True) -> "Memory":
        slot = self.pushed % len(self.steps)

        def written(rows: Array, row: Array) -> Array:
            return rows.at[slot].set(jnp.where(condition, row.ravel(), rows[slot]))

        steps = written(self.steps, step)
        products = written(self.products.T, steps @ change.ravel()).T
        return Memory(steps, written(self.changes, change), products, self.pushed + condition)

    def cleared(self, condition: Array) -> "Memory":
        products = jnp.where(condition, 0, self.products)
        return Memory(self.steps, self.changes, products, self.pushed)

    def solve(self, gradient: Vector, precondition: Metric) -> Vector:
        """The inverse Hessian times the gradient: the two-loop recursion, as triangular solves."""
        pairs = len(self.steps)
        order = (self.pushed + jnp.arange(pairs)) % pairs
        slots = (jnp.arange(pairs) - self.pushed) % pairs
        products = self.products[order][:, order]
        curvature = jnp.diag(products)
        usable = curvature > 0
        upper = jnp.where(usable & usable[:, None], jnp.triu(products), jnp.eye(pairs, dtype=bool))

        newest = self.changes[order[-1]].reshape(gradient.shape)
        scale = jnp.where(usable[-1], curvature[-1] / precondition.squared_norm(newest), 1)
        alpha = solve_triangular(upper, usable * (self.steps @ gradient.ravel())[order])
        remainder = gradient - (alpha[slots] @ self.changes).reshape(gradient.shape)
        r = scale * precondition(remainder).ravel()
        right = usable * (curvature * alpha - (self.changes @ r)[order])
        beta = solve_triangular(upper, right, trans="T")
        return (r + beta[slots] @ self.steps).reshape(gradient.shape)


class _Line(NamedTuple):
    """A search along a line for a point that meets the weak Wolfe conditions."""

    direction: Vector
    length: Array  # the next to try
    short: Array  # the longest that was too short
    long: Array  # the shortest that was too long
    best: Point
    trials: Array  # 0 if no search is under way

    @classmethod
    def towards(cls, start: Point, direction: Vector) -> "_Line":
        # A long move could leave the basin, and from the collapsed one there is no way back.
        reach = 0.1 * jnp.maximum(jnp.linalg.norm(start.x), 1)
        length = jnp.minimum(1, reach / jnp.linalg.norm(direction))
        zero = jnp.zeros_like(length)
        return cls(direction, length, zero, zero + jnp.inf, start, jnp.int32(0))

    def after(self, start: Point, trial: Point) -> tuple["_Line", Bool[Array, ""], Bool[Array, ""]]:
        """The search with a trial made, whether that is accepted, and whether it is hopeless."""
        slope, new_slope = (jnp.vdot(at.gradient, self.direction) for at in (start, trial))
        length, rise = self.length, trial.value - start.value
        # Near a minimum the value drowns in rounding, while the slope still tells the decrease.
        noise = 100 * jnp.finfo(slope.dtype).eps * jnp.abs(start.value)
        rise = jnp.where(jnp.abs(rise) < noise, length * (slope + new_slope) / 2, rise)
        lower = (rise <= _SUFFICIENT_DECREASE * length * slope) & jnp.isfinite(new_slope)
        lower &= slope < 0
        short, long = jnp.where(lower, length, self.short), jnp.where(lower, self.long, length)
        parabola = jnp.nan_to_num(-slope * length**2 / (2 * (rise - slope * length)))
        inside = jnp.clip(parabola, short + 0.1 * (long - short), (short + long) / 2)
        line = _Line(
            direction=self.direction,
            length=jnp.where(jnp.isfinite(long), inside, 4 * length),
            short=short,
            long=long,
            best=select(lower, trial, self.best),
            trials=self.trials + 1,
        )
        accepted = lower & (new_slope >= _CURVATURE * slope)
        return line, accepted, ~accepted & (~(slope < 0) | (line.trials >= _MAX_TRIALS))


class Descent(NamedTuple):
    point: Point
    memory: Memory
    evaluations: Int[Array, ""]  # before the first, `point` has no value or gradient
    failures: Int[Array, ""]  # of the line search, in a row

    @classmethod
    def at(cls, x: Vector, pairs: int) -> "Descent":
        unevaluated = Point(x, jnp.full((), jnp.inf, x.dtype), jnp.zeros_like(x))
        return cls(unevaluated, Memory.empty(pairs, x), jnp.int32(0), jnp.int32(0))

    @property
    def stuck(self) -> Bool[Array, ""]:
        """The first failure clears the memory, so the second leaves nothing to try."""
        return self.failures >= 2


def minimise(
    function: Callable[[Vector], Point],
    precondition: Metric,
    descent: Descent,
    done: Callable[[Descent], Bool[Array, ""]],
) -> Descent:
    """Each turn of the loop is one evaluation, so a batch never waits for a member's line search.

    A member that is done masks its own changes, since `vmap` would copy all its memory to do so.
    """

    def running(descent: Descent, line: _Line) -> Bool[Array, ""]:
        return (descent.evaluations == 0) | (line.trials > 0) | ~(done(descent) | descent.stuck)

    def turn(carry: tuple[Descent, _Line]) -> tuple[Descent, _Line]:
        descent, line = carry
        old, memory = descent.point, descent.memory
        active, new_start = running(descent, line), descent.evaluations == 0
        searching = active & ~new_start

        def aimed(_: _Line) -> _Line:
            return _Line.towards(old, -memory.solve(old.gradient, precondition))

        line = when(searching & (line.trials == 0), aimed, line)
        trial = function(old.x + line.length * line.direction)
        line, accepted, hopeless = line.after(old, trial)
        accepted, failed = searching & accepted, searching & hopeless
        new = first((new_start, trial), (accepted | failed, line.best), otherwise=old)
        descent = Descent(
            new,
            memory.push(new.x - old.x, new.gradient - old.gradient, accepted).cleared(failed),
            descent.evaluations + active,
            jnp.where(accepted, 0, descent.failures + failed),
        )
        return descent, line._replace(trials=line.trials * (searching & ~accepted & ~failed))

    still = _Line.towards(descent.point, jnp.zeros_like(descent.point.x))
    return lax.while_loop(lambda carry: unvmap_any(running(*carry)), turn, (descent, still))[0]
