import arviz as az
import numpy as np
import pymc as pm
import pytest
from astropy import units
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import hierbayes as hb

T = np.linspace(0, 2, 8)
COV = 0.01 * (np.eye(8) + np.exp(-abs(T - T[:, None]))) * np.outer(1 + T, 1 + T)
DATA = np.random.default_rng(0).multivariate_normal(3 * np.exp(-T), COV)
PRIORS = {"rate": pm.Uniform.dist(0, 4)}
RATES = np.linspace(0.01, 4, 400)
RANK_FIVE = np.cov(np.random.default_rng(0).normal(size=(8, 6)))


def decay(rate):
    return 3 * pm.math.exp(-rate * T)


def curve(rate):
    return 3 * np.exp(-float(rate) * T)


def fitting(**changes):
    return hb.gaussian(**{"data": DATA, "mean": decay, "cov": COV, "priors": PRIORS} | changes)


def log_likelihood(model, **values):
    model = pm.model.transform.remove_value_transforms(model)
    return model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")(values)


def assert_matches(draws, values, logp):
    weights, draws = np.exp(logp - np.max(logp)), np.asarray(draws)
    mean = np.average(values, weights=weights)
    assert abs(draws.mean() - mean) < 4 * az.mcse(draws)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    assert abs(draws.std() - sd) < 4 * az.mcse(draws, method="sd")


@pytest.mark.parametrize("mean", [decay, curve])
@pytest.mark.parametrize(
    ("noise", "cov"),
    [
        ({"cov": COV}, COV),
        ({"precision": np.linalg.inv(COV)}, COV),
        ({"err": 0.1 + T}, np.diag((0.1 + T) ** 2)),
        ({"data": hb.Measured(DATA, 0.2)}, 0.04 * np.eye(8)),
        ({"cov": lambda rate: rate * COV}, 0.8 * COV),
        ({"cov": lambda rate: float(rate) * COV}, 0.8 * COV),
        ({"err": lambda rate: rate / 4}, 0.04 * np.eye(8)),
    ],
)
@pytest.mark.parametrize("has_linear", [False, True])
def test_the_density_is_scipys(mean, noise, cov, has_linear):
    linear = {"linear": {"drift": T}, "priors": PRIORS | {"drift": pm.Normal.dist(0.1, 0.3)}}
    model = fitting(**{"mean": mean, "cov": None} | noise | (linear if has_linear else {}))
    exact = stats.multivariate_normal(
        curve(0.8) + 0.1 * T * has_linear, cov + 0.09 * np.outer(T, T) * has_linear
    )
    assert log_likelihood(model, rate=0.8) == pytest.approx(exact.logpdf(DATA))


def test_an_estimated_covariance_gives_the_t_and_no_hartlap_factor():
    runs = np.random.default_rng(1).multivariate_normal(np.zeros(8), COV, 12)
    exact = stats.multivariate_t(curve(0.8), np.cov(runs.T) * 11 / 4, df=4).logpdf(DATA)
    for noise in ({"cov": None, "simulations": runs}, {"cov": np.cov(runs.T), "simulations": 12}):
        assert log_likelihood(fitting(**noise), rate=0.8) == pytest.approx(exact)


@pytest.mark.parametrize("mean", [decay, curve])
def test_the_posterior_matches_quadrature(mean):
    logp = [stats.multivariate_normal(curve(rate), COV).logpdf(DATA) for rate in RATES]
    assert_matches(hb.sample(fitting(mean=mean), seed=1).posterior["rate"], RATES, logp)


@pytest.mark.parametrize("simulations", [None, 14])
def test_linear_parameters_match_quadrature(simulations):
    model = fitting(data=DATA + 7, linear={"offset": 1}, simulations=simulations)
    fit = hb.sample(model, seed=1)
    assert "offset" not in fit.posterior
    rate, offset = np.meshgrid(RATES, np.linspace(5.5, 8.5, 301))
    misses = DATA + 7 - offset[..., None] - 3 * np.exp(-rate[..., None] * T)
    chi2 = np.vecdot(misses, misses @ np.linalg.inv(COV))
    logp = -7 * np.log1p(chi2 / 13) if simulations else -chi2 / 2
    assert_matches(fit.posterior["rate"], rate, logp)
    assert_matches(hb.latents(model, fit, seed=1)["offset"], offset, logp)


