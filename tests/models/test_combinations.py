"""Every pair of options is held to a brute-force likelihood, or is refused as the manual says."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from combinations import OPTIONS, ROWS, Case, uniforms
from scipy import stats

from hierbayes.checks.terms import data_simulator
from hierbayes.distributions import likelihoods
from hierbayes.sampling.draws import PosteriorDraws
from hierbayes.sampling.target import Target

POINTS = 2**14
PAIRS = [(a, b) for a, b in combinations(OPTIONS, 2) if a.split()[0] != b.split()[0]]
PAIRS.remove(("y-limits", "y counts"))
# A quarter of them run by default.
PAIRS = [pytest.param(p, marks=[pytest.mark.slow] * bool(i % 4)) for i, p in enumerate(PAIRS)]
FIVE = ("two noisy predictors", "corr", "y-limits", "outliers", "selection y", "true_x mixture")
LARGER = [
    FIVE,
    ("x-limits", "y-limits", "corr", "true_x mixture", "groups", "selection true_y"),
    ("curve", "x asymmetric", "y-limits", "some exact rows", "scatter student_t"),
    ("exact predictor", "missing x", "y asymmetric", "outliers", "scatter varying"),
]


def refused():
    """Read the manual's table of refusals."""
    manual = (Path(__file__).parents[2] / "docs" / "combinations.md").read_text(encoding="utf-8")
    rows = (line.split("|")[1:3] for line in manual.splitlines() if line.startswith("| `"))
    names = [[re.findall("`(.+?)`", cell) for cell in row] for row in rows]
    return {frozenset((a, b)) for left, right in names for a in left for b in right}


def row_likelihoods(model):
    """Integrate each row's density over whatever the model leaves explicit."""
    u, values, rows = iter(uniforms(6, POINTS)), {}, {}
    for rv in model.free_RVs:
        shape = tuple(rv.shape.eval(mode="FAST_COMPILE"))
        proposal = stats.uniform() if rv.name.endswith("filled") else stats.t(4, 0.4, 0.8)
        draws = proposal.ppf([next(u) for _ in range(np.prod(shape[1:], dtype=int))])
        values[rv.name] = np.broadcast_to(
            draws.T.reshape(1, POINTS, 1, *shape[1:]), (1, POINTS, *shape)
        )
        index = model.named_vars.get(f"{rv.name}_rows")
        rows[rv] = (
            slice(None) if index is None else index.get_value(),
            proposal.logpdf(draws).sum(axis=0),
        )
    draws = PosteriorDraws(model, values or {"nothing": np.zeros((1, 1))})
    blanks = {rv: rv.type() for rv in model.free_RVs}
    terms = [pm.logp(model["xy"], model["measured"], warn_rvs=False)]
    terms += [pm.logp(rv, blank, warn_rvs=False) for rv, blank in blanks.items()]
    total, *priors = draws.evaluate(terms, {blank: draws[rv.name] for rv, blank in blanks.items()})
    total = total.copy()
    for prior, (index, proposal) in zip(priors, rows.values(), strict=True):
        total[:, index] += prior.reshape(POINTS, prior.shape[1], -1).sum(axis=2) - proposal[:, None]
    return np.exp(total).mean(axis=0)


def built(options, latent=False, **priors):
    case = Case(options, latent)
    return case, case.build(**priors)


def check_likelihood(options, latent=False):
    case, model = built(options, latent)
    expected = [case.likelihood(row)[0].mean() for row in range(ROWS)]
    np.testing.assert_allclose(row_likelihoods(model), expected, rtol=0.02)


@pytest.mark.parametrize("pair", PAIRS, ids=" + ".join)
def test_a_pair_matches_brute_force_or_is_refused_by_name(pair):
    if frozenset(pair) in refused():
        with pytest.raises(ValueError, match=r"cannot be combined|others="):
            built(pair)
    else:
        check_likelihood(pair)


@pytest.mark.parametrize("options", LARGER, ids=" + ".join)
@pytest.mark.slow
def test_larger_combinations_match_brute_force(options):
    check_likelihood(options)


@pytest.mark.parametrize(
    "option", [o for o in OPTIONS if o not in ("scatter orthogonal", "selection true_x")]
)
def test_explicit_latents_give_the_same_likelihood(option):
    check_likelihood([option], latent=True)


def weighted(values, weights):
    mean = np.average(values, weights=weights, axis=-1)
    return mean, np.sqrt(np.average((values - mean[..., None]) ** 2, weights=weights, axis=-1))


INTEGRATED = [
    [o] for o in OPTIONS if o not in ("x asymmetric", "true_x own", "curve", "scatter varying")
]


@pytest.mark.parametrize("options", [*INTEGRATED, FIVE], ids=" + ".join)
def test_true_values_match_brute_force(options):
    (case, model), count = built(options), 10_000
    draws = PosteriorDraws(model, {"nothing": np.zeros((1, count))})
    found = likelihoods(model)[""].latents(draws, np.random.default_rng(0))
    x = found["true_x"][1].reshape(count, ROWS, -1)[..., : case.noisy]
    ours = np.dstack([x, found["true_y"][1]])
    for row in range(ROWS):
        weights, true = case.likelihood(row)
        mean, sd = weighted(true[case.axes], weights)
        assert np.all(abs(ours[:, row].mean(axis=0) - mean) <= 5 * sd / count**0.5 + 1e-9)
        np.testing.assert_allclose(ours[:, row].std(axis=0), sd, rtol=0.05, atol=1e-9)


PREDICTED = [[o] for o in OPTIONS if o not in ("x-limits", "y-limits", "missing x")]
PREDICTED += [FIVE, ("curve", "selection y"), ("true_x own", "selection completeness y")]


@pytest.mark.parametrize("options", PREDICTED, ids=" + ".join)
@pytest.mark.slow
def test_the_predictive_matches_brute_force(options):
    (case, model), count = built(options), 4000
    simulate, rng = data_simulator(model), np.random.default_rng(1)
    free = pm.draw(model.free_RVs, count, random_seed=1, mode="FAST_COMPILE")
    names = [rv.name for rv in model.free_RVs]
    points = (dict(zip(names, (v[i] for v in free), strict=True)) for i in range(count))
    draws = np.array([simulate(point, rng)["xy"] for point in points])
    for row in range(ROWS):
        measured, chance = case.mock(row)
        if "y counts" in options:
            measured[2] = np.random.default_rng(0).poisson(measured[2])
        for ours, theirs in zip(draws[:, row].T, measured[case.axes], strict=True):
            for edge in np.quantile(ours, [0.1, 0.5, 0.9]):
                assert (
                    abs(np.mean(ours <= edge) - np.average(theirs <= edge, weights=chance)) < 0.04
                )


@pytest.mark.parametrize("options", [*INTEGRATED, FIVE], ids=" + ".join)
@pytest.mark.slow
def test_the_fused_sum_is_pymcs_own_log_density(options):
    _, model = built(options, scatter=pm.HalfNormal.dist(1))
    target, points = Target(model), np.array([[-1.0], [0.3]])
    logp = model.compile_logp(mode="FAST_COMPILE")
    expected = [logp({model.value_vars[0].name: point[0]}) for point in points]
    np.testing.assert_allclose(target.logps(points), expected, rtol=1e-10)
