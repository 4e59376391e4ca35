"""New objects from a fitted regression."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from hierbayes.data import Measured
from hierbayes.data.columns import refuse_rows
from hierbayes.distributions.deconvolve import draw_true_values
from hierbayes.distributions.protocol import Draws
from hierbayes.distributions.regression import Axis, Objects, Regression
from hierbayes.models.parts import Scope
from hierbayes.models.relations import measurements
from hierbayes.models.relations.groups import tidy_labels
from hierbayes.models.relations.recipe import Recipe

# Where selection tilts a true x that has no closed form, one of this many candidates is kept.
_CANDIDATES = 64


def group_places(scope: Scope, groups: Any, points: int) -> np.ndarray | None:
    """Return the place of each new object's group among the fitted ones."""
    if "group_index" not in scope.names:
        if groups is not None:
            raise ValueError("groups: this model has none.")
        return None
    known = {label: i for i, label in enumerate(scope.model.coords[scope.full("group")])}
    advice = f"Give one of the fitted labels, such as {next(iter(known))!r}, or one for each point."
    if groups is None or np.size(groups) not in (1, points):
        raise ValueError(f"groups: this model has groups. {advice}")
    places = tidy_labels(groups).map(known)
    refuse_rows("groups", places.isna().to_numpy(), "an unknown label", groups, advice)
    return np.broadcast_to(places.to_numpy(np.int64), points)


def new_objects(
    recipe: Recipe,
    scope: Scope,
    draws: Draws,
    x: list[Measured],
    places: np.ndarray | None,
    parent: bool,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return the relation, true y and each true predictor, for objects measured at ``x``."""
    layout, points = recipe.layout, len(x[0])
    replaced = {f"exact_{layout.axis(j)}": x[j].values for j in layout.exact}
    replaced |= {} if places is None else {"group_index": places}
    scope = scope.with_rows(**{name: pytensor.shared(np.array(v)) for name, v in replaced.items()})
    errors = [x[j].err for j in layout.modelled] + [
        np.full(points, np.median(scope.array("y_err")))
    ]
    axes = tuple(
        Axis(
            pt.as_tensor(measurements.unit_of(scope.get, layout, j)), pytensor.shared(np.array(err))
        )
        for j, err in zip(layout.measured, errors, strict=True)
    )
    seen = tuple(pytensor.shared(np.array(x[j].values)) for j in layout.modelled)
    windows = None if parent else _typical_windows(recipe, scope)
    is_noisy = [bool(column.err.any()) for column in x]

    def outputs(scope: Scope, true: list[Any]) -> list[Any]:
        every = recipe.predictors(scope, true[:-1])
        return [recipe.relation.mean(scope, every) + pt.zeros_like(true[-1]), true[-1], *every]

    if recipe.is_closed and not any(is_noisy[j] for j in layout.exact):
        law = Regression(recipe.parent(scope), axes, windows=windows)
        found = draws.simulate(lambda noise: outputs(scope, law.new(noise, seen)[0]), points, rng)
        return [
            *found[:2],
            *(np.where(c.err > 0, t, c.values) for c, t in zip(x, found[2:], strict=True)),
        ]

    blanks = [pt.dvector() for _ in x]
    at = scope.with_rows(**{f"exact_{layout.axis(j)}": blanks[j] for j in layout.exact})
    law = Regression(
        recipe.objects_at(at, [blanks[j] for j in layout.modelled]), axes, windows=windows
    )

    def candidate() -> list[np.ndarray]:
        return _true_x(recipe, scope, draws, x, axes, seen, rng)

    true_x, best = candidate(), -np.inf
    log_selected = law.log_selected() if windows else None
    for _ in range(_CANDIDATES if windows and any(is_noisy[j] for j in layout.modelled) else 0):
        other = candidate()
        (chance,) = draws.evaluate([log_selected], dict(zip(blanks, other, strict=True)))
        score = chance + rng.gumbel(size=(draws.size, points))
        true_x = [np.where(score > best, *pair) for pair in zip(other, true_x, strict=True)]
        best = np.maximum(best, score)
    given = dict(zip(blanks, true_x, strict=True))
    found = draws.simulate(lambda noise: outputs(at, law.new(noise)[0])[:2], points, rng, given)
    return [*found, *true_x]


def _typical_windows(recipe: Recipe, scope: Scope) -> Any:
    """Return the selection of a row with the median thresholds. One on measured x has no effect."""
    if not recipe.selection or not (
        recipe.selection[1] or recipe.selection[0] == len(recipe.layout.modelled)
    ):
        return None
    if "selection_weight" not in scope.names:
        place = scope["group_index"] if "group_index" in scope.names else 0
        edges = (name for name in ("selection_lower", "selection_upper") if name in scope.names)
        scope = scope.with_rows(**{edge: scope[f"typical_{edge}"][place] for edge in edges})
    return measurements.windows(scope, *recipe.selection)


def _true_x(
    recipe: Recipe,
    scope: Scope,
    draws: Draws,
    x: list[Measured],
    axes: tuple[Axis, ...],
    seen: tuple[Any, ...],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Draw the true x of new objects, which come from the same population as the fitted."""
    layout, true = recipe.layout, [np.tile(column.values, (draws.size, 1)) for column in x]
    for j in (j for j, column in enumerate(x) if column.err.any()):
        noisy = x[j].err > 0
        values, err = x[j].values[noisy], x[j].err[noisy]
        if j in layout.exact:
            true[j][:, noisy] = _under_fitted_values(recipe, scope, draws.size, values, err, rng)
        elif recipe.population is None:
            true[j][:, noisy] = draw_true_values(
                draws, scope.model.root[recipe.true_x], values, err, rng
            )
    if recipe.population and any(x[j].err.any() for j in layout.modelled):
        nothing = (None,) * len(seen)
        objects = Objects(*recipe.true_population(scope), None, nothing, None, nothing)
        law = Regression(objects, axes)
        found = draws.simulate(lambda noise: law.new(noise, seen)[0][:-1], len(x[0]), rng)
        for j, values in zip(layout.modelled, found, strict=True):
            true[j] = np.where(x[j].err > 0, values, true[j])
    return true


def _under_fitted_values(
    recipe: Recipe,
    scope: Scope,
    size: int,
    x: np.ndarray,
    err: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The fit had exact x and so no population: infer a Gaussian one from those values."""
    name = f"exact_{recipe.layout.axis(0)}"
    if recipe.layout.count > 1 or "group_index" in scope.names:
        raise ValueError("x: a predictor that was exact in this fit must be exact here too.")
    fitted = Scope(scope.model, scope.prefix, scope.names).array(name)
    if (rows := len(fitted)) < 3 or not np.ptp(fitted):
        raise ValueError("x: the fit has too few distinct x values to deconvolve a noisy x.")
    sd = fitted.std() * np.sqrt(rows / rng.chisquare(rows - 1, (size, 1)))
    mean, share = rng.normal(fitted.mean(), sd / np.sqrt(rows)), sd / np.hypot(sd, err)
    return rng.normal(mean + share**2 * (x - mean), share * err)
