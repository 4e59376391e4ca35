"""Effective draws per CPU second for a line, beside two marginalised PyMC models with nutpie.

Usage: python benchmarks/line.py [ROWS ...]
"""

import sys
from functools import partial
from statistics import median

import timing  # isort: split

import numpy as np
from scripts.by_hand import marginalised
from scripts.line_data import simulate

import hierbayes as hb

NAMES = ["intercept", "slope", "scatter"]
DRAWS = 4000


def ours(x, x_err, y, y_err):
    return hb.regression(hb.Measured(x, x_err), hb.Measured(y, y_err))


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
