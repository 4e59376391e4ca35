import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import hierbayes as hb
from hierbayes.sampling import PseudoMarginalSlice, estimated

DATA = np.random.default_rng(1).normal(1, 2**0.5, 20)
SHAPE = 2, 20
EXACT = stats.norm(DATA.sum() / 22, 11**-0.5)


def log_estimate(noise, mean, sd=1.0):
    """Each value is a latent Normal(mean, sd), plus unit noise."""
    return np.log(np.exp(-0.5 * (DATA - mean - sd * noise) ** 2).mean(axis=0)).sum()


def build():
    with pm.Model() as model:
        estimated("data", log_estimate, {"mean": pm.Normal("mean")}, noise=SHAPE)
    return model


@pytest.mark.slow
def test_a_very_noisy_estimator_gives_the_exact_posterior(tmp_path):
    noises = np.random.default_rng(2).standard_normal((2000, *SHAPE))
    assert np.std([log_estimate(noise, EXACT.mean()) for noise in noises]) > 1.9
    fit = hb.sample(model := build(), draws=2500, seed=1)
    draws, ess = fit.posterior["mean"].values, hb.summary(fit).loc["mean", "ess_bulk"]
    assert stats.kstest(draws.ravel(), EXACT.cdf).statistic < 1.63 / ess**0.5
    assert (np.diff(draws) != 0).all()
    assert [*fit.posterior] == ["mean"] and fit.attrs["converged"]
    hb.report(model, fit, tmp_path / "fit.html")


@pytest.mark.slow
def test_it_joins_other_steps():
    with pm.Model() as model:
        sd, is_shifted = pm.Uniform("sd", 0.2, 1.5), pm.Bernoulli("is_shifted", 0.5)
        estimated("data", log_estimate, {"mean": 0.6 + 0.3 * is_shifted, "sd": sd}, noise=SHAPE)
        pm.Normal("other", pm.Normal("beside"), 1, observed=2.0)
    fit = hb.sample(model, seed=1)
    sds, means = np.linspace(0.2, 1.5, 200), np.array([0.6, 0.9])[:, None, None]
    logp = stats.norm.logpdf(DATA, means, np.hypot(sds, 1)[:, None]).sum(axis=2)
    exact, table = special.softmax(logp), hb.summary(fit)
    for name, mean in {
        "sd": exact.sum(axis=0) @ sds,
        "is_shifted": exact[1].sum(),
        "beside": 1,
    }.items():
        row = table.loc[name]
        assert abs(row["mean"] - mean) < 4 * row["sd"] / row["ess_bulk"] ** 0.5


@pytest.mark.slow
def test_pymc_can_take_the_step():
    with build():
        pm.Normal("beside")
        options = {
            "chains": 2,
            "cores": 1,
            "progressbar": False,
            "compute_convergence_checks": False,
        }
        fit = pm.sample(2000, tune=200, step=PseudoMarginalSlice(), random_seed=1, **options)
    ess = hb.summary(fit, ["mean"]).loc["mean", "ess_bulk"]
    assert stats.kstest(fit.posterior["mean"].values.ravel(), EXACT.cdf).statistic < 1.63 / ess**0.5
    assert fit.posterior["beside"].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("estimator", "noise", "message"),
    [
        (lambda noise, mean: np.random.default_rng().normal(), 3, "two values for the same noise"),
        (lambda noise, mean: noise, 3, "one number"),
        (log_estimate, (5, 0), "noise: expected a shape"),
    ],
)
def test_a_bad_estimator_is_refused_and_leaves_the_model_whole(estimator, noise, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        estimated("data", estimator, {"mean": pm.Normal("mean")}, noise=noise)
    assert [*model.named_vars] == ["mean"]


def test_a_nan_does_not_cut_the_posterior_short():
    with pm.Model() as model:
        estimated(
            "data",
            lambda noise, mean: np.nan if mean > 1 else 0.0,
            {"mean": pm.Normal("mean")},
            noise=1,
        )
    with pytest.raises(ValueError, match="The log estimate is nan"):
        hb.sample(model, seed=1)


def test_what_cannot_use_an_estimate_says_so():
    with pytest.raises(ValueError, match="estimated likelihood needs"):
        hb.sample(build(), method="nuts")
    with pytest.raises(ValueError, match="estimated likelihood"):
        hb.evidence(build())
