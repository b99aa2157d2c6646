import jax
import jax.numpy as jnp
import numpy as np
import pytest

from solvekit import OuterRows, Sketch, conjugate_gradients


def random_rows(count, products=1, terms=1, scales=1.0, seed=0):
    """Of three blocks, the second of which is empty."""
    rng = np.random.default_rng(seed)
    left, right = (rng.standard_normal((3, products, size, count)) for size in (4, 5))
    left[1] = 0
    mixing = np.random.default_rng(1).standard_normal((terms, products))
    return OuterRows(*map(jnp.asarray, (left * scales, right, mixing)))


def dense(rows):
    Z = np.einsum("ks,isar,isbr->rikab", rows.mixing, rows.left, rows.right)
    return Z.reshape(len(Z), -1)


@pytest.mark.parametrize(("products", "terms"), [(1, 1), (1, 2), (4, 2)])
def test_the_rows_act_as_their_matrix(products, terms):
    rows, rng = random_rows(7, products, terms), np.random.default_rng(2)
    Z, x, y = dense(rows), rng.standard_normal((3, terms, 4, 5)), rng.standard_normal(7)
    np.testing.assert_allclose(rows(x), Z @ x.ravel())
    np.testing.assert_allclose(rows.transposed(y).ravel(), y @ Z)
    np.testing.assert_allclose(rows.gram(), Z @ Z.T)


def test_enough_rows_give_the_exact_inverse():
    rows, x = random_rows(100), np.random.default_rng(2).standard_normal((3, 1, 4, 5))
    sketch, Z = Sketch.of(rows), dense(rows)
    expected = np.linalg.solve(np.eye(60) + Z.T @ Z, x.ravel())
    np.testing.assert_allclose(sketch(x).ravel(), expected, atol=1e-10)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float64])
def test_a_sample_of_the_rows_saves_most_steps(dtype):
    scales = np.geomspace(300, 1, 12).reshape(3, 1, 4, 1)

    def rows(count, seed):
        found = random_rows(count, scales=scales / count**0.5, seed=seed)
        return jax.tree.map(lambda x: x.astype(dtype), found)

    everything, right = rows(3000, 0), jnp.ones((3, 1, 4, 5), dtype)

    def steps(precondition):
        return conjugate_gradients(
            lambda x: x + everything.transposed(everything(x)),
            right,
            precondition,
            lambda now: jnp.linalg.norm(now.residual) < 1e-2,
        )

    plain, sketched = steps(lambda x: x), steps(Sketch.of(rows(200, 1)))
    assert sketched.x.dtype == dtype and jnp.linalg.norm(sketched.residual) < 1e-2
    assert sketched.steps < plain.steps / 3
