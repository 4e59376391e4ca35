"""Each task's three observations, and 10,000 exact posterior draws for each."""

import numpy as np
import pandas as pd
from scripts.simulators import TASKS, line_counts, orbit_speeds

import hierbayes as hb


def _line_log_likelihood(counts, theta):
    return np.log(expected := line_counts(theta)) @ counts - expected.sum(axis=1)


def _orbit_log_likelihood(seen, theta):
    speeds, sd = orbit_speeds(theta)
    return (-0.5 * ((seen - speeds) / sd) ** 2 - np.log(sd)).sum(axis=1)


OWN = {"emission_line": _line_log_likelihood, "orbit": _orbit_log_likelihood}


def _published(task, name):
    return [pd.read_csv(hb.data.fetch(f"sbibm/{task}/{i}/{name}")).to_numpy() for i in (1, 2, 3)]


def observations(task):
    if task in OWN:
        return TASKS[task].pairs(3, seed=100)[1]
    return np.vstack(_published(task, "observation.csv"))


def references(task):
    if task in OWN:
        return [_by_rejection(OWN[task], seen) for seen in observations(task)]
    return _published(task, "reference_posterior_samples.csv.bz2")


def _by_rejection(log_likelihood, seen):
    rng, theta, bids, top = np.random.default_rng(1), np.empty((0, 4)), np.empty(0), -np.inf
    while len(theta) < 10_000:
        logs = log_likelihood(seen, new := rng.uniform(-1, 1, (100_000, 4)))
        theta, bids = np.vstack([theta, new]), np.r_[bids, logs + rng.exponential(size=len(new))]
        kept = bids > (top := max(top, logs.max()))
        theta, bids = theta[kept], bids[kept]
    return theta[:10_000]
