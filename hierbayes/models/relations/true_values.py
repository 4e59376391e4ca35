"""Keep true values in the graph, where they cannot be integrated out or the user wants them."""

from dataclasses import replace
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.affine import guided_normal
from hierbayes.distributions.laws import law_rv, mapped
from hierbayes.distributions.regression import Axis, Objects, Regression
from hierbayes.distributions.true_x import TrueX
from hierbayes.models.drafts import Draft, Scope
from hierbayes.models.priors import is_distribution
from hierbayes.models.relations import measurements
from hierbayes.models.relations.recipe import Recipe, for_rows
from hierbayes.models.relations.scatter import Scatter


def _take[T](tree: T, rows: Any) -> T:
    def take(tensor: Variable) -> Variable:
        return tensor[..., rows] if tensor.ndim and tensor.type.shape[-1] != 1 else tensor

    return tree if rows is None else mapped(take, tree)


def _guess(scope: Scope, law: Regression, uses_y: bool) -> list[tuple[Variable, Variable]]:
    """Return each true value's mean and sd, as if every error were Gaussian and limits absent."""

    def plain(axis: Axis, is_used: bool) -> Axis:
        err = axis.err if axis.err_plus is None else (axis.err + axis.err_plus) / 2
        if not is_used or axis.gap is not None:
            err = pt.switch(axis.gap if is_used else 1, 3 * axis.unit + err, err)
        return axis._replace(err=err, err_plus=None, gap=None)

    axes = (*(plain(axis, True) for axis in law.axes[:-1]), plain(law.axes[-1], uses_y))
    law = law._replace(axes=axes, windows=None, gap=None)
    return law.observe(law.columns(scope["measured"])).moments()


def add_true_x(draft: Draft, recipe: Recipe, distribution: Any) -> str:
    """Add ``true_x`` for the rows where x is noisy, and return the variable's full name."""
    scope, model, layout = draft.scope, draft.model, recipe.layout
    rows = scope.get("true_x_rows")
    is_vector = len(layout.modelled) > 1
    dims = draft.dims("row" if rows is None else "true_x_row", *layout.noisy * is_vector)
    assert dims
    if recipe.population:
        population = recipe.true_population(scope)
        _, mean, root = population.moments()
        uses_y = recipe.is_closed and recipe.scatter == Scatter() and scope.get("exposure") is None
        if uses_y:
            objects = recipe.objects_at(scope, mean, root)
        else:
            nothing = (None,) * len(mean)
            objects = Objects(None, mean, root, scope["y_centre"], nothing, None, nothing)
        guesses = _guess(scope, Regression(objects, measurements.axes(scope, layout)[0]), uses_y)
        population, (*guesses, _) = _take((population, tuple(guesses)), rows)
        guess, width = (
            pt.stack(side, axis=-1) if is_vector else side[0] for side in zip(*guesses, strict=True)
        )
        if population.log_weight is None and not is_vector:
            rv = guided_normal(population.mean[0], population.root[0][0], guess, width)
        else:
            rv = law_rv(TrueX(population, guess, width))
    elif is_distribution(distribution, model):
        rv = for_rows(distribution, model.dim_lengths[dims[0]], len(layout.modelled))
    elif distribution.name in model.root.named_vars:
        return distribution.name
    else:
        return pm.Deterministic("true_x", distribution, dims=dims).name
    return model.register_rv(rv, "true_x", dims=dims).name


def add_true_y(draft: Draft, recipe: Recipe) -> None:
    """Add ``true_y`` for the rows where the data leave it free."""
    scope = replace(draft.scope, names=draft.scope.names - {"true_y"})
    law = recipe.law(scope)
    parts = law.objects.y_mean, law.objects.scatter, *_guess(scope, law, True)[-1]
    rv = guided_normal(*_take(parts, scope["true_y_rows"]))
    dims = draft.dims("true_y_row" if "true_y_row" in draft.coords else "row")
    draft.model.register_rv(rv, "true_y", dims=dims)
