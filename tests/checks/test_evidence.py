import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_evidences import PROBLEMS, integral
from scipy import stats

import hierbayes as hb
from hierbayes.checks.symmetry import folded
from hierbayes.models import Orthogonal
from hierbayes.sampling.target import Target

TABLE = hb.data.example()[:40]
X, EXACT, Y = (
    hb.Measured(TABLE[c], e * TABLE[f"{c}_err"]) for c, e in zip("xxy", (1, 0, 1), strict=True)
)
LINE = {"slope": pm.Normal.dist(0, 3), "intercept": pm.Normal.dist(0, 2), "scatter": 0.8}
POPULATION = {"x_mean": pm.Normal.dist(0, 3), "x_sd": pm.HalfNormal.dist(2)}
LINE_COV = np.diag(TABLE.y_err**2 + 0.64) + 4 + 9 * np.outer(TABLE.x, TABLE.x)


def assert_near(found, exact):
    assert abs(found.log_z - exact) < min(4 * found.error + 0.002, 0.05)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if "25" not in name])
def test_it_matches_closed_forms_and_quadrature(name):
    model, exact = PROBLEMS[name]()
    assert_near(hb.evidence(model, seed=1), exact)


@pytest.mark.parametrize("method", ["importance", "bridge"])
@pytest.mark.slow
def test_the_stated_error_is_the_real_one(method):
    model, exact = PROBLEMS["against a bound"]()
    found = [hb.evidence(model, method=method, seed=seed) for seed in range(40)]
    chi2 = sum(((one.log_z - exact) / one.error) ** 2 for one in found)
    assert 0.001 < stats.chi2(40).cdf(chi2) < 0.999


@pytest.mark.slow
def test_tempering_agrees_within_its_error():
    with pm.Model() as model:
        x = pm.Normal(
            "x", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
        )
        pm.Normal("y", x**2, 0.5, observed=[4.0, 1.0])
    found, grid = hb.evidence(model, method="tempering", seed=1), (-4, 4, 801)

    def logp(a, b):
        fit = stats.norm(a**2, 0.5).logpdf(4) + stats.norm(b**2, 0.5).logpdf(1)
        with np.errstate(divide="ignore"):
            return (
                fit
                + stats.norm(0, 2).logpdf(a)
                + stats.norm(0, 2).logpdf(b)
                + np.log(1 + np.sign(b - a))
            )

    assert found.method == "tempering"
    assert abs(found.log_z - integral(logp, grid, grid)) < 3 * found.error < 0.15


@pytest.mark.slow
def test_a_regression_and_a_data_vector_match_the_closed_form():
    exact = stats.multivariate_normal(cov=LINE_COV).logpdf(TABLE.y)
    assert_near(hb.evidence(hb.regression(EXACT, Y, priors=LINE), seed=1), exact)
    priors, err = {key: LINE[key] for key in ("slope", "intercept")}, np.hypot(TABLE.y_err, 0.8)
    for mean in (
        lambda slope: slope * TABLE.x.values,
        hb.learned.Emulator(lambda slope: slope * TABLE.x),
    ):
        model = hb.gaussian(TABLE.y, mean=mean, err=err, linear={"intercept": 1}, priors=priors)
        assert_near(hb.evidence(model, seed=1), exact)


@pytest.mark.slow
def test_true_values_give_the_same_evidence_integrated_or_sampled():
    few = [hb.Measured(c.values[:8], c.err[:8]) for c in (X, Y)]
    models = (hb.regression(*few, priors=LINE | POPULATION, latent=flag) for flag in (False, True))
    first, second = (hb.evidence(model, seed=1, error=0.02) for model in models)
    assert abs(first.log_z - second.log_z) < 4 * np.hypot(first.error, second.error) < 0.15


@settings(max_examples=5)
@given(st.floats(-9, 9), st.randoms(use_true_random=False))
def test_units_and_row_order_change_only_the_jacobian(power, random):
    unit, order = 10.0**power, random.sample(range(40), 40)
    priors = {"slope": pm.Normal.dist(0, 3 * unit), "intercept": pm.Normal.dist(0, 2 * unit)}
    y = hb.Measured(unit * Y.values[order], unit * Y.err[order])
    model = hb.regression(hb.Measured(X.values[order]), y, priors=priors | {"scatter": 0.8 * unit})
    exact = stats.multivariate_normal(cov=LINE_COV).logpdf(TABLE.y) - 40 * np.log(unit)
    assert_near(hb.evidence(model, seed=1), exact)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Normal(
            "a",
            [0, 1, 1],
            [1, 2, 3],
            transform=pm.distributions.transforms.ordered,
            initval=[0, 1, 2],
        ),
        lambda: pm.Normal("a", 1, 1, transform=pm.distributions.transforms.log, initval=1),
        lambda: pm.CustomDist("a", logp=lambda value: -(value**4)),
        lambda: pm.Uniform(
            "a", 0, 9, default_transform=pm.distributions.transforms.Interval(2, 3), initval=2.5
        ),
        lambda: pm.Dirichlet("a", [1, 2, 3.0]),
        lambda: pm.ZeroSumNormal("a", 2, shape=3),
        lambda: pm.Truncated("a", pm.Gamma.dist(2, 1), 1, 3),
        lambda: hb.jeffreys(1e-3, [1, 1e5], name="a"),
    ],
)
def test_a_prior_alone_has_the_evidence_of_its_potential(prior):
    with pm.Model() as model:
        prior()
        pm.Potential("factor", pm.math.constant(-3.0))
    assert_near(hb.evidence(model, seed=1), -3)


