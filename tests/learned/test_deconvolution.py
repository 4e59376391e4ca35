import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import hierbayes as hb
from hierbayes.distributions.typical import drawn, typical
from hierbayes.learned import deconvolve, load
from hierbayes.models import deconvolution

WEIGHTS, MEANS = np.array([0.7, 0.3]), np.array([[0.0, 0, 0], [4, -3, 2]])
COVARIANCES = np.array([[[1, 0.5, 0], [0.5, 2, -0.6], [0, -0.6, 1]], np.diag([0.3, 0.2, 0.5])])


def simulate(count, seed=1):
    """Each row sees two random directions, with correlated errors. A few values are missing."""
    rng = np.random.default_rng(seed)
    chosen = rng.choice(2, count, p=WEIGHTS)
    true = MEANS[chosen] + np.matvec(
        np.linalg.cholesky(COVARIANCES)[chosen], rng.normal(size=(count, 3))
    )
    projection, root = rng.normal(size=(count, 2, 3)), rng.normal(0, 0.4, (count, 2, 2))
    values = np.matvec(projection, true) + np.matvec(root, rng.normal(size=(count, 2)))
    values[::7, 0] = values[::10, 1] = np.nan
    return values, {"cov": root @ root.mT, "projection": projection}, true


def dense(values, cov, projection, mixture):
    """Return each row's log density under each component, and the means and sds of its truth."""
    found = np.zeros((len(values), len(mixture[0]), 7))
    for i, seen in enumerate(~np.isnan(values)):
        view, noise = projection[i, seen], cov[i][np.ix_(seen, seen)]
        for k, (weight, mean, own) in enumerate(zip(*mixture, strict=True)):
            total, miss = view @ own @ view.T + noise, values[i, seen] - view @ mean
            gain = own @ view.T @ np.linalg.inv(total)
            logp = stats.multivariate_normal.logpdf(miss, 0 * miss, total) if seen.any() else 0
            found[i, k] = (
                np.log(weight) + logp,
                *(mean + gain @ miss),
                *(own - gain @ view @ own).diagonal(),
            )
    return found[..., 0], found[..., 1:4], found[..., 4:]


def test_it_finds_the_number_of_components_and_the_truth():
    values, errors, _ = simulate(8000)
    found = deconvolve(values, **errors, seed=1)
    for part, truth, slack in zip(
        found.mixture, (WEIGHTS, MEANS, COVARIANCES), (0.02, 0.1, 0.2), strict=True
    ):
        np.testing.assert_allclose(part, truth, atol=slack)


def test_it_ends_at_a_maximum_of_the_dense_likelihood():
    values, errors, _ = simulate(300)
    found = deconvolve(values, **errors, components=2, seed=1)

    def total(mixture):
        return special.logsumexp(dense(values, **errors, mixture=mixture)[0], axis=1).sum()

    assert found.log_likelihood == pytest.approx(best := total(found.mixture), abs=1e-6)
    weights, means, covariances = found.mixture
    for sign in (-1, 1):
        assert total((weights + sign * np.array([0.03, -0.03]), means, covariances)) < best
        assert total((weights, means + sign * 0.05, covariances)) < best
        assert total((weights, means, covariances * (1 + sign * 0.1))) < best


def test_one_gaussian_is_the_known_maximum_and_serves_as_a_prior(tmp_path):
    rng = np.random.default_rng(1)
    err = rng.uniform(0.5, 3, 3000)
    values = rng.normal(rng.normal(5, 0.7, 3000), err)
    best = optimize.minimize(
        lambda p: -stats.norm.logpdf(values, p[0], np.hypot(p[1], err)).sum(), [4, 1]
    ).x
    deconvolve(hb.Measured(values, err), components=1, seed=1).save(tmp_path / "prior.npz")
    prior = load(tmp_path / "prior.npz")
    np.testing.assert_allclose(prior.logp([4.0, 6.0]), stats.norm(*best).logpdf([4, 6]), atol=0.01)
    with pm.Model() as model:
        pm.Normal("seen", prior("true"), best[1], observed=7.0)
    assert hb.sample(model, seed=1).posterior["true"].mean() == pytest.approx(
        (best[0] + 7) / 2, abs=0.04
    )


