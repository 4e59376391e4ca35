import gzip
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

import hierbayes as hb

CLEAN = "name,x,y\na,1.5,-2\nb,0.25,3e2\n"


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "table.txt"
    path.write_bytes(text.encode(encoding))
    return hb.read_table(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", " & "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-", "−"),
        "My table, 2nd try\n\n" + CLEAN.replace("\nb", "\n\n,,\nb"),
        "My table,,\n" + CLEAN,
        "# made by me\n# name  x     y\n  a     1.5   -2\n  b     0.25  3e2\n",
        CLEAN.replace("-", "–").replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        "name\tx\ty\n \tkpc\tmag\n----\t---\t---\na\t1.5\t-2\nb\t0.25\t3e2\n",
        "name,x,y\n,[kpc],[mag]\na,1.5,-2\nb,0.25,3.D+02\n",
        "name,x,y\n,km/s,\na,1.5,-2\nb,0.25,3e2\n",
        "| name | x | y |\n|------|---|---|\n| a | 1.5 | -2 |\n| b | 0.25 | 3e2 |\n",
        "# name      x     y\nNGC 1     1.5    -2\nNGC 22 B  0.25  3e2\n",
        "# name      x     y\nNGC 1     1.5    -2\nNGC 22    0.25  3e2\n",
        "# name  x     y\n#  (1)  (2)  (3)\n  a     1.5   -2\n  b     0.25  3e2\n",
        'name,x,y\n"a,\nthe first",1.5,-2\nb,0.25,3e2\n',
        '"name", "x" ,y\n"a","1.5", -2 \n"b",0.25,3e2',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    table = read(tmp_path, text)
    assert list(table) == ["name", "x", "y"]
    assert table[["x", "y"]].to_numpy().tolist() == [[1.5, -2], [0.25, 300]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ("x y z\n1 2 3\n4 5 6\n7 8\n", "line 4 has 2 cells"),
        ("1,2\n3,4\n", "no row of column names"),
        ("", "no row of column names"),
        ("name,x\na,1\n#2,3\n", "line 3 could be a comment"),
        ("x,x\n1,2\n", "more than one column 'x'"),
        ("x\ty\n1,234\t1\n2,500\t2\n", "decimals or thousands"),
        ("refs\tn\n1,2\t1,500\n3,4\t2,750\n", "the comma in 1,500 could mark"),
        ("name,x\na,1\nb,2\nTotal,3\n", "looks like a summary"),
        ("x;y;z\n1,5;2,5;1.200\n2,5;0,1;3\n", "the point in 1.200 could mark"),
        ("x;y\n1,5;1\n2.500;2\n", "the point in 2.500 could mark"),
        ("mass\nabout 1.5\n2\n3\n", "name or its first cell"),
        ("mass\n#DIV/0!\n2\n3\n", "name or its first cell"),
        ("x\tcount\n0,25\t1.500\n0,5\t7\n", "could mark decimals or thousands"),
    ],
)
def test_ambiguous_files_are_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="UTF-8"):
        read(tmp_path, CLEAN, "utf-16")


def test_missing_cells_keep_their_rows(tmp_path):
    assert np.isnan(read(tmp_path, "x,y\n1,-\n2,\n3,4\n")["y"]).tolist() == [True, True, False]


def test_an_empty_cell_in_aligned_text_stays_in_its_column(tmp_path):
    table = read(tmp_path, "#  x    y    z\n 1.0  2.0  3.0\n 4.0       6.0\n 7.0  8.0  9.0\n")
    assert table["z"].tolist() == [3, 6, 9] and np.isnan(table["y"][1])


def test_sexagesimal_angles_stay_text(tmp_path):
    assert read(tmp_path, "ra,x\n12:34,1\n01:02,2\n")["ra"].tolist() == ["12:34", "01:02"]


def test_limits_stay_limits(tmp_path):
    y = hb.Measured(read(tmp_path, "x;y\n1;<3,2\n2;1,5\n3;> −4\n")["y"])
    assert y.values.tolist() == [3.2, 1.5, -4]
    assert y.upper_limit.tolist() == [True, False, False] == y.lower_limit.tolist()[::-1]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=5),
    st.sampled_from([(",", "."), (";", ","), ("  ", "."), ("\t", ".")]),
)
def test_every_digit_is_kept(tmp_path_factory, values, marks):
    separator, decimal = marks
    rows = [f"x{separator}y", *(f"{v:.17e}{separator}1".replace(".", decimal) for v in values)]
    assert read(tmp_path_factory.mktemp("t"), "\n".join(rows))["x"].tolist() == values


