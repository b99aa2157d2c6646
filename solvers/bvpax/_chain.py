"""Solve xᵢ₊₁ − Γᵢ xᵢ = cᵢ with Bₐ x₀ + B_b x_N = b, in time and memory linear in N.

Multiplying the Γᵢ together would lose every decaying mode beside a growing one, and Gaussian
elimination can do the same when the conditions couple the ends. So the inner unknowns are removed
by orthogonal transformations, which keep a well-scaled relation G x₀ + H xᵢ = g (S. J. Wright,
"Stable parallel algorithms for two-point boundary value problems", 1992).
"""

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, solve_triangular
from jaxtyping import Array, Float

from bvpax._system import Vector
from solvekit import Mesh

Rows = Float[Array, "capacity size"]


class Chain(eqx.Module):
    """The factors, as plain matrices.

    Solving thus calls no LAPACK routine. Two batched ones at once can deadlock a two-core CPU.
    """

    mesh: Mesh
    eliminate: Float[Array, "capacity 2*size 2*size"]  # (g, cᵢ) → (tᵢ, the next g)
    substitute: Float[Array, "capacity size 2*size"]  # (x₀, xᵢ₊₁) → tᵢ − xᵢ
    close: Float[Array, "2*size 2*size"]  # (g, b) → (x₀, x_N)

    @classmethod
    def factor(
        cls,
        mesh: Mesh,
        transfers: Float[Array, "capacity size size"],
        conditions: Float[Array, "size 2*size"],
    ) -> "Chain":
        size = len(conditions)
        eye = jnp.eye(size, dtype=conditions.dtype)

        def cross(i: Array, relation: Array) -> tuple[Array, tuple[Array, Array]]:
            Q, R = jnp.linalg.qr(jnp.vstack([relation[:, size:], -transfers[i]]), mode="complete")
            eliminate = jnp.vstack([solve_triangular(R[:size], Q.T[:size]), Q.T[size:]])
            rest = eliminate @ block_diag(relation[:, :size], eye)
            return rest[size:], (eliminate, rest[:size])

        relation, factors = mesh.scan(cross, jnp.hstack([-eye, eye]))
        last = jnp.vstack([relation, conditions])
        rows = jnp.max(jnp.abs(last), axis=1)
        return cls(mesh, *factors, jnp.linalg.inv(last / rows[:, None]) / rows)

    def solve(self, c: Rows, b: Vector) -> Rows:
        """x at the left end of each interval."""

        def forward(i: Array, g: Vector) -> tuple[Vector, Vector]:
            t, g = jnp.split(self.eliminate[i] @ jnp.append(g, c[i]), 2)
            return g, t

        def backward(i: Array, x: Vector) -> tuple[Vector, Vector]:
            x = t[i] - self.substitute[i] @ jnp.append(start, x)
            return x, x

        g, t = self.mesh.scan(forward, jnp.zeros_like(b))
        start, end = jnp.split(self.close @ jnp.append(g, b), 2)
        return self.mesh.scan(backward, end, reverse=True)[1]

    def solve_transposed(self, x: Rows) -> tuple[Rows, Vector]:
        """The transpose of `solve`."""

        def forward(i: Array, ends: Array) -> tuple[Array, Vector]:
            start, here = jnp.split(ends, 2)
            t = x[i] + here
            return jnp.pad(start, (0, len(t))) - t @ self.substitute[i], t

        def backward(i: Array, g: Vector) -> tuple[Vector, Vector]:
            g, c = jnp.split(jnp.append(t[i], g) @ self.eliminate[i], 2)
            return g, c

        ends, t = self.mesh.scan(forward, jnp.zeros_like(self.close[0]))
        g, b = jnp.split(ends @ self.close, 2)
        return self.mesh.scan(backward, g, reverse=True)[1], b
