from functools import cache

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hierbayes.learned import (
    Autoregressive,
    Flow,
    Gaussian,
    GaussianMixture,
    MixtureNetwork,
    learn_density,
)

QUICK = {"hidden": (32, 32, 32), "networks": 2, "epochs": 12}
FAMILIES = {
    "gaussian": Gaussian(),
    "mixture": GaussianMixture(),
    "mixture_network": MixtureNetwork(**QUICK),
    "autoregressive": Autoregressive(**QUICK),
    "flow": Flow(**QUICK, transforms=3),
}
BOUNDS = ([-1.0, None], [2.0, None])
every_density = pytest.mark.parametrize(
    ("family", "is_conditional"), [(name, c) for name in FAMILIES for c in (False, True)]
)


def banana(count, rng):
    """The first feature is bounded, and the second has a heavy tail."""
    context = rng.uniform(-1, 1, (count, 1))
    first = stats.truncnorm.rvs(
        -1 - context[:, 0], 2 - context[:, 0], context[:, 0], random_state=rng
    )
    return np.c_[first, np.sinh(1.5 * rng.normal(first**2 - 1, 0.4))], context


@cache
def learned(family, is_conditional):
    values, context = banana(3000, np.random.default_rng(1))
    context = context if is_conditional else None
    density = learn_density(values, context, density=FAMILIES[family], bounds=BOUNDS, seed=1)
    return density, [0.4] if is_conditional else None


@every_density
@pytest.mark.slow
def test_it_integrates_to_one_and_its_draws_follow_it(family, is_conditional):
    density, context = learned(family, is_conditional)
    # Cells crowd towards the bounds, and widen in the tails.
    edges = 0.5 - 1.5 * np.cos(np.linspace(0, np.pi, 161)), np.sinh(np.linspace(-20, 20, 801)) / 4
    middles = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")
    masses = np.exp(density.logp(np.stack(middles, -1), context)) * np.outer(*map(np.diff, edges))
    assert masses.sum() == pytest.approx(1, abs=2e-3)

    draws = density.draw(40_000, context, seed=2)
    counts = np.histogram2d(*draws.T, edges)[0].reshape(10, 16, 80, 10).sum(axis=(1, 3))
    expected = len(draws) * masses.reshape(10, 16, 80, 10).sum(axis=(1, 3))
    full = expected > 10
    chi2 = ((counts - expected)[full] ** 2 / expected[full]).sum()
    assert stats.chi2.sf(chi2, full.sum()) > 1e-3


@every_density
def test_its_gradient_matches_differences(family, is_conditional):
    density, context = learned(family, is_conditional)
    points = density.draw(5, context, seed=3)
    steps = 1e-6 * np.eye(2)[:, None]
    slopes = (density.logp(points + steps, context) - density.logp(points - steps, context)) / 2e-6
    np.testing.assert_allclose(density.gradient(points, context), slopes.T, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "gaussian"])
def test_it_learns_what_a_gaussian_cannot(family):
    values, context = banana(4000, np.random.default_rng(2))
    best = stats.truncnorm.logpdf(values[:, 0], *(np.array([-1, 2]) - context).T, context[:, 0])
    best += stats.norm.logpdf(np.arcsinh(values[:, 1]), 1.5 * (values[:, 0] ** 2 - 1), 0.6)
    best -= 0.5 * np.log1p(values[:, 1] ** 2)
    loss, plain = (
        (best - learned(name, True)[0].logp(values, context)).mean()
        for name in (family, "gaussian")
    )
    assert -0.01 < loss < 0.2 * plain


def test_tensors_give_what_numbers_do():
    density, _ = learned("autoregressive", True)
    points, values, context = density.draw(6, [0.1], seed=1), pt.dtensor3(), pt.vector(shape=(1,))
    function = pytensor.function([values, context], density.logp(values, context), "FAST_COMPILE")
    points = points.reshape(2, 3, 2)
    np.testing.assert_allclose(function(points, [0.1]), density.logp(points, [0.1]))


