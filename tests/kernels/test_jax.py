"""Models give the same numbers under PyTensor's JAX mode as without it."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from combinations import Case
from scipy import stats

import hierbayes as hb
from hierbayes.sampling.target import Target

pytestmark = pytest.mark.filterwarnings("ignore:(The RandomType Shared|Skipping Assert)")


def check_density(model, monkeypatch):
    usual = Target(model, compiled=False)
    points = usual.support_point + np.random.default_rng(0).normal(0, 0.1, (3, usual.dim))
    logps, gradient = usual.logps(points), usual.gradient(points[0])[1]
    monkeypatch.setattr("hierbayes.sampling.target.program", None)
    with pytensor.config.change_flags(mode="JAX"):
        target = Target(model)
        assert target.logps(points) == pytest.approx(logps)
        assert target.gradient(points[0])[1] == pytest.approx(gradient)


@pytest.mark.parametrize(
    "options", [("two noisy predictors", "y-limits", "groups"), ("selection y", "true_x mixture")]
)
def test_a_regressions_density_and_gradient(options, monkeypatch):
    check_density(Case(options).build(scatter=pm.HalfNormal.dist(1)), monkeypatch)


def test_a_fit_agrees_with_the_usual_one(fitted):
    _, model, fit = fitted
    with pytensor.config.change_flags(mode="JAX"):
        found = hb.summary(hb.sample(model, seed=2))
    usual = hb.summary(fit)
    error = usual["sd"] * np.sqrt(1 / usual["ess_bulk"] + 1 / found["ess_bulk"])
    assert (abs(found["mean"] - usual["mean"]) < 4 * error).all()


def test_learned_parts_have_a_density_and_draws(monkeypatch):
    rng = np.random.default_rng(0)
    theta = rng.gamma(3, 1, 1500)
    prior = hb.learn_prior(theta, bounds=(0, None), density="mixture", seed=1)
    small = hb.learned.Autoregressive(hidden=(8,), networks=1, epochs=3)
    likelihood = hb.learn_likelihood(theta, rng.normal(theta, 1), density=small, seed=1)
    with pm.Model() as model:
        likelihood("x", [prior("theta")], observed=[2.0, 3.0])
    drawn = pm.sample_prior_predictive(300, model=model, backend="jax", random_seed=1)
    assert stats.ks_2samp(drawn.prior["theta"][0], prior.draw(3000, seed=1)).pvalue > 0.001
    assert np.corrcoef(drawn.prior["theta"][0], drawn.prior_predictive["x"][0, :, 0])[0, 1] > 0.7
    check_density(model, monkeypatch)
