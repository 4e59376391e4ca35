import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_moments, assert_same_distribution, moments, simulate
from scipy import stats

import hierbayes as hb
from hierbayes.sampling.target import Target


@pytest.mark.parametrize("method", ["auto", "metropolis", "gibbs", "hmc", "nuts"])
def test_the_lectures_line_matches_quadrature(method):
    model = hb.regression(
        hb.Measured(10, 1),
        hb.Measured(15, 1),
        true_x=pm.Uniform.dist(-50, 50),
        priors={"intercept": 0, "scatter": 0, "slope": pm.Uniform.dist(-10, 10)},
    )
    m = np.linspace(-10, 10, 20_001)
    mean, sd = moments(m, stats.norm(10 * m, np.hypot(1, m)).logpdf(15))
    assert (round(mean, 3), round(sd, 3)) == (1.532, 0.191)
    assert_moments(hb.sample(model, method=method, seed=1).posterior["slope"], mean, sd)


def test_known_errors_and_no_scatter_give_weighted_least_squares():
    data = simulate(40, exact_x=slice(None), scatter=0)
    flat = pm.Flat.dist()
    model = hb.regression(data.x, data.y, priors={"scatter": 0, "slope": flat, "intercept": flat})
    best, covariance = np.polyfit(data.x.values, data.y.values, 1, w=1 / data.y.err, cov="unscaled")
    posterior = hb.sample(model, seed=1).posterior
    assert set(posterior.data_vars) == {"slope", "intercept"}
    for i, name in enumerate(["slope", "intercept"]):
        assert_moments(posterior[name], best[i], covariance[i, i] ** 0.5)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
@pytest.mark.parametrize(
    "options", [{}, {"corr": 0.6, "exact_x": slice(5), "exact_y": slice(3, 8)}]
)
@pytest.mark.slow
def test_integrated_and_explicit_latents_agree(method, options):
    data = simulate(25, **options)
    models = [hb.regression(data.x, data.y, corr=data.corr, latent=keep) for keep in (False, True)]
    fits = hb.sample(models[0], draws=3000, seed=1), hb.sample(models[1], method=method, seed=2)
    assert {"true_x", "true_y"} <= set(fits[1].posterior.data_vars)
    for name in fits[0].posterior.data_vars:
        assert_same_distribution(*(fit.posterior[name].values for fit in fits))
    values = [hb.latents(model, fit, seed=3) for model, fit in zip(models, fits, strict=True)]
    for name, column in (("true_x", data.x), ("true_y", data.y)):
        for row in range(0, 25, 2):
            first, second = (v[name].values[..., row] for v in values)
            if column.err[row]:
                assert_same_distribution(first, second)
            else:
                assert (first == column.values[row]).all() and (second == column.values[row]).all()


@pytest.mark.slow
def test_a_users_gaussian_population_matches_the_integrated_one_with_some_exact_rows():
    data = simulate(30, exact_x=slice(20))
    priors = {"x_mean": pm.Normal.dist(0, 5), "x_sd": 1}
    integrated = hb.sample(hb.regression(data.x, data.y, priors=priors), seed=1)
    with pm.Model():
        hb.regression(data.x, data.y, true_x=pm.Normal.dist(pm.Normal("x_mean", 0, 5), 1))
        explicit = hb.sample(seed=2)
    for name in integrated.posterior.data_vars:
        assert_same_distribution(integrated.posterior[name].values, explicit.posterior[name].values)


def test_a_curve_is_exact_in_the_x_errors():
    x, y = np.array([0.1, 0.9, 1.6, -0.4]), np.array([0.7, 2.9, 4.3, 1.0])
    priors = {"rate": pm.Normal.dist(1, 0.5), "scatter": 0.4, "x_mean": 0.5, "x_sd": 1}
    columns = hb.Measured(x, 0.5), hb.Measured(y, 0.3)
    model = hb.regression(*columns, relation=lambda x, rate: pm.math.exp(rate * x), priors=priors)
    rate, true = np.linspace(-2, 4, 601), np.linspace(-5, 5, 2001)[:, None, None]
    rows = stats.norm(0.5, 1).pdf(true) * stats.norm(true, 0.5).pdf(x)
    rows = rows * stats.norm(np.exp(rate[:, None] * true), 0.5).pdf(y)
    log_density = np.log(rows.sum(axis=0)).sum(axis=1) + stats.norm(1, 0.5).logpdf(rate)
    assert_moments(hb.sample(model, seed=1).posterior["rate"], *moments(rate, log_density))


