import arviz as az
import astropy.units as u
import numpy as np
import pymc as pm
import pytest
from reference import assert_moments, moments
from scipy import special, stats

import hierbayes as hb
from hierbayes.models import Bins, Detection, Injections, LogDensity, PowerLaw, Samples, Schechter

BELL = LogDensity(lambda m, mean: pm.logp(pm.Normal.dist(mean, 1), m))
COMMON = {"shape": BELL, "bounds": {"m": (-8, 8)}, "priors": {"mean": pm.Normal.dist(0, 3)}}
MEANS = np.linspace(-3, 3, 1201)[:, None]


def chance(value):
    return special.ndtr(2 * value)


def survey(rows=400, on_true=False, errors=(0.3, 0.8)):
    """A unit Gaussian about zero, of which about half is detected."""
    rng = np.random.default_rng(0)
    true, err = rng.normal(size=rows), rng.choice(errors, rows)
    measured = rng.normal(true, err)
    kept = rng.random(rows) < chance(true if on_true else measured)
    return measured[kept], err[kept]


def posterior_of_mean(x, err, log_detected, log_extra=0):
    rows = stats.norm(MEANS, np.hypot(1, err)).logpdf(x) + log_extra - log_detected
    return moments(MEANS[:, 0], rows.sum(axis=1) + stats.norm(0, 3).logpdf(MEANS[:, 0]))


def test_a_completeness_of_measured_values_enters_only_the_normaliser():
    x, err = survey()
    model = hb.population(
        {"m": hb.Measured(x, err)}, selection=hb.Completeness(chance, on="m"), **COMMON
    )
    fit = hb.sample(model, seed=1)
    expected = posterior_of_mean(x, err, special.log_ndtr(MEANS / np.sqrt(1.25 + err**2)))
    assert_moments(fit.posterior["mean"], *expected)
    assert abs(fit.posterior["rate"].mean() - 400) < 3 * fit.posterior["rate"].std()
    assert_moments(fit.posterior["expected"], len(x), len(x) ** 0.5)


def test_a_completeness_of_true_values_enters_each_objects_integral_too():
    x, err = survey(on_true=True)
    selection = hb.Completeness(chance, on="true_m")
    model = hb.population({"m": hb.Measured(x, err)}, selection=selection, **COMMON)
    fit, share = hb.sample(model, seed=1), 1 / (1 + err**2)
    own = special.log_ndtr((MEANS + share * (x - MEANS)) / np.sqrt(0.25 + share * err**2))
    expected = posterior_of_mean(x, err, special.log_ndtr(MEANS / 1.25**0.5), own)
    assert_moments(fit.posterior["mean"], *expected)
    grid = np.linspace(-6, 6, 1201)
    first = stats.norm(expected[0], 1).logpdf(grid) + stats.norm(x[0], err[0]).logpdf(grid)
    true = hb.latents(model, fit, seed=1)["true_m"][..., 0]
    assert abs(true.mean() - moments(grid, first + special.log_ndtr(2 * grid))[0]) < 0.04


@pytest.mark.slow
def test_a_threshold_on_measured_values_and_its_predictives():
    x, err = survey()
    x, err = x[x > 0.2], err[x > 0.2]
    selection = hb.Threshold(lower=0.2, on="m")
    model = hb.population({"m": hb.Measured(x, err)}, selection=selection, **COMMON)
    fit = hb.sample(model, seed=1)
    expected = posterior_of_mean(x, err, special.log_ndtr((MEANS - 0.2) / np.hypot(1, err)))
    assert_moments(fit.posterior["mean"], *expected)
    few = fit.isel(draw=slice(100), missing_dims="ignore")
    mocks = pm.sample_posterior_predictive(few, model, random_seed=1, progressbar=False)
    mocks = mocks.posterior_predictive["catalogue"]
    assert mocks.min() > 0.2 and abs(mocks.mean() - x.mean()) < 0.02
    pm.compute_log_likelihood(few, model=model, progressbar=False)
    assert az.loo(few, var_name="catalogue").n_data_points == len(x)


