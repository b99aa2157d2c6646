"""A preconditioner for the identity plus a few hundred stiff directions."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Blocks = Float[Array, "blocks terms a b"]


class OuterRows(eqx.Module):
    """A wide matrix Z that is never formed, since each of its rows is a few outer products.

    In block i and term k, row r is Σₛ mixing[k, s] · left[i, s, :, r] right[i, s, :, r]ᵀ.
    """

    left: Float[Array, "blocks products a rows"]
    right: Float[Array, "blocks products b rows"]
    mixing: Float[Array, "terms products"]

    # All three go block by block, which keeps their intermediate arrays in the cache.

    def __call__(self, x: Blocks) -> Float[Array, " rows"]:
        """Z x."""

        def add(total: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
            left, right, mixed = block
            return total + left * (mixed @ right), None

        blocks = self.left, self.right, jnp.einsum("ks,ikab->isab", self.mixing, x)
        return jnp.sum(lax.scan(add, jnp.zeros_like(self.left[0]), blocks)[0], axis=(0, 1))

    def transposed(self, y: Float[Array, " rows"]) -> Blocks:
        """Zᵀ y."""
        products = lax.map(lambda block: (block[0] * y) @ block[1].mT, (self.left, self.right))
        return jnp.einsum("ks,isab->ikab", self.mixing, products)

    def gram(self) -> Float[Array, "rows rows"]:
        """Z Zᵀ. Blocks of zeros cost nothing."""
        rows = self.left.shape[-1]

        def of_block(left: Array, right: Array) -> Array:
            if len(left) == 1:  # then it factors, and costs a + b for each entry in place of a·b
                return jnp.sum(self.mixing**2) * (left[0].T @ left[0]) * (right[0].T @ right[0])
            products = left[:, :, None] * right[:, None]
            Z = jnp.sum(self.mixing[..., None, None, None] * products, axis=1).reshape(-1, rows)
            return Z.T @ Z

        def add(gram: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            return lax.cond(jnp.any(block[0]), lambda: gram + of_block(*block), lambda: gram), None

        return lax.scan(add, jnp.zeros((rows, rows), self.left.dtype), (self.left, self.right))[0]


class Sketch(eqx.Module):
    """A rough inverse of I + ZᵀZ, for rows Z that are a random sample.

    A sample knows only the stiffest directions. So the identity is raised to `floor`, the level
    below which the sample's spectrum is noise or rounding.
    """

    rows: OuterRows
    root: Float[Array, "rows rows"]  # of (floor + Z Zᵀ)⁻¹
    floor: Float[Array, ""]

    @classmethod
    def of(cls, rows: OuterRows) -> "Sketch":
        values, vectors = jnp.linalg.eigh(rows.gram())
        rounding = 30 * jnp.finfo(values.dtype).eps * values[-1]
        floor = jnp.maximum(jnp.maximum(values[len(values) // 2], rounding), 1)
        return cls(rows, vectors * lax.rsqrt(floor + jnp.maximum(values, 0)), floor)

    def __call__(self, x: Blocks) -> Blocks:
        """(floor + ZᵀZ)⁻¹ x, by Woodbury's identity."""
        return (x - self.rows.transposed(self.root @ (self.rows(x) @ self.root))) / self.floor
