"""Effective draws per CPU second for a line, beside two marginalised PyMC models with nutpie.

Usage: python benchmarks/line.py [ROWS ...]
"""

import sys
from functools import partial
from statistics import median

import timing  # isort: split

import numpy as np
import pymc as pm
from scripts.line_data import simulate

import hierbayes as hb

NAMES = ["intercept", "slope", "scatter"]
DRAWS = 4000


def ours(x, x_err, y, y_err):
    return hb.regression(hb.Measured(x, x_err), hb.Measured(y, y_err))


def marginalised(x, x_err, y, y_err, *, fused):
    """x is centred, which removes the correlation between slope and intercept."""
    pivot = x.mean()
    x, vx, vy = x - pivot, x_err**2, y_err**2
    with pm.Model() as model:
        level, slope = pm.Normal("level", y.mean(), 10 * y.std()), pm.Normal("slope", 0, 20)
        scatter, x_sd = pm.HalfNormal("scatter", 5 * y.std()), pm.HalfNormal("x_sd", 5 * x.std())
        x_mean = pm.Normal("x_mean", 0, 10 * x.std())
        pm.Deterministic("intercept", level - slope * pivot)
        total = x_sd**2 + vx
        share = x_sd**2 / total
        mean = level + slope * (x_mean + share * (x - x_mean))
        variance = scatter**2 + vy + slope**2 * share * vx
        if fused:
            squares = (x - x_mean) ** 2 / total + (y - mean) ** 2 / variance
            pm.Potential("rows", -0.5 * (pm.math.log(total * variance) + squares).sum())
        else:
            pm.Normal("x", x_mean, pm.math.sqrt(total), observed=x)
            pm.Normal("y", mean, pm.math.sqrt(variance), observed=y)
    return model


print("| rows | hierbayes | PyMC, observed | ratio | PyMC, fused | ratio |")
for rows in map(int, sys.argv[1:] or [30, 100, 1000, 10**4, 10**5]):
    data = simulate(rows)
    timing.hierbayes_rate(partial(ours, *simulate(rows, seed=1)), NAMES, DRAWS, 0)
    runs = [timing.hierbayes_rate(partial(ours, *data), NAMES, DRAWS, seed) for seed in range(5)]
    rate, slopes = median(rate for rate, _ in runs), runs[0][1].posterior["slope"]
    cells = [f"{rows:,}", f"{rate:,.0f}"]
    for fused in (False, True):
        build = partial(marginalised, *data, fused=fused)
        theirs = list(timing.nutpie_rates(build, NAMES, DRAWS, range(3)))
        np.testing.assert_allclose(
            theirs[0][1].posterior["slope"].mean(), slopes.mean(), atol=0.1 * float(slopes.std())
        )
        other = median(rate for rate, _ in theirs)
        cells += [f"{other:,.0f}", f"{rate / other:.1f}"]
    print("|", " | ".join(cells), "|", flush=True)
