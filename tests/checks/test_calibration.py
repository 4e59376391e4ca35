import numpy as np
import pandas as pd
import pymc as pm
import pytest

import hierbayes as hb
from hierbayes.checks import Calibration
from hierbayes.kernels import programs

TABLE = hb.data.example()[:30]
X, Y = hb.Measured(TABLE.x), hb.Measured(TABLE.y, 0.5)
PRIORS = {"slope": hb.flat(1, 3), "intercept": pm.Normal.dist(), "scatter": hb.flat(0.3, 1)}


def normal_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 1), 1, observed=np.zeros(9))
    return model


def test_a_builder_passes_with_its_scaled_priors_held_and_is_left_as_it_was():
    model = hb.regression(X, Y)
    found = hb.calibrate(model, replicates=60, seed=1)
    assert found.passed and not found.failures
    assert [*found.ranks] == ["slope", "intercept", "scatter", "log likelihood"]
    np.testing.assert_array_equal(model["measured"].get_value(), TABLE.y)
    assert hb.results.plot_ranks(found).shape == (1, 4)


def test_a_users_model_compiles_once():
    model = normal_mean()
    hb.calibrate(model, replicates=10, seed=1)
    before = set(programs._built)
    assert hb.calibrate(model, replicates=100, seed=2).passed
    assert set(programs._built) <= before


@pytest.mark.parametrize(
    ("shift", "sd", "words"), [(0, 2, "too narrow"), (0, 0.2, "too wide"), (0.3, 1, "too high")]
)
def test_a_wrong_model_fails(shift, sd, words):
    def simulate(truth, rng):
        return {"y": rng.normal(truth["mean"] + shift, sd, 9)}

    found = hb.calibrate(normal_mean(), simulate=simulate, replicates=80, seed=1)
    assert not found.passed and f"mean is mostly {words}" in found.verdict


@pytest.mark.slow
def test_limits_need_a_simulator_that_builds_afresh():
    def censored(y, priors=PRIORS):
        return hb.regression(
            X, hb.Measured(np.maximum(y, 1.5), 0.5, upper_limit=y < 1.5), priors=priors
        )

    def simulate(truth, rng, priors=PRIORS):
        line = truth["intercept"] + truth["slope"] * X.values
        return censored(rng.normal(line, np.hypot(truth["scatter"], 0.5)), priors)

    model = censored(Y.values)
    with pytest.raises(ValueError, match=r"how to censor new data\. Give simulate="):
        hb.calibrate(model)
    with pytest.raises(ValueError, match="built afresh"):
        hb.calibrate(model, simulate=lambda *_: {"y": Y.values})
    with pytest.raises(ValueError, match="Priors must stay fixed"):
        hb.calibrate(model, simulate=lambda *given: simulate(*given, priors={}))
    assert hb.calibrate(model, simulate=simulate, replicates=40, seed=1).passed


@pytest.mark.slow
def test_an_ordering_and_a_potential_shape_the_prior():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Potential("tilt", -0.5 * x[0] ** 2)
        pm.Normal("y", x, 2, observed=[0.0, 0.0])

    def simulate(truth, rng):
        is_kept = rng.random() < np.exp(-0.5 * truth["x"][0] ** 2)
        return {"y": rng.normal(truth["x"], 2)} if is_kept else None

    with pytest.raises(ValueError, match="the Potential tilt"):
        hb.calibrate(model)
    assert hb.calibrate(model, simulate=simulate, replicates=80, seed=1).passed


def test_a_deterministic_follows_new_data():
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("slope") * pm.Data("x", np.ones(3)))
        pm.Normal("y", mean, 0.1, observed=np.zeros(3))

    def simulate(truth, rng):
        return {"x": (x := rng.normal(size=3)), "y": rng.normal(truth["slope"] * x, 0.1)}

    assert hb.calibrate(model, simulate=simulate, replicates=30, seed=1).passed


def test_failed_fits_are_counted():
    def simulate(truth, rng):
        return {"y": rng.normal(truth["mean"], 1, 9) * (np.nan if rng.random() < 0.3 else 1)}

    found = hb.calibrate(normal_mean(), simulate=simulate, replicates=30, seed=1)
    assert len(found.ranks) == 30 and 3 < len(found.failures) == found.ranks["mean"].isna().sum()
    assert not found.passed and "density is zero" in found.verdict


def test_uniform_ranks_fail_at_the_stated_rate():
    rng = np.random.default_rng(0)
    runs = (Calibration(pd.DataFrame(rng.random((200, 10))), {}, 0) for _ in range(600))
    assert 1 <= sum(not run.passed for run in runs) <= 14


def test_simulated_values_are_not_rounded_to_fit_whole_data():
    def line(x):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("slope") * pm.Data("x", x), 0.3, observed=np.zeros(9))
        return model

    def simulate(truth, rng):
        x = rng.uniform(0, 3, 9)
        return {"x": x, "y": rng.normal(truth["slope"] * x, 0.3)}

    with pytest.raises(ValueError, match=r"holds x as int.*would round"):
        hb.calibrate(line(np.arange(9)), simulate=simulate, replicates=40, seed=1)
    assert hb.calibrate(line(np.arange(9.0)), simulate=simulate, replicates=40, seed=1).passed


def test_new_counts_arrive_by_either_name():
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 0.1), observed=pm.Data("data", [3, 5, 4]))
    by_data, by_observed = (
        hb.calibrate(
            model,
            simulate=lambda truth, rng, name=name: {name: rng.poisson(truth["rate"], 3)},
            replicates=40,
            seed=1,
        )
        for name in ("data", "counts")
    )
    assert by_data.passed and by_data.ranks.equals(by_observed.ranks)
