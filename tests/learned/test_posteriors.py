from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import hierbayes as hb
from hierbayes.learned import Autoregressive, rejection_abc, sequential_posterior, simulate

QUICK = Autoregressive(networks=1, epochs=60)


def ring(theta, rng):
    """The data lie near a circle, and tell the sign of nothing."""
    angle = rng.normal(np.abs(theta), 0.1)
    return np.stack([np.cos(angle), np.sin(angle)], -1) * rng.normal(1, 0.02, (*np.shape(theta), 1))


@pytest.fixture(scope="module")
def posterior():
    rng = np.random.default_rng(1)
    theta = rng.uniform(-6, 6, 8000)
    return hb.learn_posterior(theta, ring(theta, rng), bounds=(-6, 6), seed=1)


def test_it_finds_both_peaks_of_any_observation(posterior):
    angles = np.array([1.0, 3.0, 5.95])
    draws = posterior.draw(np.c_[np.cos(angles), np.sin(angles)], 5000, seed=1)
    assert draws.shape == (3, 5000)
    assert np.abs(draws).max() < 6
    for angle, own in zip(angles, draws, strict=True):
        exact = stats.truncnorm(-10 * angle, 10 * (6 - angle), angle, 0.1)
        assert stats.kstest(np.abs(own), exact.cdf).statistic < 0.12
        assert (own > 0).mean() == pytest.approx(0.5, abs=0.08)
    assert posterior.coverage(seed=1).table.loc["theta", "68%"] == pytest.approx(0.68, abs=0.05)


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        ([3.0, 0.0], r"far outside the simulations: x\[0\] is 3"),
        ([0.0, 0.0], "never in that combination"),
        ([np.nan, 0.0], "missing"),
        ([1.0, 0.0, 0.0], r"each row should be \(2,\)"),
    ],
)
def test_a_strange_observation_is_an_error(posterior, observed, message):
    with pytest.raises(ValueError, match=message):
        posterior.draw(observed, 10)


@pytest.mark.parametrize("size", [1, 5, 40])
@pytest.mark.parametrize("noise", ["standard_normal", "standard_cauchy", "standard_exponential"])
def test_an_ordinary_observation_seldom_is(size, noise):
    rng = np.random.default_rng(1)
    theta = rng.uniform(size=(15_000, 1))
    x = theta + getattr(rng, noise)((15_000, size))
    side = hb.learn_posterior(theta[:5000], x[:5000], density="gaussian", seed=1).density.given
    assert (side.reach.excess(x[5000:]) >= 0).mean() < 1e-3


def test_failed_simulations_are_counted_and_conditioned_on():
    rng = np.random.default_rng(1)
    x = rng.normal(theta := rng.normal(size=8000))
    x[theta < 0], x[:5] = np.nan, np.inf
    failed = (~np.isfinite(x)).sum()
    with pytest.warns(UserWarning, match=f"{failed} of 8000 simulations"):
        posterior = hb.learn_posterior(theta, x, density=QUICK, seed=1)
    assert posterior.failed == failed
    assert (
        stats.kstest(posterior.draw(0.0, 5000, seed=1), stats.halfnorm(0, 0.5**0.5).cdf)[0] < 0.05
    )


def test_rows_in_different_orders_are_not_paired():
    rng = np.random.default_rng(1)
    x = (theta := pd.Series(rng.normal(size=200))) + rng.normal(size=200)
    with pytest.raises(ValueError, match="different orders"):
        hb.learn_posterior({"a": theta}, x.sort_values())
    with pytest.raises(ValueError, match="different orders"):
        hb.learn_posterior(theta.to_numpy(), x, weights=theta.abs().sort_values())


def test_rejection_approaches_the_posterior():
    theta, x = simulate(lambda row, rng: rng.normal(row, 1), pm.Normal.dist(0, 1), 20_000, seed=1)
    draws = rejection_abc(theta, x, [1.0], keep=600, seed=1)
    assert stats.kstest(draws[:, 0], stats.norm(0.5, 0.5**0.5).cdf).pvalue > 0.01
    with pytest.raises(ValueError, match="far outside"):
        rejection_abc(theta, x, [50.0])


@pytest.mark.slow
def test_rounds_reach_a_tiny_posterior_in_a_corner_of_the_prior():
    """It fills 10⁻⁸ of the prior, so rejection from that would never end."""

    def simulator(row, rng):
        return rng.normal([row[0] ** 3 + row[0], np.log(row[1])], [1e-4, 1e-3])

    prior = {"a": pm.Uniform.dist(0, 10), "b": pm.LogNormal.dist(0, 2)}
    fit = sequential_posterior(
        simulator, prior, [0.0, 1.0], simulations=4000, density=QUICK, seed=1
    )
    a, b = (fit.posterior[name].values.ravel() for name in prior)
    assert stats.kstest(a, stats.halfnorm(0, 1e-4).cdf).statistic < 0.08
    assert stats.kstest(np.log(b), stats.norm(1, 1e-3).cdf).statistic < 0.08
    assert fit.simulations["theta"].min() > 0
    assert hb.summary(fit).loc["a", "r_hat"] < 1.01


@pytest.mark.slow
def test_rounds_keep_the_prior_and_not_the_proposal():
    """Without a correction each round would count the data again, and the width would shrink."""
    with pm.Model() as prior:
        pm.Deterministic("double", 2 * pm.Exponential("rate", 1))

    def simulator(row, rng):
        return rng.normal(row, 0.3) if rng.random() < 0.9 else [np.nan]

    fit = sequential_posterior(simulator, prior, [3.0], simulations=6000, seed=1)
    assert stats.kstest(fit.posterior["double"].values.ravel(), stats.norm(5.82, 0.6).cdf)[0] < 0.05
    assert fit.attrs["failed"] == np.isnan(fit.simulations["x"]).sum() > 400
    assert fit.simulations["theta"][-1000:].min() > 1


