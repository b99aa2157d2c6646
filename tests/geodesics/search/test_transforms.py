"""The solve under jit and vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics_bench.problems import SOFTPLUS_REFERENCES, tanh_task

INPUTS, TARGETS = tanh_task(2, 4)


def problem_at(depth, decay=0.01, inputs=INPUTS, targets=TARGETS):
    return geo.Problem(inputs, targets, depth, decay, activation=geo.Softplus(4))


@pytest.mark.thorough
def test_a_batch_matches_the_references_and_bad_members_fail_alone():
    depths, scales = jnp.array([1, -1, 4, 4, 8.0]), jnp.array([1, 1, jnp.nan, 1, 1])

    def solve(depth, scale):
        return geo.solve(problem_at(depth, inputs=scale * INPUTS), throw=False)

    batch = jax.jit(jax.vmap(solve))(depths, scales)
    assert batch.outcome.reason.tolist() == ["certified", "invalid", "invalid", *["certified"] * 2]
    assert batch.certified.tolist() == (batch.outcome != "failed").tolist()
    expected = [SOFTPLUS_REFERENCES[2, 4, depth][0] for depth in (1, 4, 8)]
    np.testing.assert_allclose(batch.objective[batch.certified], expected, rtol=1e-6)
    assert np.isnan(batch.objective[1:3]).all()
    assert "3 certified, 2 failed" in str(batch)
    last = jax.tree.map(lambda leaf: leaf[-1], batch)
    np.testing.assert_allclose(last.model(INPUTS[0]), last.A(1.0)[0], atol=1e-8)


def test_grad_needs_no_jit():
    def objective(decay):
        geodesic = geo.solve(problem_at(2.0, decay), method=geo.Layers(6))
        return geodesic.objective, geodesic.model.penalty()

    slope, penalty = jax.grad(objective, has_aux=True)(0.01)
    assert slope == pytest.approx(float(penalty), rel=1e-12)


@pytest.mark.parametrize("option", [{"max_seconds": 5}, {"progress": True}, {"checkpoint": "x"}])
def test_the_hosts_features_are_refused_under_a_trace(option):
    problem = problem_at(4.0)
    with pytest.raises(ValueError, match="need the host"):
        jax.jit(lambda: geo.solve(problem, **option))()


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_program_has_no_callback_and_no_matrix_of_samples_by_samples(activation):
    def solve(inputs):
        return geo.solve(geo.Problem(inputs, inputs, activation=activation), throw=False)

    program = str(jax.make_jaxpr(solve)(jnp.ones((137, 3))))
    shapes = {part.split("]")[0] for part in program.split("[")[1:]}
    assert max(shape.split(",").count("137") for shape in shapes) == 1
    assert "18769" not in program and "callback" not in program
