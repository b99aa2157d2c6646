"""Copies stay on one side of a split, and samples that merely coincide do not have to."""

import numpy as np
import pandas as pd
import pytest

from geodesics._base.splits import groups_of, held_out


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def levels(count, *shape):
    return np.random.default_rng(1).integers(count, size=shape)


def order(samples):
    return np.random.default_rng(2).permutation(samples)


@pytest.mark.parametrize(
    "distinct",
    [noise(100, 256), noise(40, 1), noise(20, 2), levels(2, 50, 40), levels(256, 30, 4, 4)],
    ids=["wide", "one column", "narrow", "bits", "images"],
)
def test_copies_stay_on_one_side(distinct):
    origin = order(8 * len(distinct)) // 8
    groups = groups_of(distinct[origin])
    assert np.array_equal(groups, pd.factorize(origin)[0])
    test = held_out(groups, 0.2, order(len(origin)))
    assert test.mean() == 0.2 and not set(origin[test]) & set(origin[~test])


@pytest.mark.parametrize(
    "table",
    [
        noise(600, 3),
        levels(2, 600, 6),
        levels(40, 600, 1),
        np.eye(30)[levels(30, 600)],
        np.c_[np.eye(5)[levels(5, 600)], np.eye(4)[order(600) % 4]],
        noise(4, 64)[levels(4, 600)],
        np.zeros((600, 5)),
        np.maximum(noise(600, 1), 0) * noise(1, 16),
        pd.DataFrame({"town": levels(25, 600).astype(str), "wet": order(600) % 2 == 0}),
    ],
    ids=["noise", "bits", "ages", "one-hot", "two one-hot", "4 points", "constant", "dead", "text"],
)
def test_rows_that_are_no_copies_are_split_one_by_one(table):
    assert np.array_equal(held_out(groups_of(table), 0.25, order(600)), order(600) < 150)


def test_collapsed_classes_are_no_copies_but_an_oversampled_class_is():
    classes = np.arange(600) % 30
    assert groups_of(noise(30, 8)[classes], classes=classes).max() == 599
    one_collapsed = noise(600, 8) * (classes > 0)[:, None]
    assert groups_of(one_collapsed, classes=classes).max() == 599
    origin = np.r_[np.arange(300), 300 + np.arange(300) % 3]
    assert np.array_equal(groups_of(noise(303, 8)[origin], classes=origin // 300), origin)


def test_copies_are_equal_in_every_table():
    origin = np.arange(200) // 2
    coarse, fine = noise(20, 8)[origin // 5], noise(100, 8)[origin]
    assert np.array_equal(groups_of(coarse, fine), origin)
    assert np.array_equal(groups_of(fine, np.zeros((200, 1))), origin)


def test_copies_may_differ_in_their_last_bits():
    rows = np.tile(noise(50, 100), (4, 1)) * (1 + 1e-6 * noise(200, 100))
    assert groups_of(rows.astype("float32")).max() == 49 and groups_of(rows).max() == 199


def test_the_sign_of_zero_does_not_hide_a_copy():
    rows = np.c_[np.zeros(20), noise(20, 3)]
    assert groups_of(np.r_[rows, rows * [-1, 1, 1, 1]]).max() == 19


def test_given_groups_are_joined_with_copies_through_chains():
    rows = order(400)
    chained = (rows + 1) // 2 + 1000 * (rows // 100)
    groups = groups_of(noise(200, 5)[rows // 2], groups=chained.astype(str))
    assert np.array_equal(groups, pd.factorize(rows // 100)[0])


def test_each_class_is_held_out_and_a_huge_group_is_not():
    groups = np.r_[np.zeros(400, int), 1 + np.arange(600) // 4]
    classes = (groups > 145).astype(int)
    for seed in range(10):
        test = held_out(groups, 0.2, np.random.default_rng(seed).random(1000), classes)
        assert np.bincount(classes[test]).tolist() == [196, 4]


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([1, 2], "each of the 3"),
        ([1, None, 2], "row 1"),
        (np.ma.masked_equal([1, 2, 3], 3), "row 2"),
    ],
)
def test_bad_groups_are_refused(groups, cause):
    with pytest.raises(ValueError, match=cause):
        groups_of(noise(3, 2), groups=groups)
