import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import hierbayes as hb
from hierbayes.checks import CollapsedWeights, importance, reweight

PRIOR = pd.DataFrame({"mass": np.random.default_rng(0).normal(0, 2, 20_000), "name": "halo"})


def fitted(prior):
    with pm.Model() as model:
        pm.Normal("y", model.register_rv(prior, "mean"), 1, observed=1.0)
    return model, hb.sample(model, draws=4000, seed=1)


def test_prior_draws_give_the_conjugate_posterior_and_its_evidence():
    found = importance(PRIOR, lambda draws: stats.norm(draws["mass"], 1).logpdf(2))
    error = (0.8 / found.ess) ** 0.5
    assert found.summary().loc["mass", ["mean", "median", "sd"]].tolist() == pytest.approx(
        [1.6, 1.6, 0.8**0.5], abs=4 * error
    )
    assert found.log_mean_weight == pytest.approx(stats.norm(0, 5**0.5).logpdf(2), abs=0.04)
    assert found.resample(5000, seed=1)["mass"].mean() == pytest.approx(1.6, abs=0.07)


def test_collapsed_weights_are_an_error():
    with pytest.raises(CollapsedWeights, match="have collapsed") as caught:
        importance(PRIOR, stats.norm(PRIOR["mass"], 0.1).logpdf(8))
    assert caught.value.weighted.ess < 3
    with pytest.raises(CollapsedWeights, match="weight of zero"):
        importance(PRIOR, np.full(20_000, -np.inf))
    with pytest.raises(ValueError, match="draw 0 is nan"):
        importance(PRIOR, np.full(20_000, np.nan))


def test_a_new_prior_gives_its_own_posterior_and_bayes_factor():
    found = reweight(*fitted(pm.Normal.dist(0, 3)), {"mean": pm.Normal.dist(2, 1)})
    assert found.summary().loc["mean", "mean"] == pytest.approx(
        1.5, abs=4 * (0.5 / found.ess) ** 0.5
    )
    factor = stats.norm(2, 2**0.5).logpdf(1) - stats.norm(0, 10**0.5).logpdf(1)
    assert found.log_mean_weight == pytest.approx(factor, abs=0.03)


def test_a_prior_beyond_the_draws_is_refused():
    model, fit = fitted(hb.flat(0, 50))
    with pytest.raises(ValueError, match="beyond a bound of the old prior"):
        reweight(model, fit, {"mean": hb.flat(-50, 50)})
    with pytest.raises(CollapsedWeights):
        reweight(model, fit, {"mean": pm.Gamma.dist(mu=7, sigma=0.2)})
    assert reweight(model, fit, {"mean": hb.flat(0, 100)}).log_mean_weight == pytest.approx(
        -np.log(2)
    )


def test_a_prior_wider_than_its_variable_is_refused():
    with pytest.raises(ValueError, match=r"has shape \(3,\), but the variable has \(\)"):
        reweight(*fitted(pm.Normal.dist(0, 3)), {"mean": pm.Normal.dist(0, 1, shape=3)})


def test_one_prior_serves_every_element():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 100, shape=2), 1, observed=[1.0, -1.0])
    fit = hb.sample(model, seed=1)
    for shape in ((), (2,)):
        found = reweight(model, fit, {"mean": pm.Normal.dist(0, 1, shape=shape)})
        assert found.summary()["mean"].tolist() == pytest.approx(
            [0.5, -0.5], abs=4 * (0.5 / found.ess) ** 0.5
        )


def test_a_discrete_prior_beyond_the_draws_is_refused():
    with pytest.raises(ValueError, match="beyond a bound"):
        reweight(*fitted(pm.DiscreteUniform.dist(-3, 1)), {"mean": pm.DiscreteUniform.dist(-3, 9)})


@pytest.mark.parametrize("bounds", [(), (1e-4, 1e4)])
def test_jeffreys_prior_gives_the_gamma_posterior(bounds):
    with pm.Model():
        pm.Poisson("counts", hb.jeffreys(*bounds, name="rate"), observed=[3, 5])
        rate = hb.sample(seed=1).posterior["rate"].values[:, ::5]
    assert stats.kstest(rate.ravel(), stats.gamma(8, scale=0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("bounds", [(0, 1), (2, 1), (1, None), (1, np.inf)])
def test_jeffreys_prior_needs_two_positive_bounds(bounds):
    with pytest.raises(ValueError, match="0 < low < high"):
        hb.jeffreys(*bounds)


def test_pymc_finds_the_log_likelihood_under_a_bounded_jeffreys_prior():
    with pm.Model():
        pm.Poisson("counts", hb.jeffreys(0.1, 50, name="rate"), observed=[3])
        fit = hb.sample(seed=1)
        pm.compute_log_likelihood(fit, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"})
    exact = stats.poisson.logpmf(3, fit.posterior["rate"])
    np.testing.assert_allclose(fit.log_likelihood["counts"][..., 0], exact)
