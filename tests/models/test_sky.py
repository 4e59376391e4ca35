from concurrent.futures import ThreadPoolExecutor

import arviz as az
import healpy as hp
import numpy as np
import pymc as pm
import pytest
from astropy import units
from dense_sky import Dense, simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hierbayes as hb
from hierbayes.models import Bandpowers

DATA, TRUTH = simulate()
SMALL, SMALL_TRUTH = simulate(nside=4, lmax=6, level=2)
ELL = np.arange(2, 17)
POWER_LAW = {"amplitude": pm.Uniform.dist(200, 3000), "tilt": pm.Uniform.dist(-2, 2)}


def power_law(ell, amplitude, tilt):
    return amplitude * (ell / 8) ** tilt / (ell * (ell + 1))


def natural_logp(model, **values):
    return pm.model.transform.remove_value_transforms(model).compile_logp(mode="FAST_COMPILE")(
        values
    )


def assert_uniform(ranks):
    """Test the first two moments of (chain, draw, variable) ranks, each within its own error."""
    for moment in (ranks - 0.5, (ranks - 0.5) ** 2 - 1 / 12):
        for series in (*np.moveaxis(moment, 2, 0), moment.mean(axis=2)):
            assert abs(series.mean()) < 4 * az.mcse(series)


def assert_exact(fit, dense, *arguments):
    cl = fit.posterior["cl"].values
    cl = cl[:, :: cl.shape[1] // 100]
    assert_uniform(np.array([[dense.conditional_ranks(c, *arguments) for c in row] for row in cl]))


@pytest.fixture(scope="module")
def free():
    model = hb.sky(**DATA)
    return model, hb.sample(model, seed=1)


def test_the_graph_integrates_to_the_dense_likelihood():
    dust = np.random.default_rng(1).exponential(size=768)
    model, dense = hb.sky(**DATA, templates={"dust": dust}), Dense(**DATA, extra=[dust])
    mean, cov = dense.sky(TRUTH)
    # The joint density is Gaussian in the coefficients, so Laplace's formula is exact.
    ours = natural_logp(model, cl=TRUTH, alm=mean) + np.linalg.slogdet(2 * np.pi * cov)[1] / 2
    ours -= pm.logp(model["cl"], TRUTH).eval(mode="FAST_COMPILE").sum()
    assert ours == pytest.approx(dense.in_pixels(TRUTH, model["template_sd"].get_value()), abs=1e-5)


def test_gibbs_is_the_default_and_matches_the_dense_likelihood(free):
    assert free[1].attrs["method"] == "gibbs" and not free[1].attrs["abandoned"]
    assert_exact(free[1], Dense(**DATA))


@pytest.mark.slow
def test_nuts_matches_the_dense_likelihood():
    fit = hb.sample(hb.sky(**DATA), method="nuts", seed=1)
    assert fit.attrs["method"] == "nuts" and "alm" not in fit.posterior
    assert_exact(fit, Dense(**DATA))


@pytest.mark.slow
def test_a_weak_signal_matches_the_dense_likelihood_and_is_covered():
    data, truth = simulate(level=0.3, seed=1)
    fit = hb.sample(hb.sky(**data), seed=1)
    assert_exact(fit, Dense(**data))
    assert (truth < fit.posterior["cl"].quantile(0.995, ("chain", "draw"))).all()


def test_the_dense_check_can_fail(free):
    fit = free[1].copy(deep=True)
    fit.posterior["cl"] *= 1.1
    with pytest.raises(AssertionError):
        assert_exact(fit, Dense(**DATA))


@pytest.mark.parametrize("method", ["gibbs", "nuts"])
@pytest.mark.slow
def test_a_whole_sky_matches_the_closed_form(method):
    data, _ = simulate(nside=8, lmax=10, level=0.7, is_masked=False)
    cl = hb.sample(hb.sky(**data), method=method, seed=1).posterior["cl"].values
    power = hp.anafast(hp.remove_dipole(data["pixels"]), lmax=10)[2:]
    floor, half = data["noise"][0] ** 2 * 4 * np.pi / 768, np.arange(2, 11) + 0.5
    total = stats.invgamma(half - 1, scale=half * power)
    assert_uniform(total.sf(cl * data["beam"][2:] ** 2 + floor) / total.sf(floor))


@pytest.mark.slow
def test_bandpowers_match_the_dense_likelihood():
    fit = hb.sample(hb.sky(**DATA, spectrum=Bandpowers([2, 4, 9])), seed=1)
    assert fit.posterior["band"].values.tolist() == [2.5, 6.0, 12.5]
    np.testing.assert_allclose(fit.posterior["dl"].sel(ell=8), fit.posterior["bandpower"][..., 1])
    assert_exact(fit, Dense(**DATA), np.split(ELL, [2, 7]))


@pytest.mark.parametrize("is_emulated", [False, True])
@pytest.mark.slow
def test_parameters_match_quadrature(is_emulated):
    plain = hb.learned.Emulator(lambda ell, amplitude, tilt: power_law(ell, amplitude, float(tilt)))
    model = hb.sky(**DATA, spectrum=plain if is_emulated else power_law, priors=POWER_LAW)
    posterior, dense = hb.sample(model, seed=1).posterior, Dense(**DATA)
    grid = np.meshgrid(np.linspace(300, 2000, 26), np.linspace(-1.6, 1.6, 22))
    logp = np.vectorize(lambda *point: dense.logp(power_law(ELL, *point)))(*grid)
    assert [*posterior.data_vars][:2] == [*POWER_LAW]
    for name, values in zip(POWER_LAW, grid, strict=True):
        mean = np.average(values, weights=(weights := np.exp(logp - logp.max())))
        sd, draws = np.average((values - mean) ** 2, weights=weights) ** 0.5, posterior[name].values
        assert abs(draws.mean() - mean) < 4 * az.mcse(draws)
        assert abs(draws.std() - sd) < 4 * az.mcse(draws, method="sd")


@pytest.mark.slow
def test_it_stays_right_when_a_user_adds_to_the_model():
    with pm.Model() as model:
        hb.sky(**SMALL, name="cmb")
        pm.Potential("pull", -1.5 * pm.math.log(model["cmb::cl"][1]))
        pm.Normal("apart", 3, 2)
    fit = hb.sample(model.copy(), seed=1)
    assert abs(fit.posterior["apart"].mean() - 3) < 4 * az.mcse(fit.posterior["apart"].values)
    fit.posterior["cl"] = fit.posterior["cmb::cl"]
    assert_exact(fit, Dense(**SMALL), None, lambda factor, ell: -1.5 * np.log(factor) * (ell == 3))


@pytest.mark.slow
def test_a_sky_that_a_user_constrains_is_kept_and_not_redrawn():
    with hb.sky(**SMALL, priors={"cl": SMALL_TRUTH}) as model:
        pm.Normal("probe", model["alm"][3], 3.0, observed=40.0)
    mean, cov = Dense(**SMALL).sky(SMALL_TRUTH)
    mean += cov[3] * (40 - mean[3]) / (cov[3, 3] + 9)
    fit = hb.sample(model, seed=1)
    alm = hb.latents(model, fit, draws=10**6)["true_alm"].values
    np.testing.assert_array_equal(alm, fit.posterior["alm"])
    assert all(abs(alm[..., i].mean() - m) < 4.5 * az.mcse(alm[..., i]) for i, m in enumerate(mean))


def test_sky_draws_are_stored_only_on_request(free):
    assert set(free[1].posterior.data_vars) == {"cl", "dl"}
    with pytest.warns(hb.ConvergenceWarning):
        kept = hb.sample(hb.sky(**SMALL, keep_sky=True), draws=20, seed=1)
    assert kept.posterior["alm"].shape == (4, 20, 45)
    with pytest.raises(ValueError, match="leave out keep_sky"):
        hb.sample(hb.sky(**SMALL, keep_sky=True), draws=10**7, chains=8)


def test_latents_match_the_dense_sky(free):
    model, fit = free
    found, dense = hb.latents(model, fit, seed=1), Dense(**DATA)
    assert found["true_map"].shape == (4, 25, 768)
    spectra = fit.posterior["cl"].sel(draw=found["draw"]).values.reshape(100, -1)
    means, covs = map(np.array, zip(*map(dense.sky, spectra), strict=True))
    variance = np.einsum(
        "ij,ij->i", dense.smoothed @ (covs.mean(0) + np.cov(means.T)), dense.smoothed
    )
    assert np.abs((found["mean_map"] - dense.smoothed @ means.mean(0)) / variance**0.5).max() < 0.02
    assert (found["sd_map"] ** 2 / variance).mean() == pytest.approx(1, abs=0.05)
    misses = found["true_alm"].values.reshape(100, -1) - means
    chi2 = np.vecdot(misses, np.linalg.solve(covs, misses[..., None])[..., 0])
    assert chi2.mean() == pytest.approx(285, abs=4 * np.sqrt(2 * 285 / 100))
    amplitudes = found["template_amplitude"].stack(all=("chain", "draw"))
    assert (abs(amplitudes.mean("all") - [50, 0, -30, 0]) < 4 * amplitudes.std("all")).all()


def test_the_report_shows_the_spectrum_and_maps_of_a_saved_fit(free, tmp_path):
    hb.save(free[1], tmp_path / "fit.nc")
    model, fit = hb.sky(**DATA), hb.load(tmp_path / "fit.nc")
    page = hb.report(model, fit, tmp_path / "fit.html").read_text()
    assert "Converged." in page and "monopole, dipole_x" in page and "most probable" in page
    spectrum, maps = hb.results.plot_fit(model, fit)
    np.testing.assert_allclose(spectrum.lines[0].get_ydata(), hb.results.modes(fit, "dl")["mode"])
    assert len(maps.child_axes) == 4
    with pytest.raises(ValueError, match="not of this model"):
        hb.latents(hb.sky(**DATA | {"noise": 1.01 * DATA["noise"]}), fit)


@pytest.mark.slow
def test_pymc_and_arviz_work_on_the_model():
    model = hb.sky(**SMALL, priors={"dl": pm.LogNormal.dist(6, 1)})
    fit = pm.sample(100, tune=100, chains=1, model=model, random_seed=1, progressbar=False)
    assert 100 < fit.posterior["dl"].median() < 2000
    pm.compute_log_likelihood(fit, model=model, progressbar=False)
    assert fit.log_likelihood["pixels"].sizes["pixel"] == SMALL["mask"].sum()
    new = pm.sample_prior_predictive(400, model=model, random_seed=1).prior
    assert (new["alm"][..., :5] ** 2 / new["cl"][..., 0]).mean() == pytest.approx(1, abs=0.13)


@pytest.mark.filterwarnings("ignore::hierbayes.ConvergenceWarning")
def test_the_seed_fixes_the_draws_on_an_executor():
    model = hb.sky(**SMALL)
    with ThreadPoolExecutor(2) as pool:
        there = hb.sample(model, draws=10, tune=10, seed=3, executor=pool)
    assert there.posterior.equals(hb.sample(model, draws=10, tune=10, seed=3).posterior)


@settings(max_examples=4)
@given(st.floats(-8, 8), st.floats(-1e4, 1e4))
def test_units_and_origin_change_nothing_else(power, offset):
    unit = 10.0**power
    moved = SMALL | {"pixels": unit * (SMALL["pixels"] + offset), "noise": unit * SMALL["noise"]}
    alm, rises = np.random.default_rng(0).normal(0, 3, 45), []
    for model, scale in ((hb.sky(**SMALL), 1), (hb.sky(**moved), unit)):
        points = ({"cl": k * scale**2 * SMALL_TRUTH, "alm": k * scale * alm} for k in (1, 2))
        rises.append(np.diff([natural_logp(model, **point) for point in points]))
    assert rises[0] == pytest.approx(rises[1], abs=1e-3)


@pytest.mark.parametrize("blank", [np.nan, hp.UNSEEN, np.float32(hp.UNSEEN), 1e6 * hp.UNSEEN])
@pytest.mark.parametrize("key", ["pixels", "noise"])
def test_unseen_pixels_count_as_masked(blank, key):
    model = hb.sky(**SMALL | {key: np.where(SMALL["mask"], SMALL[key], blank), "mask": None})
    np.testing.assert_array_equal(model["pixel_index"].get_value(), np.flatnonzero(SMALL["mask"]))


def test_noise_with_a_unit_is_converted():
    model = hb.sky(**SMALL | {"pixels": SMALL["pixels"] * units.uK, "noise": 0.008 * units.mK})
    np.testing.assert_allclose(model["noise"].get_value(), 8)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"pixels": np.ones(700)}, "12 · nside²"),
        ({"pixels": np.ones((3, 768))}, "give I"),
        ({"noise": np.ones(192)}, "noise: has 192 pixels, but the map has 768"),
        ({"mask": np.ones(192)}, "mask: has 192 pixels"),
        ({"mask": np.full(768, 0.5)}, "mask: must be 0 or 1"),
        ({"mask": np.zeros(768)}, "Only 0 pixels"),
        ({"noise": 0}, "noise: must be a positive sd"),
        ({"beam": np.ones(16)}, "beam: is too short"),
        ({"beam": 300}, "gaussian_beam"),
        ({"beam": np.arange(17) < 12.0}, "one value of b_ℓ"),
        ({"beam": 1.0 * (np.arange(17) < 12)}, "is 0 at ℓ = 12"),
        ({"lmax": 24, "beam": None}, "from 2 to 23"),
        ({"marginalise": ["quadrupole"]}, "marginalise"),
        ({"templates": {"flat": np.ones(768)}}, "'flat' is zero or a combination"),
        ({"spectrum": Bandpowers([2, 20])}, "beyond lmax"),
        ({"spectrum": TRUTH}, "priors="),
        ({"spectrum": power_law}, "give one for each"),
        ({"spectrum": lambda ell: 9 - ell}, "must be positive.*ℓ = 9"),
        ({"spectrum": lambda ell: np.ones(17)}, r"must have shape \(15,\)"),
    ],
)
def test_a_wrong_setup_is_refused(change, reason):
    with pytest.raises(ValueError, match=reason):
        hb.sky(**DATA | change)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"noise": DATA["noise"] * 1e-6}, r"are [\d.]+e\+0[56] times the stated noise"),
        ({"noise": DATA["noise"] * 1e3}, r"are 0.\d+ times the stated noise"),
        ({"noise": DATA["noise"] ** 2}, "times the stated noise"),
        ({"lmax": 9}, "above lmax"),
        ({"pixels": hp.reorder(DATA["pixels"], r2n=True)}, "RING order"),
    ],
)
def test_residuals_that_the_model_cannot_explain_fail(change, reason):
    with pytest.raises(hb.ConvergenceError, match=reason) as caught:
        hb.sample(hb.sky(**DATA | change), draws=1000, seed=1)
    assert not caught.value.fit.attrs["converged"]


@pytest.mark.slow
def test_a_power_that_rests_on_the_default_bound_fails():
    patch = hp.pix2vec(4, np.arange(192))[2] > 0.7
    with pytest.raises(hb.ConvergenceError, match="says too little of cl at ℓ = 2"):
        hb.sample(hb.sky(**SMALL | {"mask": patch}), draws=300, seed=1)


def test_a_spectrum_may_index_a_table():
    model = hb.sky(**SMALL, spectrum=lambda ell: np.r_[0, 0, SMALL_TRUTH][ell])
    np.testing.assert_array_equal(model["cl"].eval(mode="FAST_COMPILE"), SMALL_TRUTH)


def test_methods_that_cannot_move_a_sky_are_refused():
    with pytest.raises(ValueError, match='takes "auto"'):
        hb.sample(hb.sky(**SMALL), method="metropolis")
    spectrum = {"spectrum": lambda ell, size: float(size) / ell**2}
    with pytest.raises(ValueError, match="Emulator"):
        hb.sample(hb.sky(**SMALL, **spectrum, priors={"size": pm.Uniform.dist(1, 9000)}))
