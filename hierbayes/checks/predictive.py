"""Whether the data look like data simulated from the fit."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_observations
from pytensor.graph.traversal import ancestors

from hierbayes.checks.terms import data_simulator
from hierbayes.distributions.protocol import fields
from hierbayes.distributions.typical import is_random
from hierbayes.sampling.pairing import as_draws, thinned

_REPLICAS, _FEWEST, _MOST_NUMBERS = 400, 200, 2 * 10**7
_MOST_COLUMNS = 6
_FEATURES: dict[str, Any] = {"mean": np.mean, "spread": np.std, "lowest": np.min, "highest": np.max}


def unchecked(model: pm.Model) -> dict[str, str]:
    """Return why an observed variable cannot be checked against its simulations, by its name."""
    observed, skies = find_observations(model), {field.variable for field in fields(model)}
    found = {}
    for rv in model.observed_RVs:
        if model.potentials:
            found[rv.name] = f"simulations would ignore the Potential {model.potentials[0].name}"
        elif any(variable.name in skies for variable in ancestors([rv])):
            found[rv.name] = "sample has tested the sky's residuals instead"
        elif np.size(observed[rv.name]) * _FEWEST > _MOST_NUMBERS:
            found[rv.name] = f"there are over {_MOST_NUMBERS // _FEWEST:,} values"
        elif getattr(getattr(rv.owner.op, "offers", None), "has_limits", False):
            found[rv.name] = "limits and missing values do not say how to censor new data"
    return found


def predictive_obstacle(model: pm.Model) -> str:
    """Return why nothing in the model can be checked, or an empty string."""
    if len(reasons := unchecked(model)) < len(model.observed_RVs):
        return ""
    return next(iter(reasons.values()), "the model has no observed variable to simulate")


def predictive_check(model: pm.Model, fit: xr.DataTree, *, seed: int | None = None) -> pd.DataFrame:
    """Tabulate features of the data, with the share ``p`` of simulations that exceed each.

    The features are each column's mean, spread, lowest and highest value, and the misfit (minus the
    log likelihood) of all rows and of the worst. A ``p`` near 0 or 1 shows a fault. Parts with
    limits, and skies, are left out.

    Examples
    --------
    >>> import hierbayes as hb
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mean", 0, 9), 1, observed=[-3.0, 4.0, 0.5, 7.0])
    >>> float(predictive_check(model, hb.sample(model, seed=1), seed=1).loc["spread of y", "p"])
    0.0
    """
    if obstacle := predictive_obstacle(model):
        raise ValueError(f"There is no predictive check, because {obstacle}.")
    left_out, rng = unchecked(model), np.random.default_rng(seed)
    observed = {n: values for n, values in find_observations(model).items() if n not in left_out}
    count = min(_REPLICAS, _MOST_NUMBERS // sum(map(np.size, observed.values())))
    draws = as_draws(model, thinned(model, fit, -(-count // fit["posterior"].sizes["chain"])))
    wanted = [rv for rv in draws.model.observed_RVs if rv.name in observed]
    simulate = data_simulator(draws.model, wanted)
    free = [rv.name for rv in draws.model.free_RVs if rv in {*ancestors(wanted)}]
    replicas = [simulate({name: draws[name][i] for name in free}, rng) for i in range(draws.size)]

    features: dict[str, tuple[Any, np.ndarray]] = {}
    for rv in (rv for rv in wanted if np.size(observed[rv.name])):
        new, blank = np.array([replica[rv.name] for replica in replicas]), rv.type()
        real = np.broadcast_to(np.asarray(observed[rv.name], rv.dtype), new.shape)
        labels = [*(model.coords.get((model.named_vars_to_dims.get(rv.name) or [0])[-1]) or ())]
        is_table = rv.ndim == 2 and new.shape[2] <= min(_MOST_COLUMNS, new.shape[1])
        for j in range(new.shape[2]) if is_table else [None]:
            name = f"{rv.name}[{labels[j] if labels else j}]" if j is not None else rv.name
            pair = [values[..., j].reshape(len(new), -1) for values in (real, new)]
            for word, f in _FEATURES.items():
                features[f"{word} of {name}"] = f(pair[0][0]), f(pair[1], axis=1)
        misfit = -pm.logp(rv, blank, warn_rvs=False).ravel()
        # It must depend on nothing random but the parameters: not on other data, for one.
        sources = ancestors([misfit], blockers=draws.model.free_RVs)
        if any(is_random(v) and v not in draws.model.free_RVs for v in sources):
            continue
        pair = [draws.evaluate([misfit], {blank: values})[0] for values in (real, new)]
        features[f"misfit of {rv.name}"] = pair[0].sum(axis=1), pair[1].sum(axis=1)
        if pair[0].shape[1] > 1:
            features[f"misfit of the worst row of {rv.name}"] = (
                pair[0].max(axis=1),
                pair[1].max(axis=1),
            )
    rows = {
        name: (np.median(real), np.median(new), np.mean((new > real) + 0.5 * (new == real)))
        for name, (real, new) in features.items()
        if np.any(new != real)
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["data", "simulated", "p"])
