"""Evaluate a model's variables at the draws of a fit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from hierbayes.distributions import Likelihood, likelihoods
from hierbayes.kernels.programs import program


def find_part(model: pm.Model, name: str | None) -> Likelihood:
    """Return the named part of a linked model, or its only part."""
    parts = likelihoods(model)
    if not parts:
        raise ValueError("This model has no part made by a builder such as hb.regression.")
    if name is None and len(parts) == 1:
        return next(iter(parts.values()))
    if name not in parts:
        raise ValueError(f"Choose a part of the model with name=, one of {[*parts]}.")
    return parts[name]


def check_pair(model: pm.Model, fit: xr.DataTree) -> None:
    """Refuse a fit that was made from other data, or with other fixed parameters."""
    if not isinstance(model, pm.model.core.BaseModel) or not isinstance(fit, xr.DataTree):
        raise TypeError("Expected a PyMC model and then its fit, as in (model, fit).")
    groups = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    for group, arrays in groups.items():
        for name, values in arrays.items() if group in fit else ():
            stored = fit[group].dataset
            if name not in stored or not np.array_equal(np.ravel(values), np.ravel(stored[name])):
                raise ValueError(f"This fit is not of this model: their {name!r} differ.")


class PosteriorDraws:
    """The `Draws` of a fit, thinned to at most ``draws`` per chain."""

    def __init__(self, model: pm.Model, fit: xr.DataTree, draws: int | None = None) -> None:
        check_pair(model, fit)
        if draws is not None and draws < 1:
            raise ValueError(f"draws must be at least 1, not {draws}.")
        posterior = fit["posterior"].to_dataset()
        length = posterior.sizes["draw"]
        if draws is not None and draws < length:
            posterior = posterior.isel(draw=np.arange(draws) * length // draws)
        self.model, self.posterior = model, posterior.transpose("chain", "draw", ...)
        self.size: int = posterior.sizes["chain"] * posterior.sizes["draw"]

    def __getitem__(self, name: str) -> np.ndarray:
        variable = self.model[name]
        if isinstance(variable, SharedVariable):
            return np.asarray(variable.get_value(borrow=True))[None]
        if variable not in self.model.free_RVs:
            return self.function([], variable)()
        if name not in self.posterior:
            raise ValueError(f"This fit is not of this model: it has no draws of {name!r}.")
        values = self.posterior[name].values
        return values.reshape(self.size, *values.shape[2:])

    def function(self, inputs: Sequence[Any], output: Any) -> Callable[..., np.ndarray]:
        found = set(ancestors([output], blockers=self.model.basic_RVs))
        values = {rv: rv.type() for rv in self.model.free_RVs if rv in found}
        observed = {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        outputs = replace_rvs_by_values([output], rvs_to_values=values | observed)
        # The first input gives the number of draws to an expression that has no other.
        run = program([pt.dscalar(), *values.values(), *inputs], outputs, [], batched=True).bind([])
        stored = [np.zeros(self.size), *(self[rv.name] for rv in values)]
        return lambda *given: run(*stored, *given)[0]

    def dataset(self, arrays: dict[str, np.ndarray], dim: str, **coords: Any) -> xr.Dataset:
        """Label arrays of shape (draw, ``dim``) by chain and draw."""
        lead = {name: self.posterior[name].values for name in ("chain", "draw")}
        shape = len(lead["chain"]), len(lead["draw"]), -1
        variables = {name: ((*lead, dim), values.reshape(shape)) for name, values in arrays.items()}
        return xr.Dataset(variables, lead | coords)
