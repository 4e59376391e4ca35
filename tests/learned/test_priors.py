from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import hierbayes as hb
from hierbayes.learned import Autoregressive


@pytest.fixture(scope="module")
def gamma():
    draws = np.random.default_rng(1).gamma(3, 1, 20_000)
    return hb.learn_prior(
        draws, bounds=(0, None), density=Autoregressive(networks=1, epochs=20), seed=1
    )


@pytest.fixture(scope="module")
def pair():
    draws = np.random.default_rng(1).multivariate_normal([1, 1e6], [[1, 800], [800, 1e6]], 20_000)
    return hb.learn_prior(pd.DataFrame(draws, columns=["a", "b"]), density="gaussian", seed=1)


def test_it_gives_the_conjugate_posterior(gamma):
    with pm.Model() as model:
        pm.Poisson("counts", gamma("rate"), observed=[3, 5, 4])
    with ThreadPoolExecutor(1) as pool:
        rate = hb.sample(model, seed=1, executor=pool).posterior["rate"].values.ravel()
    assert stats.kstest(rate, stats.gamma(15, scale=1 / 4).cdf).statistic < 0.04
    exact = stats.nbinom.logpmf(12, 3, 1 / 4) + stats.multinomial.logpmf([3, 5, 4], 12, [1 / 3] * 3)
    assert hb.evidence(model, seed=1).log_z == pytest.approx(exact, abs=0.05)


def test_columns_label_it_and_one_informs_the_other(pair, tmp_path):
    with pm.Model() as model:
        pm.Normal("seen", pair("object")[0], 1, observed=3.0)
    table = hb.summary(fit := hb.sample(model, seed=1))
    assert table.loc["object[b]", "mean"] == pytest.approx(1e6 + 800, abs=60)
    assert table.loc["object[b]", "sd"] == pytest.approx(1e3 * 0.68**0.5, rel=0.06)
    hb.report(model, fit, tmp_path / "fit.html")
    assert "Learned" in (tmp_path / "fit.html").read_text()


@pytest.mark.slow
def test_pymc_draws_and_shapes_it(pair, gamma):
    with pm.Model(coords={"row": range(4)}):
        assert pair("several", shape=(3, 2)).type.shape == (3, 2)
        gamma("rates", dims="row")
        prior = pm.sample_prior_predictive(500, random_seed=1).prior
    assert prior["several"].dims[2:] == ("several_dim_0", "several_column")
    assert stats.kstest(prior["rates"].values.ravel(), stats.gamma(3).cdf).statistic < 0.04
    logp = pm.logp(gamma.dist(), [2.0, -1.0]).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(logp, [stats.gamma(3).logpdf(2), -np.inf], atol=0.05)


def test_data_beyond_the_catalogue_are_an_error(pair):
    with pm.Model() as model:
        pm.Normal("seen", pair("object")[0], 0.1, observed=12.0)
    with pytest.raises(hb.ConvergenceError, match=r"object lies outside the simulations.*a is 1"):
        hb.sample(model, seed=1)


@pytest.mark.parametrize("selection", [None, hb.Threshold(lower=4.0)])
@pytest.mark.slow
def test_as_true_x_it_matches_the_real_population(gamma, selection):
    rng = np.random.default_rng(2)
    true_x = rng.gamma(3, 1, 50)
    x, y = rng.normal(true_x, 0.8), rng.normal(1 + 2 * true_x, 1.0)
    kept = y > (4 if selection else -np.inf)
    x, y = hb.Measured(x[kept], 0.8), hb.Measured(y[kept], 1.0)
    options = {"selection": selection, "priors": {"scatter": 0.3}}
    learned, real = (
        hb.summary(hb.sample(hb.regression(x, y, true_x=own, **options), seed=1)).loc["slope"]
        for own in (gamma, pm.Gamma.dist(3, 1))
    )
    assert abs(learned["mean"] - real["mean"]) < 0.2 * real["sd"]
    assert learned["sd"] == pytest.approx(real["sd"], rel=0.12)


def test_its_elements_can_make_a_data_vectors_mean():
    prior = hb.learn_prior(
        np.random.default_rng(0).normal(size=(5000, 2)), density="gaussian", seed=1
    )
    with pm.Model() as model:
        a, b = prior("pair")
        hb.gaussian([2.0, 0.0], mean=a * np.array([1, 0]) + b * np.array([0, 1]), err=1)
    found = hb.summary(hb.sample(model, seed=1))
    assert found["mean"].tolist() == pytest.approx([1, 0], abs=0.08)
