import json

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import hierbayes as hb
from hierbayes.learned import Emulator

T = np.linspace(0.1, 3, 30)
PRIORS = {"height": pm.Uniform.dist(0.1, 30), "rate": pm.Uniform.dist(0.05, 5)}


def pulse(height, rate):
    return float(height) * np.exp(-float(rate) * T) * np.cos(float(rate) * T)


def observed(err, rate=0.7):
    return pulse(2, rate) + err * np.random.default_rng(0).standard_normal(30)


def fitted(emulator, err=0.02, rate=0.7, **options):
    model = hb.gaussian(observed(err, rate), mean=emulator, err=err, priors=PRIORS)
    return model, hb.sample(model, seed=1, **options)


def assert_exact(fit, err=0.02, rate=0.7):
    """The emulator promises a tenth of an sd."""
    draws = [fit.posterior[name].values for name in PRIORS]
    axes = (
        np.linspace(max(d.mean() - 9 * d.std(), 0.1), d.mean() + 9 * d.std(), 70) for d in draws
    )
    grid, data = np.meshgrid(*axes), observed(err, rate)
    chi2 = np.vectorize(lambda *point: np.sum((data - pulse(*point)) ** 2))(*grid) / err**2
    for found, values in zip(draws, grid, strict=True):
        mean = np.average(values, weights=(weights := np.exp((chi2.min() - chi2) / 2)))
        sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert abs(found.mean() - mean) < 0.1 * sd + 3 * az.mcse(found)
        assert abs(found.std() - sd) < 0.1 * sd + 3 * az.mcse(found, method="sd")


@pytest.fixture(scope="module")
def trained():
    emulator = Emulator(pulse)
    return emulator, *fitted(emulator)


def test_it_finds_a_distant_posterior_in_few_calls(trained):
    assert_exact(trained[2])
    assert trained[0].calls < 150


def test_it_raises_its_degree_for_a_broad_posterior():
    emulator = Emulator(pulse)
    assert_exact(fitted(emulator, err=0.4)[1], err=0.4)
    assert emulator.degree > 2


def test_a_saved_one_needs_only_its_check_and_refits_for_other_data(trained, tmp_path):
    trained[0].save(path := tmp_path / "pulse.npz")
    emulator = Emulator.load(path, pulse)
    np.testing.assert_array_equal(emulator.approximate(2, 0.7), trained[0].approximate(2, 0.7))
    assert_exact(fitted(emulator, method="nuts")[1])
    assert emulator.calls <= 23
    assert_exact(fitted(emulator, rate=1.4)[1], rate=1.4)
    with pytest.raises(FileExistsError):
        emulator.save(path)


def test_a_stale_file_is_noticed(trained, tmp_path):
    trained[0].save(path := tmp_path / "pulse.npz")
    _, fit = fitted(Emulator.load(path, lambda height, rate: pulse(height / 1.01, rate)))
    fit.posterior["height"] /= 1.01
    assert_exact(fit)


def test_files_that_could_run_code_or_are_newer_are_refused(tmp_path):
    np.savez(path := tmp_path / "bad.npz", about=np.array([print], object))
    with pytest.raises(ValueError, match="not a saved Emulator"):
        Emulator.load(path, pulse)
    np.savez(path, about=json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="newer hierbayes"):
        Emulator.load(path, pulse)


def test_outside_sample_the_graph_is_the_exact_function(trained):
    far = trained[0](pt.as_tensor(9.0), rate=pt.as_tensor(3.0))
    np.testing.assert_array_equal(far.eval(mode="FAST_COMPILE"), pulse(9, 3))


def test_it_refuses_arguments_that_the_function_would():
    with pytest.raises(TypeError, match="too many"):
        Emulator(pulse)(2, 0.7, 3)
    with pytest.raises(TypeError, match="multiple values"):
        Emulator(pulse)(2, 0.7, height=3)
    with pytest.raises(TypeError, match="too many"):
        Emulator(lambda height, **others: pulse(height, others.get("rate", 1)))(2, 0.7)


