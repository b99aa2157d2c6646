"""The metric that the features induce, and the energies of a state in it."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._model import dynamics
from geodesics._model.activations import Activation, as_activation
from geodesics._model.compiling import for_data
from geodesics._model.integrate import State
from geodesics._model.problem import Problem
from solvekit import Mesh, kernel, precisely

GAMMA = 1e-3  # relative to ‖K‖; the paper uses 1e-4 to 1e-2
_ORDINARY = 0.1  # the least mean of ‖x‖² and of ‖y‖² that GAMMA suits

Scalar = Float[Array, ""]


class Metric(eqx.Module):
    """⟨M, M′⟩_γ = tr(M (K + γ)⁻¹ M′ᵀ) with K = σ(A)ᵀσ(A), which is never formed.

    ‖M‖²_γ is the least ‖W‖² + ‖M − W σ(A)‖²/γ. At γ = 0, what no W reaches is left out.
    """

    features: Float[Array, "columns n"]
    ridge: Float[Array, "n columns"]  # σ(A)ᵀ (σ(A) σ(A)ᵀ + γ)⁻¹
    gamma: Scalar

    def __init__(self, features: Float[Array, "columns n"], gamma: ArrayLike, relative: bool):
        columns, samples = features.shape
        unit = jnp.linalg.eigvalsh(features @ features.T)[-1] if relative else 1
        self.features, self.gamma = features, unit * jnp.asarray(gamma, features.dtype)
        # The root of zero has no derivative.
        root = (self.gamma > 0) * jnp.sqrt(jnp.where(self.gamma > 0, self.gamma, 1))
        padded = jnp.hstack([features, root * jnp.eye(columns, dtype=features.dtype)])
        rounding = jnp.finfo(features.dtype).eps * (columns + samples**0.5)
        self.ridge = jnp.linalg.pinv(padded, rtol=rounding)[:samples]

    def inner(self, left: State, right: State) -> Scalar:
        fits = left @ self.ridge, right @ self.ridge
        missed = jnp.vdot(left - fits[0] @ self.features, right - fits[1] @ self.features)
        return jnp.vdot(*fits) + missed / jnp.where(self.gamma > 0, self.gamma, jnp.inf)


@precisely
def cost_of_identity(
    A: Float[ArrayLike, "n w"],
    gamma: ArrayLike = GAMMA,
    *,
    relative: bool = True,
    activation: str | Activation = "relu",
    bias: bool = True,
) -> Scalar:
    """‖A‖²_γ: the squared norm of the weights that map σ(A) back to A. It counts A's dimensions.

    Args:
        gamma: directions of σ(A) whose squared singular value is below γ fade out of the count.
            Zero gives ‖A σ(A)⁺‖², which counts every direction above rounding.
        relative: whether γ is `gamma` times the largest squared singular value, or `gamma` itself.
    """
    A = checked_array("A", A, samples=True, finite=False)
    if A.ndim != 2:
        raise ValueError(f"A must have shape (samples, neurons), not {A.shape}.")
    checks.non_negative("gamma", gamma)
    A = A.T.astype(jnp.result_type(A, float))
    features = dynamics.features(A, as_activation(activation), bias)
    return Metric(features, gamma, relative).inner(A, A)


def singular_values(A: Float[Array, "rows columns"]) -> Float[Array, " k"]:
    # Not `svdvals`, which on a CPU allocates the N × N factor that it does not return.
    return jnp.linalg.svd(A, full_matrices=False, compute_uv=False)


def stable_rank(spectrum: Float[Array, " k"]) -> Scalar:
    """‖A‖²_* / ‖A‖², from the singular values, the largest first."""
    relative = spectrum / jnp.where(spectrum[0] > 0, spectrum[0], 1)
    return jnp.sum(relative) ** 2 / jnp.maximum(jnp.sum(relative**2), 1)


class Energies(NamedTuple):
    """What one layer's A and W say. `diagnose` describes each."""

    gamma: Scalar
    cost_of_identity: Scalar
    stable_cost_of_identity: Scalar
    stable_rank: Scalar
    speed: Scalar
    kinetic_energy: Scalar
    potential_energy: Scalar
    cross_term: Scalar
    stable_hamiltonian: Scalar
    weight_norm: Scalar
    negativity: Scalar
    activation_spectrum: Float[Array, " w"]
    weight_spectrum: Float[Array, " w"]


