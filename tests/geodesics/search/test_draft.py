"""A draft speeds the search up, and has no say in the result's accuracy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import geodesics as geo
from geodesics._discrete import level
from geodesics._discrete.moves import with_width
from geodesics._discrete.passes import Path, evaluate
from geodesics._discrete.schemes import RungeKutta4
from geodesics._search import plan
from geodesics_bench.problems import linear_optimum, linear_task, tanh_task, teacher
from solvekit import Mesh

GAINS, METHOD = (2, 0.5), geo.Layers(6, restarts=0)


def linear(decay=0.01):
    return geo.Problem(
        *linear_task(GAINS, 8), 2.0, decay, width=20, activation="identity", bias=False
    )


@pytest.fixture
def always_drafted(monkeypatch):
    monkeypatch.setattr(level, "_LARGE_WORK", 0)
    monkeypatch.setattr(plan, "_LEAST_SAVING", 0)
    monkeypatch.setattr(plan, "_NARROWEST_DRAFT", 1)


def test_only_a_large_problem_that_can_shrink_is_drafted():
    def is_drafted(width, dtype):
        problem = geo.Problem(*(x.astype(dtype) for x in teacher(30, 3)[:2]), width=width)
        return geo.Layers(20).search.plan(problem).draft(problem) is not None

    assert is_drafted(100, "float32") and is_drafted(64, "float64")
    assert not is_drafted(64, "float32")
    assert geo.Direct().plan(linear()).draft(linear()) is None


@pytest.mark.parametrize("bias", [True, False])
def test_more_neurons_leave_the_objective_as_it_was(bias):
    variables = 0.2 * np.random.default_rng(0).standard_normal((4, 2, 3, 3 + bias))
    path = Path(Mesh.uniform(4, 4, float), jnp.asarray(variables))
    wide = with_width(path, 7)
    np.testing.assert_array_equal(with_width(wide, 3).variables, variables)
    values = [
        evaluate(problem, RungeKutta4(), each).value
        for width, each in ((3, path), (7, wide))
        for problem in [
            geo.Problem(*tanh_task(3, 5), 2.0, width=width, activation="softplus", bias=bias)
        ]
    ]
    assert values[0] == pytest.approx(float(values[1]), rel=1e-13)


def finite_optimum(decay, layers=6, depth=2.0):
    """Each direction is multiplied by 1 + h (u − 1) in every layer, at a cost of λD u²/2."""
    u = np.linspace(0, 2, 2_000_001)
    gain = (1 + depth / layers * (u - 1)) ** layers
    return sum(np.min((gain - target) ** 2 + decay * depth / 2 * u**2) for target in GAINS)


def test_a_narrow_single_precision_draft_ends_in_the_exact_optimum(always_drafted):
    geodesic = geo.solve(linear(), method=METHOD)
    assert geodesic.certified and geodesic.objective.dtype == jnp.float64
    assert geodesic.objective == pytest.approx(finite_optimum(0.01), rel=1e-8)
    objectives = np.asarray(geodesic.history.objective)
    assert objectives[0] == np.float32(objectives[0]) and objectives[-1] != np.float32(
        objectives[-1]
    )
    assert np.all(np.diff(geodesic.history.evaluations) > 0)


def test_a_draft_that_is_stopped_gives_a_network_of_the_full_width(always_drafted):
    geodesic = geo.solve(linear(), method=METHOD, max_seconds=1e-9)
    assert geodesic.outcome.reason == "budget" and geodesic.W(0.5).shape == (20, 20)
    assert geodesic.objective == pytest.approx(
        float(geo.certify(linear(), geodesic.model).objective)
    )
    assert geodesic.objective < linear().constant_cost()


def test_no_draft_is_made_of_a_trained_start_or_beyond_single_precision(always_drafted):
    def drafts(problem, start):
        return "draft" in repr(geo.Search(problem, method=METHOD, init=start))

    trained = geo.solve(linear(), method=METHOD).model
    idle = jax.tree.map(lambda x: 0 * x - 1 if jnp.ndim(x) == 3 else x, trained)
    assert drafts(linear(), idle) and not drafts(linear(), trained)
    assert drafts(linear(), None) and not drafts(linear(1e-7), None)


@pytest.mark.slow
def test_a_drafted_batch_of_continuous_paths_is_exact(always_drafted):
    decays = jnp.array([0.01, 0.03, -1])
    solve = jax.vmap(lambda d: geo.solve(linear(d), method=geo.Direct(restarts=0), throw=False))
    batch = jax.jit(solve)(decays)
    assert batch.outcome.reason.tolist() == ["certified", "certified", "invalid"]
    expected = [linear_optimum(GAINS, 2, decay)[0] for decay in (0.01, 0.03)]
    np.testing.assert_allclose(batch.objective[:2], expected, rtol=1e-8)