def test_the_same_numbers_in_another_shape_are_another_call():
    emulator, numbers = Emulator(lambda table: table.sum(axis=0)), np.arange(6.0)
    for table in (numbers.reshape(2, 3), numbers.reshape(3, 2)):
        np.testing.assert_array_equal(emulator(table), table.sum(axis=0))


def test_its_approximation_has_the_functions_gradient(trained):
    rate = pt.dscalar()
    slope = pt.grad(trained[0].approximate(2.0, rate).sum(), rate).eval(
        {rate: 0.7}, mode="FAST_COMPILE"
    )
    assert slope == pytest.approx((pulse(2, 0.7001) - pulse(2, 0.6999)).sum() / 2e-4, rel=0.01)


def test_latents_of_a_rebuilt_model_are_right_and_cheap(trained):
    emulator = Emulator(pulse)
    model = hb.gaussian(observed(0.02), mean=emulator, err=0.02, priors=PRIORS)
    found, last = hb.latents(model, trained[2])["true_data"], trained[2].posterior.isel(draw=-1)
    exact = [pulse(*point) for point in zip(last["height"], last["rate"], strict=True)]
    np.testing.assert_allclose(found[:, -1], exact, atol=0.002)
    assert emulator.calls < 100


def test_it_works_twice_in_a_plain_pymc_model():
    emulator = Emulator(pulse)
    with pm.Model():
        height, rate = pm.Uniform("height", 0.1, 30, initval=3), pm.Uniform("rate", 0.05, 5)
        both = emulator(height / 4, rate) + emulator(3 * height / 4, rate)
        pm.Normal("y", pm.Deterministic("both", both), 0.02, observed=observed(0.02))
        assert_exact(hb.sample(seed=1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_it_recovers_from_a_first_step_onto_a_bound(seed):
    def bump(height, width):
        return float(height) * np.exp(-((T - 1) ** 2) / (2 * float(width) ** 2))

    priors = {"height": pm.Uniform.dist(0, 10), "width": pm.Uniform.dist(0.05, 2)}
    model = hb.gaussian(bump(3, 0.3), mean=Emulator(bump), err=0.1, priors=priors)
    assert hb.sample(model, seed=seed).posterior["width"].mean() == pytest.approx(0.3, abs=0.002)


def test_an_output_that_only_a_deterministic_uses_is_checked_too():
    slow = Emulator(lambda pair: [pair[0], np.tanh(float(pair[0]))])
    with pm.Model():
        found = slow([pm.Normal("a"), 1.0])
        pm.Deterministic("derived", found[1])
        pm.Normal("y", found[0], 0.5, observed=0.5)
        posterior = hb.sample(seed=1).posterior
    assert np.std(posterior["derived"] - np.tanh(posterior["a"])) < 0.1 * posterior["derived"].std()


def test_one_that_plain_python_would_hide_is_refused():
    slow = Emulator(pulse)
    with pytest.raises(ValueError, match="would never be used"):
        hb.gaussian(T, mean=lambda **p: np.interp(T, T, slow(**p)), err=1, priors=PRIORS)


def test_a_fit_in_a_batch_does_not_depend_on_the_one_before():
    emulator = Emulator(pulse)

    def build(rate):
        return hb.gaussian(observed(0.02, rate), mean=emulator, err=0.02, priors=PRIORS)

    fits = [hb.sampling.sample_many(build, [first, 0.7], seed=1)[1] for first in (0.7, 1.4)]
    assert fits[0].posterior.equals(fits[1].posterior)


@pytest.mark.slow
def test_a_function_that_it_cannot_follow_is_an_error():
    rng = np.random.default_rng(0)
    noisy = Emulator(lambda level: np.full(3, float(level)) + rng.normal(0, 0.1, 3))
    model = hb.gaussian([1, 1.1, 0.9], mean=noisy, err=0.1, priors={"level": pm.Normal.dist()})
    with pytest.raises(hb.ConvergenceError, match="emulator cannot stand in"):
        hb.sample(model, draws=500, seed=1)


def test_a_function_that_fails_inside_the_posterior_is_an_error():
    def fragile(height, rate):
        if float(rate) < 0.7:
            raise OSError("no solution")
        return pulse(height, rate)

    with pytest.raises(ValueError, match="emulated function fail"):
        fitted(Emulator(fragile))
