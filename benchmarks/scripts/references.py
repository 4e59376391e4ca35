"""Each task's three observations, and 10,000 exact posterior draws for each."""

import numpy as np
import pandas as pd
from scripts.simulators import TASKS, line_counts

import hierbayes as hb


def _published(task, name):
    return [pd.read_csv(hb.data.fetch(f"sbibm/{task}/{i}/{name}")).to_numpy() for i in (1, 2, 3)]


def observations(task):
    if task == "emission_line":
        return TASKS[task].pairs(3, seed=100)[1]
    return np.vstack(_published(task, "observation.csv"))


def references(task):
    if task == "emission_line":
        return [_by_rejection(counts) for counts in observations(task)]
    return _published(task, "reference_posterior_samples.csv.bz2")


def _by_rejection(counts):
    rng, theta, bids, top = np.random.default_rng(1), np.empty((0, 4)), np.empty(0), -np.inf
    while len(theta) < 10_000:
        expected = line_counts(new := rng.uniform(-1, 1, (100_000, 4)))
        logs = np.log(expected) @ counts - expected.sum(axis=1)
        theta, bids = np.vstack([theta, new]), np.r_[bids, logs + rng.exponential(size=len(new))]
        kept = bids > (top := max(top, logs.max()))
        theta, bids = theta[kept], bids[kept]
    return theta[:10_000]
