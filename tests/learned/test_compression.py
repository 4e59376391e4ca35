import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hierbayes.learned import learn_summary, moped, score_compression

T = np.linspace(0, 3, 40)
COV = 0.01 * np.exp(-np.abs(T - T[:, None])) + 0.003 * np.eye(40)
FIDUCIAL = np.array([2.0, 0.7, 0.0])
SLOPES = np.array([np.exp(-0.7 * T), -2 * T * np.exp(-0.7 * T), np.ones(40)])
FISHER = SLOPES @ np.linalg.solve(COV, SLOPES.T)


def mean(theta):
    return theta[0] * np.exp(-theta[1] * T) + theta[2]


@given(st.integers(-20, 20), st.integers(-20, 20))
def test_moped_keeps_the_fisher_information_in_any_units(of_data, of_theta):
    unit, scale = 10.0**of_data, 10.0 ** np.array([of_theta, -of_theta, 0])
    compress = moped(lambda theta: unit * mean(theta / scale), FIDUCIAL * scale, unit**2 * COV)
    linear = unit * compress.linear
    np.testing.assert_allclose(linear @ COV @ linear.T, np.eye(3), atol=1e-9)
    np.testing.assert_allclose((linear @ SLOPES.T).T @ (linear @ SLOPES.T), FISHER, rtol=1e-6)
    np.testing.assert_allclose(compress.fisher * np.outer(scale, scale), FISHER, rtol=1e-6)


def test_a_parameter_far_from_zero_gets_a_short_step():
    compress = moped(lambda theta: np.sin(T + (theta[0] - 2.45e6)), [2.45e6], np.eye(40))
    assert compress.fisher.item() == pytest.approx(np.square(np.cos(T)).sum(), rel=1e-3)


def test_the_score_reaches_the_bound_when_the_covariance_varies():
    compress = score_compression(
        lambda theta: mean([*theta[:2], 0]), [2, 0.7, 1.5], lambda theta: theta[2] * COV
    )
    assert compress.fisher[2, 2] == pytest.approx(40 / 2 / 1.5**2)
    rng = np.random.default_rng(1)
    for truth in ([2, 0.7, 1.5], [2.01, 0.7, 1.8]):
        estimates = compress(rng.multivariate_normal(mean([*truth[:2], 0]), truth[2] * COV, 20_000))
        np.testing.assert_allclose(estimates.mean(axis=0), truth, atol=0.01)
    estimates = compress(rng.multivariate_normal(mean(FIDUCIAL), 1.5 * COV, 20_000))
    np.testing.assert_allclose(
        estimates.var(axis=0), np.linalg.inv(compress.fisher).diagonal(), 0.05
    )
    assert np.isnan(compress(np.r_[np.inf, np.zeros(39)])).all()


@pytest.mark.parametrize(
    ("function", "cov", "message"),
    [
        (lambda theta: mean([*theta[:2], 0]), COV, "parameter 2 is zero"),
        (lambda theta: mean(theta) + np.random.default_rng().normal(0, 0.1, 40), COV, "not settle"),
        (lambda theta: T * theta.sum(), COV, "cannot tell the parameters apart"),
        (mean, np.ones((40, 40)), "under-determined"),
        (mean, np.eye(3), "has shape"),
    ],
)
def test_moped_refuses(function, cov, message):
    with pytest.raises(ValueError, match=message):
        moped(function, FIDUCIAL, cov)


def test_a_learned_summary_finds_the_sufficient_statistics():
    def simulate(count):
        theta = np.c_[rng.uniform(-1, 1, count), rng.uniform(0.3, 2, count)]
        return theta, rng.normal(*theta.T, (8, count)).T

    rng = np.random.default_rng(1)
    training, (_, x) = simulate(10_000), simulate(3000)
    summarise = learn_summary(*training, seed=1)
    summaries = summarise(x)
    assert summaries.shape == (3000, 4)
    # No linear function of the data tells their spread.
    design = np.c_[np.ones(3000), summaries, summaries**2]
    for statistic in (x.mean(axis=1), np.log(x.std(axis=1))):
        assert np.linalg.lstsq(design, statistic)[1] / 3000 < 0.1 * statistic.var()
    with pytest.warns(UserWarning, match="trained this summary"):
        summarise(training[1])
    with pytest.raises(ValueError, match="far outside"):
        summarise(np.full(8, 100))
