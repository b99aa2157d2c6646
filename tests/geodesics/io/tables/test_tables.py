"""From a file to arrays, without solving."""

import numpy as np
import pandas as pd
import pytest

from geodesics._io.tables.encoding import Column
from geodesics._io.tables.read import read_table
from geodesics._io.tables.write import to_csv

CLEAN = "size,mass,kind\n1.5,1200,ant\n2.25,-3,bee\n0.5,7e2,ant\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",31.12.2020\n").replace("kind,31.12.2020", "kind,date"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"').replace("-3", "−3"),
        CLEAN.replace(",", "  "),
        "# " + CLEAN,
        "Site,4,\nYear,2020,\nkind,size,mass\nant,1.5,1200\nbee,2.25,-3\nant,0.5,7e2\n",
        "# " + CLEAN.replace(",", " "),
        'size mass kind\n"1" 1.5 1200 "ant"\n"2" 2.25 -3 "bee"\n"4" 0.5 7e2 "ant"\n',
        "size\tmass\tkind\t\nx\t1.5\t1200\tant\t\ny\t2.25\t-3\tbee\t\nz\t0.5\t7e2\tant\t\n",
        '"Insects,\nof May",,\r' + CLEAN.replace("\n", "\r"),
        ',size,mass,kind,"a\nnote"\n0,1.5,1200,ant,"x,\ny"\n1,2.25,-3,bee,\n5,0.5,7e2,ant,\n',
        CLEAN.replace("\n", "\r\r\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("size,mass,kind", "Size,MASS, Kind"),
        "Insects,,\nmeasured in May, June, July\n\n" + CLEAN,
        ",size,mass,kind\n0,1.5,1200,ant\n1,2.25,-3,bee\n5,0.5,7e2,ant\n",
        "id,kind,size,note,mass\n1,ant,1.5,x,1200\n2,bee,2.25,,-3\n3,ant,0.5,y,7e2\n",
        "mass,kind,size\n1200,ant,1.5\n-3,bee,2.25\n7e2,ant.,0.5\n",
        CLEAN.replace("\n", ",44196\n").replace("kind,44196", "kind,Start Date"),
        {"size": [1.5, 2.25, 0.5], "mass": [1200, -3, 700], "kind": ["ant", "bee", "ant"]},
        {"X": [[1200, 1.5], [-3, 2.25], [700, 0.5]], "kind": [b"ant", b"bee", b"ant"]},
    ],
)
def test_every_spelling_gives_the_clean_result(content, read):
    task = read(content)
    values = np.array([[1200, 1.5], [-3, 2.25], [700, 0.5]])
    expected = (values - values.mean(axis=0)) / values.std(axis=0)
    np.testing.assert_allclose(task.encoding.encode_inputs(task.train), expected)
    assert task.encoding.classes == ("ant", "bee")
    assert task.encoding.encode_targets(task.train).tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("size,kind\n", {}, "no rows"),
        (CLEAN.encode("utf-16-le"), {}, "not text in UTF-8"),
        (bytes(range(256)), {}, "not text in UTF-8"),
        (CLEAN, {"targets": "weight"}, "no column 'weight'. The columns are: size, mass, kind"),
        (CLEAN, {"targets": None}, "--targets"),
        (CLEAN.replace("-3", "heavy"), {}, r"row 2 \(line 3\), column 'mass' holds 'heavy'"),
        (CLEAN.replace("-3", "heavy"), {"targets": "mass"}, "row 2.*'mass' holds 'heavy'"),
        (CLEAN.replace("-3", "-inf"), {}, "row 2.*not finite"),
        (CLEAN.replace("-3", "").replace("0.5", "NA"), {}, "2 of 3 rows have.*--drop-missing"),
        (CLEAN.replace("bee", ""), {}, "1 of 3 rows has missing"),
        (CLEAN + "1,2\n", {}, "Line 5 has 2 cells"),
        (CLEAN + "1,2,ant,4\n", {}, "Line 5 has 4 cells"),
        ("kind,a\nx,1\ny,2\nTotal,3\n", {}, r"line 4\) holds 'Total'"),
        ("kind,a\nx,1\ny,2\nTotal,\n", {}, r"line 4\) holds 'Total'"),
        ("a;kind\n950;x\n1.200;y\n", {}, "ambiguous.*--decimal"),
        (CLEAN.replace("mass", "size"), {}, "More than one column is named 'size'"),
        (CLEAN.partition("\n")[2], {}, "should name the columns"),
        (CLEAN.replace("bee", "ant"), {}, "only the class 'ant'"),
        ("a,kind\n10%,x\n20%,y\n", {}, "holds '10%'"),
        ("a;kind\n1,234;x\n2,500;y\n", {}, "ambiguous.*--decimal"),
        (CLEAN, {"targets": "size", "inputs": "kind"}, "--categorical"),
        (CLEAN, {"inputs": "size,kind"}, "both an input and a target"),
        (CLEAN, {"targets": "size,kind"}, "only target"),
        (CLEAN, {"loss": "mse"}, "holds classes"),
        (CLEAN, {"test_fraction": 0.01}, "none to test"),
        (CLEAN, {"test_fraction": 1.5}, "between 0 and 1"),
        ("a,kind\n" + "".join(f"{i},n{i}\n" for i in range(50)), {}, "50 different values"),
        ({"X": np.ones((3, 2)), "kind": [0, 1]}, {}, "X has 3, kind has 2"),
        ({"X": np.array([None, 1]), "kind": [0, 1]}, {}, "Cannot read"),
    ],
)
def test_a_bad_table_names_the_cause(content, options, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.parametrize(("mark", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_mark_can_be_given(mark, value, read):
    assert read("a;kind\n1,234;x\n2,500;y\n", decimal=mark).train["a"][0] == value


def test_only_rows_that_miss_a_used_column_are_dropped(read):
    task = read("a,b,y\n1,,5\n2,1,NA\n3,1,7\n", "y", inputs="a", drop_missing=True)
    assert task.dropped == 1 and task.train["a"].tolist() == [1, 3]


def test_text_is_an_input_only_when_named_and_numbers_can_be_classes(read):
    assert [column.name for column in read(CLEAN, "mass").encoding.inputs] == ["size"]
    task = read(CLEAN, "mass", categorical="kind,mass")
    assert task.encoding.encode_inputs(task.train)[:, 1:].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert task.encoding.classes == ("-3", "1200", "7e2")


def test_words_are_one_class_in_any_case_and_short_codes_are_not(read):
    task = read("a,kind\n1,WASP\n2,wasp\n3,wasp\n4,Aa\n5,AA\n")
    assert task.encoding.classes == ("AA", "Aa", "wasp")
    assert task.encoding.encode_targets(task.train).argmax(axis=1).tolist() == [2, 2, 2, 1, 0]
    with pytest.raises(ValueError, match="'moth', which the model has not seen"):
        task.encoding.encode_targets(pd.DataFrame({"kind": ["moth"]}))


def test_inputs_are_in_alphabetical_order_unless_they_are_named(read):
    content = "x10,date,X2,y\n1,2,3,4\n5,7,6,8\n"
    assert read(content, "y").names["inputs"] == ["date", "X2", "x10"]
    assert read(content, "y", inputs="x10,x2").names["inputs"] == ["x10", "X2"]


def test_a_constant_column_encodes_as_zero(read):
    task = read("a,y\n" + "".join(f"0.1,{i}\n" for i in range(7)), "y")
    assert not task.encoding.encode_inputs(task.train).any()


def test_the_split_is_seeded_and_the_scaling_ignores_held_out_rows(read):
    arrays = {"X": np.arange(20.0), "y": np.arange(20.0) ** 2}
    first, again, other = (read(arrays, None, test_fraction=0.2, seed=s) for s in (1, 1, 2))
    assert list(first.test.index) == list(again.test.index) != list(other.test.index)
    assert sorted([*first.train["X"], *first.test["X"]]) == list(range(20)) and len(first.test) == 4
    assert first.encoding.inputs[0].mean == pytest.approx(first.train["X"].mean())
    decoded = first.encoding.decode(first.encoding.encode_targets(first.test))
    np.testing.assert_allclose(decoded["y"], first.test["y"])


def test_written_text_stays_text():
    frame = pd.DataFrame({"=A1": ["@SUM(1)", "-1", "-2+3"], "x": [-1.5, 2, 3]})
    assert to_csv(frame) == "'=A1,x\n'@SUM(1),-1.5\n-1,2.0\n'-2+3,3.0\n"


def test_a_sparse_input_is_not_blown_up_and_an_outlier_changes_nothing():
    sparse, dense = np.append(np.zeros(999), 3.0), np.append(np.linspace(0, 1, 999), 300)
    assert Column.of_inputs("x", sparse).encode(pd.Series(sparse)).max() == pytest.approx(5)
    assert Column.of_inputs("x", dense).encode(pd.Series(dense)).std() == pytest.approx(1)


def test_a_file_that_cannot_fit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**12)  # sparse
    with pytest.raises(MemoryError, match=r"3,000 GB.*NPZ"):
        read_table(tmp_path / "huge.csv")
