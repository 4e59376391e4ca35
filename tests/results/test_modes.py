import numpy as np
import pytest
from scipy import stats

from hierbayes.results.modes import peak

SHAPES = {
    "quadrupole": stats.invgamma(1.5),
    "ell 20": stats.invgamma(16),
    "symmetric": stats.norm(-3, 2),
    "upper limit": stats.truncnorm(0.5, np.inf),
    "near a bound": stats.truncnorm(-1.5, np.inf),
    "left tail": stats.gumbel_l(),
}


@pytest.mark.parametrize("name", SHAPES)
def test_modes_and_intervals_match_the_density(name):
    law = SHAPES[name]
    grid = np.linspace(*law.ppf([1e-6, 0.99]), 100_000)
    order = np.argsort(-(density := law.pdf(grid)))
    inside = grid[order[density[order].cumsum() * (grid[1] - grid[0]) < 0.6827]]
    found = [peak(law.rvs(4000, random_state=seed)) for seed in range(10)]
    error = (np.array(found) - [inside[0], inside.min(), inside.max()]) / np.ptp(inside)
    assert np.abs(error.mean(axis=0)).max() < 0.02 and error.std(axis=0).max() < 0.04
