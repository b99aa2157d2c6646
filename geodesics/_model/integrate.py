"""Adaptive integration under given weights, by diffrax. Samples are columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from geodesics._model.activations import Activation
from geodesics._model.dynamics import momentum_velocity, velocity
from geodesics._model.weights import WeightPath, evaluate_polynomial

State = Float[Array, "w n"]
Samples = Float[Array, "points w n"]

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


class _WholeFirst(diffrax.PIDController):
    """It first tries the whole span, which on a mesh that resolves the path is often enough.

    diffrax's own choice takes three steps at least, and it checks a given one on the host.
    """

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:  # pyright: ignore
        return super().init(terms, t0, t1, y0, t1 - t0, *rest)


class Interval(eqx.Module):
    """One interval of a path, in a coordinate s that runs from 0 to 1 across it."""

    coefficients: Float[Array, "terms w columns"]
    length: Float[Array, ""]
    depth: ArrayLike
    activation: Activation
    accuracy: Accuracy
    adjoint: diffrax.AbstractAdjoint

    @classmethod
    def of(
        cls,
        weights: WeightPath,
        index: ArrayLike,
        depth: ArrayLike,
        activation: Activation,
        accuracy: Accuracy,
        adjoint: diffrax.AbstractAdjoint | None = None,
    ) -> "Interval":
        adjoint = diffrax.ForwardMode() if adjoint is None else adjoint
        length = weights.mesh.lengths[index]
        return cls(weights.coefficients[index], length, depth, activation, accuracy, adjoint)

    def _field(self, s: Array, A: State, B: State | None = None) -> Any:
        W = evaluate_polynomial(self.coefficients, s)
        dA = self.length * velocity(A, W, self.depth, self.activation)
        if B is None:
            return dA
        return dA, self.length * momentum_velocity(A, B, W, self.depth, self.activation)

    def _solve(self, start: Any, s0: Array, s1: Array, size: Array, norm: Callable) -> Any:
        """The state at s1, or NaN if the integration fails."""
        finite = jnp.isfinite(size) & jnp.all(jnp.isfinite(self.coefficients))
        span = s1 - s0

        # `BacksolveAdjoint` differentiates arguments, and nothing that a function closes over.
        def rescaled(u: Any, y: Any, given: tuple["Interval", Array, Array]) -> Any:
            interval, s0, span = given
            state = y if isinstance(y, tuple) else (y,)
            return jax.tree.map(span.__mul__, interval._field(s0 + u * span, *state))

        # In reverse mode, a rejected step that overflows would spoil the gradient.
        forward_only = isinstance(self.adjoint, diffrax.ForwardMode)
        controller = _WholeFirst if forward_only else diffrax.PIDController
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rescaled),
            diffrax.Tsit5(),
            t0=jnp.zeros_like(span),
            # A piece that has already failed takes no steps, where NaN would take all of them.
            t1=(finite & (span != 0)).astype(span.dtype),
            dt0=None,
            y0=start,
            args=(self, s0, span),
            stepsize_controller=controller(
                rtol=self.accuracy.states,  # pyright: ignore[reportArgumentType]
                atol=self.accuracy.states * size,
                norm=norm,
            ),
            adjoint=self.adjoint,
            max_steps=_MAX_STEPS,
            throw=False,
        )
        succeeded = finite & (solution.result == diffrax.RESULTS.successful)
        return jax.tree.map(lambda y: jnp.where(succeeded, y[0], jnp.nan), solution.ys)

    def forward(self, A: State, s0: ArrayLike = 0.0, s1: ArrayLike = 1.0) -> State:
        """A at s1, from A at s0."""
        s0, s1 = jnp.asarray(s0, A.dtype), jnp.asarray(s1, A.dtype)
        # The second term serves a state that starts from zero.
        size = typical_size(A) + 1e-3 * _rms(self._field((s0 + s1) / 2, A))
        return self._solve(A, s0, s1, size, _rms)

    def sample(
        self, A: State, B: State, points: Float[Array, " points"]
    ) -> tuple[Samples, Samples]:
        """A and B at increasing `points`, from A at s = 0 and B at the last of them.

        Integrating A backward is unstable, so it is first found at every point going forward,
        and follows B back only from one point to the one before.
        """

        def forward(A: State, piece: tuple[Array, Array]) -> tuple[State, State]:
            A = self.forward(A, *piece)
            return A, A

        def norm(errors: tuple[State, State]) -> Array:
            weight = self.accuracy.states / self.accuracy.momenta  # pyright: ignore
            return jnp.maximum(_rms(errors[0]), weight * _rms(errors[1]))

        def backward(B: State, piece: tuple[State, Array, Array]) -> tuple[State, State]:
            A, s0, s1 = piece
            scale = typical_size(A) / typical_size(
                B
            )  # B's equation is linear, so it can take A's size
            size = jnp.where(jnp.isfinite(scale), typical_size(A), jnp.nan)
            _, B = self._solve((A, scale * B), s0, s1, size, norm)
            return B / scale, B / scale

        _, states = lax.scan(forward, A, (jnp.pad(points[:-1], (1, 0)), points))
        _, momenta = lax.scan(backward, B, (states[1:], points[1:], points[:-1]), reverse=True)
        return states, jnp.concatenate([momenta, B[None]])


def through_intervals(
    A: State, weights: WeightPath, depth: ArrayLike, activation: Activation, accuracy: Accuracy
) -> tuple[State, Float[Array, "intervals w n"]]:
    """A after the last interval, and before each one."""

    def cross(i: Array, A: State) -> tuple[State, State]:
        return Interval.of(weights, i, depth, activation, accuracy).forward(A), A

    return weights.mesh.scan(cross, A)
