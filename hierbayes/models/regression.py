"""The `regression` builder."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.data import Measured
from hierbayes.distributions.line import Errors, Line, Observed, Rows, line_rv
from hierbayes.distributions.line_posterior import LinePosterior
from hierbayes.models.line_priors import add_line, data_scales
from hierbayes.models.priors import is_fixed_at_zero
from hierbayes.models.refusals import (
    check_population,
    check_priors,
    check_room,
    check_variance,
    checked_data,
)
from hierbayes.models.true_values import add_true_x, add_true_y


def regression(
    x: Measured,
    y: Measured,
    *,
    corr: Any = None,
    true_x: Any = "gaussian",
    priors: Mapping[str, Any] | None = None,
    latent: bool = False,
    name: str = "",
) -> pm.Model:
    """Build a straight line with intrinsic scatter, through data with errors in x and y.

    ::

        true x ~ Normal(x_mean, x_sd)
        true y ~ Normal(intercept + slope · true x, scatter)
        (x, y) ~ Normal((true x, true y), each row's error covariance)

    If every x is exact, the model is of y given x and has no ``x_mean`` or ``x_sd``. With the
    data's centres x₀, y₀ and spreads s_x, s_y (the sd, widened by the median error), the default
    priors are::

        slope     ~ Normal(0, 10 s_y / s_x)
        intercept ~ Normal(y₀ − slope · x₀, 10 s_y)
        scatter   ~ HalfNormal(5 s_y)
        x_mean    ~ Normal(x₀, 10 s_x)
        x_sd      ~ HalfNormal(5 s_x)

    Parameters
    ----------
    x, y
        The measurements.
    corr
        The correlation of each row's x and y errors, as a scalar or a column.
    true_x
        The population of true x: ``"gaussian"``, a PyMC ``.dist()``, or a variable of the
        enclosing model with one element per row. Only the Gaussian one is integrated out.
    priors
        Replacements by parameter name: a ``.dist()``, a variable or expression of the enclosing
        model, or a number, which fixes the parameter.
    latent
        Keep the Gaussian true values in the graph, as ``true_x`` and ``true_y``.
    name
        A prefix for variables and dims, as in ``name::slope``.

    Returns
    -------
    pm.Model
        A new model, or the enclosing one when called inside ``with pm.Model():``.

    Examples
    --------
    >>> import hierbayes as hb
    >>> table = hb.data.example()
    >>> model = hb.regression(hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err))
    >>> model.free_RVs
    [slope, intercept, scatter, x_mean, x_sd]
    """
    outer = pm.Model.get_context(error_if_none=False)
    model = outer if outer is not None and not name else pm.Model(name)
    priors = dict(priors or {})
    population = None if isinstance(true_x, str) and true_x == "gaussian" else true_x

    # Everything is checked before anything is added, so a refusal leaves a user's model whole.
    corr = checked_data(x, y, corr)
    noisy = x.err > 0
    if population is not None:
        check_population(population, x, model)
    names = list(Line._fields[: 5 if noisy.any() and population is None else 3])
    check_priors(priors, names, model)
    check_room(model, len(x), names, priors, bool(noisy.any()))
    defaults = [parameter for parameter in names if parameter not in priors]
    scales = data_scales(x, y, defaults, priors)
    explicit_x = bool(noisy.any()) and (latent or population is not None)
    free_y = (y.err > 0) & (True if corr is None else np.abs(corr) < 1)
    check_variance(x, y, priors, free_y | (noisy & (not explicit_x)), explicit_x)

    if noisy.any() and population is None:
        # The predictive draws these rows' x afresh, which an explicit true y could not follow.
        free_y &= noisy

    with model:
        rows, measured = _add_data(model, x, y, corr, add_line(model, names, priors, scales))
        true_x_name = None
        if explicit_x:
            line, true_x_name = add_true_x(model, rows, x, population)
            rows = replace(rows, line=line)
        if latent and free_y.any() and not is_fixed_at_zero(priors.get("scatter")):
            rows = replace(rows, line=add_true_y(model, rows, free_y))
        offers = LinePosterior(
            name=model.prefix,
            parameters=tuple(map(model.name_for, names)),
            scaled_priors=tuple(map(model.name_for, defaults)),
            labels=(_label(x, "x"), _label(y, "y")),
            x_unit=x.unit,
            true_x=true_x_name,
        )
        observed: Observed = "joint" if population is None or noisy.all() else "mixed"
        rv = line_rv(rows.line, rows.errors, observed if noisy.any() else "y", offers)
        dims = model.named_vars_to_dims[measured.name]
        model.register_rv(rv, "xy" if noisy.any() else "y", observed=measured, dims=dims)
    return model if outer is None else outer


def _label(column: Measured, otherwise: str) -> str:
    return (column.name or otherwise) + (f" [{column.unit}]" if str(column.unit or "") else "")


def _add_data(
    model: pm.Model, x: Measured, y: Measured, corr: np.ndarray | None, line: Line
) -> tuple[Rows, Any]:
    """Add the columns as ``pm.Data``. Return the rows, and the observed values."""
    row, axis = model.name_for("row"), model.name_for("axis")
    if row not in model.coords:
        model.add_coord(row, length=len(x))
    zero = np.float64(0)
    errors = Errors(
        model[model.name_for("x_spread")],
        model[model.name_for("y_spread")],
        pm.Data("x_err", x.err, dims=row) if x.err.any() else zero,
        pm.Data("y_err", y.err, dims=row),
        None if corr is None else pm.Data("corr", corr, dims=row),
    )
    if not x.err.any():
        exact = pm.Data("exact_x", x.values, dims=row)
        measured = pm.Data("measured", y.values, dims=row)
        return Rows(line._replace(x_mean=exact, x_sd=zero), errors, exact, measured), measured
    model.add_coord(axis, ["x", "y"])
    measured = pm.Data("measured", np.column_stack([x.values, y.values]), dims=(row, axis))
    return Rows(line, errors, measured[:, 0], measured[:, 1]), measured
