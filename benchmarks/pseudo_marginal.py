"""Pseudo-marginal slices beside pseudo-marginal Metropolis, in effective draws for each estimate.

python benchmarks/pseudo_marginal.py

Each of 20 measurements is a latent Normal(mean, 1) plus unit noise. The estimator averages over
draws of the latent values, and the fewer of those there are the noisier it is.
"""

import timing  # noqa: F401, I001

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

import hierbayes as hb

DATA = np.random.default_rng(1).normal(1, 2**0.5, 20)
EXACT = stats.norm(DATA.sum() / (len(DATA) + 2 / 9), (len(DATA) / 2 + 1 / 9) ** -0.5)
calls = 0


def log_estimate(noise, mean):
    global calls
    calls += 1
    return np.log(np.exp(-0.5 * (DATA - mean - noise) ** 2).mean(axis=0)).sum()


def slices(shape, seed):
    with pm.Model():
        hb.sampling.estimated("data", log_estimate, {"mean": pm.Normal("mean", 0, 3)}, noise=shape)
        return hb.sample(draws=5000, seed=seed).posterior["mean"].values


def metropolis(shape, seed, step):
    """It starts at the answer, with no warm-up."""
    rng, draws = np.random.default_rng(seed), np.empty((4, 50_000))
    for chain in draws:
        mean, level = EXACT.mean(), -np.inf
        for i, move in enumerate(step * EXACT.std() * rng.standard_normal(len(chain))):
            new = log_estimate(rng.standard_normal(shape), mean + move) - (mean + move) ** 2 / 18
            if new + rng.standard_exponential() > level:
                mean, level = mean + move, new
            chain[i] = mean
    return draws


methods = {"slices": slices}
methods |= {f"Metropolis, steps of {s} sd": lambda *a, s=s: metropolis(*a, s) for s in (1.5, 2.5)}
for inner in (7, 2, 1):
    shape, rng = (inner, len(DATA)), np.random.default_rng(0)
    noisiness = np.std(
        [log_estimate(rng.standard_normal(shape), EXACT.mean()) for _ in range(5000)]
    )
    print(f"sd of the log estimate: {noisiness:.1f}")
    for name, method in methods.items():
        rows = []
        for seed in (1, 2, 3):
            calls = 0
            draws = method(shape, seed)
            stuck = max(np.diff(np.flatnonzero(np.r_[1, np.diff(c), 1])).max() for c in draws)
            gap = stats.kstest(draws.ravel(), EXACT.cdf).statistic
            rows.append([1000 * az.ess(draws) / calls, stuck, gap])
        rate, stuck, gap = np.transpose(rows)
        print(
            f"  {name}: {rate.mean():.1f} effective draws for 1,000 calls; stuck for up to "
            f"{stuck.max():.0f}; distribution within {gap.max():.3f}",
            flush=True,
        )