def samples_and_injections(per_object, injected):
    x, err = survey(150, errors=[0.5])
    rng, interim = np.random.default_rng(1), stats.norm(1, 2)
    share = 4 / (4 + err**2)
    draws = rng.normal(1 + share * (x - 1), np.sqrt(share) * err, (per_object, len(x))).T
    mock = rng.normal(0.5, 1.5, injected)
    mock = mock[rng.random(injected) < chance(rng.normal(mock, 0.5))]
    injections = Injections({"m": mock}, density=stats.norm(0.5, 1.5).pdf(mock), total=injected)
    ragged = [row[: len(row) - i % 2] for i, row in enumerate(draws)]
    return x, err, Samples({"m": ragged}, interim=interim.pdf), injections


def test_samples_have_their_interim_prior_divided_out_and_injections_give_the_selection():
    x, err, samples, injections = samples_and_injections(300, 20_000)
    mean, sd = posterior_of_mean(x, err, special.log_ndtr(MEANS / 1.5**0.5))
    for selection in (injections, Detection(lambda m: special.ndtr(m / 0.5**0.5), on="m")):
        found = hb.sample(hb.population(samples, selection=selection, **COMMON), seed=1).posterior
        assert found["mean"].mean() == pytest.approx(mean, abs=0.25 * sd)
        assert found["mean"].std() == pytest.approx(sd, rel=0.1)
        assert abs(found["rate"].mean() - 150) < 3 * found["rate"].std()


@pytest.mark.parametrize("draws", [None, 500])
def test_too_few_injections_are_an_error_even_at_a_fixed_length(draws):
    *_, samples, injections = samples_and_injections(50, 200)
    with pytest.raises(hb.ConvergenceError, match="injections are effective"):
        hb.sample(hb.population(samples, selection=injections, **COMMON), draws=draws, seed=1)


def test_too_few_samples_are_an_error():
    rng = np.random.default_rng(0)
    draws = rng.normal(rng.normal(0, 2, (300, 1)), 2, (300, 3))
    shape = LogDensity(lambda m, mean, sd: pm.logp(pm.Normal.dist(mean, sd), m))
    priors = {"mean": pm.Normal.dist(0, 3), "sd": pm.Uniform.dist(0.05, 0.4)}
    model = hb.population(
        Samples({"m": draws}, interim="flat"), shape=shape, bounds={"m": (-30, 30)}, priors=priors
    )
    with pytest.raises(hb.ConvergenceError, match="more samples"):
        hb.sample(model, seed=1)


@pytest.mark.slow
def test_errors_that_follow_the_values_cannot_set_the_selection():
    rng = np.random.default_rng(0)
    measured = rng.normal(1, 0.1, 3000) / rng.uniform(0.01, 1, 3000)
    measured, cut = measured[measured > 8], hb.Threshold(lower=8, on="m")
    options = {"shape": PowerLaw("m", scale="linear"), "bounds": {"m": (1, 100)}, "selection": cut}
    with pytest.raises(hb.ConvergenceError, match="errors or thresholds follow m"):
        hb.sample(hb.population({"m": hb.Measured(measured, 0.1 * measured)}, **options), seed=1)


SCALES = {
    "linear": lambda v: v,
    "ln": np.log,
    "log10": np.log10,
    "magnitude": lambda v: -2.5 * np.log10(v),
}


