"""How often `gp_density`'s 95% band holds the truth, and its gain over a kernel estimate.

python benchmarks/gp_density.py [DATA_SETS]

Each data set has 500 points. The kernel's width is chosen by leave-one-out likelihood.
"""

import timing  # noqa: F401, I001

import sys
import time

import numpy as np
from scipy import special, stats

import hierbayes as hb

TRUTHS = {
    "skewed, two peaks": [(0.7, stats.skewnorm(6, -2, 1.5)), (0.3, stats.norm(2.5, 0.35))],
    "Student-t": [(1.0, stats.t(4))],
    "spike on a slab": [(0.7, stats.norm(0, 1)), (0.3, stats.norm(0.5, 0.15))],
}


def draw(parts, count, rng):
    counts = rng.multinomial(count, [weight for weight, _ in parts])
    return np.concatenate([law.rvs(n, rng) for (_, law), n in zip(parts, counts, strict=True)])


def kernel_score(values, x, width, leave_out=0):
    logs = stats.norm.logpdf(x[:, None], values, width)
    weights = (1 - leave_out * np.eye(*logs.shape)) / (len(values) - leave_out)
    return special.logsumexp(logs, 1, weights).mean()


for name, parts in TRUTHS.items():
    rows = []
    for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 10):
        rng, start = np.random.default_rng(100 + seed), time.process_time()
        values, held_out = draw(parts, 500, rng), draw(parts, 3000, rng)
        try:
            fit = hb.sample(model := hb.models.gp_density(values), seed=seed)
        except hb.ConvergenceError as error:
            print(f"{name}, data set {seed}: {error}")
            continue
        seconds, grid = time.process_time() - start, np.linspace(values.min(), values.max(), 200)
        density = hb.predict(model, fit, np.r_[grid, held_out], draws=250)["density"]
        low, high = density[..., :200].quantile([0.025, 0.975], ("chain", "draw")).values
        truth = sum(weight * law.pdf(grid) for weight, law in parts)
        width = max(np.geomspace(0.02, 2, 25), key=lambda w: kernel_score(values, values, w, 1))
        score = np.log(density[..., 200:].mean(("chain", "draw")).values).mean()
        gain = score - kernel_score(values, held_out, width)
        holds = (low < truth) & (truth < high)
        rows.append([np.average(holds, weights=truth), holds.mean(), gain, seconds])
    covered, of_range, gains, seconds = np.transpose(rows)
    print(
        f"{name}: covers {covered.mean():.1%} of the probability and {of_range.mean():.1%} of the "
        f"range; gains {gains.mean():.4f} a point, and is better in "
        f"{(gains > 0).sum()} of {len(gains)}; {np.median(seconds):.1f} s a fit",
        flush=True,
    )
