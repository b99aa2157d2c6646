import jax
import jax.numpy as jnp
import numpy as np

from solvekit import Mesh

UNEVEN = Mesh(jnp.array([0, 0.1, 0.5, 1, 1, 1]), jnp.int32(3))


def test_locate_is_closed_on_the_left_and_ignores_padding():
    index, s = UNEVEN.locate(jnp.array([0, 0.1, 0.3, 1]))
    assert index.tolist() == [0, 1, 1, 2]
    np.testing.assert_allclose(s, [0, 0, 0.5, 1])


def test_equidistribute_splits_each_interval_as_asked():
    mesh = UNEVEN.equidistribute(jnp.array([2.0, 1, 2, 9, 9]), 6)
    assert mesh.count == 5
    np.testing.assert_allclose(mesh.nodes, [0, 0.05, 0.1, 0.5, 0.75, 1, 1])


def test_equidistribute_stops_at_the_capacity():
    mesh = UNEVEN.equidistribute(jnp.full(5, 10.0), 3)
    np.testing.assert_allclose(mesh.nodes, [0, 0.1, 0.5, 1])


def test_projection_onto_a_refinement_loses_nothing():
    finer = UNEVEN.bisected()
    values = np.random.default_rng(0).standard_normal((5, 3)) * UNEVEN.active[:, None]
    refined = UNEVEN.project(jnp.asarray(values), finer, 3)
    np.testing.assert_allclose(jnp.linalg.norm(refined), np.linalg.norm(values))
    np.testing.assert_allclose(finer.project(refined, UNEVEN, 2), values, atol=1e-13)


def test_scan_visits_each_members_own_intervals():
    def sums(count):
        mesh = Mesh.uniform(count, 4, float)
        return mesh.scan(lambda i, total: (total + i, total), jnp.int32(0), reverse=True)

    totals, rows = jax.vmap(sums)(jnp.array([2, 4]))
    assert totals.tolist() == [1, 6]
    assert rows.tolist() == [[1, 0, 0, 0], [6, 5, 3, 0]]
