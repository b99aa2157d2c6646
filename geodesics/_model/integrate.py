"""Adaptive integration under given weights, by diffrax. Samples are columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from geodesics._model.activations import Activation
from geodesics._model.dynamics import features, has_bias, momentum_velocity, velocity
from geodesics._model.weights import WeightPath, evaluate_polynomial

State = Float[Array, "w n"]
Samples = Float[Array, "points w n"]
Points = Float[Array, " points"]

_MAX_STEPS = 4096


class Accuracy(NamedTuple):
    states: ArrayLike  # relative tolerance for A
    momenta: ArrayLike = 1.0  # and for B, whose errors are not magnified by 1/λ


def _rms(tree: Any) -> Array:
    """Of a state, or of what `BacksolveAdjoint` integrates along with it."""
    # Tolerances need no derivative, and this one has none at zero. Flattening would gather shards.
    leaves = jax.tree.leaves(lax.stop_gradient(tree))
    return jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in leaves) / sum(leaf.size for leaf in leaves))


def checked_adjoint(adjoint: Any) -> Any:
    if isinstance(adjoint, diffrax.ImplicitAdjoint):
        raise ValueError(
            "ImplicitAdjoint differentiates a steady state, which the end of this flow is not. Use "
            "RecursiveCheckpointAdjoint, BacksolveAdjoint, DirectAdjoint or ForwardMode."
        )
    return adjoint


def typical_size(values: Array) -> Array:
    return _rms(values) + jnp.finfo(values.dtype).tiny ** 0.5


def _stepped(term: diffrax.ODETerm, start: Array, end: Array, control: Any) -> tuple[Array, Array]:
    """diffrax's steps from 0 to `end`, and whether they got there. It has no reverse mode.

    `diffeqsolve` takes several times as long to compile, and three steps at least. Here the first
    try is the whole span, which on a mesh that resolves the path is often enough.
    """
    solver, zero = diffrax.Tsit5(scan_kind="lax"), jnp.zeros_like(end)
    order = solver.error_order(term)
    _, errors = control.init(term, zero, end, start, end, None, solver.func, order)

    def step(state: tuple) -> tuple:
        y, t0, t1, slope, kept, steps = state
        # After a rejection the last slope is of no use, as after a jump.
        new, error, _, slope, _ = solver.step(term, t0, t1, y, None, slope, ~kept)
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        # With its default gains, the controller makes no use of earlier errors.
        kept, t0, t1, *_ = control.adapt_step_size(t0, t1, y, new, None, error, order, errors)
        return jnp.where(kept, new, y), t0, jnp.minimum(t1, end), slope, kept, steps + 1

    first = start, zero, end, solver.init(term, zero, end, start, None), np.False_, 0
    y, t, *_ = lax.while_loop(lambda state: (state[1] < end) & (state[5] < _MAX_STEPS), step, first)
    return y, t == end


class Interval(eqx.Module):
    """One interval of a path, in a coordinate s that runs from 0 to 1 across it."""

    coefficients: Float[Array, "terms w columns"]
    length: Float[Array, ""]
    depth: ArrayLike
    activation: Activation
    accuracy: Accuracy
    adjoint: diffrax.AbstractAdjoint | None = None  # without one, there is only a forward mode

    @classmethod
    def of(cls, weights: WeightPath, index: ArrayLike, *rest: Any) -> "Interval":
        return cls(weights.coefficients[index], weights.steps[index], *rest)

    def _field(self, s: Array, y: Array) -> Array:
        """Of A, or of A stacked on B."""
        given = evaluate_polynomial(self.coefficients, s), self.depth, self.activation
        if y.ndim == 2:
            return self.length * velocity(y, *given)
        A, B = y
        return self.length * jnp.stack([velocity(A, *given), momentum_velocity(A, B, *given)])

    def _solve(self, start: Array, s0: Array, s1: Array, size: Array, norm: Callable) -> Array:
        """The state at s1, or NaN if the integration fails."""
        # A piece that has already failed takes no steps, where NaN would take all of them.
        finite = jnp.isfinite(size)
        end = (finite & (s0 != s1) & (self.length != 0)).astype(start.dtype)
        tol: Any = self.accuracy.states
        control = diffrax.PIDController(rtol=tol, atol=tol * size, norm=norm)

        def rescaled(u: Any, y: Any, given: tuple["Interval", Array, Array]) -> Any:
            interval, s0, span = given
            return span * interval._field(s0 + u * span, y)

        if self.adjoint is None:
            field = jax.jit(lambda u, y, _: rescaled(u, y, (self, s0, s1 - s0)))  # traced once
            y, arrived = _stepped(diffrax.ODETerm(field), start, end, control)
            return jnp.where(finite & arrived, y, jnp.nan)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rescaled),
            diffrax.Tsit5(),
            t0=jnp.zeros_like(end),
            t1=end,
            dt0=None,  # in reverse mode, a rejected step that overflows would spoil the gradient
            y0=start,
            args=(self, s0, s1 - s0),  # `BacksolveAdjoint` differentiates no closure
            stepsize_controller=control,
            adjoint=self.adjoint,
            max_steps=_MAX_STEPS,
            throw=False,
        )
        arrived = solution.result == diffrax.RESULTS.successful
        return jnp.where(finite & arrived, solution.ys[0], jnp.nan)  # pyright: ignore

    def forward(self, A: State, s0: ArrayLike = 0.0, s1: ArrayLike = 1.0) -> State:
        """A at s1, from A at s0."""
        s0, s1 = jnp.asarray(s0, A.dtype), jnp.asarray(s1, A.dtype)
        # A state that starts from zero takes its size from its velocity there, W σ(0).
        W = self.coefficients
        at_zero = jnp.nan_to_num(features(jnp.zeros_like(A[:, :1]), self.activation, has_bias(W)))
        speed = self.length * _rms(jnp.sum(W * at_zero.T, axis=-1))
        return self._solve(A, s0, s1, jnp.maximum(typical_size(A), 1e-3 * speed), _rms)

    def states(self, A: State, points: Points, count: ArrayLike | None = None) -> Samples:
        """A at increasing `points`, or at the first `count` of them, from A at s = 0."""

        def advance(k: Array, carry: tuple[State, Array, Samples]) -> tuple[State, Array, Samples]:
            A, s, states = carry
            A = self.forward(A, s, points[k])
            return A, points[k], lax.dynamic_update_index_in_dim(states, A, k, 0)

        start = A, jnp.zeros((), A.dtype), jnp.zeros((len(points), *A.shape), A.dtype)
        count = jnp.uint32(len(points) if count is None else count)  # which needs no wrapping
        return lax.fori_loop(jnp.uint32(0), count, advance, start)[2]

    def momenta(self, states: Samples, B: State, points: Points) -> Samples:
        """B at the `points` of these states, from B at the last of them.

        Integrating A backward is unstable, so it follows B only from one point to the one before.
        """

        def norm(errors: Array) -> Array:
            A_error, B_error = jnp.sqrt(jnp.mean(lax.stop_gradient(errors) ** 2, axis=(1, 2)))
            return jnp.maximum(A_error, self.accuracy.states / self.accuracy.momenta * B_error)

        def retreat(B: State, piece: tuple[State, Array, Array]) -> tuple[State, State]:
            A, s0, s1 = piece
            scale = typical_size(A) / typical_size(B)  # B's equation is linear
            size = jnp.where(jnp.isfinite(scale), typical_size(A), jnp.nan)
            return self._solve(jnp.stack([A, scale * B]), s0, s1, size, norm)[1] / scale, B

        earlier = jnp.append(points[:1], points[:-1])
        return lax.scan(retreat, B, (states, points, earlier), reverse=True)[1]


def through_intervals(
    A: State, weights: WeightPath, depth: ArrayLike, activation: Activation, accuracy: Accuracy
) -> tuple[State, Float[Array, "intervals w n"]]:
    """A after the last interval, and before each one."""

    def cross(i: Array, A: State) -> tuple[State, State]:
        return Interval.of(weights, i, depth, activation, accuracy).forward(A), A

    return weights.mesh.scan(cross, A)
