"""Effective draws per CPU second for each option of `regression`, beside PyMC with nutpie.

Each PyMC model integrates the true values out and centres x, as an expert's would.

Usage: python benchmarks/options.py [DRAWS] [CASE ...]
"""

import sys
from functools import partial
from itertools import combinations
from statistics import median
from types import SimpleNamespace

import timing  # isort: split

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lccdf, normal_lcdf
from scripts.option_data import CUT, GROUPS, fit_options, simulate

ROWS, DRAWS = 10_000, int(sys.argv[1]) if sys.argv[1:] else 1000


def line(d, shape=()):
    """The usual priors, with the line's height taken at the mean x."""
    slope = pm.Normal("slope", 0, 20, shape=shape)
    level, scatter = pm.Normal("level", d.y.mean(), 10 * d.y.std()), pm.HalfNormal("scatter", 5)
    pm.Deterministic("intercept", level - (slope * d.x.mean(axis=-1)).sum())
    return level, slope, scatter


def given_x(d, level, slope, scatter, x_mean, x_sd):
    """Return the log density of x, and the mean and variance of y given x."""
    x, total = d.x - d.x.mean(), x_sd**2 + d.x_err**2
    share = x_sd**2 / total
    mean = level + slope * (x_mean + share * (x - x_mean))
    return normal(x, x_mean, total), mean, scatter**2 + d.y_err**2 + slope**2 * share * d.x_err**2


def normal(value, mean, variance):
    return -0.5 * (pt.log(variance) + (value - mean) ** 2 / variance)


def gaussian_x():
    return pm.Normal("x_mean", 0, 10), pm.HalfNormal("x_sd", 5)


def limits(d):
    of_x, mean, variance = given_x(d, *line(d), *gaussian_x())
    # The rows are sorted, so that the two kinds are slices and each is computed only where needed.
    k = int((~d.is_limit).sum())
    below = normal_lcdf(mean[k:], pt.sqrt(variance[k:]), d.y[k:])
    return of_x.sum() + normal(d.y[:k], mean[:k], variance[:k]).sum() + below.sum()


def log_selected(d, level, slope, scatter, x_mean, x_sd):
    variance = (slope * x_sd) ** 2 + scatter**2 + d.y_err**2
    return normal_lccdf(level + slope * x_mean, pt.sqrt(variance), CUT)


def threshold(d):
    parameters = *line(d), *gaussian_x()
    of_x, mean, variance = given_x(d, *parameters)
    return (of_x + normal(d.y, mean, variance) - log_selected(d, *parameters)).sum()


def mixture(d):
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", 0, 5, shape=3, transform=ordered, initval=[-3.0, 0.0, 3.0])
    sds, weights = pm.LogNormal("sds", 0, 0.7, shape=3), pm.Dirichlet("weights", np.ones(3))
    of_x, mean, variance = given_x(d, *line(d), means[:, None], sds[:, None])
    return pt.logsumexp(pt.log(weights)[:, None] + of_x + normal(d.y, mean, variance), axis=0).sum()


def outliers(d):
    of_x, mean, variance = given_x(d, *line(d), *gaussian_x())
    share, sd = pm.Beta("share", 1, 4), pm.LogNormal("sd", np.log(2 * d.y.std()), 0.8)
    stray = normal(d.y, pm.Normal("stray", d.y.mean(), 2 * d.y.std()), sd**2 + d.y_err**2)
    return (
        of_x + pt.logaddexp(pt.log1p(-share) + normal(d.y, mean, variance), pt.log(share) + stray)
    ).sum()


def three_predictors(d):
    """Each row's 4 × 4 Gaussian is eliminated by hand, which is far faster than a batched solve."""
    level, slope, scatter = line(d, 3)
    mean = pm.Normal("x_mean", 0, 10, shape=3)
    root = pm.LKJCholeskyCov("root", n=3, eta=1, sd_dist=pm.HalfNormal.dist(5))[0]
    true, x = root @ root.T, d.x - d.x.mean(axis=1, keepdims=True)
    towards = true @ slope
    cov = {(i, j): true[i, j] for i, j in combinations(range(3), 2)}
    cov |= {(i, i): true[i, i] + d.x_err[i] ** 2 for i in range(3)}
    cov |= {(i, 3): towards[i] for i in range(3)} | {
        (3, 3): slope @ towards + scatter**2 + d.y_err**2
    }
    miss, product, squares = [*(x[i] - mean[i] for i in range(3)), d.y - level - slope @ mean], 1, 0
    for k in range(4):
        product, squares = product * cov[k, k], squares + miss[k] ** 2 / cov[k, k]
        for i in range(k + 1, 4):
            gain = cov[k, i] / cov[k, k]
            miss[i] -= gain * miss[k]
            for j in range(i, 4):
                cov[i, j] -= gain * cov[k, j]
    return -0.5 * (pt.log(product) + squares).sum()


def groups(d):
    """Groups of 200 rows suit the centred form. Each height is taken at its group's own mean x."""
    slope, scatter = pm.Normal("slope", 0, 20), pm.HalfNormal("scatter", 5)
    pivot = np.bincount(d.group, d.x) / np.bincount(d.group)

    def pooled(name, offset=0):
        mean, sd = pm.Normal(f"{name}_mean", 0, 20), pm.HalfNormal(f"{name}_sd", 5)
        return pm.Normal(name, mean + offset, sd, shape=GROUPS)

    level, x_mean, log_sd = (
        pooled("level", slope * pivot),
        pooled("x_mean", -pivot),
        pooled("log_sd"),
    )
    pm.Deterministic("intercept", level - slope * pivot)
    local = SimpleNamespace(**vars(d) | {"x": d.x - pivot[d.group]})
    by_row = level[d.group], slope, scatter, x_mean[d.group], pt.exp(log_sd)[d.group]
    of_x, mean, variance = given_x(local, *by_row)
    return (of_x + normal(d.y, mean, variance)).sum()


def theirs(case, data):
    with pm.Model() as model:
        pm.Potential("rows", case(data))
    return model


NAMES = ["intercept", "slope", "scatter"]
CASES = [limits, threshold, mixture, outliers, three_predictors, groups]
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