def catalogue():
    error = MaskedColumn([100.0, 200.0, 0.0], mask=[False, False, True], unit="pc")
    table = Table({"name": ["a", "b c", "d"], "x": [1.5, 2.5, -3.25], "e": error})
    table["x"].unit = "kpc"
    return table


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("t.fits", "fits"),
        ("t.FITS.gz", "fits"),
        ("t.ecsv", "ascii.ecsv"),
        ("t.txt", "ascii.ecsv"),
        ("t.txt", "ascii.mrt"),
        ("t.vot", "votable"),
    ],
)
def test_astropys_formats_keep_their_units_and_masks(tmp_path, name, kind):
    catalogue().write(tmp_path / name, format=kind)
    table = hb.read_table(tmp_path / name)
    assert table["name"].tolist() == ["a", "b c", "d"] and table["x"].tolist() == [1.5, 2.5, -3.25]
    with pytest.raises(ValueError, match="e: row 2 has a missing"):
        hb.Measured(table["x"], table["e"])
    table = pickle.loads(pickle.dumps(table.dropna()))
    assert hb.Measured(table["x"], table["e"]).err == pytest.approx([0.1, 0.2])
    # What the user has converted is not converted again.
    table["e"] /= 1000
    assert hb.Measured(table["x"], table["e"]).err == pytest.approx([0.1, 0.2])


def test_a_percentage_is_not_taken_for_an_absolute_error(tmp_path):
    table = read(tmp_path, "x,e\n[Jy],[%]\n1,5\n2,5\n")
    with pytest.raises(ValueError, match="e: its unit, %, cannot be converted"):
        hb.Measured(table["x"], table["e"])


def test_a_cds_catalogue_is_read_by_its_readme(tmp_path):
    catalogue().write(tmp_path / "whole", format="ascii.mrt")
    *about, a, b, c = (tmp_path / "whole").read_text().splitlines()
    (tmp_path / "ReadMe").write_text("\n".join(about))
    (tmp_path / "table.dat").write_text(f"{a}\n{b}\n{c}\n")
    assert hb.read_table(tmp_path / "table.dat")["x"].tolist() == [1.5, 2.5, -3.25]


def test_parquet_and_compressed_text(tmp_path):
    clean = read(tmp_path, CLEAN)
    clean.set_index("name").to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for name in ("t.parquet", "t.csv.gz"):
        pd.testing.assert_frame_equal(hb.read_table(tmp_path / name), clean)


def test_a_spreadsheet_with_a_title_and_notes_and_then_a_second_table(tmp_path):
    path, data = tmp_path / "t.xlsx", pd.DataFrame({" x ": [0.1 + 0.2, 2], "y\nmag": ["<3.2", -1]})
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="notes", header=False, index=False)
        pd.DataFrame(["Table 1"]).to_excel(book, sheet_name="data", header=False, index=False)
        data.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    table = hb.read_table(path)
    assert list(table) == ["x", "y mag"] and table["x"].tolist() == pytest.approx([0.3, 2], 1e-15)
    assert hb.Measured(table["y_mag"]).upper_limit.tolist() == [True, False]
    with pd.ExcelWriter(path, mode="a") as book:
        data[:1].to_excel(book, sheet_name="old", index=False)
    with pytest.raises(ValueError, match=r"several tables. Choose one of \['data', 'old'\]"):
        hb.read_table(path)
    assert len(hb.read_table(path, sheet="old")) == len(hb.read_table(path, sheet=2)) == 1


@pytest.mark.parametrize("name", ["t.fits", "t.vot", "t.parquet", "t.xlsx", "t.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match=name):
        hb.read_table(tmp_path / name)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(2**33)
    with pytest.raises(ValueError, match="over 4 GB"):
        hb.read_table(tmp_path / "t.csv")


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    catalogue().write(tmp_path / "t.fits")
    monkeypatch.setitem(sys.modules, "astropy", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "hierbayes\[astropy\]"'):
        hb.read_table(tmp_path / "t.fits")


def test_columns_are_found_in_any_case_or_suggested(tmp_path):
    table = hb.data.example()
    assert table[table.x > 0][" X_Err"].name == "x_err" and list(table[["Y", "X"]]) == ["y", "x"]
    with pytest.raises(KeyError, match="Did you mean: y_err"):
        table["yerr"]
    bands = read(tmp_path, "Ks,KS\n1,2\n")
    assert bands["KS"][0] == 2
    with pytest.raises(KeyError, match="Did you mean: Ks, KS"):
        bands["ks"]


@pytest.mark.parametrize("cell", ["#N/A", "#DIV/0!", "#NAME?", "####"])
def test_a_spreadsheet_error_in_the_first_column_is_not_a_comment(tmp_path, cell):
    path = tmp_path / "table.csv"
    path.write_text(f"x,y\n1,2\n{cell},3\n# NOTE! a comment\n4,5\n")
    with pytest.raises(ValueError, match="x: row 1 has"):
        hb.Measured(hb.read_table(path)["x"])


@pytest.mark.parametrize(
    "head", ["log mass\n", "Halos, 2nd run\n\nlog mass\n[dex]\n", "# run 2\n# log mass\n"]
)
def test_a_single_column(head, tmp_path):
    table = read(tmp_path, head + "-\n1.5\n\n−2\n")
    assert list(table) == ["log mass"]
    np.testing.assert_array_equal(table["log mass"], [np.nan, 1.5, -2])