def _root_counts(problem: Problem) -> Float[Array, " n"]:
    """Scaled by these, a sample of weight 2 counts as two, each with half its momentum."""
    return jnp.sqrt(problem.shares * len(problem.inputs))


@partial(kernel, optimise=for_data)
def default_gamma(problem: Problem) -> Scalar:
    """GAMMA, or less for small data.

    A bias, or σ(0), keeps ‖K‖ large however small A is, so that every direction would fade out.
    """
    sides = problem.inputs, problem.targets
    sizes = jnp.stack([problem.shares @ jnp.sum(side**2, axis=1) for side in sides])
    at_zero = dynamics.features(jnp.zeros((1, 1), problem.dtype), problem.activation, problem.bias)
    smallest = jnp.min(sizes, where=(sizes > 0) & jnp.any(at_zero != 0), initial=_ORDINARY)
    return jnp.maximum(GAMMA * (smallest / _ORDINARY), (100 * jnp.finfo(problem.dtype).eps) ** 2)


def min_cost_of_identity(
    problem: Problem,
    mesh: Mesh,
    states: Float[Array, "capacity w n"],
    gamma: ArrayLike,
    relative: bool = True,
) -> Scalar:
    """The least ‖A‖²_γ at the start of any layer, or of any interval of the mesh."""
    counts = _root_counts(problem)

    def cost(index: Array) -> Scalar:
        A = jnp.nan_to_num(states[index])
        features = counts * dynamics.features(A, problem.activation, problem.bias)
        return Metric(features, gamma, relative).inner(counts * A, counts * A)

    return jnp.min(mesh.map(cost), where=mesh.active, initial=jnp.inf)


def energies(
    problem: Problem,
    A: State,
    W: Float[Array, "w columns"],
    gamma: ArrayLike,
    relative: bool,
) -> Energies:
    depth, activation, bias = problem.depth, problem.activation, problem.bias
    counts = _root_counts(problem)
    features = counts * dynamics.features(A, activation, bias)
    velocity = counts * dynamics.velocity(A, W, depth, activation)
    A = counts * A

    metric = Metric(features, gamma, relative)
    identity, squared_speed = metric.inner(A, A), metric.inner(velocity, velocity)
    kinetic, potential = squared_speed / (2 * depth), -depth / 2 * identity
    spectrum = singular_values(A)
    size = jnp.maximum(jnp.sum(A**2), jnp.finfo(A.dtype).tiny)
    return Energies(
        gamma=metric.gamma,
        cost_of_identity=Metric(features, 0, False).inner(A, A),
        stable_cost_of_identity=identity,
        stable_rank=stable_rank(spectrum),
        speed=jnp.sqrt(squared_speed),
        kinetic_energy=kinetic,
        potential_energy=potential,
        cross_term=metric.inner(velocity, A),
        stable_hamiltonian=kinetic + potential,
        weight_norm=jnp.linalg.norm(W),
        negativity=jnp.linalg.norm(jnp.minimum(A, 0)) / jnp.sqrt(size),
        activation_spectrum=jnp.pad(spectrum, (0, len(A) - len(spectrum))) / A.shape[1] ** 0.5,
        weight_spectrum=jnp.linalg.svdvals(W[:, : problem.width]),
    )


class Momenta(NamedTuple):
    """What B adds."""

    hamiltonian: Scalar
    momentum_norm: Scalar
    pull_norm: Scalar


def momenta(problem: Problem, A: State, B: State) -> Momenta:
    given, counts = (problem.activation, problem.bias), _root_counts(problem)
    return Momenta(
        hamiltonian=dynamics.hamiltonian(A, B, problem.depth, *given),
        momentum_norm=jnp.linalg.norm(B / jnp.where(counts > 0, counts, 1)),
        pull_norm=jnp.linalg.norm(dynamics.optimal_weights(A, B, 1, *given)),
    )
