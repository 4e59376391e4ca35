"""The checks of a fit's priors and predictions, in plain words."""

import pymc as pm
import xarray as xr

from hierbayes.checks import predictive_check, prior_sensitivity
from hierbayes.checks.predictive import predictive_obstacle

# Rare enough that a dozen features of a right model seldom give a false alarm.
_RARE = 0.005


def prior_findings(model: pm.Model, fit: xr.DataTree) -> list[str]:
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


def predictive_findings(model: pm.Model, fit: xr.DataTree) -> list[str]:
    """Say in what ways the data are unlike those that the fit simulates."""
    if obstacle := predictive_obstacle(model):
        return [f"The data were not compared with simulations, because {obstacle}."]
    try:
        table = predictive_check(model, fit, seed=0)
    except NotImplementedError:
        return ["The data were not compared with simulations, because they cannot be drawn."]
    found = [
        f"The {name} is {row['data']:.4g}, which is {'higher' if row['p'] < 0.5 else 'lower'} than "
        f"in nearly all data simulated from the fit, where it is about {row['simulated']:.4g}."
        for name, row in table[(table["p"] - 0.5).abs() > 0.5 - _RARE].iterrows()
    ]
    if found:
        return [*found, "The model may lack something, such as outliers, a curve or more scatter."]
    return [
        "The data look like those simulated from the fit, in mean, spread, extremes and misfit."
    ]
