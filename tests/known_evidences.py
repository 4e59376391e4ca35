"""Models whose evidence has a closed form, or is a quadrature. Each returns the model and log Z."""

from functools import partial

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import gammaln, i0, logsumexp

import hierbayes as hb


def integral(logp, *axes):
    """Integrate over an even grid by the midpoint rule. Each axis is (low, high, count)."""
    steps = [(high - low) / count for low, high, count in axes]
    points = (a[0] + (np.arange(a[2]) + 0.5) * step for a, step in zip(axes, steps, strict=True))
    return logsumexp(logp(*np.meshgrid(*points, sparse=True))) + np.log(steps).sum()


def linear(dim):
    rng = np.random.default_rng(dim)
    design = rng.normal(size=(3 * dim, dim)) + rng.normal(size=(3 * dim, 1))
    y = design @ rng.normal(0, 2, dim) + rng.normal(0, 0.5, 3 * dim)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("weights", 0, 2, shape=dim), 0.5, observed=y)
    cov = 4 * design @ design.T + 0.25 * np.eye(len(y))
    return model, stats.multivariate_normal(cov=cov).logpdf(y)


def against_a_bound():
    with pm.Model() as model:
        mass, share = pm.Uniform("mass", 0, 10), pm.TruncatedNormal("share", 0, 1, upper=0.5)
        pm.Normal("y", [mass, share], 0.2, observed=[-0.3, 0.9])
    first = np.log(stats.norm(-0.3, 0.2).sf(0) / 10)
    prior = stats.truncnorm(-np.inf, 0.5).logpdf
    return model, first + integral(
        lambda s: prior(s) + stats.norm(s, 0.2).logpdf(0.9), (-2, 0.5, 9000)
    )


def funnel():
    y, err = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
    with pm.Model() as model:
        mean, spread = pm.Normal("mean", 0, 5), pm.HalfCauchy("spread", 5)
        pm.Normal("y", pm.Normal("true", mean, spread, shape=8), err, observed=y)

    def logp(mean, spread):
        rows = stats.norm(mean[..., None], np.hypot(spread[..., None], err)).logpdf(y).sum(axis=-1)
        return rows + stats.norm(0, 5).logpdf(mean) + stats.halfcauchy(0, 5).logpdf(spread)

    return model, integral(logp, (-30, 30, 200), (0, 120, 1200))


def curved():
    with pm.Model() as model:
        a, b = pm.Uniform("a", 0, 1), pm.Uniform("b", -3, 3)
        pm.Normal("y", [b + 4 * a**2, a], [0.1, 0.15], observed=[0.5, 0.3])

    def logp(a, b):
        return stats.norm(b + 4 * a**2, 0.1).logpdf(0.5) + stats.norm(a, 0.15).logpdf(0.3)

    return model, integral(logp, (0, 1, 1000), (-3, 3, 600)) - np.log(6)


def two_peaks():
    """Two narrow peaks of unequal mass and shape, in four dimensions."""
    near = pm.MvNormal.dist(np.full(4, -3.0), 0.01 * (0.4 * np.eye(4) + 0.6))
    far = pm.MvNormal.dist([4.0, 2.0, 3.0, 1.0], 0.04 * np.eye(4))
    with pm.Model() as model:
        x = pm.Uniform("x", -10, 10, shape=4)
        pm.Potential("peaks", pm.math.logaddexp(pm.logp(near, x), np.log(3) + pm.logp(far, x)))
    return model, np.log(4 / 20**4)


MIXED = np.random.default_rng(0).normal(np.repeat([-2.0, 0.5, 3.0], [12, 20, 8]), 0.7)


def mixture(is_ordered, count=3):
    order = {"transform": pm.distributions.transforms.ordered, "initval": np.arange(count) * 1.0}
    with pm.Model() as model:
        means = pm.Normal("means", 0, 3, shape=count, **order if is_ordered else {})
        pm.NormalMixture("y", np.full(count, 1 / count), means, 0.7, observed=MIXED)

    def logp(*means):
        rows = (np.log(sum(stats.norm(m, 0.7).pdf(y) for m in means) / count) for y in MIXED)
        return sum(rows) + sum(stats.norm(0, 3).logpdf(m) for m in means)

    return model, integral(logp, *[(-4.5, 5.5, 80)] * count)


def weighted_mixture():
    with pm.Model() as model:
        weights, means = pm.Dirichlet("weights", np.full(2, 2.0)), pm.Normal("means", 0, 3, shape=2)
        pm.NormalMixture("y", weights, means, 1.3, observed=MIXED)

    def logp(w, a, b):
        rows = (w * stats.norm(a, 1.3).pdf(y) + (1 - w) * stats.norm(b, 1.3).pdf(y) for y in MIXED)
        return (
            sum(map(np.log, rows))
            + np.log(6 * w * (1 - w))
            + stats.norm(0, 3).logpdf(a)
            + stats.norm(0, 3).logpdf(b)
        )

    return model, integral(logp, (0, 1, 50), (-6, 7, 100), (-6, 7, 100))


def poisson_with_jeffreys():
    with pm.Model() as model:
        pm.Poisson("counts", hb.jeffreys(0.01, 1000, name="rate"), observed=[3, 5])
    return model, gammaln(8) - 8 * np.log(2) - gammaln([4, 6]).sum() - np.log(np.log(1e5))


def an_angle():
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("phase", 0, 0.5), 2, observed=3.0)
    return model, np.log(i0(abs(0.5 + 2 * np.exp(3j))) / (2 * np.pi * i0(0.5) * i0(2)))


def a_change_point():
    counts = np.random.default_rng(0).poisson(np.repeat([2, 6], [9, 11]))
    with pm.Model() as model:
        after = np.arange(20) >= pm.DiscreteUniform("change", 1, 19)
        pm.Poisson("counts", 2 + after * pm.Exponential("rise", 0.2), observed=counts)

    def logp(change, rise):
        rates = 2 + (np.arange(20) >= change[..., None]) * rise[..., None]
        return stats.poisson(rates).logpmf(counts).sum(axis=-1) + np.log(0.2 / 19) - 0.2 * rise

    return model, integral(logp, (0.5, 19.5, 19), (0, 20, 2000))


PROBLEMS = {
    **{f"linear, {dim} dimensions": partial(linear, dim) for dim in (2, 10, 25, 50)},
    "against a bound": against_a_bound,
    "funnel": funnel,
    "curved ridge": curved,
    "two peaks": two_peaks,
    "mixture, ordered": partial(mixture, True),
    "mixture, unordered": partial(mixture, False),
    "mixture with weights": weighted_mixture,
    "Jeffreys prior": poisson_with_jeffreys,
    "an angle": an_angle,
    "a change point": a_change_point,
}
