"""The policy sees only scalars, so made-up reviews can lead it through the manual's recipe."""

import numpy as np
import pytest

from geodesics._base.outcome import Reason
from geodesics._discrete.level import Cost
from geodesics._discrete.setting import Setting
from geodesics._search import policy
from geodesics._search.record import Facts, Origin, Phase, Review
from solvekit import typed_like

NO, YES = np.False_, np.True_


def facts_with(**changes):
    setting, costs = Setting(*np.array([8, 0.01, 0])), (Cost(*np.array([0, 1e-4])),) * 3
    facts = Facts(
        *(setting, YES, NO, 100.0, 1e-15, 1.0, 0.0),  # of the problem
        *(1e-6, 40.0, 1, 3.0, NO, np.inf, NO, NO),  # of the request
        *(costs, 64, YES, NO, 1e-3, 1.3, 0),  # of the discretisation
    )._replace(**changes)
    return Facts(*(np.asarray(x)[()] if np.isscalar(x) else x for x in facts))


def review(score=0.1, gradient=0.0, rank=0, collapsed=False, evaluations=50):
    values = *[score] * 3, 0.0, 0.0, NO, rank, collapsed, NO, 0.0, 16, gradient, NO, evaluations
    return Review(*(np.asarray(value)[()] for value in values))


def records(facts, reviewed):
    """That before each stage, and the one before the certificate."""
    like = policy.blank(facts, review(2.0, collapsed=True))
    found = [typed_like(like, policy.random_start(facts, like, np.int32(0)))]
    with np.errstate(all="ignore"):
        while found[-1].phase < Phase.CERTIFY:
            assert len(found) < 200
            found += [typed_like(like, policy.after_stage(facts, found[-1], reviewed(found[-1])))]
    return found


def origins(found):
    return [each.stage.origin for each in found[:-1] if each.stage.origin != Origin.PREVIOUS]


def test_an_easy_problem_is_deepened_pruned_settled_and_polished():
    found = records(facts_with(), lambda _: review(rank=1))
    assert origins(found) == [Origin.RANDOM, Origin.PRUNED, Origin.BEST, Origin.BEST]
    assert [each.phase for each in found[-3:]] == [Phase.SETTLE, Phase.POLISH, Phase.CERTIFY]
    depths = [each.stage.setting.depth for each in found[:5]]
    np.testing.assert_allclose(depths, np.geomspace(3, 8, 5))
    assert found[-1].reason == Reason.CERTIFIED


@pytest.mark.parametrize(("growth", "starts"), [(0.0, 4), (1.0, 6)])
def test_collapse_is_accepted_only_after_other_starts(growth, starts):
    found = records(facts_with(growth=growth), lambda _: review(1.0, collapsed=True))
    assert origins(found).count(Origin.RANDOM) == starts


def test_a_fit_that_is_hardly_better_than_a_constant_meets_no_weights_at_all():
    assert Origin.ZERO in origins(records(facts_with(), lambda _: review(0.9)))


@pytest.mark.parametrize(("gradient", "reason"), [(0.02, Reason.BUDGET), (0.002, Reason.PRECISION)])
def test_a_descent_that_is_cut_short_blames_rounding_only_at_its_floor(gradient, reason):
    facts = facts_with(rounding=1e-6, amplification=2000.0, budget=1.0, polishes=NO)

    def gaining(record):
        return review(0.4 - record.work / 10, gradient, evaluations=1000)

    assert records(facts, gaining)[-1].reason == reason
