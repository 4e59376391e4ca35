import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hierbayes as hb
from hierbayes.cli import main

TABLE = Path(hb.__file__).parent / "data" / "example.csv"
COLUMNS = ["--x", "x", "--x-err", "x_err", "--y", "y", "--y-err", "y_err", "--seed", "1"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_json_is_alone_on_standard_output_and_recovers_the_example():
    run = [
        Path(sys.executable).with_name("hierbayes"),
        "fit",
        TABLE,
        *COLUMNS,
        "--json",
        "--out",
        "a/b",
    ]
    found = json.loads(subprocess.check_output(run))
    for name, truth in {"intercept": 1, "slope": 2, "scatter": 0.5}.items():
        assert abs(found[name]["mean"] - truth) < 3 * found[name]["sd"]
    assert hb.load("a/b/fit.nc").posterior["slope"].mean() == pytest.approx(found["slope"]["mean"])
    assert Path("a/b/report.html").exists()


def test_nothing_is_overwritten_unasked(capsys):
    command = ["fit", str(TABLE), *COLUMNS]
    Path("hierbayes_fit").mkdir()
    (earlier := Path("hierbayes_fit/report.html")).write_text("earlier")
    assert main(command) == 0 and Path("hierbayes_fit_2/fit.nc").exists()
    assert "slope" in capsys.readouterr().out
    assert main([*command, "--out", "hierbayes_fit"]) == 2 and earlier.read_text() == "earlier"
    assert main([*command, "--out", "hierbayes_fit", "--overwrite"]) == 0
    assert earlier.stat().st_size > 10_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,xerr,y,y_err\n1,1,1,1\n", "Did you mean: xerr"),
        ("x,x_err,y,y_err\n1,1,1,1\n2,1,,1\n3,1,3,1\n", "y: row 1 has a missing"),
        (None, "No such file"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_files(text, message, capsys):
    if text:
        Path("table.csv").write_text(text)
    assert main(["fit", "table.csv", *COLUMNS]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out
    assert not Path("hierbayes_fit").exists()


def test_signs_and_dropped_rows_give_the_fit_of_the_clean_table(capsys):
    table = hb.data.example().assign(faint=lambda t: t.y < 0.5)
    table.loc[table.faint, "y"] = 0.5
    table.to_csv("clean.csv", index=False)
    written = table.assign(y=table.y.astype(str).mask(table.faint, "<0.5"))
    gaps = pd.DataFrame({"x": ["-", 1], "x_err": 1, "y": 1, "y_err": [1, None]})
    pd.concat([written[:3], gaps, written[3:]]).to_excel("written.xlsx", index=False)
    table.assign(l_y=np.where(table.faint, "<", "")).to_parquet("cds.parquet")

    assert main(["fit", "written.xlsx", *COLUMNS]) == 2
    assert "x: row 3 has a missing value; y_err: row 4 has a missing" in capsys.readouterr().err
    found = []
    for given in ("clean.csv --upper-limit faint", "written.xlsx --drop-missing", "cds.parquet"):
        assert main(["fit", *given.split(), *COLUMNS, "--json"]) == 0
        found.append(capsys.readouterr().out)
    assert found[0] == found[1] == found[2]


def test_an_unconverged_fit_is_saved_but_prints_no_numbers(monkeypatch, capsys):
    monkeypatch.setattr("hierbayes.sampling.convergence.MIN_ESS", 10**9)
    assert main(["fit", str(TABLE), *COLUMNS, "--method", "metropolis", "--json"]) == 3
    assert not capsys.readouterr().out and not hb.load("hierbayes_fit/fit.nc").attrs["converged"]


def test_help_loads_no_numerical_library():
    run = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from hierbayes.cli import main; main(['fit', '-h'])",
    ]
    result = subprocess.run(run, capture_output=True, text=True, check=True)
    assert "--x-err" in result.stdout and "numpy" not in result.stderr


@pytest.mark.slow
def test_several_predictors_limits_groups_outliers_and_a_threshold(capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"])
    table["field"] = rng.choice(["north", "<b>south"], 500)
    y = rng.normal(2 * table.a - table.b + (table.field == "north"), 0.5)
    y[:10] = rng.uniform(8, 14, 10)
    table = table.assign(y=np.maximum(y, 0), faint=y < 0)[y > -1]
    table.to_csv("t.csv", index=False)
    command = (
        "fit t.csv --x a --x B --x-err 0 0 --y y --y-err 0.1 --upper-limit faint --groups field"
    )
    assert main([*command.split(), "--outliers", "--y-min", "-1", "--json", "--seed", "1"]) == 0
    printed = capsys.readouterr()
    found = json.loads(printed.out)
    for name, truth in {"slope[a]": 2, "slope[b]": -1, "intercept[north]": 1}.items():
        assert abs(found[name]["mean"] - truth) < 3.5 * found[name]["sd"] < 0.3
    limits = f"{table.faint.sum()} of {len(table)} rows are upper limits on y."
    assert limits in printed.err and f"{[*range(10)]}" in printed.err
    page = Path("hierbayes_fit/report.html").read_text()
    assert limits in page and "<b>south" not in page
    assert main([*command.split(), "--x", "y"]) == 2 and "needs 3 values" in capsys.readouterr().err
