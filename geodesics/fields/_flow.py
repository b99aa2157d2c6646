"""The continuous Leaky ResNet with a gradient field as its residual branch."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from geodesics._base import checks
from geodesics._base.arrays import checked_array
from geodesics._base.kernels import flow_kernel
from geodesics._model.activations import Activation, as_activation
from geodesics._model.dynamics import has_bias
from geodesics._model.integrate import typical_size
from geodesics._model.trajectory import checked_times, integrated, reached


class GradientFlow(eqx.Module):
    """da/dp = ∇φ(a) − D·a = −∇E(a), with the energy E = (D/2)‖a‖² − φ(a).

    Unless φ varies with p, E never rises, and it falls by exactly ∫‖da/dp‖² dp. The map from a(0)
    to a(1) is in general no gradient, and the geodesics' cost and Hamiltonian do not carry over.

    Attributes:
        potential: φ(a), or a module such as an `ImplicitField` that has it as `potential`.
        depth: the leak D.
        varying: whether φ takes p as its second argument.
        tol: the integrator's; by default 1e-11 in float64 and 1e-6 in float32.
    """

    potential: Callable[..., Array]
    depth: float | Float[Array, ""]
    varying: bool = eqx.field(static=True, default=False, converter=bool)
    tol: float | None = eqx.field(static=True, default=None, converter=checks.optional_float)

    def energy(self, a: Float[ArrayLike, " d"], p: ArrayLike = 0.0) -> Float[Array, ""]:
        a, potential = (
            checked_array("a", a, finite=False),
            getattr(self.potential, "potential", self.potential),
        )
        return self.depth / 2 * jnp.sum(a**2) - potential(*((a, p) if self.varying else (a,)))

    def velocity(self, a: Float[ArrayLike, " d"], p: ArrayLike = 0.0) -> Float[Array, " d"]:
        return -jax.grad(self.energy)(checked_array("a", a), p)

    def path(
        self, a: Float[ArrayLike, " d"], p: Any
    ) -> tuple[Float[Array, "*p d"], Float[Array, "*p"]]:
        """The point at the depths p, and ∫‖da/dp‖² up to each."""
        a = checked_array("a", a, shape=("d",), advice="For more than one point, use jax.vmap.")
        return reached(_path(self, a, checked_times("p", p, a.dtype)))

    def __call__(self, a: Float[ArrayLike, " d"]) -> Float[Array, " d"]:
        return self.path(a, 1.0)[0]


@flow_kernel
def _path(flow: GradientFlow, a: Array, p: Array) -> tuple[Array, Array]:
    unit = typical_size(a) + 1e-3 * typical_size(flow.velocity(a))

    def field(p: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        velocity = flow.velocity(unit * state[0], p) / unit
        return velocity, jnp.sum(velocity**2)

    points, dissipated = integrated(field, (a / unit, jnp.zeros_like(unit)), p, flow.tol)
    return unit * points, unit**2 * dissipated


def lyapunov(
    a: Float[ArrayLike, " w"],
    W: Float[ArrayLike, "w columns"],
    depth: ArrayLike,
    activation: str | Activation = "relu",
) -> Float[Array, ""]:
    """U(a), which the standard branch W σ(a) + b never raises if W is constant and symmetric.

    σ must not decrease, and any bias is W's last column.
    """
    a, W = checked_array("a", a), checked_array("W", W)
    return _lyapunov(a, W, checked_array("depth", depth, a.dtype), as_activation(activation))


@flow_kernel
def _lyapunov(a: Array, W: Array, depth: Array, sigma: Activation) -> Float[Array, ""]:
    V, bias = W[:, : len(W)], W[:, -1] * has_bias(W)
    # ∫ u σ′(u) du from 0 to a is, by parts, a times the mean of σ(a) − σ(u).
    one = jnp.ones((), a.dtype)
    mean = integrated(
        lambda s, _: sigma(s * a), jnp.zeros_like(a), one, size=typical_size(sigma(a))
    )
    values = sigma(a)
    return a @ (values - mean) * depth - values @ (V @ values / 2 + bias)
