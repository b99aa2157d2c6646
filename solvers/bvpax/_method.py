"""What a method says about one interval. Newton's method and the mesh control are shared."""

import abc
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvpax._piecewise import Local, Points, interpolate
from bvpax._system import Field, Scalar, Vector

Stages = Float[Array, "stages size"]  # one row for each point after the first


class Accuracy(NamedTuple):
    """What an integrator must keep to: an error of `relative` × (`floor` + |z|)."""

    relative: Scalar
    floor: Vector


class Linearised(NamedTuple):
    """An interval's equations near an iterate: a change δ of the left value and r of the residual
    change the other values by `spread`·δ + `inverse`·r.
    """

    residual: Stages
    spread: Float[Array, "stages size size"]
    inverse: Float[Array, "stages size stages size"] | None  # None stands for the identity
    magnitude: Stages  # of the terms that cancel in the residual, which sets its rounding error


class Method(eqx.Module):
    """The equations that tie the values of a polynomial to the field on one interval."""

    @property
    @abc.abstractmethod
    def points(self) -> Points: ...

    @property
    @abc.abstractmethod
    def largest_growth(self) -> float | None:
        """By how much a change may grow across one interval, if that matters."""

    @abc.abstractmethod
    def floats(self, size: int) -> int:
        """About how many numbers a solve holds for each interval."""

    @abc.abstractmethod
    def residual(self, field: Field, values: Local, accuracy: Accuracy) -> Stages: ...

    @abc.abstractmethod
    def linearise(
        self, field: Field, values: Local, accuracy: Accuracy, scale: Vector
    ) -> Linearised: ...

    @abc.abstractmethod
    def defect(self, field: Field, values: Local, edges: Float[Array, " 2"]) -> Stages:
        """A residual whose effect is about that of the polynomial's error between the points.

        `edges` are the positions nearest to 0 and 1 at which the field may be evaluated.
        """

    def _missed(self, field: Field, values: Local, s: Array) -> Float[Array, "s size"]:
        """The polynomial's slope less the field, where that is finite."""
        z, slope = jax.jvp(partial(interpolate, self.points, values), (s,), (jnp.ones_like(s),))
        missed = slope - jax.vmap(field)(s, z)
        return jnp.where(jnp.isfinite(missed), missed, 0)
