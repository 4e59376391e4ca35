"""Simulated data and independent answers, which share no algebra with the package."""

from types import SimpleNamespace

import arviz as az
import numpy as np
from scipy import stats

import hierbayes as hb

TRUTH = {"intercept": 1.0, "slope": 2.0, "scatter": 0.5, "x_mean": 1.0, "x_sd": 1.0}


def simulate(rows, *, corr=0.0, exact_x=slice(0), exact_y=slice(0), scatter=0.5, seed=0):
    rng = np.random.default_rng(seed)
    x_err, y_err = rng.uniform(0.1, 0.5, (2, rows))
    x_err[exact_x], y_err[exact_y] = 0, 0
    true_x = rng.normal(1, 1, rows)
    true_y = 1 + 2 * true_x + scatter * rng.normal(size=rows)
    a, b = rng.normal(size=(2, rows))
    x, y = true_x + x_err * a, true_y + y_err * (corr * a + np.sqrt(1 - corr**2) * b)
    return SimpleNamespace(
        x=hb.Measured(x, x_err), y=hb.Measured(y, y_err), corr=corr, true_x=true_x, true_y=true_y
    )


def row_gaussians(data, intercept, slope, scatter, x_mean, x_sd):
    """Return the mean and covariance of the true pair, and each row's error covariance."""
    mean = np.array([x_mean, intercept + slope * x_mean])
    true = x_sd**2 * np.outer([1, slope], [1, slope]) + np.diag([0, scatter**2])
    cross = data.corr * data.x.err * data.y.err
    return mean, true, np.array([[data.x.err**2, cross], [cross, data.y.err**2]]).transpose(2, 0, 1)


def dense_logp(data, **parameters):
    mean, true, errors = row_gaussians(data, **parameters)
    pairs = np.column_stack([data.x.values, data.y.values])
    return np.array(
        [
            stats.multivariate_normal(mean, true + e).logpdf(p)
            for p, e in zip(pairs, errors, strict=True)
        ]
    )


def moments(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


def mean_and_error(draws):
    draws = np.asarray(draws, dtype=float)
    return draws.mean(), draws.std() / np.sqrt(
        az.ess((draws - draws.mean()) / draws.std(), method="mean")
    )


def assert_moments(draws, mean, sd=None):
    """Hold (chain, draw) draws to a known mean and sd, within 4 Monte Carlo errors."""
    found, error = mean_and_error(draws)
    assert abs(found - mean) < 4 * error, f"mean {found} ± {error}, expected {mean}"
    if sd is not None:
        found, error = mean_and_error((np.asarray(draws) - mean) ** 2)
        assert abs(found - sd**2) < 4 * error, f"variance {found} ± {error}, expected {sd**2}"


def assert_same_distribution(first, second):
    """Hold two sets of draws to the same mean and variance, within 4.5 Monte Carlo errors."""
    centre = float(np.mean(first))
    for power in (1, 2):
        (a, a_error), (b, b_error) = (
            mean_and_error((d - centre) ** power) for d in (first, second)
        )
        assert abs(a - b) < 4.5 * np.hypot(a_error, b_error), f"moment {power}: {a} against {b}"
