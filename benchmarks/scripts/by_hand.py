"""Regressions as an expert would write them in PyMC: true values integrated out, x centred."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lccdf, normal_lcdf
from scripts.option_data import CUT, GROUPS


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


CASES = [limits, threshold, mixture, outliers, three_predictors, groups]
