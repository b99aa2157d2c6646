import jax
import jax.numpy as jnp
import numpy as np
import pytest

from solvekit import conjugate_gradients

RNG = np.random.default_rng(0)
AXES = np.linalg.qr(RNG.standard_normal((12, 12))).Q
MATRIX = (AXES * np.geomspace(1, 1e4, 12)) @ AXES.T
RIGHT = RNG.standard_normal(12)


@jax.jit
def solved(right, steps, inverse):
    return conjugate_gradients(
        lambda x: MATRIX @ x, right, lambda r: inverse @ r, lambda now: now.steps >= steps
    )


def test_it_converges_with_a_residual_that_is_true_and_never_grows():
    found = jax.vmap(solved, (None, 0, None))(RIGHT, jnp.arange(40), np.eye(12))
    np.testing.assert_allclose(found.residual, RIGHT - found.x @ MATRIX, atol=1e-9)
    assert np.all(np.diff(np.linalg.norm(found.residual, axis=1)) <= 1e-15)
    np.testing.assert_allclose(found.x[-1], np.linalg.solve(MATRIX, RIGHT), rtol=1e-8)


def test_the_exact_inverse_as_a_preconditioner_needs_one_step():
    found = solved(RIGHT, 1, np.linalg.inv(MATRIX))
    np.testing.assert_allclose(found.x, np.linalg.solve(MATRIX, RIGHT), rtol=1e-9)


@pytest.mark.parametrize(
    ("right", "inverse"), [(0 * RIGHT, np.eye(12)), (RIGHT, -np.eye(12)), (RIGHT, np.nan * MATRIX)]
)
def test_a_breakdown_ends_it_with_what_it_had(right, inverse):
    found = solved(right, 1000, inverse)
    assert found.steps == 1 and not found.x.any()
    np.testing.assert_array_equal(found.residual, right)
