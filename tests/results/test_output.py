import re
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from reference import simulate

import hierbayes as hb
from hierbayes.results.summaries import rounded


def test_the_summary_holds_percentiles_and_moments(fitted):
    slope, row = fitted[2].posterior["slope"].values, hb.summary(fitted[2]).loc["slope"]
    expected = [*np.percentile(slope, [16, 50, 84]), slope.mean(), slope.std()]
    np.testing.assert_allclose(row[["p16", "median", "p84", "mean", "sd"]], expected)


@pytest.mark.parametrize(
    ("median", "error", "text"),
    [
        (0.69312, 0.0581, ["0.693", "+0.058"]),
        (2460000.123456, 0.0012, ["2460000.1235", "+0.0012"]),
        (1.2345e36, 2.1e34, ["1.235e+36", "+0.021e+36"]),
    ],
)
def test_printed_digits_follow_the_uncertainty(median, error, text):
    row = {
        "median": median + error / 1e3,
        "p16": median - error,
        "p84": median + error,
        "sd": error,
    }
    table = pd.DataFrame([row | {"r_hat": 1, "ess_bulk": 1, "ess_tail": 1}])
    assert rounded(table).iloc[0, :2].tolist() == text


def test_the_page_is_whole_and_self_contained(fitted, tmp_path):
    _, model, fit = fitted
    page = hb.report(model, fit, tmp_path / "fit.html").read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="(.{22})', page)
    assert sources == ["data:image/png;base64,"] * 4
    for text in (
        "<strong>Converged.",
        "scaled from the data",
        "<th>Seed</th><td>1<",
        f"pymc {pm.__version__}",
    ):
        assert text in page
    assert f"<td>{np.median(fit.posterior['slope']):.2f}" in page


def test_the_page_judges_the_draws_that_it_is_given(fitted, tmp_path):
    page = hb.report(fitted[1], fitted[2].isel(draw=slice(40)), tmp_path / "fit.html")
    assert "Not converged" in page.read_text(encoding="utf-8")


def test_a_users_text_stays_text_on_the_page_of_any_model(tmp_path):
    data, nasty = simulate(10), r"<b>$\x_$"
    with pm.Model(coords={"band": [nasty, "r"]}) as model:
        pm.Bernoulli("seen", 0.5, dims="band")
        hb.regression(hb.Measured(data.x.values, name=nasty), data.y, name=nasty)
    page = hb.report(model, hb.sample(model, seed=1), tmp_path / "fit.html").read_text(
        encoding="utf-8"
    )
    assert "<b>" not in page and "seen[&lt;b&gt;" in page


def test_priors_are_written_with_their_numbers():
    x, y = hb.Measured([1, 2, 3]), hb.Measured([2, 4, 6], 1)
    assert hb.results.describe_priors(
        hb.regression(x, y, priors={"scatter": 0, "slope": pm.Uniform.dist(0, 5)})
    ) == {
        "slope": "Uniform(0, 5)",
        "intercept": "Normal(4 − slope · 2, 19.1485), scaled from the data",
        "scatter": "fixed at 0",
    }


def test_plots_return_axes_that_show_the_fit(fitted):
    _, model, fit = fitted
    ax = hb.results.plot_fit(model, fit, figure=Figure())
    median = next(line for line in ax.lines if line.get_label() == "median")
    slope = np.polyfit(*median.get_data(), 1)[0]
    assert slope == pytest.approx(float(fit.posterior["slope"].median()), abs=0.02)
    assert hb.results.plot_corner(fit, ["slope", "scatter"]).shape == (2, 2)
    traces = hb.results.plot_traces(fit, ["slope"])
    assert isinstance(traces[0], Axes) and len(traces[0].lines) == 4
    assert hb.results.plot_autocorrelation(fit).lines[0].get_ydata()[0] == pytest.approx(1)


def test_a_saved_fit_opens_whole_here_and_in_arviz(fitted, tmp_path):
    fit, path = fitted[2], tmp_path / "fit.nc"
    hb.save(fit, path)
    xr.testing.assert_equal(hb.load(path), fit)
    assert hb.load(path).attrs == fit.attrs and fit.attrs["format_version"] == 1
    assert az.from_netcdf(path).posterior["slope"].equals(fit.posterior["slope"])


SAVING = """
import resource, signal, sys
import hierbayes as hb
fit = hb.load("fit.nc")
fit.attrs["seed"] = 99
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    hb.save(fit, "fit.nc", overwrite=True)
except OSError:
    sys.exit(7)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_earlier_file_whole(fitted, tmp_path, is_killed):
    hb.save(fitted[2], path := tmp_path / "fit.nc")
    with pytest.raises(FileExistsError):
        hb.save(fitted[2], path)
    earlier = path.read_bytes()
    run = [sys.executable, "-B", "-c", SAVING, "SIG_DFL" if is_killed else "SIG_IGN"]
    ended = subprocess.run(run, cwd=tmp_path, capture_output=True)
    assert ended.returncode == (-signal.SIGXFSZ if is_killed else 7) and not ended.stderr
    assert path.read_bytes() == earlier and (is_killed or [*tmp_path.iterdir()] == [path])


def test_a_newer_format_is_refused(fitted, tmp_path):
    fit = fitted[2].copy()
    fit.attrs["format_version"] = 99
    hb.save(fit, tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="newer"):
        hb.load(tmp_path / "fit.nc")


def test_the_summary_takes_its_own_row_labels():
    draws = {"mass": (("chain", "draw", "star"), np.random.default_rng(0).normal(size=(2, 50, 2)))}
    fit = xr.DataTree.from_dict({"posterior": xr.Dataset(draws, {"star": ["a", "b"]})})
    pd.testing.assert_frame_equal(hb.summary(fit, ["mass[b]"]), hb.summary(fit).iloc[1:])
