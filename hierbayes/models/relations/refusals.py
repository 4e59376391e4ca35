"""The combinations of options that `regression` refuses, each by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.data import Counts
from hierbayes.data.columns import refuse_rows
from hierbayes.distributions import likelihoods
from hierbayes.distributions.quantiles import quantiles
from hierbayes.models.priors import check_belongs, is_distribution, is_fixed_at_zero, shape_of
from hierbayes.models.relations.groups import Groups
from hierbayes.models.relations.recipe import Recipe
from hierbayes.models.relations.table import Table
from hierbayes.models.selection import Threshold


def check_combination(
    table: Table, recipe: Recipe, groups: Groups | None, selection: Any, explicit: str
) -> None:
    """Refuse options that do not compose. ``explicit`` is what puts true x in the graph, if any."""
    layout, y = table.layout, table.y
    axis, is_true = recipe.selection or (None, False)
    on_y, has_counts = axis == len(layout.modelled), isinstance(y, Counts)
    columns = [table.columns[j] for j in layout.measured]
    has_own = bool(layout.modelled) and recipe.population is None
    rules = [
        (
            table.corr is not None
            and any(
                column.is_lopsided and (np.delete(table.corr[:, j], j, axis=1) != 0).any()
                for j, column in enumerate(table.columns)
            ),
            "Asymmetric errors and corr=",
            "a split normal has no agreed correlated form",
        ),
        (
            axis is not None and columns[axis].is_lopsided and not is_true,
            "Asymmetric errors and selection on the same measured values",
            "such errors do not say how a repeated measurement would scatter",
        ),
        (
            axis is not None and columns[axis].missing.any() and not is_true,
            "Missing values and selection on the same measured values",
            "a row with no measurement cannot have been selected by it",
        ),
        (
            is_true and (y.is_lopsided or has_counts),
            f"{'Counts' if has_counts else 'Asymmetric errors in y'} and selection on true values",
            "each needs the one integral that a row has in closed form",
        ),
        (
            has_counts and on_y,
            "Counts and selection on y",
            "the chance of selection is not Gaussian in the log rate",
        ),
        (
            recipe.scatter.moves_x and (explicit or not recipe.relation.is_linear),
            f"Orthogonal scatter and {explicit or 'a curve'}",
            "the scatter moves x too, so it needs a line with true x integrated out",
        ),
        (
            groups and groups.slopes != "shared" and not recipe.relation.is_linear,
            "Slopes by group and a curve",
            "a curve has no one slope. Pass the group as an exact predictor",
        ),
        (
            groups and has_own and not recipe.true_x,
            "Groups and one distribution as true_x",
            "each group needs its own population. Give a variable with one element for each row",
        ),
        (
            axis is not None and not recipe.is_closed and len(layout.modelled) > 1,
            f"Selection, several noisy predictors and {explicit}",
            "the chance of selection would need a grid over all of them",
        ),
        (
            explicit and is_true and not on_y and isinstance(selection, Threshold),
            f"A Threshold on true x and {explicit}",
            "true x would meet a wall. Give a pm.Truncated distribution as true_x instead",
        ),
    ]
    for applies, pair, why in rules:
        if applies:
            raise ValueError(f"{pair} cannot be combined: {why}.")


def noisy_rows(table: Table, explicit: str) -> np.ndarray:
    """Return the rows that need explicit true x, and refuse those that need only part of it."""
    noisy = np.array(
        [(table.errors[j] > 0) | table.columns[j].missing for j in table.layout.modelled]
    )
    advice = f"With {explicit}, a row's noisy predictors must all have errors, or all have none."
    refuse_rows("x", noisy.any(axis=0) & ~noisy.all(axis=0), "some errors of zero", None, advice)
    return noisy.all(axis=0)


def free_y(table: Table) -> np.ndarray:
    """Return the rows whose y has an error that the errors in x do not fix."""
    has_error = table.errors[-1] > 0
    return has_error if table.corr is None else has_error & (np.linalg.det(table.corr) > 1e-12)


def check_variance(table: Table, priors: Mapping[str, Any], is_explicit: bool) -> None:
    """Refuse rows that the fixed parameters leave with no variance, and so no density."""
    y, label = table.y, table.label(table.layout.count)
    noisy = np.any([np.zeros(table.rows), *table.errors[:-1]], axis=0)
    if is_fixed_at_zero(priors.get("scatter")) and not isinstance(y, Counts):
        advice = "With scatter fixed at 0, give such rows an error in y, or free the scatter."
        has_noise = free_y(table) | (noisy & (not is_explicit))
        refuse_rows(label, ~has_noise, "no independent error", None, advice)
    exact = ~noisy & (y.err == 0) & ~np.any([c.is_bounded for c in table.columns], axis=0)
    if not priors and exact.sum() > table.layout.count + 1:
        offsets = np.column_stack([(v - v.mean()) / (np.ptp(v) or 1) for v in table.values])[exact]
        x = np.column_stack([np.ones(len(offsets)), offsets[:, :-1]])
        miss = offsets[:, -1] - x @ np.linalg.lstsq(x, offsets[:, -1])[0]
        if np.abs(miss).max() * np.ptp(y.values) <= 1e-14 * np.abs(y.values).max():
            advice = "The scatter then has no proper posterior. Give them their errors."
            refuse_rows(label, exact, "no errors, and lie exactly on a line", None, advice)
    always_noisy = all(table.errors[j].all() for j in table.layout.modelled)
    if is_fixed_at_zero(priors.get("x_sd")) and (is_explicit or not always_noisy):
        raise ValueError("priors['x_sd']: cannot be 0 with exact x values or explicit true x.")


def check_population(true_x: Any, table: Table, model: pm.Model, is_selected: bool) -> bool:
    """Refuse a user's ``true_x`` that cannot describe these rows. Return whether it is by row."""
    if not isinstance(true_x, Variable):
        raise ValueError(
            'true_x: expected "gaussian", "flexible", a Mixture or a distribution such as '
            f"pm.Uniform.dist(0, 1), but got {true_x!r}."
        )
    modelled = table.layout.modelled
    check_belongs("true_x", true_x, model)
    one = (len(modelled),) * (len(modelled) > 1)
    if (shape := shape_of(true_x)) not in (one, (table.rows, *one)):
        raise ValueError(
            f"true_x: has shape {shape}, but should have {one} for any row, or "
            f"{(table.rows, *one)} for each."
        )
    if shape == one and not is_distribution(true_x, model):
        raise ValueError("true_x: this variable is one value for all rows. Pass a .dist() instead.")
    if shape != one and not noisy_rows(table, "your own true_x").all():
        raise ValueError("true_x: with some exact x values, it must be one .dist() for all rows.")
    if is_selected and not one:
        try:
            quantiles(true_x, np.full(table.rows + 1, 0.5)).eval(mode="FAST_COMPILE")
        except NotImplementedError, ValueError, TypeError, AssertionError:
            raise ValueError(
                "Selection and this true_x cannot be combined: it must be one .dist() for all "
                "rows, of a kind that pm.icdf supports, or one of those truncated. "
                'true_x="flexible" can take any shape.'
            ) from None
    for part in likelihoods(model.root).values():
        name = getattr(getattr(part, "recipe", None), "true_x", None)
        if name and model.root[name] is true_x:
            earlier = model.root[f"{part.name}::measured" if part.name else "measured"]
            if np.array_equal(earlier.get_value(borrow=True)[:, 0], table.values[modelled[0]]):
                raise ValueError(
                    "true_x: another regression already observes this variable with the same x, "
                    "which would count twice. Write the second relation in PyMC, on true_x itself."
                )
    return shape != one
