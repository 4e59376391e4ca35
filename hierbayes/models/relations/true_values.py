"""Keep true values in the graph, where they cannot be integrated out or the user wants them."""

from dataclasses import replace
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.affine import blend, guided_normal
from hierbayes.distributions.laws import law_rv, mapped
from hierbayes.distributions.true_x import Population, TrueX
from hierbayes.models.drafts import Draft
from hierbayes.models.parts import Scope
from hierbayes.models.priors import is_distribution
from hierbayes.models.relations import measurements
from hierbayes.models.relations.recipe import Recipe, for_rows
from hierbayes.models.relations.scatter import Scatter, Varying


def _take[T](tree: T, rows: Any) -> T:
    def take(tensor: Variable) -> Variable:
        return tensor[..., rows] if tensor.ndim and tensor.type.shape[-1] != 1 else tensor

    return tree if rows is None else mapped(take, tree)


def _measurement(scope: Scope, recipe: Recipe, k: int) -> tuple[Variable, Variable]:
    """Return a measured axis's values and rough errors. A limit counts as a very large error."""
    axis, measured = recipe.layout.axis(recipe.layout.measured[k]), scope["measured"]
    values, err = measured[:, k] if measured.ndim > 1 else measured, scope[f"{axis}_err"]
    if axis == "y" and "exposure" in scope.names:
        return pt.log((values + 0.5) / scope["exposure"]), (values + 0.5) ** -0.5
    if (flags := scope.get(f"{axis}_limit")) is not None:
        unit = measurements.unit_of(scope.get, recipe.layout, recipe.layout.measured[k])
        err = err + pt.switch(flags, 3 * unit, 0.0)
    return values, err


def _guesses(scope: Scope, recipe: Recipe, population: Population) -> tuple[Any, ...]:
    """Return roughly where each true x will lie, which sets the sampler's coordinates.

    For a plain line it is exact, and the sampler sees independent unit Gaussians.
    """
    _, means, root = population.moments()
    found = [
        blend(mean, row[-1], *_measurement(scope, recipe, k))
        for k, (mean, row) in enumerate(zip(means, root, strict=True))
    ]
    # The relation is evaluated where no true x need lie, so it must be defined everywhere.
    if len(found) == 1 and recipe.relation.is_total and recipe.scatter in (Scatter(), Varying()):
        return (_given_y(scope, recipe, *found[0]),)
    return tuple(found)


def _given_y(scope: Scope, recipe: Recipe, mean: Variable, sd: Variable) -> tuple[Any, Any]:
    """Update a Gaussian guess of true x by y. A curve counts as its chord, with more scatter."""
    (y, y_err), unit = _measurement(scope, recipe, 1), scope["y_spread"]
    line = recipe.objects_at(scope, [mean], ((sd,),))
    miss, noise = (y - line.y_mean) / unit, (line.scatter / unit) ** 2 + (y_err / unit) ** 2
    if recipe.relation.is_linear:
        reach = line.slope[0] * sd / unit
    else:
        low, high = (
            (recipe.objects_at(scope, [x]).y_mean - line.y_mean) / unit
            for x in (mean - sd, mean + sd)
        )
        reach, noise = (high - low) / 2, noise + 2 * (high + low) ** 2
    variance = reach**2 + noise
    return mean + sd * reach * miss / variance, sd * pt.sqrt(noise / variance)


def add_true_x(draft: Draft, recipe: Recipe, distribution: Any) -> str:
    """Add ``true_x`` for the rows where x is noisy, and return the variable's full name."""
    scope, model, layout = draft.scope, draft.model, recipe.layout
    rows = scope.get("true_x_rows")
    is_vector = len(layout.modelled) > 1
    dims = draft.dims("row" if rows is None else "true_x_row", *layout.noisy * is_vector)
    assert dims
    if recipe.population:
        population = recipe.true_population(scope)
        population, guesses = _take((population, _guesses(scope, recipe, population)), rows)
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
    objects = recipe.law(scope).objects
    prior = objects.y_mean, objects.scatter
    guess = blend(*prior, *_measurement(scope, recipe, len(recipe.layout.modelled)))
    rv = guided_normal(*_take((*prior, *guess), scope.get("true_y_rows")))
    dims = draft.dims("true_y_row" if "true_y_row" in draft.coords else "row")
    draft.model.register_rv(rv, "true_y", dims=dims)