@given(st.integers(-25, 25), st.floats(-1e4, 1e4))
def test_units_and_origin_change_nothing(power, origin):
    values, errors, _ = simulate(200)
    first, unit = (
        deconvolve(values, **errors, components=1, seed=1).mixture,
        np.array([10.0**power, 1, 1]),
    )
    values = values + errors["projection"] @ np.full(3, origin)
    second = deconvolve(
        values, cov=errors["cov"], projection=errors["projection"] / unit, components=1, seed=1
    ).mixture
    np.testing.assert_allclose(second.means / unit - origin, first.means, atol=0.01)
    np.testing.assert_allclose(
        second.covariances / np.outer(unit, unit), first.covariances, atol=0.03
    )


def test_a_fixed_component_stays_and_gets_its_weight():
    values, errors, _ = simulate(3000)
    found = deconvolve(
        values, **errors, components=1, fixed=[(MEANS[1], COVARIANCES[1])], seed=1
    ).mixture
    np.testing.assert_allclose(found.means[1], MEANS[1], atol=1e-12)
    np.testing.assert_allclose(found.covariances[1], COVARIANCES[1], atol=1e-12)
    np.testing.assert_allclose(found.weights, WEIGHTS, atol=0.03)


@pytest.mark.parametrize("flaw", ["error", "value"])
def test_one_wild_row_does_not_hide_the_rest(flaw):
    values, err = np.random.default_rng(1).normal(np.repeat([-2, 2], 1500), 0.5), np.full(3000, 0.3)
    (err if flaw == "error" else values)[0] = 9999
    for seed in range(4):
        found = deconvolve(values, err=err, seed=seed).mixture
        np.testing.assert_allclose(np.sort(found.means[:2, 0]), [-2, 2], atol=0.05)
        np.testing.assert_allclose(found.covariances[:2].ravel() ** 0.5, 0.4, atol=0.04)


def test_it_reaches_the_maximum_when_noise_swamps_the_signal():
    values = np.random.default_rng(1).normal(0, np.hypot(1, 10), 10**6)
    found = deconvolve(values, err=10, components=1, seed=1)
    assert found.log_likelihood > stats.norm.logpdf(values, values.mean(), values.std()).sum() - 0.5


def test_labelled_errors_follow_their_columns():
    table = pd.DataFrame(np.random.default_rng(1).normal(0, 2, (200, 2)), columns=["a", "b"])
    expected, named = deconvolve(table, err=[0.2, 1.5], seed=1), pd.Series({"b": 1.5, "a": 0.2})
    for errors in (
        {"err": named},
        {"cov": pd.DataFrame(np.diag(named**2), named.index, named.index)},
    ):
        assert deconvolve(table, **errors, seed=1).score == pytest.approx(expected.score)
    with pytest.raises(ValueError, match="different orders"):
        deconvolve(table["a"].sort_values(), err=table["b"].abs())


def test_a_small_clump_is_not_widened():
    rng = np.random.default_rng(1)
    clump = rng.normal(150, 0.3, (12, 3))
    found = deconvolve(np.r_[rng.normal(0, 30, (1000, 3)), clump], err=0, components=2, seed=1)
    np.testing.assert_allclose(
        found.mixture.covariances[1].diagonal(), clump.var(axis=0), rtol=0.05
    )


def test_a_cold_component_keeps_its_width():
    rng = np.random.default_rng(1)
    values = np.r_[rng.normal(0, 100, (2000, 2)), rng.normal(50, 0.1, (1000, 2))]
    found = deconvolve(values, err=0, components=2, seed=1).mixture
    np.testing.assert_allclose(found.covariances[1].diagonal() ** 0.5, 0.1, rtol=0.08)


@given(st.integers(0, 1000))
def test_collapsing_components_stay_finite(seed):
    rng = np.random.default_rng(seed)
    values = np.r_[np.zeros((20, 2)), rng.normal(size=(20, 1)) * [1, 2], [[1e4, -1e4]]]
    found = deconvolve(values, err=0, components=6, seed=seed)
    assert np.isfinite([found.log_likelihood, *found.logp(values), *found.draw(9).ravel()]).all()