def test_a_gaussian_is_the_least_squares_fit():
    rng = np.random.default_rng(1)
    context, cov = rng.normal(size=(20_000, 3)), np.array([[1.0, 0.8], [0.8, 2.0]])
    means = context @ rng.normal(size=(3, 2))
    values = means + rng.multivariate_normal([0, 0], cov, len(means))
    exact = stats.multivariate_normal.logpdf(values - means, cov=cov)
    found = learn_density(values, context, density="gaussian", seed=1).logp(values, context)
    assert np.std(found - exact) < 0.05


def test_a_cut_gaussian_is_exact_and_needs_no_network():
    rng = np.random.default_rng(1)
    theta = rng.uniform(-1, 1, 5000)
    density = learn_density(
        theta, rng.normal(theta, 0.4), bounds=(-1, 1), density="gaussian", seed=1
    )
    exact = stats.truncnorm(-2.2 / 0.4, -0.2 / 0.4, 1.2, 0.4)
    assert stats.kstest(density.draw(20_000, 1.2, seed=1), exact.cdf).statistic < 0.025
    assert density.logp([-1.01, 1.01], 1.2).tolist() == [-np.inf] * 2


def test_many_features_do_not_make_it_too_sure():
    rng = np.random.default_rng(1)
    values, context = rng.normal(size=4000), rng.normal(size=(4000, 100))
    density = learn_density(values[:600], context[:600], density=Autoregressive(networks=1), seed=1)
    ranks = density.coverage(values[600:1600], context[600:1600], seed=1)
    assert ranks.table.loc["values", "68%"] > 0.62


@given(st.integers(-30, 30), st.floats(-1e4, 1e4))
def test_units_and_origin_change_nothing(power, origin):
    values, context = banana(300, np.random.default_rng(1))
    scale = 10.0**power
    first = learn_density(values[:, 0], context, density="gaussian", bounds=(-1, 2), seed=1)
    moved, ends = (values[:, 0] + origin) * scale, (np.array([-1, 2]) + origin) * scale
    second = learn_density(moved, context / scale, density="gaussian", bounds=ends, seed=1)
    found = second.logp(moved, context / scale) + np.log(scale)
    np.testing.assert_allclose(found, first.logp(values[:, 0], context), atol=1e-3)


def test_constants_copies_heavy_tails_and_wild_scales():
    def simulate(count, rng):
        a, b = rng.uniform(-1, 1, (2, count))
        spread = 1e-12 * (b**2 + 0.1 * rng.standard_cauchy(count))
        values = np.c_[np.full(count, 7.0), 2.45e6 + 1e-3 * rng.normal(a, 0.1), spread, spread]
        return values, np.c_[1e30 * a, np.zeros(count), b, b]

    rng = np.random.default_rng(1)
    density = learn_density(*simulate(6000, rng), seed=1)
    draws = density.draw(10_000, [0.5e30, 0, 0.8, 0.8], seed=1)
    assert (draws[:, 0] == 7).all()
    np.testing.assert_allclose(draws[:, 2], draws[:, 3], rtol=1e-6)
    assert stats.kstest((draws[:, 1] - 2.45e6) * 1e3, stats.norm(0.5, 0.1).cdf).statistic < 0.05
    assert stats.kstest(draws[:, 2] * 1e12, stats.cauchy(0.64, 0.1).cdf).statistic < 0.06


def test_weights_and_copies_of_rows():
    rng = np.random.default_rng(1)
    wide = rng.normal(0, 2, 8000)
    target = stats.skewnorm(4)
    weights = target.pdf(wide) / stats.norm.pdf(wide, 0, 2)
    for family in ("mixture", Autoregressive(networks=1)):
        density = learn_density(wide, weights=weights, density=family, seed=1)
        assert stats.kstest(density.draw(20_000, seed=1), target.cdf).statistic < 0.03
    # A chain's repeats must not be both trained on and held out, or spikes would score well.
    fresh = rng.normal(size=(2000, 2))
    density = learn_density(rng.normal(size=(150, 2)).repeat(20, axis=0), density="mixture", seed=1)
    assert density.logp(fresh).mean() > stats.norm.logpdf(fresh).sum(axis=1).mean() - 0.15


