import numpy as np
import pytest
from astropy.table import Table

import hierbayes as hb
from hierbayes.data.tables import find_column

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


@pytest.mark.parametrize("name", ["table.fits", "table.fits.gz", "table.ecsv"])
def test_astropys_formats_keep_their_units(tmp_path, name):
    Table({"x": [1.5, 2.5], "e": [100, 200]}, units=["kpc", "pc"]).write(tmp_path / name)
    table = hb.read_table(tmp_path / name)
    assert table["x"].tolist() == [1.5, 2.5]
    assert hb.Measured(find_column(table, "x"), find_column(table, "e")).err == pytest.approx(
        [0.1, 0.2]
    )


def test_columns_are_found_in_any_case_or_suggested():
    table = hb.data.example()
    assert find_column(table, " X_Err").name == "x_err"
    with pytest.raises(ValueError, match="Did you mean: y_err"):
        find_column(table, "yerr")


@pytest.mark.parametrize("cell", ["#N/A", "#DIV/0!", "#NAME?", "####"])
def test_a_spreadsheet_error_in_the_first_column_is_not_a_comment(tmp_path, cell):
    path = tmp_path / "table.csv"
    path.write_text(f"x,y\n1,2\n{cell},3\n# NOTE! a comment\n4,5\n")
    with pytest.raises(ValueError, match="x: row 1 has"):
        hb.Measured(hb.read_table(path)["x"])
