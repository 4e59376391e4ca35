"""The `regression` builder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.data import Counts, Measured
from hierbayes.distributions.laws import law_rv
from hierbayes.models.drafts import Draft
from hierbayes.models.priors import as_prior, is_fixed_at_zero
from hierbayes.models.relations import measurements, refusals
from hierbayes.models.relations.flexible import Flexible
from hierbayes.models.relations.groups import Groups
from hierbayes.models.relations.means import as_relation
from hierbayes.models.relations.populations import AlongTheLine, GaussianX, Mixture
from hierbayes.models.relations.posterior import RegressionPosterior
from hierbayes.models.relations.recipe import Recipe
from hierbayes.models.relations.scales import check_scalable, hold_scales
from hierbayes.models.relations.scatter import Orthogonal, as_scatter
from hierbayes.models.relations.table import Table, checked_table
from hierbayes.models.relations.true_values import add_true_x, add_true_y
from hierbayes.models.selection import Completeness, Threshold


def regression(
    x: Measured | Sequence[Measured],
    y: Measured,
    *,
    corr: Any = None,
    row_cov: Any = None,
    true_x: Any = None,
    relation: Any = "linear",
    scatter: Any = "gaussian",
    groups: Any = None,
    selection: Threshold | Completeness | None = None,
    priors: Mapping[str, Any] | None = None,
    latent: bool = False,
    name: str = "",
) -> pm.Model:
    """Build a relation with intrinsic scatter, through data with errors in x and y.

    By default::

        true x ~ Normal(x_mean, x_sd)
        true y ~ Normal(intercept + slope · true x, scatter)
        (x, y) ~ Normal((true x, true y), each row's error covariance)

    Exact predictors are conditioned on, and have no ``x_mean`` or ``x_sd``. With the data's centres
    x₀, y₀ and spreads s_x, s_y (the sd, widened by the median error), the default priors are::

        slope     ~ Normal(0, 10 s_y / s_x)
        intercept ~ Normal(y₀ − slope · x₀, 10 s_y)
        scatter   ~ HalfNormal(5 s_y)
        x_mean    ~ Normal(x₀, 10 s_x)
        x_sd      ~ HalfNormal(5 s_x)

    The options compose. A combination that cannot be fitted correctly raises a `ValueError`.

    Parameters
    ----------
    x
        A predictor, or a list of them, which puts ``slope`` on the dim ``predictor``.
    y
        A `Measured`, or `Counts`.
    corr
        The correlation of a row's errors: a scalar or a column, or for p predictors an array of
        shape (rows, p + 1, p + 1), with y last.
    row_cov
        A covariance between rows, which is added to their own errors. Its shape is (rows, rows)
        for y alone. For all columns it has a block for each predictor, and then one for y.
    true_x
        The population of true x: ``"gaussian"``, ``"flexible"``, ``"mixture"``, a `Mixture`, a PyMC
        ``.dist()``, a learned prior, or a variable of the enclosing model with one element per row.
        By default it is Gaussian, or if there is selection the flexible mixture.
    relation
        ``"linear"``, or a PyTensor function ``f(x, a, b, ...)`` whose parameters are in ``priors``.
    scatter
        ``"gaussian"``, ``"student_t"``, ``"outliers"``, ``"varying"``, an option object such as
        `Orthogonal`, or a function like ``relation`` that gives the sd.
    groups
        A column of labels, for pooled intercepts and one slope, or a `Groups`.
    selection
        Which objects entered the catalogue.
    priors
        Replacements by parameter name: a ``.dist()``, a variable or expression of the enclosing
        model, or a number, which fixes the parameter.
    latent
        Keep the true x in the graph, as ``true_x``, and a Gaussian true y as ``true_y``.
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
    draft = Draft(name, priors)
    table = checked_table(x, y, corr, row_cov, getattr(scatter, "moves_x", False) is True)
    layout, on = table.layout, _selected_column(selection, table)
    groups = groups if groups is None or isinstance(groups, Groups) else Groups(groups)
    relation, scatter = as_relation(relation, layout, draft), as_scatter(scatter, layout, draft)
    true_x = as_prior(true_x)
    population = _population(true_x, table, on, relation, scatter)
    is_own = bool(layout.modelled) and population is None
    is_by_row = is_own and refusals.check_population(true_x, table, draft.model, on is not None)
    recipe = Recipe(
        layout,
        relation,
        scatter,
        population,
        on and (layout.measured.index(on[0]), on[1]),
        "by row" if is_by_row else None,
    )
    explicit = _why_explicit(table, recipe, latent)
    refusals.check_combination(table, recipe, groups, selection, explicit)

    _hold_dims(draft, table, groups)
    hold_scales(draft, table, draft.held("group_index"))
    draft.declare(recipe.relation.parameters(draft, groups))
    draft.declare(recipe.scatter.parameters(draft, layout))
    draft.declare(population.parameters(draft, table) if population else {})
    parameters = tuple(draft.parameters)
    check_scalable(draft, table)
    refusals.check_variance(table, draft.priors, bool(explicit))
    measurements.hold_columns(draft, table)
    if on and selection:
        measurements.hold_selection(draft, table, selection, on[0])
    measurements.hold_gaps(draft, table, selection, on, bool(explicit))
    if explicit:
        _hold_rows(draft, "true_x", refusals.noisy_rows(table, explicit))
    if latent and _may_keep_true_y(draft, table, recipe):
        _hold_rows(draft, "true_y", refusals.free_y(table))
        draft.derived.append("true_y")
    derived = population.derived(draft, layout) if population else {}
    observed = "xy" if layout.modelled else "y"
    draft.check(observed, *derived, *["true_x"] * (bool(explicit) and not is_by_row))

    with draft.model as model:
        draft.add()
        if population and derived:
            scope = measurements.typical_rows(draft.scope)
            summaries = population.summarise(recipe.true_population(scope), scope, layout)
            for key, value in summaries.items():
                pm.Deterministic(key, value, dims=draft.dims(*derived[key]))
        recipe = replace(recipe, true_x=add_true_x(draft, recipe, true_x) if explicit else None)
        if "true_y" in draft.derived:
            add_true_y(draft, recipe)
        offers = RegressionPosterior(
            model.prefix,
            draft.scope.names,
            recipe,
            tuple(map(model.name_for, parameters)),
            tuple(
                map(model.name_for, [*draft.scaled, *["true_x"] * isinstance(population, Flexible)])
            ),
            tuple(_label(table, j) for j in range(layout.count + 1)),
            tuple(column.unit for column in table.columns[:-1]),
        )
        dims = draft.dims(*draft.data["measured"][1])
        rv = law_rv(recipe.law(draft.scope), offers)
        model.register_rv(rv, observed, observed=draft["measured"], dims=dims)
    return draft.result


def _selected_column(selection: Any, table: Table) -> tuple[int, bool] | None:
    """Return the column that selection is on, and whether on its true values, if that matters."""
    if selection is None:
        return None
    if not isinstance(selection, Threshold | Completeness):
        raise ValueError(f"selection: expected one Threshold or Completeness, got {selection!r}.")
    j, is_true = table.find(selection.on)
    if not isinstance(table.columns[j], Counts):
        selection.check(table.columns[j], table.label(j), is_true)
    # Exact predictors are conditioned on, so how they were selected has no effect.
    if j not in table.layout.measured:
        return None
    is_exact = not table.columns[j].err.any() and table.shared[j] is None
    return j, is_true and not (is_exact and not table.columns[j].missing.any())


def _population(
    true_x: Any, table: Table, on: Any, relation: Any, scatter: Any
) -> GaussianX | None:
    if true_x is None:
        true_x = "flexible" if on and table.layout.modelled else "gaussian"
    if isinstance(true_x, str):
        if true_x == "flat" and (on or not isinstance(scatter, Orthogonal)):
            raise ValueError(
                'true_x="flat" needs Orthogonal scatter and no selection. Elsewhere a flat '
                "prior on true x gives a slope that is far too shallow."
            )
        true_x = {
            "gaussian": GaussianX(),
            "mixture": Mixture(),
            "flexible": Flexible.suited_to(table, on[0] if on else table.layout.count),
            "flat": AlongTheLine(relation, scatter),
        }.get(true_x, true_x)
    if not table.layout.modelled and type(true_x) is not GaussianX:
        raise ValueError("true_x: every x is exact, so a population has no effect. Leave it out.")
    return true_x if table.layout.modelled and isinstance(true_x, GaussianX) else None


def _why_explicit(table: Table, recipe: Recipe, latent: bool) -> str:
    """Return the option that keeps true x in the graph, or an empty string."""
    reasons = {
        "a curve": not recipe.relation.is_linear,
        "scatter that depends on x": recipe.scatter.depends_on_x,
        "your own true_x": recipe.population is None,
        "asymmetric errors in x": any(column.is_lopsided for column in table.columns[:-1]),
        "latent=True": latent,
    }
    return next((why for why, holds in reasons.items() if holds and table.layout.modelled), "")


def _may_keep_true_y(draft: Draft, table: Table, recipe: Recipe) -> bool:
    is_gaussian = recipe.scatter.is_gaussian and not is_fixed_at_zero(draft.priors.get("scatter"))
    has_edge = table.y.is_lopsided or bool(recipe.selection and recipe.selection[1])
    return is_gaussian and not has_edge and bool(refusals.free_y(table).any())


def _hold_dims(draft: Draft, table: Table, groups: Groups | None) -> None:
    layout, names = table.layout, [column.name for column in table.columns[:-1]]
    draft.coords["row"] = table.rows
    if layout.is_list:
        labels = names if all(names) and len(set(names)) == len(names) else [*range(len(names))]
        draft.coords["predictor"] = labels
        if layout.exact and layout.modelled:
            draft.coords["noisy_predictor"] = [labels[j] for j in layout.modelled]
            draft.coords["exact_predictor"] = [labels[j] for j in layout.exact]
    if groups:
        index, draft.coords["group"] = groups.indexed(table)
        draft.hold("group_index", index, "row")


def _hold_rows(draft: Draft, name: str, chosen: np.ndarray) -> None:
    if not chosen.all():
        draft.coords[f"{name}_row"] = np.flatnonzero(chosen).tolist()
        draft.hold(f"{name}_rows", np.flatnonzero(chosen), f"{name}_row")


def _label(table: Table, j: int) -> str:
    unit = str(table.columns[j].unit or "")
    return table.label(j) + (f" [{unit}]" if unit else "")
