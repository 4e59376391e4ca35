"""How much a posterior depends on its prior."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from hierbayes.checks.terms import log_likelihood, log_terms
from hierbayes.distributions.estimates import estimator_noises
from hierbayes.sampling.draws import flattened
from hierbayes.sampling.elements import series
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.pairing import as_arrays, as_draws, thinned

_THRESHOLD = 0.05
_MOST_SERIES = 60


def prior_sensitivity(model: pm.Model, fit: xr.DataTree) -> pd.DataFrame:
    """Tabulate how far each parameter moves when the prior or the likelihood is raised to a power.

    This is ArviZ's power scaling (Kallioinen et al. 2024), with ``Potential`` terms counted in the
    likelihood. Above 0.05 is sensitive. The prior of a vector that has hyperparameters is left
    alone, as theirs is scaled. No power changes a flat prior, so its bounds are not tested.

    Examples
    --------
    >>> import hierbayes as hb
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mean", 0, 1), 1, observed=6.0)
    >>> prior_sensitivity(model, hb.sample(model, seed=1)).loc["mean", "finding"]
    'the prior and the data pull against each other'
    """
    from arviz_stats import psense

    if estimator_noises(model):
        raise ValueError("An estimated likelihood cannot be raised to a power.")
    posterior = thinned(model, fit, 1000)
    model = outline(as_draws(model, posterior).model)
    found = dict([*series(xr.DataTree.from_dict({"posterior": posterior})).items()][:_MOST_SERIES])
    found = {label: values for label, values in found.items() if np.ptp(values) > 0}
    draws, scores = flattened(as_arrays(posterior)), {}
    if not found or any(rv.name not in draws for rv in model.free_RVs):
        return pd.DataFrame(columns=["prior", "likelihood", "finding"])
    parents = {rv: {*ancestors(rv.owner.inputs)} & {*model.free_RVs} for rv in model.free_RVs}
    top = [rv for rv in model.free_RVs if not (parents[rv] and rv.ndim)]
    totals = {
        "prior": np.sum(log_terms(model, top, draws), axis=0),
        "likelihood": log_likelihood(model, draws),
    }
    dims, values = ("chain", "draw"), np.stack([*found.values()], axis=-1)
    for group, total in totals.items():
        scores[group] = np.zeros(len(found))
        if np.ptp(total) > 1e-9:
            groups = {
                "posterior": xr.Dataset({"all": ((*dims, "series"), values)}),
                f"log_{group}": xr.Dataset({"all": (dims, total.reshape(values.shape[:2]))}),
            }
            # ArviZ's own use of xarray warns.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                scores[group] = psense(xr.DataTree.from_dict(groups), group=group)["all"].values
    table = pd.DataFrame(scores, list(found))
    by_prior, by_data = (table[group] >= _THRESHOLD for group in totals)
    findings = (
        "the prior and the data pull against each other",
        "the prior sets it, more than the data",
    )
    return table.assign(finding=np.select([by_prior & by_data, by_prior], findings, ""))