def test_the_builder_has_the_dense_likelihood_and_latents():
    values, errors, _ = simulate(30)
    corr = COVARIANCES[0] / np.outer(sds := COVARIANCES[0].diagonal() ** 0.5, sds)
    last = (corr[1, 2] - corr[0, 1] * corr[0, 2]) / np.sqrt((1 - corr[0, 1:] ** 2).prod())
    priors = {"means": MEANS[:1], "sds": sds[None], "partial_corrs": [[*corr[0, 1:], last]]}
    priors |= {"shares": [0.7], "fixed_shares": [0.3]}
    with pm.Model() as model:
        pm.Normal("other")
        deconvolution(values, **errors, fixed=[(MEANS[1], COVARIANCES[1])], priors=priors)
    logs, means, variances = dense(values, **errors, mixture=(WEIGHTS, MEANS, COVARIANCES))
    found = typical(pm.logp(model["points"], model["measured"]))
    np.testing.assert_allclose(found, special.logsumexp(logs, axis=1), atol=1e-10)
    np.testing.assert_allclose(typical(model["covariances"]), COVARIANCES[:1], atol=1e-12)

    latents, shares = (
        hb.latents(model, hb.sample(model, seed=1), seed=1),
        special.softmax(logs, axis=1),
    )
    np.testing.assert_allclose(latents["membership"], shares, atol=1e-10)
    mean = (shares[..., None] * means).sum(axis=1)
    sd = np.sqrt((shares[..., None] * (variances + (means - mean[:, None]) ** 2)).sum(axis=1))
    assert (abs(latents["true"].mean(("chain", "draw")) - mean) < 4 * sd / 4000**0.5).all()
    np.testing.assert_allclose(latents["true"].std(("chain", "draw")), sd, rtol=0.12)
    new = drawn(model["points"], 3000, np.random.default_rng(1))[:, 1]
    np.testing.assert_allclose(
        new.mean(axis=0), errors["projection"][1] @ (WEIGHTS @ MEANS), atol=0.3
    )


def test_the_posterior_holds_the_truth(tmp_path):
    values, errors, true = simulate(1000)
    fit = hb.sample(model := deconvolution(values, **errors, components=2), seed=1)
    for name, truth in {"weights": WEIGHTS, "means": MEANS, "covariances": COVARIANCES}.items():
        draws = fit.posterior[name]
        assert (
            abs(draws.mean(("chain", "draw")) - truth) < 3.5 * draws.std(("chain", "draw"))
        ).all()
    below = (hb.latents(model, fit, draws=50, seed=1)["true"] < true).mean(("chain", "draw"))
    assert (abs(below - 0.5) < 0.34).mean() == pytest.approx(0.68, abs=0.03)
    density = hb.predict(model, fit, [[0.0]] * 3)["density"].mean()
    assert density == pytest.approx(
        0.7 * stats.multivariate_normal(cov=COVARIANCES[0]).pdf(0), rel=0.3
    )
    hb.report(model, fit, tmp_path / "fit.html")


def test_a_table_names_the_axes():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(50, 2)), columns=["u", "v"])
    assert deconvolution(table, err=0.1).coords["axis"] == ("u", "v")
    assert deconvolve(table, err=0.1).values.features.names == ("u", "v")


ROWS = np.random.default_rng(1).normal(size=(40, 2))


@pytest.mark.parametrize("call", [deconvolve, deconvolution])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of err= and cov="),
        ({"err": [1, -1]}, "a negative or missing error"),
        ({"err": np.ones(40)}, r"err: should have shape \(40, 2\)"),
        ({"cov": [[1, 2], [2, 1]]}, "not a covariance"),
        ({"cov": [[1, 0.5], [0, 1]]}, "not a covariance"),
        ({"err": 1, "projection": np.eye(3)[:2]}, "not measured in any row"),
        ({"err": 1, "fixed": [([0, 0], -np.eye(2))]}, r"fixed\[0\]: is not positive"),
        ({"err": 1, "components": 0}, "components must be"),
    ],
)
def test_bad_input_is_named(call, options, message):
    with pytest.raises(ValueError, match=message):
        call(ROWS, **options)
