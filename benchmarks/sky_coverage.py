"""How often a sky's intervals hold the true spectrum, by the ratio of signal to noise.

python benchmarks/sky_coverage.py [SKIES]
"""

import timing  # noqa: F401, I001

import sys

import numpy as np
import pandas as pd
from scripts.sky_data import simulate

import hierbayes as hb

rows = []
for seed in range(int(sys.argv[1]) if sys.argv[1:] else 40):
    data, cl = simulate(8, seed, crossing=0.35)
    fit = hb.sample(hb.sky(**data), seed=seed)
    _, low, high = hb.results.modes(fit, "cl").values.T
    ratio = (cl * data["beam"] ** 2)[2:] * np.mean(data["noise"] ** -2) * 768 / (4 * np.pi)
    rank = (fit.posterior["cl"] < cl[2:]).mean(("chain", "draw")).values
    held = (low < cl[2:]) & (cl[2:] < high), abs(rank - 0.5) < 0.3413, abs(rank - 0.5) < 0.475
    rows += zip(ratio, *held, strict=True)
table = pd.DataFrame(rows, columns=["ratio", "shortest 68%", "central 68%", "central 95%"])
groups = table.groupby(pd.cut(table.pop("ratio"), [0, 0.2, 1, np.inf]))
print(groups.mean().assign(intervals=groups.size()).round(2))