def test_weights_that_make_an_exponential_keep_its_tail():
    log_mass = np.random.default_rng(1).uniform(10, 15, 20_000)
    options = {"weights": 10 ** (-0.9 * log_mass), "bounds": (10, 15), "density": "gaussian"}
    density = learn_density(log_mass, **options, seed=1)
    assert np.diff(density.logp([10.5, 13.5])).item() == pytest.approx(-2.7 * np.log(10), rel=0.1)


def test_columns_are_matched_by_name():
    values, context = banana(300, np.random.default_rng(1))
    table = pd.DataFrame(values, columns=["a", "b"])
    density = learn_density(table, {"c": context[:, 0]}, density="gaussian", bounds={"a": (-1, 2)})
    expected = density.logp(values, context)
    np.testing.assert_array_equal(density.logp(table[["b", "a"]], {"c": context[:, 0]}), expected)
    assert density.logp(table.iloc[0][::-1], context[0]) == pytest.approx(expected[0])
    with pytest.raises(ValueError, match=r"lacks \['a'\]"):
        density.logp(table[["b"]], context)
    with pytest.raises(ValueError, match="different orders"):
        density.logp({"a": table["a"], "b": table["b"][::-1]}, context)


def test_a_seed_fixes_it():
    values, _ = banana(200, np.random.default_rng(1))
    family = Autoregressive(networks=1, epochs=3)
    first, other = (learn_density(values, density=family) for _ in range(2))
    again = learn_density(values, density=family, seed=first.seed)
    assert (first.logp(values) == again.logp(values)).all()
    assert (first.logp(values) != other.logp(values)).any()


def test_coverage_passes_a_good_fit_and_fails_a_poor_one():
    values, context = banana(500, np.random.default_rng(3))
    density, _ = learned("autoregressive", True)
    assert density.coverage(values, context, seed=1).passed
    assert density.coverage(seed=1).passed
    assert (
        "values[1] is mostly too narrow"
        in density.coverage(values * [1, 3], context, seed=1).verdict
    )


ROWS = np.random.default_rng(1).normal(size=(200, 2))
A, B = map(pd.Series, ROWS.T)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (ROWS[:20], {}, "20 valid rows, and 2 features need at least 50"),
        (np.r_[ROWS, [[np.nan, 0]]], {}, "row 200 has a missing"),
        (np.ma.masked_greater(ROWS, 2), {}, "a missing"),
        (ROWS, {"bounds": (-1, 1)}, "beyond its bounds"),
        (ROWS, {"bounds": [(-9, 9), (-9, 9)]}, r"as \(lows, highs\)"),
        (ROWS, {"bounds": ([0, 0, 0], None)}, "bounds: expected"),
        (np.add(ROWS, [0, 10]), {"bounds": [(-5, 4), (6, 15)]}, "a pair for each feature"),
        (pd.DataFrame(ROWS), {"weights": pd.Series(np.ones(200))[::-1]}, "different orders"),
        (ROWS, {"given": A, "weights": B.abs()[::-1]}, "given and weights have the same index"),
        ({"a": A, "b": B[::-1]}, {}, r"values\['a'\] and values\['b'\] have the same index"),
        ({"a": A}, {"given": B[::-1]}, "different orders"),
        (A, {"given": B[::-1]}, "different orders"),
        (ROWS, {"bounds": {"values[0]": 0}}, "bounds: expected"),
        (ROWS, {"bounds": {"mass": (0, 1)}}, "not among"),
        (ROWS, {"weights": ROWS[:, 0]}, "negative weight"),
        (ROWS, {"weights": np.exp(9 * ROWS[:, 0])}, "with their weights"),
        (ROWS, {"given": ROWS[1:]}, "same number of rows"),
        (ROWS, {"density": "spline"}, "density must be one of"),
        (ROWS.clip(0), {}, "exactly 0, and no density"),
        (np.zeros((60, 2001)), {}, "Compress them"),
        (np.zeros((60, 201)), {}, "at most 200"),
        ([[1, 2], [3]], {}, "rows of equal length"),
        ({"a": ["x"] * 60}, {}, "no number"),
    ],
)
def test_bad_input_is_named(values, options, message):
    with pytest.raises(ValueError, match=message):
        learn_density(values, **options)
