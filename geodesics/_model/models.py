"""Leaky ResNets as Equinox models: the continuous one, and the one with finitely many layers."""

import operator

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from geodesics._base import checks
from geodesics._base.arrays import checked_array, float_dtype
from geodesics._model.activations import Activation, as_activation
from geodesics._model.dynamics import on_polygon, pad_rows, through_layers
from geodesics._model.integrate import Accuracy, Interval, State, checked_adjoint
from geodesics._model.weights import WeightPath, layers_near_identity, near_identity
from solvekit import Mesh


def _inputs(values: ArrayLike, like: Array, samples: bool = False) -> Array:
    array = (
        values
        if isinstance(values, jax.Array)
        else checked_array("inputs", values, None, finite=False)
    )
    return checked_array("inputs", array, float_dtype(array, like), samples=samples, finite=False)


def _column(x: ArrayLike, in_size: int, like: Array) -> Float[Array, "w 1"]:
    x = _inputs(x, like)
    if x.shape != (in_size,):
        raise ValueError(
            f"The model takes one input of shape ({in_size},), not {x.shape}. "
            "For a batch, use jax.vmap(model)."
        )
    return _columns(x[None], in_size, like)


def _columns(inputs: ArrayLike, in_size: int, like: Array) -> State:
    inputs = _inputs(inputs, like, samples=True)
    if inputs.shape[1:] != (in_size,):
        raise ValueError(f"inputs must have shape (samples, {in_size}), not {inputs.shape}.")
    return pad_rows(inputs.T, like.shape[-2])


class LeakyResNet(eqx.Module):
    """The neural ODE dA/dp = W(p) σ(A) − D·A on [0, 1], integrated with adaptive steps.

    It maps one input (in_size,) to one output (out_size,), which is NaN if the integration fails.
    The mesh gets no gradient, and nor does a depth that is a Python number.

    Attributes:
        tol: the integrator's relative tolerance; by default 1e-10 in float64 and 1e-6 in float32.
        adjoint: how diffrax differentiates. The default has no forward mode; for that, use
            `diffrax.ForwardMode()`.
    """

    weights: WeightPath
    depth: float | Float[Array, ""]
    activation: Activation = eqx.field(converter=as_activation)
    in_size: int = eqx.field(static=True, converter=operator.index)
    out_size: int = eqx.field(static=True, converter=operator.index)
    tol: float | None = eqx.field(static=True, default=None, converter=checks.optional_float)
    adjoint: diffrax.AbstractAdjoint = eqx.field(
        static=True, default_factory=diffrax.RecursiveCheckpointAdjoint, converter=checked_adjoint
    )

    @classmethod
    def init(
        cls,
        in_size: int,
        out_size: int,
        depth: float,
        *,
        key: PRNGKeyArray,
        width: int | None = None,
        intervals: int = 8,
        degree: int = 1,
        activation: str | Activation = "relu",
        bias: bool = True,
        dtype: DTypeLike = float,
        tol: float | None = None,
        adjoint: diffrax.AbstractAdjoint | None = None,
    ) -> "LeakyResNet":
        """A model to train, with W near D·I so that it starts away from the collapsed minimum."""
        width = checks.width(width, in_size, out_size)
        intervals, degree = checks.count("intervals", intervals), checks.count("degree", degree, 0)
        checks.room_for(intervals * (degree + 1) * width**2, dtype, "Lower width or intervals.")
        mesh = Mesh.uniform(intervals, intervals, dtype)
        W = depth * near_identity(width, bias, 0.1, key, dtype)
        weights = WeightPath.constant(W, mesh, degree)
        adjoint = adjoint or diffrax.RecursiveCheckpointAdjoint()
        return cls(weights, depth, activation, in_size, out_size, tol, adjoint)

    def __call__(self, x: Float[ArrayLike, " in_size"]) -> Float[Array, " out_size"]:
        start = _column(x, self.in_size, self.weights.coefficients)
        return _flow(self, start)[0][: self.out_size, 0]

    def activations(
        self, inputs: Float[ArrayLike, "n in_size"], p: ArrayLike
    ) -> Float[Array, "*p n w"]:
        """A for a batch of inputs, at a depth p in [0, 1] or at an array of them."""
        start = _columns(inputs, self.in_size, self.weights.coefficients)
        p = checks.depths(p, start.dtype)
        return _flow_to(self, start, p.ravel()).mT.reshape(*p.shape, *start.T.shape)

    def penalty(self) -> Float[Array, ""]:
        """∫‖W‖² dp / (2D): what the weight decay multiplies in J."""
        return self.weights.squared_norm() / (2 * self.depth)


