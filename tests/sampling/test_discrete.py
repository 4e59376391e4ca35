from itertools import product

import numpy as np
import pymc as pm
import pytest
from reference import assert_moments, moments
from scipy import special, stats

import hierbayes as hb
from hierbayes.sampling.steps.separable import elementwise_logp
from hierbayes.sampling.target import Target


@pytest.mark.parametrize("method", ["auto", "metropolis"])
@pytest.mark.slow
def test_outlier_flags_match_their_marginalisation(method):
    y = np.random.default_rng(0).normal(size=150) * np.tile([1, 1, 5], 50)
    with pm.Model():
        flag = pm.Bernoulli("flag", pm.Beta("share", 1, 1), shape=150)
        pm.Normal("y", 0, 1 + 4 * flag, observed=y)
        fit = hb.sample(method=method, seed=1)
    share = np.linspace(0, 1, 1001)[1:-1]
    rows = np.outer(share, stats.norm(0, 5).pdf(y)) + np.outer(1 - share, stats.norm.pdf(y))
    assert_moments(fit.posterior["share"], *moments(share, np.log(rows).sum(axis=1)))


def test_coupled_labels_match_enumeration():
    with pm.Model():
        pm.Normal("y", pm.Categorical("z", [0.2, 0.5, 0.3], shape=3).sum(), 0.8, observed=5)
        fit = hb.sample(seed=1)
    states = np.array(list(product(range(3), repeat=3)))
    logp = np.log([0.2, 0.5, 0.3])[states].sum(axis=1) + stats.norm(5, 0.8).logpdf(
        states.sum(axis=1)
    )
    assert_moments(fit.posterior["z"].sum("z_dim_0"), *moments(states.sum(axis=1), logp))


@pytest.mark.slow
def test_a_change_point_matches_its_closed_form():
    counts = np.random.default_rng(0).poisson(np.repeat([4, 2], 15))
    with pm.Model():
        change, rates = pm.DiscreteUniform("change", 0, 30), pm.Exponential("rates", 1, shape=2)
        pm.Poisson("y", pm.math.switch(np.arange(30) < change, rates[0], rates[1]), observed=counts)
        fit = hb.sample(seed=1)
    at, before = np.arange(31), np.append(0, counts.cumsum())
    sides = (before, at), (counts.sum() - before, 30 - at)
    logp = sum(special.gammaln(total + 1) - (total + 1) * np.log(n + 1) for total, n in sides)
    assert_moments(fit.posterior["change"], *moments(at, logp))


def test_unbounded_counts():
    with pm.Model():
        pm.Binomial("seen", pm.Poisson("n", [2, 400]), 0.5, observed=[0, 190])
        fit = hb.sample(seed=1)
    assert_moments(fit.posterior["n"][..., 0], 1, 1)
    assert_moments(fit.posterior["n"][..., 1], 390, 200**0.5)


@pytest.mark.parametrize(
    ("mean", "is_separable"),
    [
        (lambda z, mu: mu[z], True),
        (lambda z, mu: pm.math.switch(z, mu[0], 1) * np.arange(4), True),
        (lambda z, mu: z[::-1], False),
        (lambda z, mu: z - z.mean(), False),
        (lambda z, mu: z.cumsum(), False),
        (lambda z, mu: (z[:, None] * z).sum(axis=1), False),
        (lambda z, mu: z[z], False),
    ],
)
def test_independence_is_proved_only_where_it_holds(mean, is_separable):
    with pm.Model() as model:
        z, mu = pm.Categorical("z", [0.5, 0.5], shape=4), pm.HalfNormal("mu", shape=2)
        pm.Normal("y", mean(z, mu), mu[z], observed=np.ones(4))
    structure = Target(model).structure
    value = structure.values[structure.rvs[0]]
    assert (elementwise_logp(structure.terms, value) is not None) == is_separable


def test_what_cannot_be_done_is_refused_by_name():
    with pm.Model():
        pm.Multinomial("counts", 5, [0.5, 0.5])
        with pytest.raises(ValueError, match=r"counts: .* multivariate discrete"):
            hb.sample(seed=1)
        with pytest.raises(ValueError, match="counts is discrete"):
            hb.sample(method="nuts", seed=1)


def test_an_indicator_that_cannot_flip_settles_where_the_mass_is():
    x = np.linspace(10, 11, 30)
    y = 2 + 0.08 * (x - 10.5) + 0.01 * np.random.default_rng(0).normal(size=30)
    powers = np.vander(x, 3, increasing=True)
    flat, curved = (
        stats.multivariate_normal(cov=p @ p.T + 1e-4 * np.eye(30)).logpdf(y)
        for p in (powers[:, :1], powers)
    )
    assert curved - flat > 30
    with pm.Model():
        on, b = pm.Bernoulli("on", 0.5), pm.Normal("b", shape=3)
        pm.Normal("y", b[0] + on * (b[1] * x + b[2] * x**2), 0.01, observed=y)
        assert (hb.sample(seed=1).posterior["on"] == 1).all()


@pytest.mark.slow
def test_an_indicator_that_cannot_flip_between_equal_masses_is_refused():
    with pm.Model(), pytest.raises(hb.ConvergenceError, match="disagree"):
        covariance = pm.math.switch(pm.Bernoulli("on", 0.5), 0.999 + 0.001 * np.eye(8), np.eye(8))
        pm.Potential(
            "x_given_on", pm.logp(pm.MvNormal.dist(np.zeros(8), covariance), pm.Flat("x", shape=8))
        )
        hb.sample(seed=1)


def test_a_walk_never_indexes_outside_its_support():
    with pm.Model():
        count = pm.Binomial("count", 1 + pm.Bernoulli("extra", 0.5), 0.5)
        pm.Potential("weight", pm.math.log(pm.math.constant([1.0, 1.0, 5.0])[count]))
        assert_moments(hb.sample(seed=1).posterior["count"] == 2, 5 / 12)
