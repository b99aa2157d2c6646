"""Which columns are inputs, and which labels are one class."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from geodesics._io.tables.encoding import Column

ROWS = np.arange(40)
SHUFFLED = np.random.default_rng(1).permutation(ROWS)
DAYS = pd.date_range("2023-12-20", periods=40)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", 5000 + 13 * SHUFFLED),
        ("PassengerId", SHUFFLED + 892),
        ("subject_id", ROWS // 4),
        ("ID number", SHUFFLED**2),
        ("userid", ROWS + 7),
        ("X", ROWS + 1),
        ("Sample No.", 3 * ROWS),
        ("index", SHUFFLED),
        ("date", DAYS.strftime("%Y%m%d")),
        ("visit", DAYS.strftime("%Y%m%d")),
        ("OrderDate", DAYS.strftime("%Y%m")),
        ("timestamp", 1_700_000_000 + 60.5 * ROWS),
        ("created_at", 1_700_000_000_000 + SHUFFLED),
        ("time", DAYS.strftime("%Y%m%d%H%M%S")),
    ],
)
def test_identifiers_and_dates_are_inputs_only_when_named(name, values, birds, read, capsys):
    birds[name] = values
    assert read(birds, "y").names["inputs"] == ["beak", "mass"]
    assert f"identifiers): kind, {name}." in capsys.readouterr().err
    assert read(birds, "y", inputs=f"beak,{name}").names["inputs"] == ["beak", name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ID", 12.7 + ROWS / 8),
        ("has_id", ROWS % 2),
        ("humid", 30 + SHUFFLED % 17),
        ("uv_index", SHUFFLED % 11),
        ("NO", SHUFFLED**2),
        ("X", SHUFFLED * 25),
        ("x", ROWS),
        ("time", ROWS),
        ("year", 1980 + ROWS),
        ("atomic_number", ROWS + 1),
        ("days_since_date", SHUFFLED),
        ("population", 20_000_000 + 9973 * SHUFFLED),
        ("revenue", 1_700_000_000 + SHUFFLED),
    ],
)
def test_measurements_stay_inputs(name, values, birds, read):
    assert name in read(birds.assign(**{name: values}), "y").names["inputs"]


def test_a_lone_x_is_an_input(read):
    assert read(pd.DataFrame({"X": ROWS, "Y": ROWS**2}), "Y").names["inputs"] == ["X"]


@pytest.mark.parametrize(
    ("labels", "count"),
    [
        ("Yes yes No no YES NO", 2),
        ("Y y N n", 2),
        ("cat Cat dog DOG ny NY", 3),
        ("AA Aa aa", 3),
        ("Co CO mW MW", 4),
        ("a A n N y Y", 6),
        ("1.1 1.10 01 1", 4),
    ],
)
def test_letter_case_and_spelling_part_only_codes(labels, count, read):
    table = pd.DataFrame({"kind": labels.split() * 2})
    task = read(table.assign(a=np.sin(table.index)), categorical="kind")
    assert len(task.encoding.classes) == count
    assert task.encoding.encode_targets(task.train).any(axis=0).all()


def test_the_classes_of_release_0_1_still_encode():
    column = Column("smoker", classes=("No", "Yes", "no", "yes"))
    assert column.codes(pd.Series(["yes", "No", "Yes"])).tolist() == [3, 0, 1]


def test_patterns_select_columns(read):
    content = "y10,x_a,Y2,x_b,z\n1,2,3,4,5\n7,5,9,1,0\n"
    assert read(content, "y*").names == {"inputs": ["x_a", "x_b", "z"], "targets": ["Y2", "y10"]}
    assert read(content, "z", inputs="x_?").names["inputs"] == ["x_a", "x_b"]
    assert read(content, "y*", inputs="*").names["inputs"] == ["x_a", "x_b", "z"]
    with pytest.raises(ValueError, match=r"no column 'w\*'"):
        read(content, "w*")


@pytest.mark.parametrize(
    ("values", "said"), [(ROWS % 3, True), (ROWS, False), (ROWS % 3 / 4, False)]
)
def test_a_target_of_few_whole_numbers_gets_a_note(values, said, birds, read, capsys):
    read(birds.assign(y=values), "y")
    assert ("pass --categorical y" in capsys.readouterr().err) == said


def test_too_many_classes_are_refused_before_their_indicators_exist(read, save):
    rows = np.arange(100_000)
    path = save(pd.DataFrame({"code": rows // 2, "y": np.sin(rows)}))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"50,000 different values.*--categorical"):
        read(path, "y", categorical="code")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8