def _interval(model: LeakyResNet, index: Array, dtype: DTypeLike) -> Interval:
    weights = jax.tree.map(lambda array: array.astype(dtype), model.weights)
    accuracy = Accuracy(model.tol or (1e-10 if dtype == jnp.float64 else 1e-6))
    return Interval.of(weights, index, model.depth, model.activation, accuracy, model.adjoint)


@eqx.filter_jit
def _flow(model: LeakyResNet, start: State) -> tuple[State, Float[Array, "intervals w n"]]:
    """A at the end, and before each interval."""

    def cross(A: Array, i: Array) -> tuple[Array, Array]:
        return _interval(model, i, start.dtype).forward(A), A

    return lax.scan(cross, start, jnp.arange(len(model.weights.lengths)))


@eqx.filter_jit
def _flow_to(model: LeakyResNet, start: State, p: Array) -> Float[Array, "depths w n"]:
    _, states = _flow(model, start)

    def reach(p: Array) -> State:
        index, s = model.weights.mesh.locate(p)
        return _interval(model, index, start.dtype).forward(states[index], 0.0, s)

    return lax.map(reach, p)


class FiniteLeakyResNet(eqx.Module):
    """The layers A ← (1 − ρ·D) A + ρ·W σ(A), from one input (in_size,) to one output (out_size,).

    Attributes:
        weights: W for each layer.
        lengths: the steps ρ, up to a common factor. They get no gradient.
    """

    weights: Float[Array, "layers w columns"]
    lengths: Float[Array, " layers"]
    depth: float | Float[Array, ""]
    activation: Activation = eqx.field(converter=as_activation)
    in_size: int = eqx.field(static=True, converter=operator.index)
    out_size: int = eqx.field(static=True, converter=operator.index)

    @classmethod
    def init(
        cls,
        in_size: int,
        out_size: int,
        depth: float,
        layers: int,
        *,
        key: PRNGKeyArray,
        width: int | None = None,
        activation: str | Activation = "relu",
        bias: bool = True,
        dtype: DTypeLike = float,
    ) -> "FiniteLeakyResNet":
        """A model to train, with equal steps and each W near D·I."""
        checks.enough_layers(layers, depth)
        width = checks.width(width, in_size, out_size)
        layers = checks.count("layers", layers)
        checks.room_for(layers * width**2, dtype, "Lower width or layers.")
        weights = depth * layers_near_identity(layers, width, bias, key, dtype)
        return cls(weights, jnp.ones(layers, dtype), depth, activation, in_size, out_size)

    @property
    def steps(self) -> Float[Array, " layers"]:
        """ρ for each layer; they sum to 1."""
        return lax.stop_gradient(self.lengths / jnp.sum(self.lengths))

    def __call__(self, x: Float[ArrayLike, " in_size"]) -> Float[Array, " out_size"]:
        start = _column(x, self.in_size, self.weights)
        final, _ = through_layers(start, self.weights, self.steps, self.depth, self.activation)
        return final[: self.out_size, 0]

    def activations(
        self, inputs: Float[ArrayLike, "n in_size"], p: ArrayLike | None = None
    ) -> Float[Array, "*p n w"]:
        """A for a batch of inputs: before each layer and after the last, or at the depths p."""
        start = _columns(inputs, self.in_size, self.weights)
        final, states = through_layers(start, self.weights, self.steps, self.depth, self.activation)
        nodes = jnp.concatenate([states, final[None]])
        if p is None:
            return nodes.mT
        return on_polygon(weight_path(self).mesh, nodes, checks.depths(p, start.dtype)).mT

    def penalty(self) -> Float[Array, ""]:
        """Σ ρ ‖W‖² / (2D): what the weight decay multiplies in J."""
        return self.steps @ jnp.sum(self.weights**2, axis=(1, 2)) / (2 * self.depth)


Network = LeakyResNet | FiniteLeakyResNet


def weight_path(network: Network) -> WeightPath:
    """W(p); for a finite network, each layer's matrix over its step."""
    if isinstance(network, LeakyResNet):
        return network.weights
    return WeightPath(network.lengths, network.weights[:, None])
