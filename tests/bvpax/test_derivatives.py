"""Implicit derivatives against closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvpax
from bvpax._equations import Equations
from bvpax._method import Accuracy
from bvpax._system import System


def computed(x):
    """y″ = k² y from y(a) = u to y(b) = v. The functions close over u and v."""
    k, a, b, u, v, t = x
    sol = bvpax.solve(
        lambda t, y, k: [y[1], k**2 * y[0]],
        lambda ya, yb, k: (ya[0] - u, yb[0] - v),
        jnp.linspace(a, b, 5),
        jnp.zeros((5, 2)),
        k,
    )
    return jnp.stack([sol.evaluate(t)[0], sol.ys[0, 1], sol.evaluate(b)[1]])


def exact(x):
    k, a, b, u, v, t = x

    def y(t):
        return (u * jnp.sinh(k * (b - t)) + v * jnp.sinh(k * (t - a))) / jnp.sinh(k * (b - a))

    return jnp.stack([y(t), jax.grad(y)(a), jax.grad(y)(b)])


def test_arguments_ends_closures_and_times():
    jacobian = jax.jit(jax.jacrev(computed))
    # In the last, the solution is zero, and only its derivatives have layers.
    for x in ([3, 0.2, 1.5, 1, 2, 0.7], [3, 1.5, -1, 1, 2, 0.7], [300, 0, 1, 0, 0, 0.01]):
        x = jnp.array(x, float)
        np.testing.assert_allclose(jacobian(x), jax.jacfwd(exact)(x), rtol=1e-7, atol=1e-7)


def test_second_derivatives():
    def at(function):
        return jax.jit(jax.hessian(lambda x: function([x[0], 0.2, 1.5, x[1], 2.0, 0.7])[1]))

    x = jnp.array([3.0, 1.0])
    np.testing.assert_allclose(at(computed)(x), at(exact)(x), rtol=1e-6, atol=1e-8)


def test_an_eigenvalue_of_a_module_has_the_derivative_of_perturbation_theory():
    ts = jnp.linspace(0, np.pi, 11)

    @eqx.filter_jit
    @eqx.filter_grad
    def energy(potential):
        sol = bvpax.solve(
            lambda t, y, potential, energy: [y[1], (potential(t) - energy) * y[0]],
            lambda ya, yb, potential, energy: (ya[0], yb[0], ya[1] - 1),
            ts,
            jnp.stack([jnp.sin(ts), jnp.cos(ts)], axis=1),
            potential,
            unknowns=1.2,
        )
        return sol.unknowns

    flat = jax.tree.map(jnp.zeros_like, eqx.nn.Linear("scalar", "scalar", key=jax.random.key(0)))
    gradient = energy(flat)
    assert (gradient.weight.item(), gradient.bias.item()) == pytest.approx((np.pi / 2, 1), abs=1e-8)


def test_a_failed_member_has_nan_and_spoils_a_shared_gradient_only_if_it_is_used():
    def midpoint(scale, rate):
        sol = bvpax.solve(
            lambda t, y, _: [y[1], -scale * rate * jnp.exp(y[0])],
            lambda ya, yb, _: (ya[0], yb[0]),
            [0, 1],
            jnp.zeros((2, 2)),
            throw=False,
        )
        return sol.evaluate(0.5)[0]

    @jax.jit
    def gradients(weights):
        def loss(scale, rates):
            return weights @ jax.vmap(midpoint, (None, 0))(scale, rates)

        return jax.grad(loss, (0, 1))(1.0, jnp.array([1.0, 4.0]))

    shared, own = gradients(jnp.array([1.0, 1.0]))
    assert np.isnan(shared) and np.isnan(own[1]) and own[0] > 0.14
    assert gradients(jnp.array([1.0, 0.0]))[0] == pytest.approx(float(own[0]))


def test_a_traced_failure_raises_with_its_advice():
    with pytest.raises(eqx.EquinoxRuntimeError, match="not finite"):
        eqx.filter_jit(computed)(jnp.array([np.nan, 0, 1, 1, 2, 0.7]))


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

    @jax.jit
    def solves(values, right):
        jacobian = equations.linearise(values)[1]
        dense = jax.jacfwd(equations.residual)(values)[:3, :, :, :3].reshape(27, 27)
        return dense, jacobian.solve(right), jacobian.solve_transposed(right)

    dense, plain, transposed = solves(values, right)
    np.testing.assert_allclose(dense @ plain[:3].ravel(), right[:3].ravel(), atol=1e-11)
    np.testing.assert_allclose(transposed[:3].ravel() @ dense, right[:3].ravel(), atol=1e-11)
