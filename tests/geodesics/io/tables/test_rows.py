"""Which rows are samples."""

import itertools

import numpy as np
import pandas as pd
import pytest

from geodesics._io.tables.read import Layout, read_table


def noted(changes, rows=30):
    """A table whose last cells are those given, by line."""
    lines = [f"{k % 7}.5,{k * k},{changes.get(k, 'fine')}\n" for k in range(2, rows + 2)]
    return "a,y,note\n" + "".join(lines)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (noted({9: '"large'}), 9),
        (noted({9: '"large'}, 30_000), 9),
        (noted({900: '"large'}, 1000), 900),
        (noted({9: '"large', 10: 'tip of 5"'}), 9),
        (noted({9: '"large', 20: '"quoted"'}), 9),
        (noted({9: '"large', 20: '"quoted"', 25: '"again'}), 9),
        (noted({4: '"two\nlines"', 9: '"large', 20: 'so"'}), 10),
        (noted({9: '"large'}).replace("\n6.5,400", '\n6.5",400'), 9),
        (noted({12: 'so"'}).replace("\n2.5,81", '\n"2.5,81'), 9),
        (noted({}).replace("note", '"note'), 1),
    ],
    ids=range(10),
)
def test_a_stray_quote_is_refused_with_its_line(content, line, read):
    with pytest.raises(ValueError, match=f"Line {line} opens a quote"):
        read(content, "y", drop_missing=True)


def test_a_quoted_cell_may_hold_lines_and_later_faults_keep_their_line(read):
    content = noted({4: '"12 Main Street, Ely,\nEngland\n\nby the river"'})
    assert len(read(content, "y").train) == 30
    with pytest.raises(ValueError, match=r"row 8 \(line 12\), column 'y' holds 'many'"):
        read(content.replace(",81,", ",many,"), "y")
    with pytest.raises(ValueError, match="Line 12 has 2 cells"):
        read(content.replace(",81,", ","), "y")


@pytest.mark.parametrize("cells", ["1", "1,2,3,NA", "1,2,3,4,5,6"])
def test_a_ragged_row_is_found_far_down(cells, read):
    with pytest.raises(ValueError, match=f"Line 5002 has {len(cells.split(','))} cells"):
        read(noted({}, 5000) + cells + "\n1,2,3\n", "y", drop_missing=True)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("a,b\n1,2\n,\n3,4\n\n\n,\n", [1, None, 3]),
        ("a,b\n1,2\n\n3,4\n", [1, None, 3]),
        ("a,b\n1,2\n  \n3,4\n", [1, None, 3]),
        ("a\n1\n\n3\n\n", [1, None, 3]),
        ("a,b\n,\n1,2\n,\n3,4\n", [None, 1, None, 3]),
        ("a,b\n1,2\nNA,NA\n", [1, None]),
        ("a,b\n\n1,2\n\n3,4\n\n", [1, 3]),
        ("a,b\r\r\n1,2\r\r\n,\r\r\n3,4\r\r\n", [1, None, 3]),
    ],
)
def test_an_empty_row_keeps_its_place_unless_it_is_spacing(content, column, save):
    np.testing.assert_array_equal(read_table(save(content)).numbers("a"), np.array(column, float))


def test_a_fit_skips_empty_rows_and_says_so(read, capsys):
    task = read("a,y\n1,2\n,\n3,5\n\n4,1\n", "y")
    assert task.train["a"].tolist() == [1, 3, 4] and task.dropped == 0
    assert "Skipped 2 empty rows" in capsys.readouterr().err


def summary(frame, statistic, label=None, digits=9):
    row = frame.select_dtypes("number").agg(statistic).round(digits)
    return pd.DataFrame([row.to_dict() | {"kind": label}])


SUMMARIES = {
    "unlabelled sums": lambda t: [t, summary(t, "sum")],
    "means in Finnish": lambda t: [t, summary(t, "mean", "Keskiarvo")],
    "rounded means": lambda t: [t, summary(t, "mean", "平均", 1)],
    "rounded sums": lambda t: [t, summary(t, "sum", "Итого", 0)],
    "like a sample": lambda t: [t, summary(t, "mean", "tern", 3)],
    "mixed": lambda t: [t, summary(t, "sum").assign(beak=round(t.beak.mean(), 2))],
    "one column": lambda t: [t, summary(t, "sum").assign(beak=None, mass=None)],
    "several": lambda t: [t, *(summary(t, s, s[:3], 3) for s in ("min", "mean", "std", "sum"))],
    "after a gap": lambda t: [t, pd.DataFrame({"kind": [None]}), summary(t, "sum", "Summe")],
    "on top": lambda t: [summary(t, "sum", "Alle"), t],
    "subtotals": lambda t: [
        *(part for k in (0, 20) for part in (t[k : k + 20], summary(t[k : k + 20], "sum", "Σ"))),
        summary(t, "sum", "Σ"),
    ],
}


