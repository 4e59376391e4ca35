import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hierbayes as hb
from hierbayes.distributions.typical import drawn, typical
from hierbayes.models import gp_density


def frozen(rows, **options):
    """Return the points' distribution, at one draw of the process."""
    size = np.shape(rows)[1] if np.ndim(rows) > 1 else 1
    decay = 1 + np.indices((8,) * size).sum(axis=0).ravel()
    priors = {
        "height": 2.0,
        "amplitudes": 2 * np.random.default_rng(1).normal(size=8**size) / decay**2,
    }
    return gp_density(rows, basis=8, priors=priors, **options)["points"]


def logp(points, values):
    return typical(pm.logp(points, values))


@pytest.mark.parametrize(("size", "bounds"), [(1, None), (1, (-4, None)), (2, None), (3, (-4, 5))])
def test_it_integrates_to_one_and_its_draws_follow_it(size, bounds):
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(300, size)).cumsum(axis=1) / size**0.5).clip(-3.9, 4.9).squeeze()
    points = frozen(rows, bounds=bounds)
    edges = np.linspace(*((-4, 5, 46) if size == 3 else (-14, 14, 281)))
    grid = np.stack(np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * size, indexing="ij"), -1)
    masses = np.exp(logp(points, grid.reshape(-1, size).squeeze())).reshape(grid.shape[:-1])
    masses *= np.diff(edges)[0] ** size
    assert masses.sum() == pytest.approx(1, abs=3e-3)
    new = drawn(points, 60, rng).reshape(-1, size)
    for axis, column in enumerate(new.T):
        cumulative = np.r_[
            0, np.moveaxis(masses, axis, 0).reshape(len(masses), -1).sum(axis=1).cumsum()
        ]
        assert (
            stats.kstest(column, lambda x, c=cumulative: np.interp(x, edges, c)).statistic < 0.015
        )


@given(st.integers(-20, 20), st.floats(-100, 100))
def test_units_and_row_order_change_nothing(power, origin):
    rows = np.random.default_rng(1).normal(size=(50, 2))
    scale = np.array([10.0**power, 1.0])
    moved = (rows + origin) * scale
    found = logp(frozen(moved[::-1]), moved) + np.log(scale[0])
    np.testing.assert_allclose(found, logp(frozen(rows), rows), atol=1e-9)


@pytest.mark.slow
def test_its_bands_cover_a_density_with_an_edge(tmp_path):
    truth = stats.expon(0, 2)
    values = pd.Series(truth.rvs(400, random_state=np.random.default_rng(1)), name="wait")
    fit = hb.sample(model := gp_density(values, bounds=(0, None)), seed=1)
    grid = np.linspace(0, 8, 41)
    density = hb.predict(model, fit, np.r_[grid, -1])["density"]
    low, high = density.quantile([0.01, 0.99], ("chain", "draw")).values[:, :-1]
    assert ((low < truth.pdf(grid)) & (truth.pdf(grid) < high)).mean() > 0.9
    assert (high / low)[5] < 2 and not density[..., -1].any()
    assert hb.latents(model, fit, draws=5)["density"].shape == (4, 5, 400)
    hb.report(model, fit, tmp_path / "fit.html")


@pytest.mark.slow
def test_detail_that_it_cannot_follow_is_an_error():
    rng = np.random.default_rng(1)
    values = np.r_[rng.exponential(2, 300), rng.normal(1, 0.004, 100)]
    with pytest.raises(hb.ConvergenceError, match="Raise basis= from 48"):
        hb.sample(gp_density(values, bounds=(0, None)), seed=1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((50, 4)), "one to three"),
        (np.r_[np.arange(50.0), np.nan], "row 50 has a missing"),
        (np.arange(50.0) // 10, "values are equal"),
        (np.arange(50.0)[:, None] * [1, 2], "linear function"),
    ],
)
def test_bad_input_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        gp_density(values)


def test_a_process_far_below_zero_is_still_normalised():
    rows = np.random.default_rng(1).normal(size=50)
    low, very_low = (
        logp(gp_density(rows, priors={"height": height, "amplitudes": 0})["points"], rows)
        for height in (2, 300)
    )
    assert very_low == pytest.approx(low)
