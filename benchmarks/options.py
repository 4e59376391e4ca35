"""Effective draws per CPU second for each option of `regression`, beside PyMC with nutpie.

Each PyMC model integrates the true values out and centres x, as an expert's would.

Usage: python benchmarks/options.py [DRAWS] [CASE ...]
"""

import sys
from functools import partial
from statistics import median

import timing  # isort: split

import numpy as np
from scripts.by_hand import CASES, theirs
from scripts.option_data import fit_options, simulate

ROWS, DRAWS = 10_000, int(sys.argv[1]) if sys.argv[1:] else 1000


NAMES = ["intercept", "slope", "scatter"]
print("| option | hierbayes | method | PyMC | ratio |")
for case in (c for c in CASES if c.__name__ in sys.argv[2:] or not sys.argv[2:]):
    name, data = case.__name__, simulate(case.__name__, ROWS)
    timing.hierbayes_rate(partial(fit_options, name, simulate(name, ROWS, 1)), NAMES, DRAWS, 0)
    runs = [
        timing.hierbayes_rate(partial(fit_options, name, data), NAMES, DRAWS, s) for s in range(3)
    ]
    rate, fit = median(rate for rate, _ in runs), runs[0][1]
    ((other, reference),) = timing.nutpie_rates(partial(theirs, case, data), NAMES, DRAWS, [0])
    ours, right = (f.posterior["slope"].mean(("chain", "draw")) for f in (fit, reference))
    np.testing.assert_allclose(
        ours, right, atol=0.2 * float(fit.posterior["slope"].std(("chain", "draw")).max())
    )
    print(
        f"| {name} | {rate:,.0f} | {fit.attrs['method']} | {other:,.0f} | {rate / other:.1f} |",
        flush=True,
    )
