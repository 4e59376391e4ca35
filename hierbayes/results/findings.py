"""The checks of a fit's priors and predictions, in plain words."""

from functools import cache
from timeit import repeat

import pymc as pm
import xarray as xr

from hierbayes.checks import predictive_check, prior_sensitivity
from hierbayes.checks.predictive import predictive_obstacle, unchecked
from hierbayes.checks.terms import log_likelihood
from hierbayes.sampling.draws import flattened
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.pairing import as_draws, thinned

# Rare enough that a dozen features of a right model seldom give a false alarm.
_RARE = 0.005
# Seconds for one likelihood, past which a check takes a quarter of the draws, or is left out.
_THINNED, _SLOW = 0.0004, 0.0025


def findings(model: pm.Model, fit: xr.DataTree) -> list[str]:
    """Return both checks' sentences. A check that cannot be run must not cost the whole report."""
    found, seconds = [], cache(lambda: _seconds_a_draw(model, fit))
    for name, check in {"predictive_check": _predictive, "prior_sensitivity": _prior}.items():
        try:
            if seconds() > _SLOW:
                found.append(f"The model is slow, so this page leaves out hb.checks.{name}.")
            else:
                found += check(model, _shortened(model, fit) if seconds() > _THINNED else fit)
        except Exception as error:
            found.append(f"hb.checks.{name} cannot be run on this model and fit: {error}")
    return found


def _shortened(model: pm.Model, fit: xr.DataTree) -> xr.DataTree:
    short = fit.copy()
    short["posterior"] = xr.DataTree(thinned(model, fit, 250))
    return short


def _seconds_a_draw(model: pm.Model, fit: xr.DataTree) -> float:
    posterior = thinned(model, fit, 2)
    model = outline(as_draws(model, thinned(model, fit, 100)).model)
    draws = flattened({str(name): values.values for name, values in posterior.items()})
    if any(rv.name not in draws for rv in model.free_RVs):
        return 0.0
    seconds = min(repeat(lambda: log_likelihood(model, draws), number=1, repeat=3))
    return seconds / posterior.sizes["chain"] / posterior.sizes["draw"]


def _prior(model: pm.Model, fit: xr.DataTree) -> list[str]:
    """Say which parameters depend on the priors."""
    table = prior_sensitivity(model, fit)
    found = [
        f"For {', '.join(rows.index)}, {finding}. Try another prior, and see what changes."
        for finding, rows in table[table["finding"] != ""].groupby("finding")
    ]
    fine = "Making the priors a little stronger or weaker hardly moves any listed parameter."
    return (
        [*(found or [fine]), "This cannot test the bounds of a flat prior."] if len(table) else []
    )


def _predictive(model: pm.Model, fit: xr.DataTree) -> list[str]:
    """Say in what ways the data are unlike those that the fit simulates."""
    if obstacle := predictive_obstacle(model):
        return [f"The data were not compared with simulations, because {obstacle}."]
    table = predictive_check(model, fit, seed=0)
    found = [
        f"The {name} is {row['data']:.4g}, which is {'higher' if row['p'] < 0.5 else 'lower'} than "
        f"in nearly all data simulated from the fit, where it is about {row['simulated']:.4g}."
        for name, row in table[(table["p"] - 0.5).abs() > 0.5 - _RARE].iterrows()
    ]
    fine = "The data look like those simulated from the fit, in mean, spread, extremes and misfit."
    doubt = "The model may lack something, such as outliers, a curve or more scatter."
    left_out = [f"That leaves out {name}, because {why}." for name, why in unchecked(model).items()]
    return [*found, doubt if found else fine, *left_out]
