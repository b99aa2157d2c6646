"""The discrete equations on a fixed mesh."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvpax
from bvpax._equations import Equations
from bvpax._method import Accuracy
from bvpax._piecewise import Piecewise
from bvpax._system import System
from solvekit import kernel


@kernel
def errors_of_a_sine(method, intervals):
    """At the nodes, and between them."""
    system = System.of(
        lambda t, y, _: 14 * jnp.array([y[1], -y[0]]),
        lambda ya, yb, _: (ya[0], yb[0] - np.sin(14)),
        jnp.array([0.0, 1.0]),
        None,
        jnp.zeros(2),
        lambda z: (z, None),
        None,
    )
    mesh = bvpax.Mesh.uniform(intervals, 128, float)
    equations = Equations(system, method, mesh, Accuracy(1.0, jnp.ones(2)))
    residual, jacobian = equations.linearise(jnp.zeros((128, len(method.points), 2)))
    curve = Piecewise(mesh, -jacobian.solve(residual), method.points)
    nodes, grid = jnp.where(mesh.nodes < 1, mesh.nodes, 0), jnp.linspace(0, 1, 5001)
    return jnp.stack(
        [jnp.abs(jax.vmap(curve)(t)[:, 0] - jnp.sin(14 * t)).max() for t in (nodes, grid)]
    )


@pytest.mark.parametrize(
    ("method", "intervals", "orders"),
    [
        (bvpax.Collocation(2), 64, (4, 3)),
        (bvpax.Collocation(3), 64, (6, 4)),
        (bvpax.Collocation(), 8, (12, 7)),
        (bvpax.MultipleShooting(diffrax.Heun(), steps=1), 64, (2, 2)),
        (bvpax.MultipleShooting(diffrax.Dopri5(), steps=1), 32, (5, 5)),
    ],
)
def test_halving_the_mesh_gains_the_stated_order(method, intervals, orders):
    coarse, fine = (errors_of_a_sine(method, np.int32(k * intervals)) for k in (1, 2))
    assert np.log2(coarse / fine).tolist() == pytest.approx(orders, abs=0.25)


def test_the_structured_solves_invert_the_dense_jacobian():
    rng = np.random.default_rng(0)
    matrix, ends = rng.standard_normal((3, 3)), rng.standard_normal((3, 6))
    system = System.of(
        lambda t, y, _: matrix @ jnp.sin(y + t),
        lambda ya, yb, _: ends @ jnp.append(ya, yb) ** 3,
        jnp.array([0.0, 2.0]),
        None,
        jnp.zeros(3),
        lambda z: (z, None),
        None,
    )
    mesh = bvpax.Mesh(jnp.array([0, 0.1, 0.5, 1, 1]), jnp.int32(3))
    equations = Equations(system, bvpax.Collocation(2), mesh, Accuracy(1.0, jnp.array([1, 0.1, 3])))
    values, right = rng.standard_normal((2, 4, 3, 3)) * np.asarray(mesh.active)[:, None, None]

    @kernel
    def solves(values, right):
        jacobian = equations.linearise(values)[1]
        dense = jax.jacfwd(equations.residual)(values)[:3, :, :, :3].reshape(27, 27)
        return dense, jacobian.solve(right), jacobian.solve_transposed(right)

    dense, plain, transposed = map(np.asarray, solves(values, right))
    np.testing.assert_allclose(dense @ plain[:3].ravel(), right[:3].ravel(), atol=1e-11)
    np.testing.assert_allclose(transposed[:3].ravel() @ dense, right[:3].ravel(), atol=1e-11)
