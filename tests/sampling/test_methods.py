"""One harness for every method, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from reference import assert_moments, moments
from scipy import stats

import hierbayes as hb
from hierbayes.sampling import HMC, Gibbs, Metropolis
from hierbayes.sampling.chains import STATISTICS

DESIGN = np.column_stack([np.ones(6), np.arange(5, 11)])
OBSERVED = np.array([3.1, 3.9, 5.2, 5.8, 7.1, 8.0])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2) / 100)
MEAN = COVARIANCE @ DESIGN.T @ OBSERVED


def conjugate():
    with pm.Model() as model:
        pm.Normal("y", DESIGN @ pm.Normal("beta", 0, 10, shape=2), 1, observed=OBSERVED)
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=[1, 0, 2])
    return model


def lopsided(point, rng):
    """Propose the rate from Exponential(mean 2) and beta by a drifting walk: neither symmetric."""
    rate, step = rng.exponential(2), rng.normal(0.3, 1, 2)
    correction = (rate - point["rate"]) / 2 - 0.6 * step.sum()
    return {"rate": rate, "beta": point["beta"] + np.linalg.cholesky(COVARIANCE) @ step}, correction


METHODS = [
    "auto",
    "metropolis",
    Metropolis(proposal="fitted"),
    Metropolis(proposal=lopsided),
    "gibbs",
    Gibbs(order="reversing", conditionals={"rate": lambda point, rng: rng.gamma(5, 1 / 4)}),
    "hmc",
    "nuts",
]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: str(method)[:28])
def test_a_conjugate_posterior(method):
    fit = hb.sample(conjugate(), method=method, seed=1)
    for i in range(2):
        assert_moments(fit.posterior["beta"][..., i], MEAN[i], COVARIANCE[i, i] ** 0.5)
    assert_moments(fit.posterior["rate"], 5 / 4, 5**0.5 / 4)
    assert set(fit.sample_stats.data_vars) == set(STATISTICS)
    assert np.isfinite(fit.sample_stats["lp"] + fit.sample_stats["acceptance_rate"]).all()
    assert fit.attrs["converged"] and fit.attrs["seed"] == 1


def test_the_random_walk_is_tuned_to_accept_three_in_ten():
    fit = hb.sample(conjugate(), method="metropolis", seed=1)
    moved = fit.posterior["rate"].diff("draw") != 0
    assert float(moved.mean()) == pytest.approx(0.3, abs=0.05)


def test_hmc_takes_a_fixed_number_of_steps():
    statistics = hb.sample(conjugate(), method=HMC(steps=7), seed=1).sample_stats
    assert (statistics["n_steps"] == 7).all() and not statistics["reached_max_treedepth"].any()


@pytest.mark.slow
def test_gibbs_draws_thousands_of_gaussian_latents_exactly():
    y = np.random.default_rng(0).normal(3, 2, 2000)
    with pm.Model():
        mu = pm.Normal("mu", 0, 100)
        pm.Normal("y", pm.Normal("true", mu, 3**0.5, shape=2000), 1, observed=y)
        fit = hb.sample(method="gibbs", seed=1)
    assert "IndependentGaussians for true" in fit.attrs["reason"]
    assert fit.sample_stats["acceptance_rate"].min() > 1 - 1e-6
    assert_moments(fit.posterior["mu"], y.mean(), (4 / 2000) ** 0.5)
    assert_moments(
        fit.posterior["true"][..., 0], (3 * y[0] + y.mean()) / 4, (0.75 + 1 / 8000) ** 0.5
    )


def test_gibbs_draws_a_gaussian_far_outside_its_bounds_exactly():
    centres = np.array([-4.0, 0.5, 1.3])
    with pm.Model():
        pm.Normal("y", pm.Uniform("x", 0, 1, shape=3), 0.1, observed=centres)
        fit = hb.sample(method="gibbs", seed=1)
    assert fit.sample_stats["acceptance_rate"].min() > 1 - 1e-6
    for i, centre in enumerate(centres):
        exact = stats.truncnorm(-centre / 0.1, (1 - centre) / 0.1, centre, 0.1)
        assert_moments(fit.posterior["x"][..., i], exact.mean(), exact.std())


@pytest.mark.parametrize(("size", "step"), [(0.003, "IndependentGaussians"), (1, "Slice")])
def test_a_conditional_that_is_wrongly_taken_for_gaussian(size, step, monkeypatch):
    monkeypatch.setattr("hierbayes.sampling.gibbs.is_gaussian", lambda *_: True)
    with pm.Model():
        pm.Potential("bump", size * pm.math.cos(2 * pm.Normal("x")))
        fit = hb.sample(method="gibbs", seed=1)
    grid = np.linspace(-8, 8, 2001)
    assert step in fit.attrs["reason"]
    assert_moments(fit.posterior["x"], *moments(grid, size * np.cos(2 * grid) - grid**2 / 2))


def test_a_users_conditional_holds_a_dependent_variable_still():
    def top_given_inner(point, rng):
        # The density is exp(-top) above the inner value.
        return point["inner"] + rng.exponential()

    with pm.Model():
        pm.Uniform("inner", 0, pm.Gamma("top", 2, 1))
        fit = hb.sample(method=Gibbs(conditionals={"top": top_given_inner}), seed=1)
    assert_moments(fit.posterior["top"], 2, 2**0.5)
    assert_moments(fit.posterior["inner"], 1, 1)


@pytest.mark.parametrize("order", ["random", "reversing"])
def test_the_order_of_a_sweep(order):
    calls = []
    conditionals = {n: lambda point, rng, n=n: calls.append(n) or rng.normal() for n in "abc"}
    with pm.Model():
        [pm.Normal(name) for name in "abc"]
        hb.sample(method=Gibbs(conditionals=conditionals, order=order), seed=1)
    sweeps = ["".join(calls[i : i + 3]) for i in range(0, 300, 3)]
    assert sweeps == ["abc", "cba"] * 50 if order == "reversing" else len(set(sweeps)) == 6


@pytest.mark.slow
def test_gibbs_gives_a_large_smooth_block_to_nuts():
    with pm.Model():
        pm.Gamma("x", 3 + pm.Bernoulli("k", 0.5), 1, shape=14)
        fit = hb.sample(method=Gibbs(conditionals={"k": lambda *_: 1}), seed=1)
    assert "NutsBlock for x" in fit.attrs["reason"]
    assert_moments(fit.posterior["x"][..., 3], 4, 2)


def test_a_constraint_that_only_a_transform_imposes_survives_a_users_proposal():
    with pm.Model():
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        walk = Metropolis(proposal=lambda point, rng: ({"x": rng.normal(point["x"])}, 0.0))
        fit = hb.sample(method=walk, seed=1)
    assert_moments(fit.posterior["x"][..., 1], np.pi**-0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"method": "slice"}, "method must be"),
        (lambda: {"method": HMC(steps=10)}, "steps must be"),
        (lambda: {"method": Gibbs(order="fixed")}, "order must be"),
        (lambda: {"method": Gibbs(conditionals={"rat": print})}, "not among"),
        (lambda: {"method": Gibbs(conditionals={"rate": lambda *_: -1.0})}, "zero density"),
        (lambda: {"method": Gibbs(conditionals={"beta": lambda *_: 1.0})}, "has shape"),
        (lambda: {"draws": 0}, "draws must be"),
        (lambda: {"chains": 1}, "chains must be"),
        (lambda: {"method": "gibbs", "start": {"rate": -1}}, "density is zero"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ValueError, match=message):
        hb.sample(conjugate(), seed=1, **make())
