"""Keep true values in the graph, by giving the rows that have them their own parameters."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.traversal import ancestors

from hierbayes.data import Measured
from hierbayes.distributions.affine import guided_normal
from hierbayes.distributions.line import Errors, Line, Rows
from hierbayes.models.priors import is_distribution


def _dim(model: pm.Model, name: str, chosen: np.ndarray) -> tuple[str, Any]:
    """Return the dimension and the index of the chosen rows, or None as the index of all."""
    rows = np.flatnonzero(chosen)
    dim = model.name_for("row" if chosen.all() else f"{name}_row")
    if not chosen.all():
        model.add_coord(dim, rows)
    index = pm.Data(f"{name}_rows", rows, dims=dim)
    return dim, None if chosen.all() else index


def _take(values: Any, index: Any) -> Any:
    return values if index is None or values is None or not values.ndim else values[index]


def _put(rows: Rows, index: Any, chosen: Any, others: Any) -> Any:
    return chosen if index is None else pt.full_like(rows.y, others)[index].set(chosen)


def _subset(rows: Rows, index: Any) -> Rows:
    line = Line._make(_take(value, index) for value in rows.line)
    errors = Errors._make(_take(value, index) for value in rows.errors)
    return Rows(line, errors, _take(rows.x, index), _take(rows.y, index))


def add_true_x(model: pm.Model, rows: Rows, x: Measured, population: Any) -> tuple[Line, str]:
    """Add ``true_x`` for the noisy rows. Return the line given it, and the variable's name.

    ``population`` is None for the Gaussian one.
    """
    noisy = x.err > 0
    line, (dim, index) = rows.line, _dim(model, "true_x", noisy)
    if population is None:
        rv = guided_normal(line.x_mean, line.x_sd, *_subset(rows, index).true_x())
    elif is_distribution(population, model):
        rv = change_dist_size(population, (model.dim_lengths[dim],))
    else:
        rv = None

    if rv is not None:
        true_x = model.register_rv(rv, "true_x", dims=(dim,))
    elif population.name in model.root.named_vars:
        true_x = population
    else:
        true_x = pm.Deterministic("true_x", population, dims=dim)

    if population is None:
        others = line.x_mean, line.x_sd
    else:
        others = rows.x, 0.0
        if index is not None and set(model.root.free_RVs) & set(ancestors([population])):
            # Exact rows are draws from the population too, and inform its parameters.
            exact = pm.Data("exact_x", x.values[~noisy])
            model.register_rv(change_dist_size(population, exact.shape), "x", observed=exact)
    x_mean, x_sd = _put(rows, index, true_x, others[0]), _put(rows, index, 0.0, others[1])
    return line._replace(x_mean=x_mean, x_sd=x_sd), true_x.name


def add_true_y(model: pm.Model, rows: Rows, free: np.ndarray) -> Line:
    """Add ``true_y`` for the rows where the data leave it free. Return the line given it."""
    line, (dim, index) = rows.line, _dim(model, "true_y", free)
    chosen = _subset(rows, index)
    true_x = chosen.line.x_mean
    rv = guided_normal(line.intercept + line.slope * true_x, line.scatter, *chosen.true_y(true_x))
    true_y = model.register_rv(rv, "true_y", dims=(dim,))
    return line._replace(
        intercept=_put(rows, index, true_y, line.intercept),
        slope=_put(rows, index, 0.0, line.slope),
        scatter=_put(rows, index, 0.0, line.scatter),
    )