def test_a_fit_is_reused_unless_it_is_of_other_priors(monkeypatch):
    model, exact = PROBLEMS["funnel"]()
    fit = hb.sample(model, seed=1)
    other = fit.copy(deep=True)
    other.posterior["mean"] += 3
    assert_near(hb.evidence(model, other, seed=1), exact)
    monkeypatch.delattr("hierbayes.sampling.running.Run.of")
    assert_near(hb.evidence(model, fit, seed=1), exact)
    with pytest.raises(ValueError, match="not converged"):
        hb.evidence(model, fit.isel(draw=slice(20)))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: hb.regression(X, Y, priors=LINE), "default prior of x_mean, x_sd is scaled"),
        (lambda: hb.regression(EXACT, Y, priors=LINE | {"slope": hb.flat()}), "slope is improper"),
        (
            lambda: hb.regression(EXACT, Y, priors=LINE | {"scatter": hb.jeffreys()}),
            "scatter is improper",
        ),
        (
            lambda: hb.regression(
                X, Y, true_x="flat", scatter=Orthogonal(x_scale=1, y_scale=1), priors=LINE
            ),
            "true_x is improper",
        ),
        (
            lambda: hb.gaussian(
                [1, 2], mean=lambda a: a, err=1, linear={"b": [0, 1]}, priors={"a": LINE["slope"]}
            ),
            "prior of b is scaled",
        ),
        (lambda: hb.sky(np.arange(48.0), noise=9), "alm has too many dimensions"),
    ],
)
def test_a_meaningless_evidence_is_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        hb.evidence(build())


def test_a_lopsided_prior_is_not_hidden_by_sharp_data():
    with pm.Model() as model:
        means = pm.Normal("means", [8, 2], 3)
        pm.NormalMixture("y", [0.5, 0.5], means, 1e-5, observed=np.repeat([3.0, 7.0], 500))
    assert folded(Target(model), np.random.default_rng(0))[1] == 0


def test_compare_sees_new_data_shuffled_pairs_and_truncation():
    model = hb.regression(EXACT, Y, priors=LINE)
    before = hb.evidence(model, seed=1)
    pm.set_data({"measured": Y.values + 1}, model)
    shuffled = hb.Measured(Y.values[::-1], Y.err)
    with pm.Model() as whole:
        pm.Normal("y", pm.Normal("mean"), observed=Y.values)
    with pm.Model() as cut:
        pm.TruncatedNormal("y", pm.Normal("mean"), lower=-9, observed=Y.values)
    for what, pair in {
        "modelled values": (before, model),
        "pairings": [hb.regression(X, y, priors=LINE | POPULATION) for y in (Y, shuffled)],
        "selections": (whole, cut),
    }.items():
        with pytest.raises(ValueError, match=f"their {what}"):
            hb.compare(dict(zip("ab", pair, strict=True)))


def test_compare_tabulates_evidence_and_loo():
    line, level = (hb.regression(EXACT, Y, priors=LINE | more) for more in ({}, {"slope": 1.6}))
    fit = hb.sample(line, seed=1)
    table = hb.compare({"line": (line, fit), "fixed": hb.evidence(level, seed=1)}, seed=1)
    fixed = stats.multivariate_normal(1.6 * TABLE.x, LINE_COV - 9 * np.outer(TABLE.x, TABLE.x))
    odds = np.exp(fixed.logpdf(TABLE.y) - stats.multivariate_normal(cov=LINE_COV).logpdf(TABLE.y))
    assert table.loc["fixed", "probability"] == pytest.approx(odds / (1 + odds), abs=0.005)
    assert table["bayes_factor"].tolist() == pytest.approx([1, min(odds, 1 / odds)], rel=0.02)
    pm.compute_log_likelihood(fit, model=line, progressbar=False)
    assert table.loc["line", "elpd_loo"] == pytest.approx(az.loo(fit).elpd, abs=0.2)


def test_a_users_model_compares_with_a_builders_in_any_row_order():
    with pm.Model() as own:
        mean = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 3) * X.values[::-1]
        pm.Normal("seen", mean, np.hypot(Y.err, 0.8)[::-1], observed=Y.values[::-1])
    table = hb.compare(
        {"own": own, "built": hb.regression(EXACT, Y, priors=LINE)}, loo=False, seed=1
    )
    assert table["probability"].tolist() == pytest.approx([0.5, 0.5], abs=0.005)


@pytest.mark.parametrize(
    ("changes", "what"),
    [
        ({"x": X, "priors": LINE | POPULATION}, "modelled values"),
        ({"y": hb.Measured(Y.values + 1e-3, Y.err)}, "modelled values"),
        ({"y": hb.Measured(Y.values, Y.err, upper_limit=Y.values < 1)}, "upper limits"),
        ({"selection": hb.Threshold(lower=-9)}, "selections"),
    ],
)
def test_models_of_different_data_are_refused(changes, what):
    usual = {"x": EXACT, "y": Y, "priors": LINE}
    with pytest.raises(ValueError, match=f"different data: their {what} differ"):
        hb.compare({"a": hb.regression(**usual), "b": hb.regression(**usual | changes)})
