"""Whole fits of simulated catalogues, with default settings."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_moments, moments
from scipy import stats

import hierbayes as hb
from hierbayes.sampling.target import Target

POPULATIONS = {
    "gaussian": lambda rng, size: rng.normal(0, 1, size),
    "uniform": lambda rng, size: rng.uniform(-2, 2, size),
    "power law": lambda rng, size: 4 * rng.power(0.5, size) - 2,
}


def cut_catalogue(kind, x_err, rows=800, seed=0):
    """A true slope of 0.5, and only the measured y in the top 40%."""
    rng = np.random.default_rng(seed)
    true_x = POPULATIONS[kind](rng, rows * 5 // 2)
    x, y = rng.normal(true_x, x_err), rng.normal(0.5 * true_x, np.hypot(0.4, 0.2))
    cut = np.quantile(y, 0.6)
    return hb.Measured(x[y > cut], x_err), hb.Measured(y[y > cut], 0.2), cut


def assert_near(fit, **truths):
    for name, truth in truths.items():
        draws = fit.posterior[name]
        distance = abs(draws.mean(("chain", "draw")) - truth) / draws.std(("chain", "draw"))
        assert distance.max() < 3.5, name


@pytest.mark.parametrize("x_err", [0, 0.3])
@pytest.mark.parametrize("kind", POPULATIONS)
@pytest.mark.slow
def test_ignoring_a_cut_biases_the_slope_and_modelling_it_does_not(kind, x_err):
    x, y, cut = cut_catalogue(kind, x_err)
    naive = hb.sample(hb.regression(x, y), seed=1).posterior["slope"]
    assert naive.mean() < 0.5 - 8 * naive.std()
    fit = hb.sample(hb.regression(x, y, selection=hb.Threshold(lower=cut)), seed=1)
    assert_near(fit, slope=0.5, intercept=0, scatter=0.4)
    assert fit.posterior["slope"].std() < 0.07


@pytest.mark.parametrize("cut", [None, 0.3])
@pytest.mark.slow
def test_groups_at_different_x_do_not_bias_the_slope(cut):
    rng = np.random.default_rng(0)
    group = rng.integers(5, size=1200)
    true_x = rng.normal(group - 1.0, 0.5 + 0.1 * group)
    # Each group's line starts lower, so that one line through them all would be shallow.
    x, y = rng.normal(true_x, 0.4), rng.normal(true_x - 0.7 * (group - 1), np.hypot(0.3, 0.1))
    kept = y > (cut or -np.inf)
    model = hb.regression(
        hb.Measured(x[kept], 0.4),
        hb.Measured(y[kept], 0.1),
        groups=np.array(list("edcba"))[group[kept]],
        selection=cut and hb.Threshold(lower=cut),
    )
    fit = hb.sample(model, seed=1)
    assert list(fit.posterior["group"].values) == list("abcde")
    assert_near(fit, slope=1, scatter=0.3, intercept=-0.7 * np.arange(3, -2, -1))
    line = hb.predict(model, fit, [2.0, 2.0], groups=["a", "d"])["line"]
    expected = fit.posterior["intercept"].sel(group=["a", "d"]) + 2 * fit.posterior["slope"]
    np.testing.assert_allclose(line, expected)


@pytest.mark.slow
def test_two_predictors_correlated_errors_limits_outliers_and_a_threshold_together():
    rng, size = np.random.default_rng(0), 1200
    first = rng.normal(1, 1, size)
    true_x = np.array([first, 0.3 * first + rng.uniform(-1, 2, size)])
    is_outlier = rng.random(size) < 0.1
    true_y = np.where(is_outlier, rng.normal(2, 3, size), rng.normal(1 + [1, -0.5] @ true_x, 0.4))
    corr = np.array([[1, 0.3, 0.4], [0.3, 1, -0.2], [0.4, -0.2, 1]])
    errors = rng.uniform(0.1, 0.4, (3, size))
    *x, y = np.vstack([true_x, true_y]) + errors * (
        np.linalg.cholesky(corr) @ rng.normal(size=(3, size))
    )
    limit, kept = rng.uniform(1, 2, size), y > 1
    model = hb.regression(
        [hb.Measured(x[j][kept], errors[j, kept]) for j in (0, 1)],
        hb.Measured(np.maximum(y, limit)[kept], errors[2, kept], upper_limit=(y < limit)[kept]),
        corr=corr,
        scatter="outliers",
        selection=hb.Threshold(lower=1),
    )
    fit = hb.sample(model, seed=1)
    assert_near(fit, slope=[1, -0.5], intercept=1, scatter=0.4, outlier_fraction=0.1)
    assert fit.posterior["slope"].std(("chain", "draw")).max() < 0.05
    doubt = hb.latents(model, fit, draws=25)["outlier_probability"].mean(("chain", "draw")).values
    assert is_outlier[kept][doubt > 0.9].mean() > 0.9


@pytest.mark.parametrize("relation", ["linear", lambda x, intercept, slope: intercept + slope * x])
@pytest.mark.slow
def test_predictions_respect_the_cut_or_show_the_parent(relation):
    priors = {
        "intercept": 0,
        "slope": pm.Normal.dist(1, 1e-6),
        "scatter": 0.5,
        "x_mean": 0,
        "x_sd": 1,
    }
    x, y = hb.Measured([0, 1, 2], 0.3), hb.Measured([1, 1.5, 2], 0.2)
    cut = hb.Threshold(lower=0.5)
    model = hb.regression(x, y, relation=relation, true_x="gaussian", selection=cut, priors=priors)
    fit, new = hb.sample(model, seed=1), hb.Measured([0.4], 0.5)
    true_y = np.linspace(-5, 5, 2001)
    parent = stats.norm(0.4 * 0.8, np.sqrt(0.2 + 0.25)).logpdf(true_y)
    for is_parent, log_density in (
        (True, parent),
        (False, parent + stats.norm(0.5, 0.2).logcdf(true_y)),
    ):
        found = hb.predict(model, fit, new, parent=is_parent, seed=1)["true_y"][..., 0]
        assert_moments(found, *moments(true_y, log_density))
    if relation == "linear":
        options = {"random_seed": 1, "progressbar": False}
        seen, every = (
            pm.sample_posterior_predictive(fit, m, **options)
            .posterior_predictive["xy"]
            .sel(axis="y")
            for m in (model, pm.do(model, {"selected": 0.0}))
        )
        assert seen.min() > 0.5
        assert_moments(every[..., 0], 0, np.sqrt(1 + 0.25 + 0.04))


def test_a_selection_too_sharp_for_its_grid_is_an_error_even_at_a_fixed_length():
    x = np.linspace(0.1, 2, 300)
    model = hb.regression(
        hb.Measured(x, 1e-3),
        hb.Measured(x, 1e-3),
        true_x=pm.Normal.dist(0, 30),
        selection=hb.Threshold(lower=0),
        priors={"intercept": pm.Normal.dist(0, 1e-3), "slope": 1, "scatter": 1e-3},
    )
    (part,) = hb.distributions.likelihoods(model).values()
    values = {"intercept": np.linspace(-2, 2, 20)[None], "true_x": np.tile(x, (1, 20, 1))}
    (fault,) = part.faults(hb.sampling.draws.PosteriorDraws(model, values))
    assert "too sharp" in fault


@pytest.mark.parametrize("true_components", [1, 2, 3])
@pytest.mark.filterwarnings("ignore:The mixture's separate components")
@pytest.mark.slow
def test_a_mixture_converges_whatever_its_labels_do(true_components):
    rng = np.random.default_rng(0)
    true_x = rng.normal(4 * rng.integers(true_components, size=300), 0.7)
    x, y = hb.Measured(rng.normal(true_x, 0.4), 0.4), hb.Measured(rng.normal(2 * true_x, 0.5), 0.3)
    fit = hb.sample(hb.regression(x, y, true_x=hb.models.Mixture(3)), seed=1)
    assert_near(fit, slope=2, x_mean=true_x.mean())
    assert (fit.posterior["x_means"].diff("component") >= 0).all()
    if true_components == 3:
        assert_near(fit, x_means=[0, 4, 8], x_weights=1 / 3)
        assert hb.summary(fit)["r_hat"].max() < 1.01 and not fit.attrs["caveats"]


def test_components_that_a_prior_tells_apart_keep_their_labels():
    x, y, _ = cut_catalogue("gaussian", 0.3, rows=40)
    priors = {"x_means": pm.Normal.dist([3, -3], 0.1)}
    assert not Target(
        hb.regression(x, y, true_x=hb.models.Mixture(2), priors=priors)
    ).sorter.mixtures


@given(
    option=st.sampled_from(["selection", "groups", "outliers", "several", "mixture", "varying"]),
    unit=st.sampled_from([1e-20, 1e36]),
    seed=st.integers(0, 99),
)
@settings(max_examples=15)
def test_units_origin_and_row_order_change_nothing(option, unit, seed):
    x, y, cut = cut_catalogue("uniform", 0.3 * (option != "varying"), rows=30)
    other, group = np.random.default_rng(1).normal(size=30), np.arange(30) % 3

    def logps(order, unit, origin):
        def moved(values, err, **more):
            return hb.Measured(unit * (values[order] + origin), unit * err, **more)

        options = {
            "selection": {"selection": hb.Threshold(lower=unit * (cut + origin))},
            "groups": {"groups": hb.models.Groups(group[order], slopes="pooled")},
            "outliers": {"scatter": "outliers"},
            "mixture": {"true_x": "mixture"},
            "varying": {"scatter": "varying"},
        }
        first = moved(x.values, x.err[0])
        predictors = (
            [first, moved(other, 0), moved(other**2, 0.1)] if option == "several" else first
        )
        column = moved(y.values, 0.2, lower_limit=group[order] == 1)
        target = Target(hb.regression(predictors, column, **options.get(option, {})))
        offsets = 0.3 * np.random.default_rng(seed).normal(size=(6, target.dim))
        return np.diff(target.logps(target.support_point + offsets))

    shuffled = np.random.default_rng(seed).permutation(30)
    np.testing.assert_allclose(
        logps(np.arange(30), 1, 0), logps(shuffled, unit, 2.4e6), atol=1e-4, rtol=1e-6
    )
