"""Implicit derivatives against closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bvpax

pytestmark = pytest.mark.thorough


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


@pytest.mark.slow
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


def test_a_jump_that_moves_gives_no_derivative_but_a_fixed_one_and_a_kink_do():
    """y″ = g(t, y) from y(0) = −1 with y′(0) = 2, so that y′(1) = 2 + ∫g."""

    @jax.jit
    @jax.grad
    def slope(x, kind, c):
        def f(t, y, x):
            forces = [
                jnp.where(t < c * x, 0, 3.0),  # it moves with x
                jnp.where(y[0] < 0, c * x, 0),  # it moves with the solution
                jnp.where(t < c, 0, 3 * x),
                jnp.maximum(t - c * x, 0),
                jnp.tanh((t - c * x) / 1e-2),
            ]
            return [y[1], jnp.stack(forces)[kind]]

        def bc(ya, yb, x):
            return ya[0] + 1, ya[1] - 2

        sol = bvpax.solve(f, bc, jnp.linspace(0, 1, 11), jnp.zeros((11, 2)), x, throw=False)
        return sol.evaluate(1.0)[1]

    for c in (0.5, 0.25, *np.random.default_rng(0).uniform(0.2, 0.8, 10)):  # on nodes, and between
        found = [float(slope(1.0, kind, float(c))) for kind in range(5)]
        expected = [np.nan, np.nan, 3 * (1 - c), -c * (1 - c), -2 * c]
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"c = {c}")


def test_a_traced_failure_raises_with_its_advice():
    with pytest.raises(eqx.EquinoxRuntimeError, match="not finite"):
        eqx.filter_jit(computed)(jnp.array([np.nan, 0, 1, 1, 2, 0.7]))