def test_a_bounded_population_matches_quadrature():
    x, y = np.array([0.1, 0.5, 1.1]), np.array([0.4, 0.9, 2.3])
    priors = {"intercept": 0, "scatter": 0.2, "slope": pm.Normal.dist(1, 2)}
    model = hb.regression(
        hb.Measured(x, 0.3), hb.Measured(y, 0.1), true_x=pm.Beta.dist(2, 1), priors=priors
    )
    slope, true = np.linspace(-4, 12, 801), np.linspace(0, 1, 1001)[:, None, None]
    rows = (
        2
        * true
        * stats.norm(true, 0.3).pdf(x)
        * stats.norm(slope[:, None] * true, 0.05**0.5).pdf(y)
    )
    log_density = np.log(np.trapezoid(rows, axis=0)).sum(axis=1) + stats.norm(1, 2).logpdf(slope)
    assert_moments(hb.sample(model, seed=1).posterior["slope"], *moments(slope, log_density))


@given(
    x_unit=st.sampled_from([1e-30, 1.0, 1e36]),
    y_unit=st.sampled_from([1e-20, 7.0, 1e45]),
    origin=st.sampled_from([0.0, 2_460_000.5]),
    seed=st.integers(0, 99),
)
def test_units_origin_and_row_order_change_nothing(x_unit, y_unit, origin, seed):
    data, order = simulate(30, corr=0.3), np.random.default_rng(seed).permutation(30)
    x = hb.Measured(x_unit * (data.x.values[order] + origin), x_unit * data.x.err[order])
    y = hb.Measured(y_unit * (data.y.values[order] - origin), y_unit * data.y.err[order])
    plain, moved = (
        Target(hb.regression(data.x, data.y, corr=0.3)),
        Target(hb.regression(x, y, corr=0.3)),
    )
    offsets = 0.3 * np.random.default_rng(seed).normal(size=(6, 5))
    logps = [np.diff(t.logps(t.support_point + offsets)) for t in (plain, moved)]
    np.testing.assert_allclose(*logps, atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "nuts", "gibbs"])
@pytest.mark.slow
def test_huge_values_and_julian_dates_fit_as_well(fitted, method):
    data, _, plain = fitted
    x, y = (
        hb.Measured(data.x.values + 2_460_000, data.x.err),
        hb.Measured(1e36 * data.y.values, 1e36 * data.y.err),
    )
    moved = hb.sample(hb.regression(x, y, corr=data.corr), method=method, seed=2).posterior
    height = moved["intercept"] + 2_460_000 * moved["slope"]
    for name, values in (
        ("slope", moved["slope"]),
        ("scatter", moved["scatter"]),
        ("intercept", height),
    ):
        assert_same_distribution(plain.posterior[name].values, values.values / 1e36)


def test_a_few_useless_rows_do_not_tighten_the_slopes_prior():
    data = simulate(50)
    x = hb.Measured([*data.x.values, 3e5, -2e5], [*data.x.err, 3e5, 3e5])
    y = hb.Measured([*data.y.values, 3, 3], [*data.y.err, 1, 1])
    fits = [hb.sample(hb.regression(*pair), seed=1) for pair in ((data.x, data.y), (x, y))]
    assert_same_distribution(*(fit.posterior["slope"].values for fit in fits))


@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([5, 12, 30, 300]),
    scatter=st.sampled_from([0, 0.5]),
)
@settings(max_examples=12)
def test_small_tables_and_zero_scatter_converge(seed, rows, scatter):
    data = simulate(rows, scatter=scatter, seed=seed)
    slope = hb.sample(hb.regression(data.x, data.y), seed=seed).posterior["slope"]
    assert abs(slope.median() - 2) < 5 * slope.std()


