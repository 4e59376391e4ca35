"""Rejection ABC, the baseline that learns nothing."""

from typing import Any

import numpy as np

from hierbayes.learned.densities import Side
from hierbayes.learned.fitting import check_enough
from hierbayes.learned.inputs import read_simulations, refuse_missing
from hierbayes.learned.reach import fit_reach
from hierbayes.learned.warps import fit_warp
from hierbayes.sampling.seeds import check_count, chosen_seed, own_stream


def rejection_abc(
    theta: Any, x: Any, observed: Any, *, keep: int = 100, seed: int | None = None
) -> np.ndarray:
    """Return the ``keep`` rows of θ whose outputs are nearest to an observation.

    Distance is Euclidean, once each output has been brought to unit scale. The result is wider than
    the posterior, unless those outputs all but equal the observation. The seed breaks ties.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> theta = rng.uniform(0, 5, 10_000)
    >>> round(float(rejection_abc(theta, rng.normal(theta, 0.1), 2.0, seed=1).mean()), 1)
    2.0
    """
    check_count("keep", keep, 1)
    found, rng = read_simulations(theta, x), own_stream(chosen_seed(seed), "ties")
    valid = rng.permutation(np.flatnonzero(found.is_valid))
    check_enough(np.ones(len(valid)), 1)
    if keep > len(valid) // 2:
        raise ValueError(f"keep: {keep} of {len(valid)} valid simulations is nearly the prior.")
    if len(row := found.outputs.array(observed).reshape(-1, found.outputs.size)) > 1:
        raise ValueError(f"observed: give one observation, of shape {found.outputs.shape}.")
    refuse_missing(row, "observed")
    warp = fit_warp(rows := found.x[valid])
    Side(found.outputs, fit_reach(warp, rows)).check(row, "observed")
    distances = np.square(warp.forward(rows.T) - warp.forward(row.T)).sum(axis=0)
    return found.parameters.shaped(found.theta[valid[np.argsort(distances, kind="stable")[:keep]]])
