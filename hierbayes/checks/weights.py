"""Importance sampling: give weights to draws that one already has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from hierbayes.distributions.typical import is_random
from hierbayes.sampling.convergence import ConvergenceError, diagnose
from hierbayes.sampling.draws import PosteriorDraws, flattened
from hierbayes.sampling.evenness import LARGEST_K, efficiency, pareto_k
from hierbayes.sampling.pairing import converged_variables

_LEAST_ESS = 50


@dataclass(frozen=True)
class Weighted:
    """Draws by name, with ``weights`` that sum to 1.

    Attributes
    ----------
    ess
        How many independent, unweighted draws they are worth.
    pareto_k
        The shape of the weights' tail. Above 0.7 a few unseen draws would dominate.
    log_mean_weight
        For draws of a prior, the log evidence. For a new prior, its log Bayes factor over the old.
    """

    draws: dict[str, np.ndarray]
    weights: np.ndarray
    ess: float
    pareto_k: float
    log_mean_weight: float

    def summary(self) -> pd.DataFrame:
        """Tabulate each element's weighted median, 16th and 84th percentiles, mean and sd."""
        rows = {}
        for name, values in self.draws.items():
            for index in np.ndindex(values.shape[1:]):
                x, weights = values[:, *index].astype(float), self.weights
                levels = np.quantile(x, [0.5, 0.16, 0.84], weights=weights, method="inverted_cdf")
                label = f"{name}[{', '.join(map(str, index))}]" if index else name
                rows[label] = [*levels, x @ weights, np.sqrt((x - x @ weights) ** 2 @ weights)]
        return pd.DataFrame(rows, ["median", "p16", "p84", "mean", "sd"]).T

    def resample(self, size: int, *, seed: int | None = None) -> dict[str, np.ndarray]:
        """Return unweighted draws, among which some are repeated."""
        chosen = np.random.default_rng(seed).choice(len(self.weights), size, p=self.weights)
        return {name: values[chosen] for name, values in self.draws.items()}


class CollapsedWeights(ConvergenceError):
    """A few draws hold all the weight. They are in ``weighted``, and must not be reported."""

    def __init__(self, message: str, weighted: Weighted | None = None) -> None:
        super().__init__(message)
        self.weighted = weighted


def importance(draws: Any, log_likelihood: Callable[[Any], Any] | Any) -> Weighted:
    """Weight independent draws of a prior, or the rows of a simulation, by a likelihood.

    Parameters
    ----------
    draws
        A DataFrame, or a dict of arrays with one row for each draw.
    log_likelihood
        A value for each draw, or a function that takes ``draws`` and returns them.

    Raises
    ------
    CollapsedWeights
        If they are worth under 50 draws, or their Pareto k is over 0.7.

    Examples
    --------
    >>> prior = {"mass": np.random.default_rng(1).normal(0, 1, 20_000)}
    >>> posterior = importance(prior, lambda draws: -0.5 * (draws["mass"] - 1) ** 2)
    >>> round(float(posterior.summary().loc["mass", "mean"]), 1)
    0.5
    """
    if not isinstance(draws, Mapping | pd.DataFrame):
        raise ValueError("draws: give a DataFrame, or a dict of arrays.")
    logs = np.asarray(log_likelihood(draws) if callable(log_likelihood) else log_likelihood, float)
    arrays = {str(name): np.asarray(draws[name]) for name in draws}
    if logs.ndim != 1 or any(values.shape[:1] != logs.shape for values in arrays.values()):
        shapes = {name: values.shape for name, values in arrays.items()}
        raise ValueError(f"log_likelihood: has shape {logs.shape}, but the draws have {shapes}.")
    return _weighted({n: v for n, v in arrays.items() if v.dtype.kind in "fiub"}, logs, 1.0)


def reweight(model: pm.Model, fit: xr.DataTree, priors: Mapping[str, Any]) -> Weighted:
    """Weight a fit's draws to what other priors would give, without sampling again.

    ``priors`` has a ``.dist()`` for each free variable whose prior changes. It raises as
    `importance` does, and refuses a prior that opens a range which the old one closed to the fit.

    Examples
    --------
    >>> import hierbayes as hb
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mean", 0, 100), 1, observed=1.0)
    >>> new = reweight(model, hb.sample(model, seed=1), {"mean": pm.Normal.dist(0, 1)})
    >>> round(float(new.summary().loc["mean", "mean"]), 1)
    0.5
    """
    variables, free = converged_variables(model, fit), {rv.name: rv for rv in model.free_RVs}
    draws = PosteriorDraws(model, variables)
    logs = np.zeros(draws.size)
    for name, prior in priors.items():
        if name not in free or not is_random(prior):
            raise ValueError(f"priors[{name!r}]: give a .dist() for one of {[*free]}.")
        value, values = free[name].type(), draws[name]
        ends = zip_longest(prior.type.shape[::-1], values.shape[:0:-1], fillvalue=1)
        if any(given not in (None, 1, size) for given, size in ends):
            raise ValueError(
                f"priors[{name!r}]: has shape {prior.type.shape}, but the variable has "
                f"{values.shape[1:]}."
            )
        pair = [pt.sum(pm.logp(rv, value, warn_rvs=False)) for rv in (prior, free[name])]
        new, old = draws.evaluate(pair, {value: values})
        logs += new - old
        # Weights cannot show mass where there are no draws, so look just beyond them.
        reach = 0.5 * values.std(axis=0) if values.dtype.kind == "f" else 1
        for step in () if prior.owner.op.ndim_supp else (-reach, reach):
            new, old = draws.evaluate(pair, {value: values + step})
            if np.mean((new > -np.inf) & ~(old > -np.inf)) > 1e-3:
                raise ValueError(
                    f"priors[{name!r}]: it allows values beyond a bound of the old prior, which "
                    "the posterior reaches. Keep that bound, or fit again."
                )
    shape = next(iter(variables.values())).shape[:2]
    worth = np.nanmin([diagnose(logs.reshape(shape))[1] / draws.size, 1.0])
    return _weighted(flattened(variables), logs, worth)


def _weighted(draws: dict[str, np.ndarray], logs: np.ndarray, worth: float) -> Weighted:
    from scipy.special import logsumexp

    if (bad := np.flatnonzero(~(logs < np.inf))).size:
        raise ValueError(f"The log weight of draw {bad[0]} is {logs[bad[0]]}. For zero, give -inf.")
    if not np.isfinite(logs).any():
        raise CollapsedWeights("Every draw has a weight of zero.")
    total, ess = logsumexp(logs), efficiency(logs) * len(logs) * worth
    found = Weighted(
        draws, np.exp(logs - total), float(ess), pareto_k(logs), float(total - np.log(len(logs)))
    )
    if ess < _LEAST_ESS or found.pareto_k > LARGEST_K:
        raise CollapsedWeights(
            f"The weights have collapsed: {len(logs)} draws are worth {ess:.1f} (they need "
            f"{_LEAST_ESS}), and Pareto k is {found.pareto_k:.2f} (it must be under {LARGEST_K}). "
            "Use more draws, or sample the posterior itself.",
            found,
        )
    return found
