import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import hierbayes as hb
from hierbayes.learned import Autoregressive

ONE = Autoregressive(networks=1)
GRID = np.linspace(-3, 3, 601)


def moments(logp, grid=GRID):
    weights = special.softmax(logp)
    mean = grid @ weights
    return mean, np.sqrt((grid - mean) ** 2 @ weights)


def assert_close(fit, name, mean, sd):
    """A learned density has errors of its own, which the product over rows adds up."""
    draws = fit.posterior[name].values
    assert abs(draws.mean() - mean) < 0.3 * sd
    assert draws.std() == pytest.approx(sd, rel=0.12)


@pytest.fixture(scope="module")
def skewed():
    rng = np.random.default_rng(1)
    theta = {"place": rng.uniform(-4, 4, 20_000), "width": rng.uniform(0.4, 2.1, 20_000)}
    return hb.learn_likelihood(theta, rng.gumbel(*theta.values()), density=ONE, seed=1)


@pytest.fixture(scope="module")
def detected():
    """An object is seen if its noisy value is positive."""
    rng = np.random.default_rng(1)
    x = rng.normal(theta := rng.uniform(-6, 6, 30_000), 1)
    return hb.learn_likelihood(theta, np.where(x > 0, x, np.nan), bounds=(0, None), seed=1)


@pytest.mark.slow
def test_a_shared_parameter_multiplies_over_rows(skewed):
    data = np.random.default_rng(2).gumbel(0.5, 1, 25)
    with pm.Model() as model:
        skewed("x", {"width": 1.0, "place": pm.Uniform("place", -3, 3)}, observed=data)
    fit = hb.sample(model, seed=1)
    assert_close(fit, "place", *moments(stats.gumbel_r.logpdf(data, GRID[:, None]).sum(axis=1)))
    with model:
        pm.compute_log_likelihood(fit, progressbar=False)
        new = pm.sample_posterior_predictive(
            fit.isel(draw=slice(25)), progressbar=False, random_seed=1
        )
    assert fit.log_likelihood["x"].shape[2:] == (25,)
    assert new.posterior_predictive["x"].mean() == pytest.approx(data.mean(), abs=0.3)


@pytest.mark.slow
def test_parameters_may_be_hierarchical(skewed):
    rng = np.random.default_rng(2)
    data, z = rng.gumbel(rng.normal(0.5, 0.7, 15), 0.8), np.linspace(-6, 6, 121)
    with pm.Model(coords={"row": range(15)}) as model:
        places = pm.Normal("places", pm.Uniform("mean", -3, 3), 0.7, dims="row")
        skewed("x", [places, 0.8], observed=data, dims="row")
    each = stats.gumbel_r.pdf(data[:, None, None], GRID[:, None] + 0.7 * z, 0.8) @ stats.norm.pdf(z)
    assert_close(hb.sample(model, seed=1), "mean", *moments(np.log(each).sum(axis=0)))


def test_failures_are_counted_and_their_chance_is_learned(detected):
    assert abs(detected.failed - 15_000) < 300
    # Three binomial errors, for the 1,250 simulations within 0.25 of a point.
    np.testing.assert_allclose(detected.valid(GRID), special.ndtr(GRID), atol=1.5 / 1250**0.5)
    np.testing.assert_allclose(
        np.exp(detected.logp(0.5, GRID)), stats.norm.pdf(GRID, 0.5), atol=0.04
    )
    draws = pm.draw(detected.dist(0.5, size=4000), random_seed=1, mode="FAST_COMPILE")
    assert np.isnan(draws).mean() == pytest.approx(special.ndtr(-0.5), abs=0.04)
    assert np.nanmin(draws) > 0


@pytest.mark.parametrize("kind", ["censored", "truncated"])
def test_selection_of_a_shared_parameter(detected, kind):
    data = np.random.default_rng(3).normal(0.8, 1, 30)
    seen, missed = data[data > 0], (data <= 0).sum()
    logp = stats.norm.logpdf(seen, GRID[:, None]).sum(axis=1)
    with pm.Model() as model:
        mean = pm.Uniform("mean", -3, 3)
        if kind == "censored":
            detected("x", mean, observed=np.where(data > 0, data, np.nan))
            logp += missed * special.log_ndtr(-GRID)
        else:
            detected("x", mean, observed=seen, parent=mean)
            logp -= len(seen) * special.log_ndtr(GRID)
    assert_close(hb.sample(model, seed=1), "mean", *moments(logp))


