import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import TRUTH, dense_logp, row_gaussians, simulate
from scipy import stats

import hierbayes as hb
from hierbayes.distributions.line import Errors, Line, Rows
from hierbayes.sampling.target import Target

lines = st.fixed_dictionaries(
    {
        "intercept": st.floats(-5, 5),
        "slope": st.floats(-5, 5),
        "scatter": st.floats(0.05, 3),
        "x_mean": st.floats(-5, 5),
        "x_sd": st.floats(0.05, 30),
    }
)
correlations = st.sampled_from([0.0, -1.0, -0.4, 0.7, 1.0])


def row_logps(model):
    return model.logp(model.observed_RVs, sum=False)[0].eval(mode="FAST_COMPILE")


@given(line=lines, corr=correlations)
def test_each_row_is_the_dense_bivariate_normal(line, corr):
    data = simulate(8, corr=corr, exact_x=slice(2), exact_y=slice(1, 3))
    model = hb.regression(data.x, data.y, corr=corr or None, priors=line)
    np.testing.assert_allclose(row_logps(model), dense_logp(data, **line), rtol=1e-7)


def test_exact_x_is_conditioned_on():
    data = simulate(8, exact_x=slice(None))
    model = hb.regression(data.x, data.y, priors={"intercept": 1, "slope": 2, "scatter": 0.5})
    expected = stats.norm(1 + 2 * data.x.values, np.hypot(0.5, data.y.err)).logpdf(data.y.values)
    np.testing.assert_allclose(row_logps(model), expected)


@pytest.mark.parametrize("rows", [50, 6000])
@pytest.mark.parametrize("options", [{}, {"corr": 0.3}, {"exact_x": slice(None)}])
def test_the_fast_sum_is_pymcs_own_log_density(rows, options):
    data = simulate(rows, **options)
    model = hb.regression(data.x, data.y, corr=data.corr or None)
    target, logp = Target(model), model.compile_logp(mode="FAST_COMPILE")
    points = np.random.default_rng(0).normal(size=(5, target.dim))
    names = [model.rvs_to_values[model[name]].name for name in target.rvs]
    expected = [logp(dict(zip(names, point, strict=True))) for point in points]
    np.testing.assert_allclose(target.logps(points), expected, rtol=1e-11)


@given(line=lines, corr=correlations)
def test_true_values_follow_gaussian_conditioning(line, corr):
    data = simulate(8, corr=corr, exact_x=slice(2), exact_y=slice(1, 3))
    mean, true, errors = row_gaussians(data, **line)
    gain = true @ np.linalg.inv(true + errors)
    centre = mean + np.matvec(gain, np.column_stack([data.x.values, data.y.values]) - mean)
    covariance = true - gain @ true

    corr = corr * (data.x.err * data.y.err > 0)
    rows = Rows(
        Line(**line), Errors(3.0, 0.2, data.x.err, data.y.err, corr), data.x.values, data.y.values
    )
    x, x_sd = rows.true_x()
    (y, y_sd), (y_moved, _) = rows.true_y(x), rows.true_y(x + x_sd)
    np.testing.assert_allclose(np.column_stack([x, y]), centre, atol=1e-5)
    ours = [x_sd**2, x_sd * (y_moved - y), (y_moved - y) ** 2 + y_sd**2]
    np.testing.assert_allclose(ours, covariance[:, [0, 0, 1], [0, 1, 1]].T, atol=1e-4)


@pytest.mark.parametrize("latent", [False, True])
def test_the_predictive_has_the_models_mean_and_covariance(latent):
    data, count = simulate(4, corr=-0.8, exact_x=slice(1), exact_y=slice(1, 2)), 20_000
    model = hb.regression(data.x, data.y, corr=data.corr, priors=TRUTH, latent=latent)
    draws = pm.draw(model["xy"], count, random_seed=1)
    mean, true, errors = row_gaussians(data, **TRUTH)
    white = np.matvec(np.linalg.inv(np.linalg.cholesky(true + errors)), draws - mean).reshape(
        count, -1
    )
    assert np.abs(white.mean(axis=0)).max() < 4 / np.sqrt(count)
    assert np.abs(np.cov(white.T) - np.eye(8)).max() < 4 * np.sqrt(2 / count)
