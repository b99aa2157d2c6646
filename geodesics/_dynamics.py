"""The equations of a Leaky ResNet. Samples are columns here, as in the paper."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from geodesics._activations import Activation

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
    return jnp.matmul(W, features(A, activation, has_bias(W)), precision="highest") - depth * A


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


def momentum_velocity(
    A: States, B: States, W: Matrix, depth: ArrayLike, activation: Activation
) -> States:
    """dB/dp under given weights: the adjoint of `velocity`."""
    return -jax.vjp(lambda A: velocity(A, W, depth, activation), A)[1](B)[0]


def optimal_weights(
    A: States, B: States, depth: ArrayLike, activation: Activation, bias: bool
) -> Matrix:
    """W = D·B σ(A)ᵀ, the weights that maximise `control_hamiltonian`."""
    return jnp.matmul(B, features(A, activation, bias).mT, precision="highest") * depth


def control_hamiltonian(
    A: States, B: States, W: Matrix, depth: ArrayLike, activation: Activation
) -> Float[Array, ""]:
    """⟨B, dA/dp⟩ − ‖W‖²/(2D), for any weights."""
    return jnp.sum(B * velocity(A, W, depth, activation)) - jnp.sum(W**2) / (2 * depth)


def hamiltonian(
    A: States, B: States, depth: ArrayLike, activation: Activation, bias: bool
) -> Float[Array, ""]:
    """H = (D/2) ‖B σ(A)ᵀ‖² − D·tr(B Aᵀ): the control Hamiltonian at its maximum."""
    W = optimal_weights(A, B, depth, activation, bias)
    return control_hamiltonian(A, B, W, depth, activation)


def hamiltonian_field(
    A: States, B: States, depth: ArrayLike, activation: Activation, bias: bool
) -> tuple[States, States]:
    """(dA/dp, dB/dp) = (∂H/∂B, −∂H/∂A)."""
    dH_dA, dH_dB = jax.grad(hamiltonian, argnums=(0, 1))(A, B, depth, activation, bias)
    return dH_dB, -dH_dA


def pad_rows(inputs: Float[Array, "d n"], width: int) -> Float[Array, "w n"]:
    """A_0: the inputs, above rows of zeros."""
    return jnp.pad(inputs, ((0, width - len(inputs)), (0, 0)))
