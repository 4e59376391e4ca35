"""The default priors of a line, scaled from the data so that units and origin do not matter."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.data import Measured
from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.line import Line
from hierbayes.models.priors import add_parameter

POSITIVE = ("scatter", "x_sd")
_WIDTH = 10.0
_SCALE_WIDTH = 5.0
_FEWEST_ROWS = 3


def _centre_and_core(column: Measured) -> tuple[float, float]:
    """Return a mean and sd that discount rows whose errors exceed the bulk of the data."""
    values, err = column.values, column.err
    # Every few rows are enough to say what counts as a large error.
    some = values[:: len(values) // 2000 + 1]
    bulk = np.median(np.abs(some - np.median(some))) or np.ptp(values) or 1.0
    weight = 1 / (1 + (err / bulk) ** 2)
    weight /= weight.sum()
    centre = np.sum(weight * values)
    return centre, bulk * np.sqrt(np.sum(weight * ((values - centre) / bulk) ** 2))


def _spread(column: Measured) -> float:
    """Return the sd of the values, or their typical error if they are all equal."""
    span = np.ptp(column.values)
    return span * np.std(column.values / span) if span else np.mean(column.err)


def data_scales(x: Measured, y: Measured, defaults: list[str]) -> dict[str, float]:
    """Return the numbers that scale the priors named in ``defaults``, or say why none can."""
    advice = f"Give your own with priors= for: {', '.join(defaults)}."
    if defaults and len(x) < _FEWEST_ROWS:
        raise ValueError(
            f"{x.name or 'x'} and {y.name or 'y'}: {len(x)} row(s) are too few to scale the default "
            f"priors, which need {_FEWEST_ROWS}. {advice}"
        )
    if {"slope", "x_mean", "x_sd"} & {*defaults} and not np.ptp(x.values):
        raise ValueError(
            f"{x.name or 'x'}: all {len(x)} rows are {x.values[0]:g}, and a constant x cannot "
            f"scale the default priors. {advice}"
        )
    y_spread = _spread(y)
    if {"slope", "intercept", "scatter"} & {*defaults} and not y_spread:
        raise ValueError(
            f"{y.name or 'y'}: all {len(y)} rows are exactly {y.values[0]:g}, and a constant y "
            f"cannot scale the default priors. {advice}"
        )
    x_centre, x_core = _centre_and_core(x)
    return {
        "x_centre": x_centre,
        "y_centre": _centre_and_core(y)[0],
        "x_spread": _spread(x) or 1.0,
        "y_spread": y_spread or 1.0,
        # Rows with huge errors widen the spread of x, which must not narrow the slope's prior.
        "slope_scale": y_spread / (x_core or 1.0),
    }


def add_line(
    model: pm.Model, names: list[str], priors: Mapping[str, Any], scales: Mapping[str, float]
) -> Line:
    """Add the parameters in ``names``, each with the user's prior or the default."""

    def scale(name: str) -> Any:
        # As data, so that another table gives the same graph and compiles nothing.
        if model.name_for(name) not in model.named_vars:
            pm.Data(name, np.float64(scales[name]))
        return model[model.name_for(name)]

    def normal(name: str, centre: Any, spread: str) -> Any:
        return pm.Normal(name, centre, _WIDTH * scale(spread), transform=Standardised(_WIDTH))

    added: dict[str, Any] = {}
    defaults = {
        "slope": lambda: normal("slope", 0.0, "slope_scale"),
        "intercept": lambda: normal(
            "intercept", scale("y_centre") - added["slope"] * scale("x_centre"), "y_spread"
        ),
        "scatter": lambda: pm.HalfNormal("scatter", _SCALE_WIDTH * scale("y_spread")),
        "x_mean": lambda: normal("x_mean", scale("x_centre"), "x_spread"),
        "x_sd": lambda: pm.HalfNormal("x_sd", _SCALE_WIDTH * scale("x_spread")),
    }
    scale("x_spread"), scale("y_spread")
    for name, default in defaults.items():
        if name in priors:
            added[name] = add_parameter(name, priors[name], model, positive=name in POSITIVE)
        elif name in names:
            added[name] = default()
    return Line._make(map(added.get, Line._fields))
