"""Extreme deconvolution beside pygmmis: 3 dimensions, 5 components, a covariance for each point.

python benchmarks/deconvolution.py [POINTS ...]
"""

import timing  # noqa: F401, I001

import multiprocessing
import sys
import time

import numpy as np
import pygmmis
from scipy.special import logsumexp

from hierbayes.learned import deconvolve

# pygmmis starts a worker for each core of the machine, but this process is held to one.
multiprocessing.cpu_count = lambda: 1


def simulate(count, rng):
    means, roots = rng.normal(0, 3, (5, 3)), rng.normal(0, 0.6, (5, 3, 3))
    chosen = rng.choice(5, count, p=rng.dirichlet(np.full(5, 4)))
    errors = rng.normal(0, 0.35, (count, 3, 3))
    noise = [np.matvec(root, rng.standard_normal((count, 3))) for root in (roots[chosen], errors)]
    return means[chosen] + sum(noise), errors @ errors.mT


def log_likelihood(values, cov, weights, means, covariances):
    terms = []
    for weight, mean, own in zip(weights, means, covariances, strict=True):
        misses, total = values - mean, cov + own
        square = (misses * np.linalg.solve(total, misses[..., None])[..., 0]).sum(axis=1)
        terms.append(np.log(weight) - 0.5 * (square + np.linalg.slogdet(2 * np.pi * total)[1]))
    return logsumexp(terms, axis=0).mean()


def ours(values, cov, seed):
    return deconvolve(values, cov=cov, components=5, seed=seed).mixture


def theirs(values, cov, seed):
    mixture = pygmmis.GMM(K=5, D=3)
    pygmmis.fit(mixture, values, covar=cov, rng=np.random.RandomState(seed))
    return mixture.amp, mixture.mean, mixture.covar


for count in map(int, sys.argv[1:] or [20_000, 200_000]):
    for seed in range(1, 6):
        data, figures = simulate(count, np.random.default_rng(seed)), []
        for fit in (ours, theirs):
            start = time.perf_counter()
            mixture = fit(*data, seed)
            figures.append((time.perf_counter() - start, log_likelihood(*data, *mixture)))
        (own, score), (other, other_score) = figures
        print(
            f"{count} points: {own:.3f} s against {other:.2f} s, {other / own:.0f} times; "
            f"the log likelihood a point is higher by {score - other_score:.5f}",
            flush=True,
        )
