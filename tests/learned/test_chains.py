import numpy as np
import pytest
from scipy import signal, stats

import hierbayes as hb
from hierbayes.learned.chains import independent_count


def walk(steps, walkers, features, memory, rng):
    noise = rng.normal(0, np.sqrt(1 - memory**2), (steps + 500, walkers, features))
    return signal.lfilter([1], [1, -memory], noise, axis=0)[500:]


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_chains_are_counted_however_they_were_flattened(axes):
    rows = walk(2000, 32, 3, 0.9, np.random.default_rng(0)).transpose(axes).reshape(-1, 3)
    assert independent_count(rows.T) == pytest.approx(len(rows) * 0.1 / 1.9, rel=0.2)


def test_rows_in_some_order_are_not_taken_for_a_chain():
    rng = np.random.default_rng(0)
    plain, batches = rng.normal(size=(2, 10_000)), np.sort(rng.normal(size=(50, 200))).ravel()
    grid = np.reshape(np.meshgrid(*[np.arange(100.0)] * 2), (2, -1))
    for columns in (plain, np.sort(plain), batches[None], batches + 0.3 * plain, grid):
        assert independent_count(columns) == 10_000


def test_a_prior_does_not_learn_the_paths_of_slow_walkers():
    rng = np.random.default_rng(1)
    prior = hb.learn_prior(walk(600, 32, 6, 0.98, rng).reshape(-1, 6), seed=1)
    fresh = rng.normal(size=(5000, 6))
    assert np.mean(stats.norm.logpdf(fresh).sum(axis=1) - prior.logp(fresh)) < 0.25