@pytest.mark.slow
def test_linked_lines_share_a_variable_and_work_with_pymc_and_arviz():
    first, second = simulate(30, seed=1), simulate(20, seed=2, exact_x=slice(None))
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 10)
        assert hb.regression(first.x, first.y, priors={"slope": slope}, name="a") is model
        hb.regression(second.x, second.y, priors={"slope": slope}, name="b")
        ours = hb.sample(seed=1)
        theirs = pm.sample(random_seed=1, progressbar=False)
        prior = pm.sample_prior_predictive(5, random_seed=1)
        predictive = pm.sample_posterior_predictive(ours, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(ours, progressbar=False)
    assert_same_distribution(ours.posterior["slope"].values, theirs.posterior["slope"].values)
    assert prior.prior_predictive["a::xy"].dims == ("chain", "draw", "a::row", "a::axis")
    residual = predictive.posterior_predictive["b::y"].mean(("chain", "draw")) - second.y.values
    assert residual.std() < 1, "the predictive must use the posterior, not draw the priors afresh"
    assert az.loo(ours, var_name="a::xy").n_data_points == 30
    assert hb.latents(model, ours, name="b", draws=5)["true_y"].sizes["b::row"] == 20
    with pytest.raises(ValueError, match="name="):
        hb.latents(model, ours)


def test_a_users_potential_is_respected(fitted):
    data, _, plain = fitted
    with hb.regression(data.x, data.y, corr=data.corr) as model:
        pm.Potential("pull", -0.5 * ((model["slope"] - 2.2) / 0.1) ** 2)
    slope = plain.posterior["slope"].values.ravel()
    weights = stats.norm(2.2, 0.1).pdf(slope)
    found = hb.sample(model, seed=2).posterior["slope"]
    effective = weights.sum() ** 2 / np.square(weights).sum()
    assert abs(found.mean() - np.average(slope, weights=weights)) < 6 * found.std() / effective**0.5
    assert abs(found.mean() - slope.mean()) > 0.3 * slope.std()


def test_the_protocol_survives_copy_and_do(fitted):
    model = pm.do(fitted[1].copy(), {"slope": 0.0, "scatter": 1e-9})
    fit = hb.sample(model, seed=1)
    new = hb.predict(model, fit, [5.0], seed=1)
    np.testing.assert_allclose(new["true_y"][..., 0], fit.posterior["intercept"], atol=1e-7)


def test_a_scale_with_a_two_sided_prior_is_cut_at_zero():
    data = simulate(10, scatter=0)
    model = hb.regression(data.x, data.y, priors={"scatter": pm.Normal.dist(0, 1)})
    assert pm.draw(model["scatter"], 200, random_seed=1).min() >= 0


def test_a_uniform_prior_that_is_cut_at_zero_keeps_its_whole_mass():
    data = simulate(10)
    model = hb.regression(data.x, data.y, priors={"scatter": pm.Uniform.dist(-3, 2)})
    density = pm.logp(model["scatter"], [-1, 1]).exp().eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(density, [0, 0.5])


def test_default_priors_stay_weak_when_errors_dwarf_the_spread_or_the_line_is_fixed():
    model = hb.regression(
        hb.Measured([1, 2, 3]), hb.Measured([10, 10.01, 10.02], 0.5), priors={"scatter": 0}
    )
    assert_moments(hb.sample(model, seed=1).posterior["slope"], 0.01, 0.5 / 2**0.5)
    x = np.linspace(1, 2, 30)
    model = hb.regression(hb.Measured(x), hb.Measured(np.full(30, 100), 0.1), priors={"slope": 30})
    scatter = np.linspace(3, 30, 2000)
    logp = -29 * np.log(np.hypot(scatter, 0.1)) - 15 * np.var(30 * x) / (scatter**2 + 0.01)
    assert_moments(hb.sample(model, seed=1).posterior["scatter"], *moments(scatter, logp))


def test_priors_scaled_to_replaced_data_are_noticed():
    data = simulate(60)
    model = hb.regression(data.x, data.y)
    measured = np.column_stack([data.x.values, 1000 * data.y.values])
    pm.set_data({"measured": measured, "y_err": 1000 * data.y.err}, model)
    with pytest.raises(hb.ConvergenceError, match="out in its default prior"):
        hb.sample(model, seed=1)


@pytest.mark.slow
def test_huge_x_errors_are_left_to_a_sampler_that_finds_the_tail():
    data, rng = simulate(200), np.random.default_rng(1)
    model = hb.regression(hb.Measured(data.true_x + rng.normal(0, 5, 200), 5), data.y)
    assert hb.sample(model, seed=1).attrs["method"] != "metropolis"


def test_parts_cannot_share_a_name_or_count_one_x_twice():
    data = simulate(10)
    with pm.Model():
        true_x = pm.Normal("true", 1, 1, shape=10)
        hb.regression(data.x, data.y, true_x=true_x)
        with pytest.raises(ValueError, match="name="):
            hb.regression(data.x, data.y)
        with pytest.raises(ValueError, match="count twice"):
            hb.regression(data.x, data.y, true_x=true_x, name="second")


X, Y = hb.Measured([1, 2, 4], 0.1), hb.Measured([2, 3, 7], 0.1)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, hb.Measured([1, 2]), {}, "x has 3 rows, but y has 2"),
        (X, Y, {"corr": [0, 1.2, 0]}, "corr: row 1 has a correlation outside"),
        (X, Y, {"corr": [0, np.nan, 0]}, "corr: row 1"),
        (hb.Measured([1, 2]), hb.Measured([1, 2]), {}, "too few"),
        (hb.Measured([3, 3, 3], 1), Y, {}, "constant x"),
        (X, hb.Measured([3, 3, 3]), {}, "constant y"),
        (X, Y, {"priors": {"slop": 1}}, "no 'slop'"),
        (hb.Measured(X.values), Y, {"priors": {"x_sd": 1}}, "no 'x_sd'"),
        (X, Y, {"priors": {"scatter": -1}}, "not negative"),
        (X, Y, {"priors": {"slope": "flat"}}, "expected a number"),
        (X, Y, {"priors": {"slope": pm.Normal.dist(shape=2)}}, "scalar"),
        (X, Y, {"priors": {"slope": 2 * pm.Normal.dist()}}, "is arithmetic on a"),
        (
            hb.Measured(X.values),
            hb.Measured(Y.values, [1, 0, 1]),
            {"priors": {"scatter": 0}},
            "y: row 1",
        ),
        (hb.Measured([1, 2, 3]), hb.Measured([3, 5, 7]), {}, "exactly on a line"),
        (
            hb.Measured(pd.Series([3, 1, 2]).sort_values()),
            hb.Measured(pd.Series(Y.values)),
            {},
            "orders",
        ),
        (X, Y, {"true_x": pm.Normal.dist(shape=4)}, "has shape"),
        ([X, X], Y, {}, "linear function of the others"),
        ([X, Y], Y, {"corr": 0.5}, "expected shape"),
        ([X, Y], Y, {"corr": 1.9 * np.eye(3) - 0.9}, "no errors can have"),
        (X, Y, {"row_cov": np.eye(2)}, "row_cov: expected shape"),
        (X, Y, {"row_cov": np.tri(3)}, "not symmetric"),
        (X, Y, {"row_cov": 1.9 * np.eye(3) - 0.9}, "negative variance"),
        (X, hb.Measured(Y.values, upper_limit=True), {}, "inverted"),
        (X, Y, {"groups": ["a", None, "a"]}, "row 1 has no label"),
        (X, Y, {"groups": [1, 2, 3]}, "3 different labels"),
        (X, Y, {"selection": hb.Threshold(lower=2.5)}, "row 0 has a value that"),
        (X, Y, {"selection": hb.Threshold(lower=0, on="z")}, "on= must be"),
        (X, Y, {"selection": hb.Completeness(np.log)}, "Completeness"),
        (X, Y, {"relation": lambda x, a: a * x}, "give one for each"),
        (X, Y, {"relation": lambda x: x - x.mean()}, "each row alone"),
        (X, Y, {"relation": lambda x: x if x > 0 else 0}, "in place of `if`"),
        (X, Y, {"scatter": 0.3}, "use priors="),
        (X, Y, {"true_x": "flat"}, "needs Orthogonal"),
        (X, Y, {"true_x": "uniform"}, "true_x: expected"),
        (hb.Measured(X.values), Y, {"true_x": pm.Normal.dist()}, "every x is exact"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_whole(x, y, options, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        hb.regression(x, y, **options)
    assert not model.named_vars


def test_true_x_under_varying_scatter_is_sampled_relative_to_both_measurements():
    """With no trend in the scatter the guess is exact, so the sampler sees unit Gaussians."""
    priors = {"slope": 2, "intercept": 1, "scatter": 0.1, "scatter_slope": 0}
    priors |= {"x_mean": 0, "x_sd": 1}
    x, y = hb.Measured([0.1, -1, 0.7], 0.5), hb.Measured([1.5, -0.5, 2], 0.1)
    target = Target(hb.regression(x, y, scatter=hb.models.Varying(), priors=priors))
    points = np.random.default_rng(0).normal(size=(5, 3))
    assert np.ptp(target.logps(points) + 0.5 * (points**2).sum(axis=1)) < 1e-9


@pytest.mark.parametrize(
    ("curve", "is_guided"),
    [
        (lambda x, a: a * x + 0 * x**2 / a, True),
        (lambda x, a: a * x + 0 * pm.math.log(x), False),
        (lambda x, a: a * x + 0 * x**1.5, False),
    ],
)
def test_y_guides_true_x_only_on_a_curve_that_is_defined_everywhere(curve, is_guided):
    priors = {"a": 2, "scatter": 0.1, "x_mean": 5, "x_sd": 1}
    x, y = hb.Measured([5.1, 4, 5.7], 0.5), hb.Measured([10.5, 7.5, 11], 0.1)
    target = Target(hb.regression(x, y, relation=curve, priors=priors))
    points = np.random.default_rng(0).normal(size=(5, 3))
    assert (np.ptp(target.logps(points) + 0.5 * (points**2).sum(axis=1)) < 1e-9) == is_guided
