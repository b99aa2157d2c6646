"""One Runge–Kutta step across a mesh interval, and its exact adjoint."""

import abc
import dataclasses
from collections.abc import Callable
from typing import dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from geodesics._model.activations import Activation
from geodesics._model.dynamics import has_bias, layer, momentum_velocity, optimal_weights, velocity
from geodesics._model.weights import evaluate_polynomial, fit_polynomial
from solvekit import gauss_rule, gauss_tableau

State = Float[Array, "w n"]
Stages = Float[Array, "stages w n"]
Coefficients = Float[Array, "terms w columns"]


@dataclass_transform()
class Scheme(abc.ABC):
    """A stepper, and the degree of the weights that goes with it."""

    degree: int
    order: int
    longest_step: float  # in t; beyond it the optimiser exploits the error
    evaluations: int  # of the velocity in a typical step, to estimate work

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls))

    @abc.abstractmethod
    def forward(
        self, A: State, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, Array]:
        """A at the interval's right end, and what `backward` needs to have saved."""

    @abc.abstractmethod
    def backward(
        self, B: State, saved: Array, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, Coefficients]:
        """B at the left end, and the coefficients of B σ(A)ᵀ, which equal U on a geodesic."""


class Euler(Scheme):
    """One layer of a finite network, which is its own problem and so has no error."""

    degree, order, longest_step, evaluations = 0, 1, 1.0, 1

    def forward(
        self, A: State, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, State]:
        return layer(A, U[0], h, 1, activation), A

    def backward(
        self, B: State, saved: State, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, Coefficients]:
        pull = optimal_weights(saved, B, 1, activation, has_bias(U))
        return B - h * momentum_velocity(saved, B, U[0], 1, activation), pull[None]


class RungeKutta4(Scheme):
    """The classical explicit method, with weights that are linear on each interval."""

    degree, order, longest_step, evaluations = 1, 4, 1.0, 4
    POINTS = 0.0, 0.5, 0.5, 1.0  # of the stages

    def forward(
        self, A: State, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, State]:
        return self.staged(A, U, h, activation)[0], A

    def staged(
        self,
        A: State,
        U: Coefficients,
        h: Array,
        activation: Activation,
        pushes: Stages | None = None,
    ) -> tuple[State, Stages]:
        """The step and its four stages, with any `pushes` added to their velocities."""
        W = {s: evaluate_polynomial(U, s) for s in dict.fromkeys(self.POINTS)}
        stages, slopes = [], []
        for k, s in enumerate(self.POINTS):
            stages.append(A + s * h * slopes[-1] if slopes else A)
            slope = velocity(stages[-1], W[s], 1, activation)
            slopes.append(slope if pushes is None else slope + pushes[k])
        k1, k2, k3, k4 = slopes
        return A + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), jnp.stack(stages)

    def backward(
        self, B: State, saved: State, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, Coefficients]:
        # Only the start was saved: recomputing the stages is faster than reading them back.
        B, gradient = jax.vjp(lambda A, U: self.forward(A, U, h, activation)[0], saved, U)[1](B)
        return B, gradient / h


def _combine(weights: np.ndarray, stages: Array) -> Array:
    return jnp.tensordot(weights.astype(stages.dtype), stages, axes=1)


class Gauss(Scheme):
    """Collocation at Gauss points, whose stages are accurate enough for a certificate.

    Its adjoint is the same collocation, run backward on B with the stages of A held fixed.
    """

    degree: int
    sweeps: int | None = None  # by default, as many as it takes
    longest_step = 2.0

    def __post_init__(self) -> None:
        vars(self).update(order=2 * (self.degree + 1), evaluations=4 * (self.degree + 1))

    def forward(
        self, A: State, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, Stages]:
        values = evaluate_polynomial(U, gauss_rule(self.degree + 1)[0])
        tableau = gauss_tableau(self.degree + 1)
        return self._collocate(lambda A: velocity(A, values, 1, activation), A, h, tableau)

    def backward(
        self, B: State, saved: Stages, U: Coefficients, h: Array, activation: Activation
    ) -> tuple[State, Coefficients]:
        values = evaluate_polynomial(U, gauss_rule(self.degree + 1)[0])
        _, adjoint = jax.vjp(lambda A: velocity(A, values, 1, activation), saved)
        tableau = gauss_tableau(self.degree + 1)[::-1, ::-1]
        B, stages = self._collocate(lambda B: adjoint(B)[0], B, h, tableau)
        return B, fit_polynomial(optimal_weights(saved, stages, 1, activation, has_bias(U)))

    def _collocate(
        self, slope: Callable[[Stages], Stages], start: State, h: Array, tableau: np.ndarray
    ) -> tuple[State, Stages]:
        """Sweep to the stages' fixed point. Failure gives NaN, and a line search backs off."""
        eps = float(jnp.finfo(start.dtype).eps)

        def unsettled(carry: tuple) -> Array:
            *_, change, sweeps = carry
            return (change > 16 * eps) & (sweeps < 50)

        def sweep(carry: tuple) -> tuple:
            stages, _, _, sweeps = carry
            slopes = slope(stages)
            new = start + h * _combine(tableau, slopes)
            size, change = (jnp.linalg.norm(lax.stop_gradient(x)) for x in (new, new - stages))
            return new, slopes, change / (size + jnp.finfo(start.dtype).tiny), sweeps + 1

        guess = jnp.broadcast_to(start, (len(tableau), *start.shape))
        carry = guess, guess, jnp.ones((), start.dtype), 0
        if self.sweeps is None:
            carry, enough = lax.while_loop(unsettled, sweep, carry), 1e3 * eps
        else:
            carry, enough = lax.fori_loop(0, self.sweeps, lambda _, c: sweep(c), carry), eps**0.4
        stages, slopes, change, _ = carry
        end = start + h * _combine(gauss_rule(self.degree + 1)[1], slopes)
        # As a factor, so that the derivatives fail with the value.
        return end * jnp.where(change < enough, 1, jnp.nan), stages
