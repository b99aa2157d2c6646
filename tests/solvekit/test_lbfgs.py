import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import LbfgsInvHessProduct

from solvekit import Descent, Memory, Point, minimise


@pytest.mark.parametrize("pushed", [2, 7])
def test_the_memory_is_scipys_inverse_hessian(pushed):
    rng = np.random.default_rng(0)
    steps, gradient = rng.standard_normal((pushed, 9)), rng.standard_normal(9)
    changes = steps * np.arange(1, 10)
    memory = Memory.empty(4, jnp.zeros(9))
    for step, change in zip(steps, changes, strict=True):
        memory = memory.push(step, change)
    scale = steps[-1] @ changes[-1] / (changes[-1] @ changes[-1])
    expected = scale * LbfgsInvHessProduct(steps[-4:], scale * changes[-4:]).matvec(gradient)
    np.testing.assert_allclose(memory.solve(gradient, lambda x: 3 * x), expected, rtol=1e-10)


def test_the_optimiser_converges_below_the_values_rounding_and_survives_nan():
    def function(x):
        value = 1000 + 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2
        return jnp.where(x[0] > 1.001, jnp.nan, value)

    def at(x):
        return Point(x, *jax.value_and_grad(function)(x))

    start = Descent.at(jnp.array([-1.2, 1.0]), 5)
    end = minimise(at, lambda x: x, start, lambda d: jnp.linalg.norm(d.point.gradient) < 1e-11)
    np.testing.assert_allclose(end.point.x, [1, 1], atol=1e-10)


def test_a_pair_of_negative_curvature_and_a_cleared_memory_leave_the_preconditioner():
    step, gradient = jnp.arange(1.0, 4), jnp.array([1.0, -2, 0.5])
    refused = Memory.empty(2, step).push(step, -step)
    cleared = refused.push(step, 5 * step).cleared(True)
    for memory in (refused, cleared):
        np.testing.assert_allclose(memory.solve(gradient, lambda x: 3 * x), 3 * gradient)
