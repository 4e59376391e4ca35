"""Each expected mean ± sd is from an independent calculation with flat priors."""

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

import hierbayes as hb


def check(model, **expected):
    table = hb.summary(hb.sample(model, seed=1))
    for name, (mean, sd) in expected.items():
        assert table.loc[name, "mean"] == pytest.approx(mean, abs=0.25 * sd)
        assert table.loc[name, "sd"] == pytest.approx(sd, rel=0.1)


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


def test_detected_black_holes_from_big_endian_fits(public):
    table = fits.getdata(public("black_holes/BHcompilation.fits"))
    table = table[(table["SELECTED"] == 1) & (table["UPPERLIMIT"] == 0)]
    x, y = hb.Measured(table["SIG"], table["DSIG"]), hb.Measured(table["MBH"], table["DMBH"])
    check(hb.regression(x, y), slope=(4.944, 0.249))


def test_baryonic_tully_fisher(public):
    table = pd.read_csv(public("tully_fisher/BTFR.dat"), sep=r"\s+", header=None)
    table = table[table[5] > 0]
    x = hb.Measured(np.log10(table[5]), table[6] / table[5] / np.log(10))
    check(hb.regression(x, hb.Measured(table[1], table[2])), slope=(3.698, 0.086))


def test_hogg_bovy_and_langs_line(public):
    _, x, y, y_err, *_ = np.loadtxt(public("line_with_outliers/data_allerr.dat"), delimiter="&")[
        4:
    ].T
    check(
        hb.regression(hb.Measured(x), hb.Measured(y, y_err), priors={"scatter": 0}),
        slope=(2.24, 0.11),
    )
