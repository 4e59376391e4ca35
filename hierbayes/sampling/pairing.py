"""Pair a fit's draws with their model."""

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from hierbayes.sampling.convergence import judge
from hierbayes.sampling.draws import PosteriorDraws
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.stand_ins import StandIns


def check_pair(model: pm.Model, fit: xr.DataTree) -> None:
    """Refuse a fit that was made from other data, or with other fixed parameters."""
    if not isinstance(model, pm.model.core.BaseModel) or not isinstance(fit, xr.DataTree):
        raise TypeError("Expected a PyMC model and then its fit, as in (model, fit).")
    for name in fit.attrs.get("sampled", "").splitlines():
        if name not in model.named_vars:
            raise ValueError(f"This fit is not of this model, which has no {name!r}.")
    groups = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    for group, arrays in groups.items():
        for name, values in arrays.items() if group in fit else ():
            stored = fit[group].dataset
            if name not in stored or not _is_same(np.asarray(values), stored[name].values):
                raise ValueError(f"This fit is not of this model: their {name!r} differ.")


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Allow for the rounding of a factorisation, which differs between machines."""
    if first.size != second.size or first.dtype.kind != "f":
        return np.array_equal(first.ravel(), second.ravel())
    is_square = first.ndim == 2 and len(first) == len(first.T)
    slack = 1e-8 * np.abs(first).max(axis=0) if is_square else 0.0
    return np.allclose(first, second.reshape(first.shape), rtol=1e-13, atol=slack, equal_nan=True)


def thinned(model: pm.Model, fit: xr.DataTree, draws: int | None) -> xr.Dataset:
    """Return the posterior with at most this many draws per chain, if it is this model's."""
    check_pair(model, fit)
    if draws is not None and draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}.")
    posterior = fit["posterior"].to_dataset()
    length = posterior.sizes["draw"]
    if draws is not None and draws < length:
        posterior = posterior.isel(draw=np.arange(draws) * length // draws)
    return posterior.transpose("chain", "draw", ...)


def as_arrays(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """Return each variable's draws by name."""
    return {str(name): draws.values for name, draws in posterior.items()}


def divergences(fit: xr.DataTree) -> int:
    """Return how many trajectories diverged, whichever sampler made the fit."""
    statistics = fit["sample_stats"].to_dataset() if "sample_stats" in fit else xr.Dataset()
    return int(np.sum(statistics.get("diverging", 0)))


def converged_variables(model: pm.Model, fit: xr.DataTree) -> dict[str, np.ndarray]:
    """Return arrays of shape (chain, draw, ...), if the fit is this model's and has converged."""
    variables = as_arrays(thinned(model, fit, None))
    problems = fit.attrs.get("problems") or judge(model, variables, [], divergences(fit)).problems
    if problems:
        raise ValueError(f"This fit has not converged. {''.join(problems)}")
    if missing := [rv.name for rv in outline(model).free_RVs if rv.name not in variables]:
        raise ValueError(f"This fit is not of this model: it has no draws of {missing}.")
    return variables


def as_draws(model: pm.Model, posterior: xr.Dataset) -> PosteriorDraws:
    """Return the draws in the form that a `Likelihood` reads."""
    variables = as_arrays(posterior)
    return PosteriorDraws(StandIns(model, np.random.default_rng(0)).fitted_to(variables), variables)
