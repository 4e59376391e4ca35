"""Posteriors on which a careless choice of sampler gives a plausible wrong answer."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from reference import assert_moments, moments
from scipy import stats

import hierbayes as hb


@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("is_multivariate", [False, True])
@pytest.mark.slow
def test_neals_funnel(width, is_multivariate):
    with pm.Model():
        v = pm.Normal("v", 0, 3)
        if is_multivariate:
            pm.MvNormal("x", np.zeros(width), pt.exp(v) * np.eye(width))
        else:
            pm.Normal("x", 0, pt.exp(v / 2), shape=width)
        fit = hb.sample(seed=1)
    assert_moments(fit.posterior["v"], 0, 3)
    assert_moments(fit.posterior["x"][..., 0] ** 2 < np.exp(fit.posterior["v"]), 0.6827)
    assert fit.attrs["method"] == "nuts" and "funnel" in fit.attrs["reason"]


@pytest.mark.slow
def test_a_funnel_hidden_in_a_potential():
    with pm.Model():
        v = pm.Normal("v", 0, 3)
        pm.Potential("neck", pm.logp(pm.Normal.dist(0, pt.exp(v / 2)), pm.Flat("x")))
        fit = hb.sample(seed=1)
    assert_moments(fit.posterior["v"], 0, 3)


@pytest.mark.parametrize("err", [12.0, 0.02])
def test_a_centred_hierarchy_with_weak_or_strong_data(err):
    y = np.random.default_rng(0).normal(0, np.hypot(4, err), 15)
    with pm.Model():
        effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=15)
        pm.Normal("y", effect, err, observed=y)
        fit = hb.sample(seed=1)
    tau = np.linspace(0.005, 25, 2500)
    logp = [stats.multivariate_normal(cov=25 + (t**2 + err**2) * np.eye(15)).logpdf(y) for t in tau]
    assert_moments(fit.posterior["tau"], *moments(tau, logp - tau**2 / 50))
    assert not fit.sample_stats["diverging"].any()


@pytest.mark.parametrize("extra", [1, 15])
@pytest.mark.slow
def test_a_bound_and_a_hard_wall(extra):
    with pm.Model():
        pm.Normal("y", pm.Uniform("bounded", 0, 1), 0.1, observed=-0.3)
        pm.Potential("wall", pt.switch(pm.Normal("walled") > 1, 0, -np.inf))
        pm.Normal("others", shape=extra)
        fit = hb.sample(seed=1)
    for name, exact in (
        ("bounded", stats.truncnorm(3, 13, -0.3, 0.1)),
        ("walled", stats.truncnorm(1, 99)),
    ):
        assert_moments(fit.posterior[name], exact.mean(), exact.std())


@pytest.mark.parametrize("dim", [2, 40])
def test_strong_correlations(dim):
    with pm.Model():
        pm.MvNormal("x", np.zeros(dim), 0.99999 + 1e-5 * np.eye(dim))
        x = hb.sample(seed=1).posterior["x"]
    assert_moments(x[..., 0], 0, 1)
    assert_moments(x[..., 0] - x[..., 1], 0, 2e-5**0.5)


@pytest.mark.parametrize("dim", [2, 14])
@pytest.mark.slow
def test_a_black_box(dim):
    @wrap_py([pt.dvector], [pt.dscalar])
    def laplace(x):
        return np.array(-np.abs(x - 1).sum())

    with pm.Model():
        pm.Potential("box", laplace(pm.Uniform("x", -50, 50, shape=dim)))
        assert_moments(hb.sample(seed=1).posterior["x"][..., 0], 1, 2**0.5)
        with pytest.raises(ValueError, match="no gradient"):
            hb.sample(method="nuts", seed=1)


def two_peaks(dim, log_share, second_width=0.5):
    """Put a peak at -3, and one with exp(log_share) times its mass at 12."""
    with pm.Model() as model:
        x = pm.Uniform("x", -30, 30, shape=dim)
        first, second = (
            pm.logp(pm.Normal.dist(*p), x).sum() for p in ((-3, 0.5), (12, second_width))
        )
        pm.Potential("peaks", pt.logaddexp(first, log_share + second))
    return model


@pytest.mark.parametrize(("dim", "width"), [(1, 0.5), (1, 0.01), (4, 0.3), (20, 0.5)])
def test_two_peaks_are_weighted(dim, width):
    fit = hb.sample(two_peaks(dim, np.log(3 / 7), width), seed=1)
    assert_moments(fit.posterior["x"][..., 0] > 5, 0.3)
    assert "several peaks" in fit.attrs["reason"]


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_a_local_method_refuses_two_peaks(method):
    with pytest.raises(hb.ConvergenceError, match="2 separate peaks"):
        hb.sample(two_peaks(4, 0.0), method=method, seed=1)


def test_peaks_joined_by_a_discrete_variable_are_refused():
    with pm.Model(), pytest.raises(hb.ConvergenceError, match="disagree"):
        pm.Normal("x", 20 * pm.Bernoulli("side", 0.3), 1)
        hb.sample(seed=1)


@pytest.mark.parametrize(("dim", "method"), [(2, "auto"), (20, "auto"), (2, "nuts"), (2, "gibbs")])
def test_a_negligible_peak_at_the_start_traps_no_chain(dim, method):
    fit = hb.sample(two_peaks(dim, 20.0), method=method, seed=1)
    assert_moments(fit.posterior["x"][..., 0], 12, 0.5)


def test_a_negligible_peak_traps_no_chain_of_a_discrete_model():
    with two_peaks(1, 30.0):
        pm.Bernoulli("coin", 0.5)
        assert_moments(hb.sample(seed=1).posterior["x"][..., 0], 12, 0.5)


@pytest.mark.slow
def test_an_improper_posterior_is_refused_with_its_draws():
    with pm.Model(), pytest.raises(hb.ConvergenceError, match="improper") as caught:
        pm.Flat("x")
        hb.sample(seed=1)
    assert (
        caught.value.fit.posterior.sizes["chain"] == 4 and not caught.value.fit.attrs["converged"]
    )


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_a_period_search_is_not_fooled_by_aliases(seed):
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 1000, 40)
    y = np.sin(2 * np.pi * 0.237 * times + 1) + 0.5 * rng.normal(size=40)
    with pm.Model():
        phase, size = (
            2 * np.pi * pm.Uniform("frequency", 0.01, 2) * times,
            pm.Normal("size", 0, 2, shape=2),
        )
        pm.Normal("y", size[0] * pt.sin(phase) + size[1] * pt.cos(phase), 0.5, observed=y)
        assert np.abs(hb.sample(seed=seed).posterior["frequency"] - 0.237).max() < 1e-3


def test_countless_equal_peaks_are_refused():
    with pm.Model(), pytest.raises(hb.ConvergenceError, match="many peaks"):
        pm.Potential("comb", 50 * pt.cos(pm.Uniform("x", 0, 1e4)))
        hb.sample(seed=1)


def test_curved_peaks_get_their_weights():
    """Four arcs of a thin ring, of which one pair holds three times the mass of the other."""
    with pm.Model():
        x, y = pm.Uniform("x", -2, 2), pm.Uniform("y", -2, 2)
        arcs = 8 * (2 * x * y) ** 2 / (x**2 + y**2) ** 2 + pt.switch(x * y > 0, np.log(3), 0)
        pm.Potential("ring", arcs - 0.5 * ((pt.sqrt(x**2 + y**2) - 1) / 0.01) ** 2)
        posterior = hb.sample(seed=1).posterior
    assert (posterior["x"] * posterior["y"] > 0).mean() == pytest.approx(0.75, abs=0.03)
    assert (posterior["x"] > 0).mean() == pytest.approx(0.5, abs=0.04)


def test_an_angle_is_one_peak():
    with pm.Model():
        pm.VonMises("angle", 3.1, 20)
        angle = hb.sample(method="nuts", seed=1).posterior["angle"]
    assert_moments(np.sin(angle - 3.1), 0)


def test_a_start_in_a_negligible_peak_is_refused():
    with pytest.raises(hb.ConvergenceError, match="start= has trapped"):
        hb.sample(two_peaks(2, 20.0), method="metropolis", start={"x": -3}, seed=1)


def test_a_start_finds_a_support_that_no_search_would():
    with pm.Model():
        x = pm.Normal("x", 0, 1000)
        pm.Uniform("y", x - 0.001, x + 0.001, observed=7)
        assert_moments(hb.sample(start={"x": 7}, seed=1).posterior["x"], 7, 0.001 / 3**0.5)


def test_a_black_box_may_raise_far_from_the_posterior_but_not_within_it():
    def model(edge):
        @wrap_py([pt.dscalar], [pt.dscalar])
        def box(x):
            if x < edge:
                raise ValueError("out of my range")
            return np.array(-0.5 * x**2)

        with pm.Model() as model:
            pm.Potential("box", box(pm.Uniform("x", -100, 100)))
        return model

    assert_moments(hb.sample(model(-30), seed=1).posterior["x"], 0, 1)
    with pytest.raises(ValueError, match="out of my range"):
        hb.sample(model(-1), seed=1)
