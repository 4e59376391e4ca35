"""A simulated table for each option of `regression`. As a script: fit CASE at ROWS rows."""

import sys
from types import SimpleNamespace

import numpy as np

import hierbayes as hb

CUT, GROUPS = 2.0, 50


def simulate(case, rows, seed=0):
    rng, size = np.random.default_rng(seed), 3 * rows
    true_x, group = rng.normal(1, 1, size), rng.integers(GROUPS, size=size)
    if case == "mixture":
        true_x = rng.normal(3 * rng.integers(3, size=size), 0.7)
    if case == "groups":
        true_x = rng.normal(rng.normal(1, 2, GROUPS)[group], rng.lognormal(0, 0.3, GROUPS)[group])
    true_y = rng.normal(1 + 2 * true_x + (case == "groups") * rng.normal(size=GROUPS)[group], 0.5)
    if case == "three_predictors":
        true_x = np.array([true_x, *rng.normal(0.5 * true_x, 1, (2, size))])
        true_y += true_x[1] - true_x[2]
    if case == "outliers":
        true_y = np.where(rng.random(size) < 0.1, rng.normal(3, 6, size), true_y)
    x_err, y_err = rng.uniform(0.1, 0.5, true_x.shape), rng.uniform(0.1, 0.5, size)
    x, y = rng.normal(true_x, x_err), rng.normal(true_y, y_err)
    is_limit = (y < 1) & (case == "limits")
    kept = np.flatnonzero((y > CUT) | (not case.endswith("threshold")))[:rows]
    kept = kept[np.argsort(is_limit[kept], kind="stable")]
    columns = {"x": x, "x_err": x_err, "y": np.where(is_limit, 1, y), "y_err": y_err}
    columns |= {"group": group, "is_limit": is_limit}
    return SimpleNamespace(**{name: column[..., kept] for name, column in columns.items()})


def fit_options(case, d):
    options = {
        "threshold": {"selection": hb.Threshold(lower=CUT), "true_x": "gaussian"},
        "default_threshold": {"selection": hb.Threshold(lower=CUT)},
        "mixture": {"true_x": hb.models.Mixture(3)},
        "outliers": {"scatter": hb.models.Outliers()},
        "groups": {"groups": d.group},
    }
    x = (
        hb.Measured(d.x, d.x_err)
        if d.x.ndim == 1
        else list(map(hb.Measured, d.x, d.x_err, strict=True))
    )
    y = hb.Measured(d.y, d.y_err, upper_limit=d.is_limit)
    return hb.regression(x, y, **options.get(case, {}))


if __name__ == "__main__":
    case, rows = sys.argv[1], int(sys.argv[2])
    print(hb.summary(hb.sample(fit_options(case, simulate(case, rows)), seed=1)))
