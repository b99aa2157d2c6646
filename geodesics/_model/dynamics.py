"""The equations of a Leaky ResNet. Samples are columns here, as in the paper."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from geodesics._model.activations import Activation
from solvekit import Mesh, full_precision

States = Float[Array, "*batch w n"]
Matrix = Float[Array, "*batch w columns"]


def features(A: States, activation: Activation, bias: bool) -> Float[Array, "*batch columns n"]:
    """σ(A): the activation, with a row of ones below it if there is a bias."""
    values = activation(A)
    return jnp.concatenate([values, jnp.ones_like(values[..., :1, :])], -2) if bias else values


def has_bias(W: Matrix) -> bool:
    return W.shape[-1] > W.shape[-2]


def velocity(A: States, W: Matrix, depth: ArrayLike, activation: Activation) -> States:
    """dA/dp = W σ(A) − D·A."""
    return (
        jnp.matmul(W, features(A, activation, has_bias(W)), precision=full_precision()) - depth * A
    )


def layer(
    A: States, W: Matrix, step: ArrayLike, depth: ArrayLike, activation: Activation
) -> States:
    """(1 − ρ·D) A + ρ·W σ(A): one layer of a finite network."""
    return A + step * velocity(A, W, depth, activation)


def through_layers(
    A: States, weights: Matrix, steps: Array, depth: ArrayLike, activation: Activation
) -> tuple[States, Float[Array, "layers w n"]]:
    """A after the last layer, and before each one."""
    return lax.scan(lambda A, row: (layer(A, *row, depth, activation), A), A, (weights, steps))


def on_polygon(mesh: Mesh, nodes: Float[Array, "capacity+1 w n"], p: Array) -> Array:
    """A at the depths p, on the straight lines between the nodes."""
    index, s = mesh.locate(p)
    return nodes[index] + s[..., None, None] * (nodes[index + 1] - nodes[index])


def momentum_velocity(
    A: States, B: States, W: Matrix, depth: ArrayLike, activation: Activation
) -> States:
    """dB/dp under given weights: the adjoint of `velocity`."""
    return -jax.vjp(lambda A: velocity(A, W, depth, activation), A)[1](B)[0]


def optimal_weights(
    A: States, B: States, depth: ArrayLike, activation: Activation, bias: bool
) -> Matrix:
    """W = D·B σ(A)ᵀ, the weights that maximise the control Hamiltonian."""
    return jnp.matmul(B, features(A, activation, bias).mT, precision=full_precision()) * depth


class Moments(NamedTuple):
    """All that H and the weights know of A and B. Both are sums over the samples."""

    pull: Matrix  # B σ(A)ᵀ
    overlap: Float[Array, "*batch"]  # tr(B Aᵀ)

    @classmethod
    def of(cls, A: States, B: States, activation: Activation, bias: bool) -> "Moments":
        return cls(optimal_weights(A, B, 1, activation, bias), jnp.sum(A * B, axis=(-2, -1)))

    def control_hamiltonian(self, W: Matrix, depth: ArrayLike) -> Float[Array, "*batch"]:
        """⟨B, dA/dp⟩ − ‖W‖²/(2D), for any weights."""
        return jnp.sum(W * (self.pull - W / (2 * depth)), axis=(-2, -1)) - depth * self.overlap

    def hamiltonian(self, depth: ArrayLike) -> Float[Array, "*batch"]:
        """H = (D/2) ‖B σ(A)ᵀ‖² − D·tr(B Aᵀ): the control Hamiltonian at its maximum."""
        return self.control_hamiltonian(self.pull * depth, depth)


def hamiltonian(
    A: States, B: States, depth: ArrayLike, activation: Activation, bias: bool
) -> Float[Array, ""]:
    return Moments.of(A, B, activation, bias).hamiltonian(depth)


def hamiltonian_field(
    A: States, B: States, depth: ArrayLike, activation: Activation, bias: bool
) -> tuple[States, States]:
    """(dA/dp, dB/dp) = (∂H/∂B, −∂H/∂A)."""
    dH_dA, dH_dB = jax.grad(hamiltonian, argnums=(0, 1))(A, B, depth, activation, bias)
    return dH_dB, -dH_dA


def pad_rows(inputs: Float[Array, "d n"], width: int) -> Float[Array, "w n"]:
    """A_0: the inputs, above rows of zeros."""
    return jnp.pad(inputs, ((0, width - len(inputs)), (0, 0)))
