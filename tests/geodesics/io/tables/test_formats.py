"""One table, saved in every way."""

import numpy as np
import pandas as pd
import pytest

from geodesics._io.tables.read import Layout, read_table

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")  # pandas' own call


def csv(**options):
    return lambda frame, path: frame.to_csv(path, **{"index": False} | options)


def workbook(frame, path):
    frame.to_excel(path, index=False)


def report(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Birds of the coast"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame([["Survey"]]).to_excel(book, sheet_name="Data", header=False, index=False)
        typed = frame.astype({"beak": object}).assign(seen=pd.Timestamp("2024-05-01"))
        typed.loc[3, "beak"] = str(frame.beak[3]).replace(".", ",")
        typed.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)


def records(frame, path):
    np.save(path, frame.to_records(index=False, column_dtypes={"kind": "U8"}))


WRITERS = {
    **{f"birds.csv.{ending}": csv() for ending in ("gz", "bz2", "xz", "zip")},
    "windows.csv": csv(encoding="cp1252", sep=";", decimal=","),
    "unicode.txt": csv(encoding="utf-16", sep="\t"),
    "unicode.tsv.gz": csv(encoding="utf-16", sep="\t"),
    "r.tsv": csv(sep="\t", index=True, index_label=False),
    "digits.csv": csv(float_format="%.18e"),
    "birds.xlsx": workbook,
    "birds.ods": workbook,
    "report.xlsx": report,
    "birds.parquet": lambda frame, path: frame.to_parquet(path),
    "typed.parquet": lambda f, path: f.astype({"kind": "category"}).set_index("y").to_parquet(path),
    "birds.npy": records,
    "birds.npz": lambda frame, path: np.savez_compressed(path, **frame.to_dict("list")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_numbers_and_labels(name, birds, read, tmp_path):
    WRITERS[name](birds, tmp_path / name)
    task = read(tmp_path / name)
    assert task.names["inputs"] == ["beak", "mass", "y"]
    assert task.train.to_dict("list") == birds.to_dict("list")


@pytest.mark.parametrize("damage", ["cut", "scrambled"])
@pytest.mark.parametrize(
    "name", ["birds.csv.gz", "birds.csv.xz", "birds.xlsx", "birds.parquet", "birds.npz"]
)
def test_a_damaged_file_gets_a_message(name, damage, birds, read, tmp_path):
    WRITERS[name](birds, path := tmp_path / name)
    whole = path.read_bytes()
    scrambled = whole[:70] + bytes(len(whole) - 100) + whole[-30:]
    if name == "birds.npz":  # within its first array
        scrambled = whole[:70] + b"\xff" * 40 + whole[110:]
    path.write_bytes(whole[: len(whole) // 2] if damage == "cut" else scrambled)
    with pytest.raises(ValueError, match=f"Cannot read .*{name}, which may be damaged"):
        read(path)


def test_a_plain_array_has_the_columns_of_x(read, tmp_path):
    np.save(tmp_path / "any.npy", [[1.0, 2.5, 4], [3, 0, 7]])
    task = read(tmp_path / "any.npy", "x[2]")
    assert task.train.to_dict("list") == {"x[0]": [1, 3], "x[1]": [2.5, 0], "x[2]": [4, 7]}


def test_of_two_likely_sheets_the_user_must_choose(birds, read, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "years.xlsx") as book:
        birds[:30].to_excel(book, sheet_name="Spring", index=False)
        birds[30:].to_excel(book, sheet_name="Autumn", index=False)
    with pytest.raises(ValueError, match="--sheet: Spring, Autumn"):
        read(path)
    assert read(path, layout=Layout(sheet="autumn")).train["y"].tolist() == birds.y[30:].tolist()


def test_a_workbook_names_its_own_row(birds, read, tmp_path):
    birds.loc[5] = None
    birds.astype(object).replace(birds.mass[7], "heavy").to_excel(tmp_path / "a.xlsx", startrow=2)
    with pytest.raises(ValueError, match=r"row 8 \(line 11\), column 'mass' holds 'heavy'"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_what_comes_late_in_a_long_file_is_read_like_the_rest(encoding, save):
    text = "a;b;kind\n" + "1;20;x\n2;7;z\n" * 150_000 + "3,25;1.200;é\n"
    table = read_table(save(text.encode(encoding)))
    assert table.numbers("a")[-2:].tolist() == [2, 3.25]
    assert table.numbers("b")[-2:].tolist() == [7, 1200]
    assert table.labels("kind")[-1] == "é"


def test_decimal_commas_can_be_quoted_between_commas(read):
    assert read('a,y\n"1,5",1\n"2,25",3\n', "y").train["a"].tolist() == [1.5, 2.25]
