"""Each row's density, against the dense form or quadrature, far into the tails."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_moments, dense_logp, simulate
from scipy import integrate, special, stats

import hierbayes as hb
from hierbayes.distributions.normal_tails import draw_between, log_between
from hierbayes.kernels.interpreter import Interpreter
from hierbayes.models.windows import fit_windows
from hierbayes.sampling.target import Target

lines = st.fixed_dictionaries(
    {
        "intercept": st.floats(-5, 5),
        "slope": st.floats(-5, 5),
        "scatter": st.floats(0.05, 3),
        "x_mean": st.floats(-5, 5),
        "x_sd": st.floats(0.05, 3e4),
    }
)
FLAT = {"intercept": 0, "slope": 0}


def row_logps(model):
    return model.logp(model.observed_RVs, sum=False)[0].eval(mode="FAST_COMPILE")


@given(line=lines, corr=st.sampled_from([0.0, -1.0, -0.4, 0.7, 1.0]))
def test_each_row_is_the_dense_bivariate_normal(line, corr):
    line["x_sd"] = min(line["x_sd"], 30)
    data = simulate(8, corr=corr, exact_x=slice(2), exact_y=slice(1, 3))
    model = hb.regression(data.x, data.y, corr=corr or None, priors=line)
    np.testing.assert_allclose(row_logps(model), dense_logp(data, **line), rtol=1e-7)


def test_exact_x_is_conditioned_on():
    data = simulate(8, exact_x=slice(None))
    model = hb.regression(data.x, data.y, priors={"intercept": 1, "slope": 2, "scatter": 0.5})
    expected = stats.norm(1 + 2 * data.x.values, np.hypot(0.5, data.y.err)).logpdf(data.y.values)
    np.testing.assert_allclose(row_logps(model), expected)


def test_a_limit_bounds_the_measurement_or_with_no_error_the_true_value():
    y = hb.Measured([-1, -1, 2], [0, 2, 0], upper_limit=[1, 1, 0], lower_limit=[0, 0, 1])
    model = hb.regression(hb.Measured([0, 1, 2]), y, priors=FLAT | {"scatter": 1})
    np.testing.assert_allclose(row_logps(model), special.log_ndtr([-1, -(5**-0.5), -2]))


@pytest.mark.parametrize("distance", [-4000, -40, 40])
def test_a_far_limit_keeps_a_finite_density_and_gradient(distance):
    y = hb.Measured([distance], upper_limit=True)
    priors = {"intercept": pm.Flat.dist(), "slope": 0, "scatter": 1}
    model = hb.regression(hb.Measured([0]), y, priors=priors)
    logp = special.log_ndtr(distance)
    slope = -np.exp(stats.norm.logpdf(distance) - logp)
    theirs = model.compile_logp(mode="FAST_COMPILE"), model.compile_dlogp(mode="FAST_COMPILE")
    for found in (Target(model).gradient(np.zeros(1)), [f({"intercept": 0.0}) for f in theirs]):
        np.testing.assert_allclose(np.hstack(found), [logp, slope], rtol=1e-7, atol=1e-300)


@given(low=st.floats(-60, 60), width=st.floats(1e-3, 100))
def test_the_normal_between_two_bounds(low, width):
    a, b, u = pt.dscalar(), pt.dscalar(), pt.dvector()
    levels = (np.arange(2000) + 0.5) / 2000
    run = Interpreter([a, b, u], [log_between(a, b), draw_between(a, b, u)])
    log_mass, draws = run(np.array(low), np.array(low + width), levels)
    right = stats.truncnorm(low, low + width)
    middle = right.median()
    assert log_mass == pytest.approx(stats.norm.logpdf(middle) - right.logpdf(middle), abs=1e-7)
    np.testing.assert_allclose(np.sort(draws), right.ppf(levels), atol=1e-6)


@pytest.mark.parametrize("dof", [1, 2.5, 4, 30, 300])
def test_student_t_scatter_is_exact_far_into_its_tails(dof):
    y = np.array([0, 0.5, 2, 5, 10, 30, 100][: 5 if dof > 100 else None])
    priors = FLAT | {"scatter": 1, "dof": dof}
    model = hb.regression(hb.Measured(y), hb.Measured(y), scatter="student_t", priors=priors)
    np.testing.assert_allclose(row_logps(model), stats.t(dof).logpdf(y), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("scatter", [0, 0.05, 0.5, 2])
def test_counts_match_quadrature(scatter):
    counts, exposure = np.array([0, 0, 1, 4, 300, 10**6]), np.array([0.1, 20, 1, 9, 200, 1e6])
    y = hb.models.Counts(counts, exposure)
    found = row_logps(hb.regression(hb.Measured(counts), y, priors=FLAT | {"scatter": scatter}))
    z = np.linspace(-14, 14, 400_001)[:, None]
    terms = stats.poisson(exposure * np.exp(scatter * z)).logpmf(counts) + stats.norm.logpdf(z)
    np.testing.assert_allclose(
        found, np.log(integrate.trapezoid(np.exp(terms), z, axis=0)), atol=3e-4
    )


@pytest.mark.parametrize("rank", [1, 3, 12])
def test_covariance_between_rows_is_the_dense_gaussian(rank):
    data, rng = simulate(12, exact_x=slice(None)), np.random.default_rng(rank)
    loadings = 0.3 * rng.normal(size=(12, rank))
    row_cov, x, y = loadings @ loadings.T, data.x.values, data.y.values
    flat = pm.Flat.dist()
    priors = {"intercept": flat, "slope": flat, "scatter": 0.5}
    fit = hb.sample(hb.regression(data.x, data.y, row_cov=row_cov, priors=priors), seed=1)
    design = np.column_stack([x, np.ones(12)])
    weighted = design.T @ np.linalg.inv(row_cov + np.diag(0.25 + data.y.err**2))
    covariance = np.linalg.inv(weighted @ design)
    for name, mean, variance in zip(
        ["slope", "intercept"], covariance @ weighted @ y, covariance.diagonal(), strict=True
    ):
        assert_moments(fit.posterior[name], mean, variance**0.5)


@pytest.mark.parametrize(
    "chance",
    [
        lambda v: special.expit(8 * (v - 0.2)),
        lambda v: 0.1 + 0.7 * special.ndtr(-20 * v),
        lambda v: np.exp(-(v**4)),
        ([-1, 0, 0.5, 2], [0, 0.2, 0.9, 1]),
    ],
)
def test_windows_give_a_completenesss_average(chance):
    completeness, grid = hb.Completeness(chance), np.linspace(-8, 8, 32_001)
    values = np.random.default_rng(0).choice(
        grid, 500, p=(p := completeness(grid) * stats.norm.pdf(grid)) / p.sum()
    )
    lower, upper, softness, weight = fit_windows(completeness, values, values.std())
    for mean in np.quantile(values, [0.02, 0.3, 0.7, 0.98]):
        spread = stats.norm(mean, np.hypot(0.2, softness))
        right = np.average(completeness(grid), weights=stats.norm(mean, 0.2).pdf(grid))
        assert weight @ (spread.cdf(upper) - spread.cdf(lower)) == pytest.approx(right, rel=0.005)
