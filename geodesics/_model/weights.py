"""Weights that vary with depth."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from solvekit import Mesh, frozen, full_precision, gauss_rule, legendre_basis, namespace


def evaluate_polynomial(
    coefficients: Float[Array, "terms w columns"], s: ArrayLike
) -> Float[Array, "... w columns"]:
    """One interval's weights at the positions `s`, which run from 0 to 1 across it."""
    xp: Any = jnp if isinstance(s, jax.Array) else np
    basis = legendre_basis(xp.asarray(s, coefficients.dtype), len(coefficients) - 1)
    if basis.ndim == 1:  # this compiles to one operation, and a product to three
        return sum(basis[k] * term for k, term in enumerate(coefficients))  # pyright: ignore
    return jnp.tensordot(basis, coefficients, axes=1, precision=full_precision())


def fit_polynomial(values: Float[Array, "terms w columns"]) -> Float[Array, "terms w columns"]:
    """The coefficients of the polynomial with these values at the Gauss points."""
    nodes, shares = gauss_rule(len(values))
    analysis = (legendre_basis(nodes, len(values) - 1).T * shares).astype(values.dtype)
    return jnp.tensordot(analysis, values, axes=1, precision=full_precision())


def restricted(
    coefficients: Float[Array, "terms w columns"], s0: Array, s1: Array, degree: int
) -> Float[Array, "degree+1 w columns"]:
    """The same weights, in a coordinate that runs from 0 to 1 between the positions s0 and s1."""
    nodes = gauss_rule(degree + 1)[0].astype(coefficients.dtype)
    return fit_polynomial(evaluate_polynomial(coefficients, s0 + (s1 - s0) * nodes))


def near_identity(
    width: int, bias: bool, noise: ArrayLike, key: PRNGKeyArray, dtype: DTypeLike
) -> Float[Array, "w columns"]:
    """I + noise/√w. As W/D it nearly cancels the leak, so that the inputs reach the end."""
    shape = (width, width + bias)
    return jnp.eye(*shape, dtype=dtype) + noise / width**0.5 * jax.random.normal(key, shape, dtype)


def layers_near_identity(
    layers: int, width: int, bias: bool, key: PRNGKeyArray, dtype: DTypeLike
) -> Float[Array, "layers w columns"]:
    keys = jax.random.split(key, layers)
    return jax.vmap(lambda key: near_identity(width, bias, 0.1, key, dtype))(keys)


class WeightPath(eqx.Module):
    """W(p) on [0, 1]: a polynomial on each interval of a mesh, with jumps at the nodes.

    Attributes:
        lengths: of the intervals, up to a common factor. Zeros at the end are padding. They get
            no gradient, and only their ratios count, so an optimiser leaves the mesh as it is.
        coefficients: in the Legendre basis that is orthonormal on each interval, scaled to [0, 1].
    """

    lengths: Float[Array, " intervals"]
    coefficients: Float[Array, "intervals terms w columns"]

    @classmethod
    def constant(cls, W: Float[Array, "w columns"], mesh: Mesh, degree: int) -> "WeightPath":
        coefficients = jnp.zeros((mesh.capacity, degree + 1, *W.shape), W.dtype)
        return cls(mesh.lengths, coefficients.at[:, 0].set(W))

    @property
    def steps(self) -> Float[Array, " intervals"]:
        """The lengths, scaled to sum to one."""
        lengths = frozen(self.lengths)
        return lengths / lengths.sum()

    @property
    def nodes(self) -> Float[Array, " intervals+1"]:
        xp, ends = namespace(self.lengths), frozen(self.lengths).cumsum()
        return xp.pad(xp.where(self.lengths > 0, ends / ends[-1], 1), (1, 0))

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.nodes, (self.lengths > 0).sum(dtype=jnp.int32))

    def __call__(self, p: ArrayLike) -> Float[Array, "w columns"]:
        """W(p), continuous from the right."""
        index, s = self.mesh.locate(namespace(self.lengths, p).asarray(p, self.lengths.dtype))
        coefficients = namespace(self.coefficients, index).asarray(self.coefficients)
        return evaluate_polynomial(coefficients[index], s)

    def squared_norm(self) -> Float[Array, ""]:
        """∫‖W(p)‖² dp."""
        return jnp.sum(self.steps * jnp.sum(self.coefficients**2, axis=(1, 2, 3)))