def test_other_constraints_hold():
    with pm.Model() as prior:
        pm.Dirichlet("shares", np.ones(3))
        pm.Uniform("inner", 0, pm.HalfNormal("outer", 1))
        pm.Normal("sorted", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
    observed = [0.2, 0.3, 0.5, 1, 0.9, 0, 0.1]
    options = {"simulations": 1000, "rounds": 2, "density": "mixture", "seed": 1}
    draws = sequential_posterior(lambda row, rng: rng.normal(row, 0.1), prior, observed, **options)
    draws = draws.posterior
    np.testing.assert_allclose(draws["shares"].sum("shares_dim_0"), 1)
    assert (draws["inner"] < draws["outer"]).all() and (np.diff(draws["sorted"]) > 0).all()
    assert draws["outer"].mean() == pytest.approx(1.02, abs=0.15)


@pytest.mark.slow
def test_rounds_survive_an_interruption(tmp_path):
    calls = []

    def run(limit, **options):
        def simulator(row, rng):
            if len(calls) == limit():
                raise KeyboardInterrupt
            calls.append(row)
            return rng.normal(row, 0.01)

        options |= {"simulations": 300, "rounds": 3, "density": "gaussian"}
        return sequential_posterior(Counting(simulator), pm.Uniform.dist(0, 1), 0.5, **options)

    class Counting:
        __slots__ = ["function"]

        def __init__(self, function):
            self.function = function

        def __call__(self, row, rng):
            return self.function(row, rng)

    with pytest.raises(KeyboardInterrupt):
        run(lambda: 150, checkpoint=tmp_path)
    resumed = run(lambda: -1, checkpoint=tmp_path)
    assert len(calls) == 300
    with ThreadPoolExecutor(2) as pool:
        whole = run(lambda: -1, seed=resumed.attrs["seed"], executor=pool)
    np.testing.assert_array_equal(resumed.posterior["theta"], whole.posterior["theta"])
    with pytest.raises(ValueError, match="of another batch"):
        run(lambda: -1, checkpoint=tmp_path, seed=resumed.attrs["seed"] + 1)


def test_a_bare_nan_is_a_failure_of_any_shape():
    theta, x = simulate(lambda row, rng: row * [1, 2] if row > 0 else np.nan, pm.Normal.dist(), 900)
    np.testing.assert_array_equal(x, np.where(theta > 0, theta.to_numpy() * [1, 2], np.nan))


def test_a_dict_of_linked_priors_is_refused():
    with pytest.raises(ValueError, match="depend on each other"):
        simulate(np.add, {"mean": (mean := pm.Normal.dist()), "z": pm.Normal.dist(mean)}, 9)


@pytest.mark.parametrize("kind", ["narrow", "log-uniform"])
def test_a_posterior_far_narrower_than_its_prior(kind):
    rng = np.random.default_rng(1)
    theta = rng.uniform(0, 1e6, 4000) if kind == "narrow" else 10 ** rng.uniform(-2, 3, 4000)
    posterior = hb.learn_posterior(theta, rng.normal(theta, 0.1), bounds=(0, 1e6), seed=1)
    draws = posterior.draw([[500.0]], 4000, seed=1)
    assert draws.shape == (4000,)
    assert stats.kstest(draws, stats.norm(500, 0.1).cdf).statistic < 0.1


def test_fractions_that_add_up_to_one_still_do():
    rng = np.random.default_rng(1)
    theta = rng.dirichlet(np.ones(3), 2000)
    posterior = hb.learn_posterior(theta, rng.normal(theta, 0.2), bounds=(0, 1), density="gaussian")
    draws = posterior.draw([0.6, 0.5, -0.1], 2000)
    np.testing.assert_allclose(draws.sum(axis=1), 1, atol=1e-5)
    assert draws.min() > 0


def test_a_whole_parameter_gets_its_probabilities():
    rng = np.random.default_rng(1)
    theta, values = rng.integers(5, size=8000), np.arange(5)
    posterior = hb.learn_posterior(theta, rng.normal(theta, 0.4), bounds=(0, 4), seed=1)
    for observed in (0.3, 2.0):
        exact = stats.norm.pdf(values, observed, 0.4)
        shares = (posterior.draw(observed, 10_000, seed=1) == values[:, None]).mean(axis=1)
        for found in (shares, np.exp(posterior.logp(values, observed))):
            np.testing.assert_allclose(found, exact / exact.sum(), atol=0.08)


def test_an_observation_in_a_gap_is_an_error():
    rng = np.random.default_rng(1)
    theta = rng.random(2000) + 10 * rng.integers(2, size=2000)
    with pytest.raises(ValueError, match="far outside"):
        hb.learn_posterior(theta, rng.normal(theta, 0.02), density="gaussian").draw(5.5, 1)


@pytest.mark.parametrize(
    ("prior", "observed", "message"),
    [
        (pm.Flat.dist(), 0, "improper"),
        (pm.Poisson.dist(3), 0, "discrete"),
        ("uniform", 0, "give a pm.Model"),
        (pm.Normal.dist(), [0, 0], r"observed: has shape \(2,\)"),
        (pm.Normal.dist(), 99, "far outside"),
    ],
)
def test_rounds_refuse(prior, observed, message):
    with pytest.raises(ValueError, match=message):
        sequential_posterior(
            lambda row, rng: rng.normal(row), prior, observed, simulations=400, density="gaussian"
        )