@pytest.mark.parametrize("scale", SCALES)
def test_schechter_and_power_law_mean_the_same_on_every_scale(scale):
    rng, convert = np.random.default_rng(0), SCALES[scale]
    light = rng.gamma(0.4, 3.0, 1500)
    light = light[(light > 0.1) & (light < 50)]
    catalogue, bounds = (
        {"v": hb.Measured(convert(light))},
        {"v": sorted(convert(np.array([0.1, 50])))},
    )
    priors = {"knee": convert(3.0), "alpha": -0.6}
    model = hb.population(
        catalogue, shape=Schechter("v", scale=scale), bounds=bounds, exposure=10, priors=priors
    )
    per_rate = 10 * special.gamma(0.4) * np.diff(stats.gamma(0.4, scale=3).cdf([0.1, 50]))[0]
    assert_moments(hb.sample(model, seed=1).posterior["rate"], len(light) / per_rate)

    model = hb.population(catalogue, shape=PowerLaw("v", scale=scale), bounds=bounds)
    fit, power = hb.sample(model, seed=1), np.linspace(-0.8, -0.01, 2000)
    logp = power * np.log(light).sum() - len(light) * np.log((50**power - 0.1**power) / power)
    assert_moments(fit.posterior["v_index"], *moments(power - 1, logp))
    np.testing.assert_allclose(fit.posterior["rate"], fit.posterior["expected"], rtol=1e-6)
    grid = np.linspace(*bounds["v"], 20_001)
    density = hb.predict(model, fit, grid, draws=2)["rate_density"]
    np.testing.assert_allclose(
        np.trapezoid(density, grid), fit.posterior["rate"][:, ::500], rtol=1e-3
    )


def test_bins_undo_errors_and_incompleteness():
    rng, edges = np.random.default_rng(0), np.linspace(0, 3, 7)
    rates = 1500 * np.exp(-np.arange(6) / 1.5)
    true = np.repeat(edges[:-1], counts := rng.poisson(rates)) + rng.uniform(0, 0.5, counts.sum())
    true = true[rng.random(len(true)) < np.interp(true, [0, 2], [0.2, 1])]
    selection = hb.Completeness(([0, 2], [0.2, 1]), on="true_v")
    catalogue = {"v": hb.Measured(rng.normal(true, 0.25), 0.25)}
    fit = hb.sample(hb.population(catalogue, shape=Bins({"v": edges}), selection=selection), seed=1)
    found = fit.posterior["bin_rates"]
    assert (abs(found.mean(("chain", "draw")) - rates) < 3.5 * found.std(("chain", "draw"))).all()


M = {"m": hb.Measured([1.0, 2.0, 3.0])}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {}}, "bounds: give"),
        ({"bounds": {"m": (0, 2.5)}}, "row 2 has values outside the bounds"),
        ({"shape": lambda m: m}, "LogDensity"),
        ({"shape": PowerLaw("other", scale="ln")}, "shape: is of"),
        ({"shape": PowerLaw("m", scale="linear"), "priors": {}}, "must be positive"),
        ({"priors": {}}, "give one for each"),
        ({"selection": Injections({"m": np.linspace(-1, 0, 99)}, density=1, total=99)}, "beyond"),
        ({"selection": hb.Completeness(([0, 1] * u.g, [0, 1]), on="m")}, "plain numbers"),
        ({"exposure": 0}, "exposure"),
        ({"selection": hb.Threshold(lower=1.5, on="m")}, "row 0 has a value that"),
        ({"selection": hb.Threshold(lower=0)}, "on= must be"),
        ({"selection": Detection(lambda m: m > 1.5, on="m")}, "row 0 has no chance"),
        ({"selection": hb.Completeness(lambda m: 50 + 0 * m, on="m")}, "percentage"),
        ({"selection": Injections({"m": [1, 2]}, density=1, total=1)}, "total is 1"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_model_whole(options, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        hb.population(M, **COMMON | options)
    assert not model.named_vars


def test_bounds_that_cut_into_the_catalogue_are_refused():
    rng = np.random.default_rng(0)
    mass = rng.normal(rng.exponential(0.5, 3000), 0.1)

    def build(low):
        return hb.population(
            {"m": hb.Measured(mass[mass > 1], 0.1)},
            shape=hb.models.PowerLaw("m", scale="ln"),
            bounds={"m": (low, 8)},
            selection=hb.Threshold(lower=1, on="m"),
        )

    with pytest.raises(ValueError, match="within 2 errors of the Threshold"):
        build(1.0)
    with pytest.raises(hb.ConvergenceError, match="beyond its bounds"):
        hb.sample(build(1.3), seed=1)
    found = hb.summary(hb.sample(build(0.5), seed=1)).loc["m_index"]
    assert abs(found["mean"] + 3) < 3 * found["sd"]
