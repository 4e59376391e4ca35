"""`compare`: several models of the same data."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_observations

from hierbayes.checks.evidences import Evidence, evidence, refuse_meaningless
from hierbayes.checks.same_data import data_of, difference
from hierbayes.checks.terms import log_terms
from hierbayes.distributions.typical import typical
from hierbayes.sampling import ConvergenceError, sample
from hierbayes.sampling.draws import flattened
from hierbayes.sampling.interrupts import uninterrupted
from hierbayes.sampling.pairing import as_arrays, as_draws, thinned
from hierbayes.sampling.seeds import chosen_seed

_MOST_ROWS, _FEWEST_ROWS = 20_000, 3


def compare(
    models: Mapping[str, Any],
    *,
    loo: bool = True,
    error: float = 0.01,
    seed: int | None = None,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """Tabulate the evidence of models of the same data, the best first.

    Parameters
    ----------
    models
        By name, each a model, a pair of a model and its fit, or an `Evidence`.
    loo
        Add ArviZ's leave-one-out score, which samples any model that has no fit.
    error, seed, executor
        As for `evidence`.

    Returns
    -------
    pandas.DataFrame
        ``log_z`` and its ``error``; the ``log_bayes_factor`` and ``bayes_factor`` against the best;
        and the ``probability``, if all were equally likely before. Where every model has the same
        independent rows and no ``Potential``, also ``elpd_loo`` and ``loo_se``. Those are NaN where
        ArviZ finds them unreliable.

    Examples
    --------
    >>> with pm.Model() as zero:
    ...     y = pm.Normal("y", 0, 1, observed=3.0)
    >>> with pm.Model() as free:
    ...     y = pm.Normal("y", pm.Normal("mean", 0, 3), 1, observed=3.0)
    >>> compare({"zero": zero, "free": free}, seed=1)["probability"].round(2).to_dict()
    {'free': 0.95, 'zero': 0.05}
    """
    from scipy.special import softmax

    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("Give a dict of at least two models by name.")
    pairs = {name: _model_and_fit(name, given) for name, given in models.items()}
    now = {name: data_of(model) for name, (model, _) in pairs.items()}
    data = {n: given.data if isinstance(given, Evidence) else now[n] for n, given in models.items()}
    first, *others = data
    for name in others:
        if what := difference(data[first], data[name]):
            raise ValueError(
                f"{first!r} and {name!r} are models of different data: their {what} differ. "
                "Their evidences cannot be compared."
            )
    for model, _ in pairs.values():
        refuse_meaningless(model)
    rng, rows = np.random.default_rng(chosen_seed(seed)), {}
    for name, (model, fit) in pairs.items():
        found, own = models[name], int(rng.integers(2**32))
        if not isinstance(found, Evidence):
            found = evidence(model, fit, error=error, seed=own, executor=executor)
        rows[name] = {"log_z": found.log_z, "error": found.error}
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["log_bayes_factor"] = table["log_z"] - table["log_z"].max()
    table["bayes_factor"] = np.exp(table["log_bayes_factor"])
    table["probability"] = softmax(table["log_z"].to_numpy())

    # A model may have been given other data since its evidence was found.
    loo = loo and not any(difference(data[name], now[name]) for name in data)
    if loo and len(counts := {_rows(model) for model, _ in pairs.values()}) == 1 and min(counts):
        scores = [_loo(*pair, int(rng.integers(2**32)), executor) for pair in pairs.values()]
        table[["elpd_loo", "loo_se"]] = scores
    return table.sort_values("log_z", ascending=False)


def _model_and_fit(name: str, given: Any) -> tuple[pm.Model, xr.DataTree | None]:
    model, fit = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    model = model.model if isinstance(model, Evidence) else model
    if not isinstance(model, pm.model.core.BaseModel):
        raise TypeError(f"{name!r}: expected a model, (model, fit) or an Evidence.")
    return model.root, fit


def _rows(model: pm.Model) -> int:
    """Return the number of independent rows, or 0 if leaving one out has no meaning here."""
    if model.potentials or len(model.observed_RVs) != 1:
        return 0
    (rv,), (values,) = model.observed_RVs, find_observations(model).values()
    rows = int(np.prod(np.shape(values)[: rv.ndim - (getattr(rv.owner.op, "ndim_supp", 0) or 0)]))
    return rows if _FEWEST_ROWS <= rows <= _MOST_ROWS else 0


def _loo(model: pm.Model, fit: Any, seed: int, executor: Any) -> tuple[float, float]:
    import arviz_stats

    if not model.free_RVs:
        (rv,) = model.observed_RVs
        terms = typical(pm.logp(rv, model.rvs_to_values[rv]))
        return terms.sum(), terms.std() * np.sqrt(terms.size)
    try:
        fit = fit or uninterrupted(sample(model, seed=seed, executor=executor))
    except ConvergenceError:
        return np.nan, np.nan
    posterior = thinned(model, fit, 500)
    model = as_draws(model, posterior).model
    (terms,) = log_terms(model, model.observed_RVs, flattened(as_arrays(posterior)), summed=False)
    terms = terms.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
    groups = {
        "posterior": posterior,
        "log_likelihood": xr.Dataset({"rows": (("chain", "draw", "_row"), terms)}),
    }
    with warnings.catch_warnings(action="ignore"):
        score = arviz_stats.loo(xr.DataTree.from_dict(groups))
    return (np.nan, np.nan) if score.warning else (score.elpd, score.se)
