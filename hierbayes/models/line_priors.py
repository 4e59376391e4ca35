"""The default priors of a line, scaled from the data so that units and origin do not matter."""

from collections.abc import Mapping
from numbers import Real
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
    bulk = np.median(np.abs(values - np.median(values))) or np.ptp(values) or 1.0
    weight = 1 / (1 + (err / bulk) ** 2)
    weight /= weight.sum()
    centre = np.sum(weight * values)
    return centre, bulk * np.sqrt(np.sum(weight * ((values - centre) / bulk) ** 2))


def _spread(values: np.ndarray, err: np.ndarray) -> float:
    """Return the sd of the values, widened by their typical error."""
    span = np.ptp(values) or 1.0
    return np.hypot(span * np.std((values - values[0]) / span), np.median(err))


def data_scales(
    x: Measured, y: Measured, defaults: list[str], priors: Mapping[str, Any]
) -> dict[str, float]:
    """Return the numbers that scale the priors named in ``defaults``, or say why none can."""
    advice = f"Give your own with priors= for: {', '.join(defaults)}."
    if defaults and len(x) < _FEWEST_ROWS:
        raise ValueError(
            f"{x.name or 'x'} and {y.name or 'y'}: {len(x)} row(s) are too few to scale the "
            f"default priors, which need {_FEWEST_ROWS}. {advice}"
        )
    if {"slope", "x_mean", "x_sd"} & {*defaults} and not np.ptp(x.values):
        raise ValueError(
            f"{x.name or 'x'}: all {len(x)} rows are {x.values[0]:g}, and a constant x cannot "
            f"scale the default priors. {advice}"
        )
    y_spread = _spread(y.values, y.err)
    if {"slope", "intercept", "scatter"} & {*defaults} and not y_spread:
        raise ValueError(
            f"{y.name or 'y'}: all {len(y)} rows are exactly {y.values[0]:g}, and a constant y "
            f"cannot scale the default priors. {advice}"
        )
    (x_centre, x_core), y_centre = _centre_and_core(x), _centre_and_core(y)[0]
    x_spread = _spread(x.values, x.err)

    # Fixed parameters can hold the line away from the data. The others must be able to make up.
    fixed = {name: float(prior) for name, prior in priors.items() if isinstance(prior, Real)}
    x_spread = np.hypot(x_spread, fixed.get("x_mean", x_centre) - x_centre)
    y_spread = np.hypot(y_spread, fixed.get("slope", 0.0) * x_spread)
    slope_scale = y_spread / (x_core or 1.0)
    if "intercept" in fixed:
        gap = y_centre - fixed["intercept"] - fixed.get("slope", 0.0) * x_centre
        slope_scale = np.hypot(slope_scale, gap / (np.hypot(x_centre, x_core) or 1.0))
        miss = gap if "slope" in fixed else gap * x_core / (np.hypot(x_centre, x_core) or 1.0)
        y_spread = np.hypot(y_spread, miss)
    return {
        "x_centre": x_centre,
        "y_centre": y_centre,
        "x_spread": x_spread or 1.0,
        "y_spread": y_spread or 1.0,
        # Rows with huge errors widen the spread of x, which must not narrow the slope's prior.
        "slope_scale": slope_scale,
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