def test_a_linear_parameter_is_sampled_if_it_is_alone_or_not_gaussian():
    values, weights = np.linspace(-1, 4, 2000), np.linalg.inv(COV)
    logp = np.array([-(DATA - v) @ weights @ (DATA - v) / 2 for v in values])
    alone = hb.gaussian(DATA, cov=COV, linear={"level": 1})
    assert_matches(hb.sample(alone, seed=1).posterior["level"], values, logp)
    cut = hb.gaussian(DATA, cov=COV, linear={"level": 1}, priors={"level": pm.Uniform.dist(2, 4)})
    assert_matches(hb.sample(cut, seed=1).posterior["level"], values[1200:], logp[1200:])


def test_a_covariance_with_parameters_matches_quadrature():
    model = fitting(mean=curve(1), cov=lambda rate: COV + rate**2 * np.eye(8))
    rates = np.linspace(0, 1, 500)
    logp = [stats.multivariate_normal(curve(1), COV + r**2 * np.eye(8)).logpdf(DATA) for r in rates]
    assert_matches(hb.sample(model, seed=1).posterior["rate"], rates, logp)


def test_parts_link_through_a_users_variable():
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0, 4)
        hb.gaussian(DATA, mean=decay(rate), cov=COV, name="first")
        hb.gaussian(
            DATA[::-1], mean=lambda k: curve(k)[::-1], err=0.2, priors={"k": rate}, name="b"
        )
    logp = [
        stats.multivariate_normal(curve(r), COV).logpdf(DATA)
        - np.sum((DATA - curve(r)) ** 2) / 0.08
        for r in RATES
    ]
    assert_matches(hb.sample(model, seed=1).posterior["rate"], RATES, logp)


def test_a_function_that_hides_its_failure_on_tensors_is_called_with_numbers():
    def guarded(rate):
        try:
            return curve(rate)
        except TypeError:
            return np.zeros(8)

    expected = log_likelihood(fitting(), rate=0.8)
    assert log_likelihood(fitting(mean=guarded), rate=0.8) == pytest.approx(expected)


def test_numpy_that_misreads_a_tensor_is_noticed_away_from_zero():
    def shared_out(total, rate):
        return total * np.exp(-rate * T) / np.nansum(np.exp(-rate * T))

    model = fitting(mean=shared_out, priors=PRIORS | {"total": pm.Uniform.dist(-50, 50)})
    exact = stats.multivariate_normal(shared_out(10, 1), COV).logpdf(DATA)
    assert log_likelihood(model, total=10.0, rate=1.0) == pytest.approx(exact)


def test_the_origin_of_a_linear_column_changes_nothing():
    models = [
        fitting(data=DATA + T, linear={"offset": 1, "drift": T + day}) for day in (0, 2459000)
    ]
    assert log_likelihood(models[0], rate=1.0) == pytest.approx(log_likelihood(models[1], rate=1.0))
    drifts = [hb.latents(m, hb.sample(m, seed=1), seed=1)["drift"].values for m in models]
    assert abs(drifts[0].mean() - drifts[1].mean()) < 6 * az.mcse(drifts[0])


def test_a_means_unit_is_converted_or_refused():
    def mean(rate):
        return 1000 * curve(rate) * units.mJy

    expected = log_likelihood(fitting(), rate=0.8)
    assert log_likelihood(fitting(data=DATA * units.Jy, mean=mean), rate=0.8) == pytest.approx(
        expected
    )
    with pytest.raises(ValueError, match="mean: give plain numbers"):
        fitting(mean=mean)


def test_predictives_keep_a_vague_offset_with_the_data():
    model = pm.do(fitting(data=DATA + 7, linear={"offset": 1}), {"rate": 1.0})
    draws = pm.draw(model["data"], 200, 1, mode="FAST_COMPILE")
    np.testing.assert_allclose(draws.mean(axis=0), curve(1) + 7, atol=0.4)


