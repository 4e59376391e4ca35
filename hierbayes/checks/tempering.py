"""The evidence by PyMC's sequential Monte Carlo, which needs no peak to be found."""

import logging
import warnings
from concurrent.futures import Executor
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.checks.integrals import Integral
from hierbayes.sampling.batches import Batch
from hierbayes.sampling.surgery import copied
from hierbayes.sampling.target import Target

_RUNS, _PARTICLES = 8, 2000


def by_tempering(
    model: pm.Model, rng: np.random.Generator, executor: Executor | None
) -> tuple[Integral, dict[str, np.ndarray]] | None:
    """Return the mean likelihood under the prior, and each variable's particles in random order.

    The error is from the spread of independent runs. It gives None if the prior cannot be drawn.
    """
    from scipy.special import logsumexp
    from scipy.stats import t

    model = copied(model)
    for rv in model.free_RVs:
        model.set_initval(rv, None)
    if not np.ptp(Target(model).prior_draws(8, rng), axis=0).any():
        return None
    batch = Batch("Tempering", partial(_run, model), _RUNS, int(rng.integers(2**32)))
    runs = [piece.dataset for piece in batch.run(executor)]
    logs = np.array([run.attrs["log_z"] for run in runs])
    # So few runs understate their own spread, by Student's factor at 95%.
    error = logs.std(ddof=1) / np.sqrt(_RUNS) * t.ppf(0.975, _RUNS - 1) / 1.96
    order = rng.permutation(_RUNS * _PARTICLES)
    particles = {str(n): np.concatenate([run[n].values for run in runs])[order] for n in runs[0]}
    return Integral(float(logsumexp(logs) - np.log(_RUNS)), float(error), "tempering"), particles


def _run(model: pm.Model, _: range, generators: list[np.random.Generator]) -> xr.DataTree:
    target, (rng,) = Target(model), generators
    # PyMC would start some particles outside an ordering, where the prior is zero.
    starts = np.empty((0, target.dim))
    while len(starts) < _PARTICLES:
        drawn = target.prior_draws(_PARTICLES, rng)
        if not (is_valid := np.isfinite(drawn).all(axis=1)).any():
            raise ValueError("Almost no draw of the prior obeys the model's transforms.")
        starts = np.vstack([starts, drawn[is_valid]])
    start = {
        model.rvs_to_values[model[name]].name: starts[:_PARTICLES, piece].reshape(
            -1, *target.shapes[name]
        )
        for name, piece in target.slices.items()
    }
    quiet = {"progressbar": False, "compute_convergence_checks": False, "cores": 1, "chains": 1}
    logger = logging.getLogger("pymc")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            fit = pm.sample_smc(_PARTICLES, start=start, model=model, random_seed=rng, **quiet)
    finally:
        logger.setLevel(level)
    stages = np.hstack(fit.sample_stats["log_marginal_likelihood"].values.ravel())
    particles = fit.posterior.dataset[[*target.rvs]].isel(chain=0).drop_attrs()
    return xr.DataTree(particles.assign_attrs(log_z=float(stages[-1])))
