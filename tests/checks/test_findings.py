import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy.stats import chi2

import hierbayes as hb
from hierbayes.checks import predictive_check, prior_sensitivity
from hierbayes.results.findings import findings

TABLE = hb.data.example()
X = hb.Measured(TABLE.x, TABLE.x_err)


def page(tmp_path, y, **options):
    model = hb.regression(X, y, **options)
    return hb.report(model, hb.sample(model, seed=1), tmp_path / "fit.html").read_text()


def test_a_right_model_with_weak_priors_has_no_findings(tmp_path):
    text = page(tmp_path, hb.Measured(TABLE.y, TABLE.y_err))
    assert "look like those simulated" in text and "hardly moves any" in text


def test_an_outlier_and_a_wrong_prior_are_put_in_words(tmp_path):
    y = hb.Measured(TABLE.y + 9 * (TABLE.index == 5), TABLE.y_err)
    text = page(tmp_path, y, priors={"slope": pm.Normal.dist(1, 0.1)})
    assert "The misfit of the worst row of xy is" in text and "pull against each other" in text


def test_limits_are_not_simulated(tmp_path):
    y = hb.Measured(TABLE.y, TABLE.y_err, upper_limit=TABLE.y < 0)
    assert "do not say how to censor" in page(tmp_path, y)


def test_censored_and_chained_observations_give_no_false_alarm():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mean, x = pm.Normal("mean", 0, 9), rng.normal(size=30)
        pm.Censored("z", pm.Normal.dist(mean), lower=-1, observed=rng.normal(size=30).clip(-1))
        pm.Normal("y", 2 * pm.Normal("x", mean, observed=x), 0.1, observed=rng.normal(2 * x, 0.1))
    fit = hb.sample(model, seed=1)
    assert "look like those simulated" in findings(model, fit)[0]
    fit["posterior"] = fit.posterior.dataset.rename(mean="other")
    assert "cannot be run on this model and fit" in findings(model, fit)[0]


def test_sensitivity_is_arvizs_own():
    with pm.Model() as model:
        mean, sd = pm.Normal("mean", 0, 0.3), pm.HalfNormal("sd", 5)
        pm.Normal("y", mean, sd, observed=TABLE.y[:20])
        fit = hb.sample(seed=1)
        pm.compute_log_likelihood(fit, progressbar=False)
        pm.stats.compute_log_prior(fit, progressbar=False)
    found = prior_sensitivity(model, fit)
    for group in ("prior", "likelihood"):
        expected = az.psense(fit, group=group)
        assert found[group].tolist() == pytest.approx(
            [expected[n].item() for n in found.index], rel=0.02
        )


def test_a_predictive_p_value_matches_its_closed_form():
    y = np.array([-1.5, 0.2, 0.4, 2.1])
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), 1, observed=y)
    p = predictive_check(model, hb.sample(model, seed=1), seed=1).loc["spread of y", "p"]
    assert p == pytest.approx(chi2(3).sf(4 * y.var()), abs=0.055)


def test_one_parts_limits_do_not_stop_the_check_of_another():
    values = np.random.default_rng(0).normal(0, 3, 30)
    with pm.Model() as model:
        y = hb.Measured(values, 1, upper_limit=values < -2)
        hb.regression(hb.Measured(np.arange(30)), y, name="limits")
        pm.Normal("narrow", pm.Normal("mean"), 1, observed=values)
    table = hb.checks.predictive_check(model, hb.sample(model, seed=1), seed=1)
    assert table.loc["spread of narrow", "p"] == 0 and not table.index.str.contains("limits").any()