@settings(max_examples=8)
@given(st.permutations(range(8)), st.lists(st.floats(-12, 12), min_size=8, max_size=8))
def test_row_order_and_units_change_only_the_jacobian(order, powers):
    unit = 10.0 ** np.array(powers)
    model = fitting(
        data=DATA[order] * unit,
        mean=lambda rate: decay(rate)[np.array(order)] * unit,
        cov=COV[np.ix_(order, order)] * np.outer(unit, unit),
    )
    found = log_likelihood(model, rate=0.8) + np.log(unit).sum()
    assert found == pytest.approx(stats.multivariate_normal(curve(0.8), COV).logpdf(DATA))


@pytest.mark.parametrize(
    ("changes", "cov"),
    [
        ({"simulations": 20}, COV * 19 / 10),
        (
            {"linear": {"drift": T}, "priors": PRIORS | {"drift": pm.Normal.dist()}},
            COV + np.outer(T, T),
        ),
        ({"cov": lambda rate: 2 * rate * COV}, 2 * COV),
    ],
)
def test_simulated_data_have_the_covariance(changes, cov):
    draws = pm.draw(pm.do(fitting(**changes), {"rate": 1.0})["data"], 4000, 1, mode="FAST_COMPILE")
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws - curve(1)).T)
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(8), atol=0.11)


def test_the_report_shows_the_fit_and_what_was_integrated_out(tmp_path):
    model = fitting(linear={"offset": 1}, x=T)
    page = hb.report(model, hb.sample(model, seed=1), tmp_path / "fit.html").read_text()
    assert "look like those simulated" in page
    assert "offset is integrated out" in page and "for 8 values" in page


def test_union3_gives_its_matter_density(public):
    table = fits.getdata(public("supernovae/union3_mu.fits"))
    z, grid = table[0, 1:], np.linspace(0, 2.3, 2000)

    def modulus(omega_m):
        rate = np.sqrt(omega_m * (1 + grid) ** 3 + 1 - omega_m)
        distance = np.interp(z, grid, cumulative_trapezoid(1 / rate, grid, initial=0))
        return 5 * np.log10((1 + z) * distance)

    noise, priors = {"precision": table[1:, 1:]}, {"omega_m": pm.Uniform.dist(0, 1)}
    model = hb.gaussian(table[1:, 0], mean=modulus, **noise, linear={"offset": 1}, priors=priors)
    omega_m = hb.sample(model, draws=4000, seed=1).posterior["omega_m"]
    assert (omega_m.mean(), omega_m.std()) == pytest.approx((0.358, 0.027), abs=0.001)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"cov": np.tril(COV)}, "not symmetric.*mirror"),
        ({"cov": COV + 0.2 * np.eye(8)[::-1]}, "indefinite"),
        ({"cov": RANK_FIVE}, "under-determined: its rank is about 5"),
        ({"cov": RANK_FIVE.astype(np.float32)}, "under-determined: its rank is about 5"),
        ({"cov": None, "precision": RANK_FIVE}, "precision: is under-determined"),
        ({"cov": -COV}, "diagonal entry 0"),
        ({"cov": COV.diagonal()}, "give their sds as err="),
        ({"cov": COV[1:, 1:]}, "8 × 8"),
        ({"cov": np.where(COV > 0.17, np.nan, COV)}, r"entry \[7, 7\] is missing"),
        ({"cov": lambda rate: np.triu(COV) * rate}, "not symmetric"),
        ({"cov": None}, "exactly one"),
        ({"err": 1}, "exactly one"),
        ({"cov": None, "err": T}, "row 0 has an error that is not positive"),
        ({"simulations": 8}, "under-determined: 8 rows need at least 9"),
        ({"simulations": 50, "cov": None, "precision": COV}, "Hartlap"),
        ({"data": np.zeros(10_001)}, "limited to 10000 rows"),
        ({"data": np.where(T > 1, np.nan, DATA)}, "rows 4, 5, 6, 7 have a missing"),
        ({"mean": lambda rate: decay(rate)[1:]}, r"mean: must have shape \(8,\)"),
        ({"mean": lambda rate: decay(rate) if rate > 1 else T}, "mixes PyTensor"),
        ({"priors": {}}, r"give one for each of mean's parameters: \['rate'\]"),
        ({"linear": {"a": T, "b": 2 * T}}, "'b' is zero or a combination"),
        ({"linear": {"rate": T}}, "also parameters"),
    ],
)
def test_bad_input_is_refused(changes, reason):
    with pytest.raises(ValueError, match=reason):
        fitting(**changes)
