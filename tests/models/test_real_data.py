"""Each expected mean ± sd is from an independent calculation with flat priors."""

import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits

import hierbayes as hb


def check(model, **expected):
    table = hb.summary(fit := hb.sample(model, seed=1))
    for name, (mean, sd) in expected.items():
        assert table.loc[name, "mean"] == pytest.approx(mean, abs=0.25 * sd)
        assert table.loc[name, "sd"] == pytest.approx(sd, rel=0.1)
    return fit


def test_planck_clusters(public):
    table = hb.read_table(public("clusters/cluster_data.txt"))
    table = table[table["Flag"].isin([1, 2]) & (table["Beyond_PSZ2"] == 0)]
    assert len(table) == 293
    x, y = (
        hb.Measured(np.log(table[m] * 5 / 3), table[f"err_{m}"] / table[m])
        for m in ("Mdyn1p5", "MSZ")
    )
    check(
        hb.regression(x, y), slope=(0.693, 0.058), intercept=(-0.175, 0.027), scatter=(0.276, 0.020)
    )


@pytest.mark.parametrize("keeps_limits", [True, False])
def test_black_holes_from_big_endian_fits(public, keeps_limits):
    table = fits.getdata(public("black_holes/BHcompilation.fits"))
    table = table[(table["SELECTED"] == 1) & ((table["UPPERLIMIT"] == 0) | keeps_limits)]
    y = hb.Measured(table["MBH"], table["DMBH"], upper_limit=table["UPPERLIMIT"])
    model = hb.regression(hb.Measured(table["SIG"], table["DSIG"]), y)
    if keeps_limits:
        check(model, slope=(5.336, 0.223), intercept=(-3.96, 0.50), scatter=(0.488, 0.032))
    else:
        check(model, slope=(4.944, 0.249))


def test_baryonic_tully_fisher(public):
    table = pd.read_csv(public("tully_fisher/BTFR.dat"), sep=r"\s+", header=None)
    table = table[table[5] > 0]
    x = hb.Measured(np.log10(table[5]), table[6] / table[5] / np.log(10))
    y, across = hb.Measured(table[1], table[2]), hb.models.Orthogonal(x_scale=1, y_scale=1)
    check(hb.regression(x, y), slope=(3.698, 0.086))
    check(hb.regression(x, y, scatter=across, true_x="flat"), slope=(3.852, 0.089))


def test_hogg_bovy_and_langs_line(public):
    _, x, y, err, *_ = np.loadtxt(public("line_with_outliers/data_allerr.dat"), delimiter="&").T
    clean = hb.regression(hb.Measured(x[4:]), hb.Measured(y[4:], err[4:]), priors={"scatter": 0})
    check(clean, slope=(2.24, 0.11))
    plain, model = (
        hb.regression(hb.Measured(x), hb.Measured(y, err), scatter=scatter)
        for scatter in ("gaussian", "outliers")
    )
    assert hb.sample(plain, seed=1).posterior["slope"].median() < 1.1
    fit = hb.sample(model, seed=1)
    low, median, high = np.percentile(fit.posterior["slope"], [16, 50, 84])
    assert median == pytest.approx(2.25, abs=0.25 * 0.15)
    assert (high - low) / 2 == pytest.approx(0.15, rel=0.15)
    doubt = hb.latents(model, fit)["outlier_probability"].mean(("chain", "draw"))
    assert list(np.flatnonzero(doubt > 0.5) + 1) == [2, 3, 4]


def test_jla_supernovae(public):
    table = hb.read_table(public("supernovae/jla_lcparams.txt"))
    errors, corr = table[["dx1", "dcolor", "dmb"]].to_numpy().T, np.tile(np.eye(3), (740, 1, 1))
    for (i, j), name in {(0, 1): "cov_s_c", (0, 2): "cov_m_s", (1, 2): "cov_m_c"}.items():
        corr[:, i, j] = corr[:, j, i] = table[name] / errors[i] / errors[j]
    x = [hb.Measured(table[name], table[f"d{name}"]) for name in ("x1", "color")]
    y = hb.Measured(table["mb"] - FlatLambdaCDM(70, 0.3).distmod(table["zcmb"]).value, errors[2])
    expected = {"slope[x1]": (-0.128, 0.006), "slope[color]": (3.08, 0.09)}
    assert check(hb.regression(x, y, corr=corr), **expected).posterior["scatter"].median() < 0.04


def test_cepheids_in_41_fields(public):
    lines = public("cepheids/table2.tex").read_text().splitlines()
    rows = np.array([line.split("&") for line in lines if line.count("&") == 10][1:])
    period, colour, _, magnitude, err = rows[:, 4:9].astype(float).T
    x, y = hb.Measured(np.log10(period) - 1), hb.Measured(magnitude - 0.386 * colour, err)
    levels = check(hb.regression(x, y, groups=rows[:, 0]), slope=(-3.282, 0.017)).posterior[
        "intercept"
    ]
    assert (len(rows), levels.sizes["group"]) == (3130, 41)
    gap = levels.sel(group="M101") - levels.sel(group="N4258")
    assert gap.mean() == pytest.approx(-0.255, abs=0.25 * 0.028)
    assert gap.std() == pytest.approx(0.028, rel=0.1)
