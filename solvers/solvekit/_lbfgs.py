"""L-BFGS whose initial inverse Hessian is a preconditioner that may change between iterations."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from solvekit._control import select, when
from solvekit._numpy import xp

Vector = Float[Array, "*shape"]

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 20


class Point(NamedTuple):
    x: Vector
    value: Float[Array, ""]
    gradient: Vector


Metric = Callable[[Vector], Vector]  # a rough inverse Hessian


def norm(x: Vector) -> Float[Array, ""]:
    """As one product, which compiles to less than a sum of squares."""
    return xp.sqrt(xp.vdot(x, x))


def _inner(*pairs: tuple[Vector, Vector]) -> Float[Array, " pairs"]:
    """Several inner products in one reduction, which compiles once and not for each."""
    return jnp.sum(jnp.stack([jnp.ravel(a * b) for a, b in pairs]), axis=1)


class Memory(NamedTuple):
    """The latest steps s and changes of gradient y, in a ring with one slot to spare.

    This is the compact form of Byrd, Nocedal and Schnabel. R is the triangle of the sᵢ·yⱼ with
    pair i no newer than pair j. Its inverse loses a row and a column with the oldest pair, and
    gains them with the newest, so that nothing has to be sorted or solved.
    """

    steps: Float[Array, "slots size"]
    changes: Float[Array, "slots size"]
    curvatures: Float[Array, " slots"]  # s·y
    inverse: Float[Array, "slots slots"]  # of R, with zeros for the slots that do not count
    spare: Int[Array, ""]

    @classmethod
    def empty(cls, pairs: int, like: Vector) -> "Memory":
        rows, square = (jnp.zeros((pairs + 1, n), like.dtype) for n in (like.size, pairs + 1))
        return cls(rows, rows, square[0], square, jnp.int32(0))

    def push(self, step: Vector, change: Vector, condition: ArrayLike = True) -> "Memory":
        """Only a pair with s·y > 0 counts."""
        step, change = (jnp.where(condition, row.ravel(), 0) for row in (step, change))
        steps, changes = (
            lax.dynamic_update_index_in_dim(rows, row, self.spare, 0)
            for rows, row in ((self.steps, step), (self.changes, change))
        )
        products, slots = steps @ change, jnp.arange(len(steps), dtype=jnp.int32)
        curvature = products[self.spare]
        counts = curvature > 0
        new, spare = counts & (slots == self.spare), (self.spare + counts) % len(slots)
        column = (new - self.inverse @ products) / curvature
        inverse = jnp.where(new, column[:, None], self.inverse)
        inverse = jnp.where((slots == spare) | (slots == spare)[:, None], 0, inverse)
        return Memory(steps, changes, jnp.where(new, curvature, self.curvatures), inverse, spare)

    def cleared(self, condition: Array) -> "Memory":
        return self._replace(inverse=jnp.where(condition, 0, self.inverse))

    def solve(self, gradient: Vector, precondition: Metric) -> Vector:
        """The inverse Hessian times the gradient."""
        newest = (self.spare + len(self.steps) - 1) % len(self.steps)
        alpha = self.inverse @ (self.steps @ gradient.ravel())
        both = jnp.stack([gradient.ravel() - alpha @ self.changes, self.changes[newest]])
        r, image = jax.vmap(precondition)(both.reshape(2, *gradient.shape)).reshape(2, -1)
        scale = self.curvatures[newest] / jnp.vdot(both[1], image)
        r *= jnp.where(self.inverse[newest, newest] > 0, scale, 1)
        beta = (self.curvatures * alpha - self.changes @ r) @ self.inverse
        return (r + beta @ self.steps).reshape(gradient.shape)


class _Line(NamedTuple):
    """A search along a line for a point that meets the weak Wolfe conditions."""

    direction: Vector
    slope: Array  # at the start
    length: Array  # the next to try
    short: Array  # the longest that was too short
    long: Array  # the shortest that was too long
    trials: Array  # 0 if no search is under way

    @classmethod
    def towards(cls, start: "Descent", direction: Vector) -> "_Line":
        slope, square = _inner((start.point.gradient, direction), (direction, direction))
        # A long move could leave the basin, and from the collapsed one there is no way back.
        length = jnp.minimum(1, 0.1 * jnp.maximum(start.size, 1) * lax.rsqrt(square))
        zero = jnp.zeros_like(length)
        return cls(direction, slope, length, zero, zero + jnp.inf, jnp.int32(0))

    def after(self, start: Point, trial: Point, new_slope: Array) -> tuple["_Line", Array, Array]:
        """The search with a trial made, whether that is accepted, and whether it is hopeless."""
        slope, length, rise = self.slope, self.length, trial.value - start.value
        # Near a minimum rounding hides the change of the value, while the slope still tells it.
        noise = 100 * jnp.finfo(slope.dtype).eps * jnp.abs(start.value)
        rise = jnp.where(jnp.abs(rise) < noise, length * (slope + new_slope) / 2, rise)
        lower = (rise <= _SUFFICIENT_DECREASE * length * slope) & jnp.isfinite(new_slope)
        lower &= slope < 0
        short, long = jnp.where(lower, length, self.short), jnp.where(lower, self.long, length)
        parabola = jnp.nan_to_num(-slope * length**2 / (2 * (rise - slope * length)))
        inside = jnp.clip(parabola, short + 0.1 * (long - short), (short + long) / 2)
        length, trials = jnp.where(jnp.isfinite(long), inside, 4 * length), self.trials + 1
        # Before a wall the slope may never flatten, so in the end any lower point will do.
        accepted = lower & ((new_slope >= _CURVATURE * slope) | (2 * trials > _MAX_TRIALS))
        hopeless = ~accepted & (~(slope < 0) | (trials >= _MAX_TRIALS))
        return _Line(self.direction, slope, length, short, long, trials), accepted, hopeless


class Descent(NamedTuple):
    point: Point
    size: Float[Array, ""]  # the norm of its x,
    steepness: Float[Array, ""]  # and of its gradient
    memory: Memory
    evaluations: Int[Array, ""]  # before the first, `point` has no value or gradient
    iterations: Int[Array, ""]
    failures: Int[Array, ""]  # of the line search, in a row

    @classmethod
    def at(cls, x: Vector, pairs: int) -> "Descent":
        unknown, none = jnp.full((), jnp.inf, x.dtype), jnp.int32(0)
        point = Point(x, unknown, jnp.zeros_like(x))
        return cls(point, unknown, unknown, Memory.empty(pairs, x), none, none, none)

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

    def turn(carry: tuple[Descent, _Line, Array]) -> tuple[Descent, _Line, Array]:
        descent, line, active = carry
        old, memory, new_start = descent.point, descent.memory, descent.evaluations == 0
        searching = active & ~new_start

        def aimed(_: _Line) -> _Line:
            return _Line.towards(descent, -memory.solve(old.gradient, precondition))

        line = when(searching & (line.trials == 0), aimed, line)
        x, _, gradient = trial = function(old.x + line.length * line.direction)
        products = _inner((x, x), (gradient, gradient), (gradient, line.direction))
        line, accepted, hopeless = line.after(old, trial, products[2])
        accepted, failed = searching & accepted, searching & hopeless
        moved = trial, jnp.sqrt(products[0]), jnp.sqrt(products[1])
        descent = Descent(
            *select(new_start | accepted, moved, (old, descent.size, descent.steepness)),
            memory.push(x - old.x, gradient - old.gradient, accepted).cleared(failed),
            descent.evaluations + active,
            descent.iterations + accepted,
            jnp.where(accepted, 0, descent.failures + failed),
        )
        line = line._replace(trials=line.trials * (searching & ~accepted & ~failed))
        return descent, line, running(descent, line)

    zero = jnp.zeros_like(descent.point.value)
    still = _Line(jnp.zeros_like(descent.point.x), zero, zero, zero, zero, jnp.int32(0))
    carry = descent, still, running(descent, still)
    return lax.while_loop(lambda carry: unvmap_any(carry[2]), turn, carry)[0]
