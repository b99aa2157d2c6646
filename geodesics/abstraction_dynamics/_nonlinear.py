"""Infinitely wide layers: the kernel K = E[φ(z) φ(z)ᵀ] of neurons z ~ N(0, Q)."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from geodesics._base.kernels import sized_kernel

Kernel = Float[Array, "n n"]


class Nonlinearity(eqx.Module):
    @abc.abstractmethod
    def __call__(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def kernel(self, Q: Kernel) -> Kernel: ...

    @abc.abstractmethod
    def slopes(self, Q: Kernel) -> tuple[Kernel, Kernel]:
        """E[φ′(zᵢ) φ′(zⱼ)] and E[φ″(zᵢ) φ(zⱼ)], of which the kernel's derivative is made."""


class Erf(Nonlinearity):
    def __call__(self, z: Array) -> Array:
        return jax.scipy.special.erf(z)

    @sized_kernel
    def kernel(self, Q: Kernel) -> Kernel:
        sizes = 1 + 2 * jnp.diag(Q)
        return 2 / jnp.pi * jnp.arcsin(2 * Q / jnp.sqrt(jnp.outer(sizes, sizes)))

    @sized_kernel
    def slopes(self, Q: Kernel) -> tuple[Kernel, Kernel]:
        sizes = 1 + 2 * jnp.diag(Q)
        first = 4 / jnp.pi / jnp.sqrt(jnp.outer(sizes, sizes) - 4 * Q**2)
        return first, -2 * Q * first / sizes[:, None]


class LeakyReLU(Nonlinearity):
    """max(z, slope·z). The default is ReLU."""

    slope: float = 0.0

    def __call__(self, z: Array) -> Array:
        return jax.nn.leaky_relu(z, self.slope)

    def _angles(self, Q: Kernel) -> tuple[Kernel, Kernel, Float[Array, " n"]]:
        norms = jnp.sqrt(jnp.diag(Q))
        products, same = jnp.outer(norms, norms), jnp.eye(len(Q), dtype=bool)
        # On the diagonal, arccos would magnify rounding, and has no derivative.
        cosines = jnp.where(same, 0, Q / jnp.where(products > 0, products, 1))
        return jnp.where(same, 0, jnp.arccos(jnp.clip(cosines, -1, 1))), products, norms

    def _both_on(self, angles: Kernel) -> tuple[Kernel, Kernel]:
        bend = (1 - self.slope) ** 2 / (2 * jnp.pi)
        return self.slope + bend * (jnp.pi - angles), bend * jnp.sin(angles)

    @sized_kernel
    def kernel(self, Q: Kernel) -> Kernel:
        angles, products, _ = self._angles(Q)
        first, second = self._both_on(angles)
        return first * Q + second * products

    @sized_kernel
    def slopes(self, Q: Kernel) -> tuple[Kernel, Kernel]:
        angles, _, norms = self._angles(Q)
        first, second = self._both_on(angles)
        return first, second * norms / norms[:, None]
