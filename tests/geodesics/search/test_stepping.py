"""A solve that is driven, or watched, stage by stage."""

import jax
import numpy as np
import optax
import pytest

import geodesics as geo


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_stepping_to_the_end_is_the_solve(solved):
    searches = [geo.Search(solved.problem)]
    while not searches[-1].done:
        searches.append(searches[-1].step())
    phases = list(dict.fromkeys(search.phase for search in searches))
    assert phases == ["explore", "settle", "polish", "certify", "done"]
    assert [len(search.history.objective) for search in searches[:3]] == [0, 1, 2]
    assert_same(searches[-1].step().result(), solved)
    assert_same(searches[5].step().history, searches[6].history)  # an earlier one is still there


def test_an_unfinished_search_has_a_model_and_a_checked_result(solved, scipy_check):
    search = geo.Search(solved.problem)
    while search.phase == "explore":
        search = search.step()
    geodesic = search.result()
    truth = scipy_check(solved.problem, search.model.weights, "softplus4").objective
    assert geodesic.outcome.reason == "interrupted" and geodesic.certificate.complete
    assert geodesic.objective == pytest.approx(truth, rel=1e-6)
    assert search.objective == pytest.approx(truth, rel=1e-3)


def test_a_callback_sees_every_stage_once_and_changes_nothing(solved):
    seen = []
    geodesic = geo.solve(
        solved.problem, callback=lambda now: seen.append(now.history.objective[-1])
    )
    np.testing.assert_array_equal(seen, solved.history.objective)
    assert_same(geodesic, solved)


@pytest.mark.parametrize("method", [None, geo.Layers(6, optimizer=optax.adam(0.01), epochs=2000)])
def test_a_callback_may_stop_the_search(method, solved):
    calls = []

    def good_enough(search):
        calls.append(search.objective)
        return search.objective < 1.2 * solved.objective

    geodesic = geo.solve(solved.problem, method=method, callback=good_enough)
    assert geodesic.outcome.reason == "interrupted" and geodesic.certificate.complete
    assert calls[-1] < 1.2 * solved.objective < calls[-2]
    assert geodesic.objective == pytest.approx(calls[-1], rel=1e-2)


def test_stepping_needs_the_host(solved):
    with pytest.raises(ValueError, match="needs the host"):
        jax.jit(geo.Search)(solved.problem)
    with pytest.raises(ValueError, match="need the host"):
        jax.jit(lambda: geo.solve(solved.problem, callback=print))()