@pytest.mark.slow
def test_selection_from_a_population(detected):
    data = np.random.default_rng(3).normal(0.8, 1.25**0.5, 20)
    seen, z = data[data > 0], special.ndtri((np.arange(50) + 0.5) / 50)
    with pm.Model() as model:
        mean = pm.Normal("mean", 0.5, 1)
        true = pm.Normal("true", mean, 0.5, shape=len(seen))
        detected("x", true, observed=seen, parent=mean + 0.5 * z)
    logp = stats.norm.logpdf(seen, GRID[:, None], 1.25**0.5).sum(axis=1) - (GRID - 0.5) ** 2 / 2
    logp -= len(seen) * special.log_ndtr(GRID / 1.25**0.5)
    assert_close(hb.sample(model, seed=1), "mean", *moments(logp))


def test_a_selected_catalogue_is_not_taken_for_a_whole_one():
    rng = np.random.default_rng(1)
    theta = rng.uniform(-1, 1, 500)
    x = np.where(rng.random(500) < 0.5 + 0.2 * theta, rng.normal(theta), np.nan)
    likelihood = hb.learn_likelihood(theta, x, density="gaussian", seed=1)
    with pm.Model(), pytest.raises(ValueError, match="give parent="):
        likelihood("x", pm.Uniform("mean", -1, 1), observed=rng.normal(size=100))


@pytest.mark.parametrize("kind", ["poisson", "bernoulli"])
@pytest.mark.slow
def test_counts_give_the_likelihood_of_counts(kind):
    rng = np.random.default_rng(1)
    theta = rng.uniform(-3.2, 3.2, 20_000)

    def law(theta):
        return (
            stats.poisson(np.exp(theta))
            if kind == "poisson"
            else stats.bernoulli(special.expit(theta))
        )

    likelihood = hb.learn_likelihood(theta, law(theta).rvs(random_state=rng), seed=1)
    for truth in (-1, 0.5, 2):
        data = law(truth).rvs(20, random_state=rng)
        mean, sd = moments(law(GRID[:, None]).logpmf(data).sum(axis=1))
        found = moments(likelihood.logp(data, GRID[:, None]).sum(axis=1))
        assert abs(found[0] - mean) < 0.3 * sd
        assert found[1] == pytest.approx(sd, rel=0.15)
    draws = pm.draw(likelihood.dist(0.0, size=100), random_seed=1, mode="FAST_COMPILE")
    assert (draws == draws.round()).all()


def test_several_counts_with_a_bound_have_probabilities_that_add_up():
    rng = np.random.default_rng(1)
    theta = rng.uniform(0.2, 2, 3000)
    x = rng.poisson(theta[:, None], (3000, 3))
    likelihood = hb.learn_likelihood(theta, x, bounds=(0, None), density=ONE, seed=1)
    every = np.indices((10, 10, 10)).reshape(3, -1).T
    found = np.exp(likelihood.logp(every, 0.5))
    assert found.sum() == pytest.approx(1, abs=0.08)
    assert found[0] == pytest.approx(np.exp(-1.5), rel=0.2)


def test_rows_that_all_failed_are_an_upper_limit(detected, tmp_path):
    with pm.Model() as model:
        detected("x", pm.Uniform("mean", -6, 6), observed=np.full((30, 1), np.nan))
    fit, grid = hb.sample(model, seed=1), 2 * GRID
    assert_close(fit, "mean", *moments(30 * special.log_ndtr(-grid), grid))
    assert model["x"].type.shape == (30,)
    hb.report(model, fit, tmp_path / "fit.html")


def test_a_list_has_an_entry_for_each_parameter(skewed):
    places, x = np.array([0.0, 1.0, 2.0]), np.array([0.5, 1.0, 2.5])
    expected = skewed.logp(x, {"place": places, "width": 1.0})
    np.testing.assert_array_equal(skewed.logp(x, [places, 1.0]), expected)
    with pytest.raises(ValueError, match="rows or columns"):
        skewed.logp(x[:2], [places[:2], np.ones(2)])


def test_it_will_not_guess(skewed):
    with pm.Model() as model:
        theta = [pm.Normal("place", 9, 0.1), 1.0]
        with pytest.raises(
            ValueError, match="row 1 has values far outside the simulations: x is 900"
        ):
            skewed("x", theta, observed=[1.0, 900.0])
        with pytest.raises(ValueError, match="row 0 has a missing"):
            skewed("x", theta, observed=[np.nan, 1.0])
        with pytest.raises(ValueError, match=r"needs \['place', 'width'\]"):
            skewed("x", theta[:1], observed=[1.0])
        skewed("x", theta, observed=[9.0])
    with pytest.raises(hb.ConvergenceError, match="parameters of x lie outside the simulations"):
        hb.sample(model, seed=1)