@pytest.mark.parametrize("kind", SUMMARIES)
def test_summaries_are_known_by_their_values(kind, birds, read):
    table = pd.concat(SUMMARIES[kind](birds))[birds.columns]
    with pytest.raises(ValueError, match=r"line \d+\) holds sums or means.*--summary-rows drop"):
        read(table, "y", drop_missing=True)
    task = read(table, "y", layout=Layout(summary_rows="drop"))
    assert task.train["y"].tolist() == birds.y.tolist()


def test_a_summary_can_be_kept(birds, read):
    table = pd.concat([birds, summary(birds, "sum")])
    assert len(read(table, "y", layout=Layout(summary_rows="keep")).train) == 41


def test_sums_of_a_long_table_that_is_shown_rounded_are_known(read):
    exact = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (5000, 3)), columns=["a", "b", "y"])
    with pytest.raises(ValueError, match=r"line 5002\) holds sums"):
        read(pd.concat([exact, exact.sum().to_frame().T]).round(2), "y")


def ordinary_tables():
    rng = np.random.default_rng(0)
    yield [[35, 4000], [45, 4000], [40, 4000]]
    yield [*itertools.product([100, 200], repeat=4), [150] * 4]  # a design with a centre point
    yield [*itertools.product(range(3), repeat=5)]
    yield np.arange(4)[:, None] * rng.normal(size=8)
    yield np.arange(50)[:, None] * rng.normal(size=8)
    yield 2 ** np.arange(20)[:, None] * [1, 3]
    yield np.vstack([rng.poisson(0.05, (200, 30)) * 9, np.zeros(30)])
    for rows, columns in itertools.product((3, 5, 12, 100), (1, 2, 5)):
        yield rng.integers(1, 6, (rows, columns))
        for _ in range(4):  # columns that move together
            yield (rng.normal(size=(rows, 1)) * rng.normal(0, 5, 3 * columns)).round(1)
        yield rng.normal(size=(rows, columns)).round(1)


def test_ordinary_rows_are_not_taken_for_summaries(save):
    for values in ordinary_tables():
        assert len(read_table(save(pd.DataFrame(values).add_prefix("c"))).cells) == len(values)


@pytest.mark.parametrize("target", ["4", "tern", "Möwe", "y", "first cell", "later cell"])
def test_a_table_without_a_header_is_refused_whatever_the_target(target, birds, read):
    target = str({"first cell": birds.y[0], "later cell": birds.y[1]}.get(target, target))
    with pytest.raises(ValueError, match=r"no header. Line 1 .*--no-header"):
        read(birds.to_csv(index=False, header=False), target)


def test_a_table_without_a_header_can_be_read_whole(birds, read):
    task = read(birds.to_csv(header=False), "4", layout=Layout(header=False))
    assert task.names["inputs"] == ["2", "3", "5"]  # the first counts the rows
    assert task.train["5"].tolist() == birds.y.tolist()


@pytest.mark.parametrize(
    ("names", "target", "header"),
    [
        ("0,1,2,3", "3", None),
        ("2021,2022,kind,2023", "2023", None),
        ("400.5,417.25,kind,431", "kind", None),
        ("5,1,kind,20", "20", True),
    ],
)
def test_numbers_can_be_names(names, target, header, birds, read):
    content = names + "\n" + birds.to_csv(index=False, header=False)
    assert len(read(content, target, layout=Layout(header)).train) == 40


def test_titles_are_named_as_they_are_skipped(birds, read, capsys):
    assert len(read("Birds\nCount,40\n\n" + birds.to_csv(index=False)).train) == 40
    assert "title above the table: line 1, 2." in capsys.readouterr().err


def test_copies_of_a_row_stay_on_one_side(birds, read):
    task = read(pd.concat([birds] * 5), "y", test_fraction=0.25)
    assert len(task.test) == 50 and not set(task.test["mass"]) & set(task.train["mass"])


def test_groups_stay_on_one_side_and_are_no_input(birds, read):
    task = read(birds.assign(nest=np.arange(40) // 4), "y", test_fraction=0.3, groups="nest")
    assert task.names["inputs"] == ["beak", "mass"] and len(set(task.groups)) == 7
    assert len(task.test) == 12 and not set(task.test["nest"]) & set(task.train["nest"])


def test_groups_are_an_input_too_if_named(birds, read):
    table = birds.assign(dose=np.arange(40) // 4 / 2)
    task = read(table, "y", test_fraction=0.3, groups="dose", inputs="dose,mass")
    assert len(task.test) == 12 and not set(task.test["dose"]) & set(task.train["dose"])


def test_a_table_without_copies_keeps_the_split_of_release_0_1(birds, read):
    expected = np.flatnonzero(np.random.default_rng(3).permutation(40) < 10)
    assert read(birds, test_fraction=0.25, seed=3).test.index.tolist() == expected.tolist()
