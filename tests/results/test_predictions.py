import astropy.units as u
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from reference import assert_moments, moments, simulate
from scipy import stats

import hierbayes as hb

FIXED = {"intercept": 1, "scatter": 0.5, "slope": pm.Normal.dist(2, 1e-6)}


def test_true_values_cover_the_truth():
    data = simulate(1500, corr=-0.6)
    model = hb.regression(data.x, data.y, corr=data.corr)
    true = hb.latents(model, hb.sample(model, seed=1), draws=100, seed=1)
    for name in ("true_x", "true_y"):
        ranks = (true[name] < getattr(data, name)).mean(("chain", "draw"))
        assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_the_band_is_the_line_and_objects_add_the_scatter(fitted):
    _, model, fit = fitted
    new, posterior = hb.predict(model, fit, [0.0, 3.0], seed=1), fit.posterior
    np.testing.assert_allclose(new["line"][..., 1], posterior["intercept"] + 3 * posterior["slope"])
    assert_moments(((new["true_y"] - new["line"]) / posterior["scatter"])[..., 0], 0, 1)


@pytest.mark.parametrize(
    ("options", "population"),
    [
        ({"priors": FIXED | {"x_mean": 1, "x_sd": 1}}, stats.norm(1, 1)),
        ({"priors": FIXED, "true_x": pm.Uniform.dist(-2, 3.5)}, stats.uniform(-2, 5.5)),
        ({"priors": FIXED, "true_x": pm.Laplace.dist(1, 0.2)}, stats.laplace(1, 0.2)),
    ],
)
def test_a_noisy_x_is_pulled_towards_the_population(options, population):
    data = simulate(5)
    model = hb.regression(data.x, data.y, **options)
    new = hb.predict(model, hb.sample(model, seed=1), hb.Measured([3, 3], [0, 0.8]), seed=1)
    grid = np.linspace(-10, 10, 40_001)
    mean, sd = moments(grid, population.logpdf(grid) + stats.norm(3, 0.8).logpdf(grid))
    assert (new["true_x"][..., 0] == 3).all() and (population.pdf(new["true_x"]) > 0).all()
    assert_moments(new["true_y"][..., 1], 1 + 2 * mean, np.hypot(2 * sd, 0.5))


def test_a_fit_of_exact_x_takes_its_population_from_those_values():
    data = simulate(3000, exact_x=slice(None))
    model = hb.regression(data.x, data.y)
    new = hb.predict(model, hb.sample(model, seed=1), hb.Measured(3, 1), seed=1)
    share = data.x.values.var() / (data.x.values.var() + 1)
    assert_moments(new["true_x"][..., 0], 3 - (1 - share) * (3 - data.x.values.mean()), share**0.5)


def test_a_quantity_is_converted_to_the_fits_unit():
    data = simulate(20)
    model = hb.regression(hb.Measured(data.x.values * u.km, data.x.err), data.y)
    fit = hb.sample(model, seed=1)
    metres, plain = (
        hb.predict(model, fit, hb.Measured(*x), seed=1) for x in ((2e3 * u.m, 300), (2, 0.3))
    )
    np.testing.assert_allclose(metres["true_y"], plain["true_y"])


def test_a_fit_of_another_model_is_refused(fitted):
    data, other = fitted[0], simulate(60, seed=9)
    for model in (
        hb.regression(other.x, other.y, corr=data.corr),
        hb.regression(hb.Measured(data.x.values, 0.2), data.y, corr=data.corr),
        hb.regression(data.x, data.y, corr=data.corr, priors={"slope": 0}),
    ):
        with pytest.raises(ValueError, match="not of this model"):
            hb.latents(model, fitted[2])


def test_too_many_values_are_refused_before_allocating(fitted):
    with pytest.raises(ValueError, match="Pass draws=125 or fewer"):
        hb.predict(*fitted[1:], np.zeros(10**6))


def test_named_predictors_are_matched_by_name():
    x = [hb.Measured([1, 2, 4], name="mass"), hb.Measured([1, 0, 1], name="z")]
    priors = {"slope": pd.Series({"z": 0.0, "mass": 2.0}), "intercept": 1}
    model = hb.regression(x, hb.Measured([3, 5, 8], 0.5), priors=priors)
    fit = hb.sample(model, seed=1)
    for new in (
        {"z": [3], "mass": [5]},
        [pd.Series([3], name="z"), pd.Series([5], name="mass")],
        [[5], [3]],
    ):
        assert (hb.predict(model, fit, new)["line"] == 11).all()


def test_a_fit_with_parameters_that_the_model_lacks_is_refused():
    data = simulate(40)
    fit = hb.sample(hb.regression(data.x, data.y, scatter="student_t"), seed=1)
    with pytest.raises(ValueError, match="not of this model"):
        hb.predict(hb.regression(data.x, data.y), fit, [0.0])
