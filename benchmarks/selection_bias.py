"""The slope fitted to catalogues cut on measured y, with the cut ignored and with it modelled.

The true slope is 0.5, and 1,000 rows are the top 40% in y. All settings are the defaults.

Usage: python benchmarks/selection_bias.py [CATALOGUES]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import hierbayes as hb

PARENT = 2500


def slopes(kind, x_err, seed):
    rng = np.random.default_rng(seed)
    true_x = {
        "Gaussian": rng.normal(0, 1, PARENT),
        "uniform": rng.uniform(-2, 2, PARENT),
        "power law": 3 * rng.pareto(4, PARENT),
    }[kind]
    x, y = rng.normal(true_x, x_err), rng.normal(0.5 * true_x, np.hypot(0.4, 0.2))
    cut = np.quantile(y, 0.6)
    columns = hb.Measured(x[y > cut], x_err), hb.Measured(y[y > cut], 0.2)
    naive, fitted = (
        hb.sample(hb.regression(*columns, selection=selection), seed=seed).posterior["slope"]
        for selection in (None, hb.Threshold(lower=cut))
    )
    return float(naive.mean()), float(fitted.mean()), float(fitted.std())


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 12
    print("| true x | x error | cut ignored | modelled | posterior sd | within 2 sd |")
    with ProcessPoolExecutor() as pool:
        for kind in ("Gaussian", "uniform", "power law"):
            for x_err in (0, 0.3):
                naive, mean, sd = np.transpose(
                    [*pool.map(partial(slopes, kind, x_err), range(count))]
                )
                modelled = f"{mean.mean():.3f} ± {mean.std(ddof=1) / count**0.5:.3f}"
                covered = f"{(abs(mean - 0.5) < 2 * sd).sum()} of {count}"
                cells = kind, x_err, f"{naive.mean():.3f}", modelled, f"{sd.mean():.3f}", covered
                print("|", " | ".join(map(str, cells)), "|", flush=True)
