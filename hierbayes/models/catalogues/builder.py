"""The `population` builder."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from hierbayes.data import Measured
from hierbayes.data.columns import as_column, plain, refuse_rows
from hierbayes.distributions.catalogue import Catalogue
from hierbayes.distributions.gaussians import ahead
from hierbayes.distributions.laws import law_rv
from hierbayes.distributions.normal_tails import FAR
from hierbayes.distributions.regression import Axis, Windows
from hierbayes.models.catalogues.detection import Injections, Survey
from hierbayes.models.catalogues.objects import Bounds, Samples, checked_columns, measured_points
from hierbayes.models.catalogues.points import Points
from hierbayes.models.catalogues.posterior import PopulationPosterior
from hierbayes.models.catalogues.shapes import Bins, LogDensity, PowerLaw, Schechter, Shape
from hierbayes.models.drafts import Draft
from hierbayes.models.priors import POSITIVE, Parameter

# Gauss-Legendre points in each piece of an integral, and in the grid that checks it.
_ORDER, _ROUGH_ORDER = 4, 3


def population(
    catalogue: Mapping[str, Measured] | Samples,
    *,
    shape: Any,
    bounds: Mapping[str, Sequence[float]] | None = None,
    selection: Any = None,
    exposure: float = 1.0,
    priors: Mapping[str, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """Build the rate and distribution of objects behind an incomplete, noisy catalogue.

    The objects' true properties θ are a Poisson process of density ``exposure · λ(θ)``, where λ is
    ``rate`` times the product of the shapes. With S(θ) the chance of detection::

        expected = exposure · ∫ λ(θ) S(θ) dθ
        log L    = Σ_objects log ∫ exposure · λ(θ) p(data | θ) dθ − expected

    The default prior is on ``expected``: log-normal about the number of objects, with an sd of 3 in
    the log. That is nearly flat in log ``rate``.

    Parameters
    ----------
    catalogue
        Measurements by property, or `Samples`.
    shape
        A `Schechter`, `PowerLaw`, `Bins` or `LogDensity`, or a list of them to multiply.
    bounds
        The range of each property's true values, if `Bins` do not give it.
    selection
        A `Threshold`, `Completeness`, `Detection` or `Injections`. By default, all are seen.
    exposure
        What ``rate`` is per: a number of stars, a volume or a time.
    priors, name
        As for `regression`.

    Examples
    --------
    >>> import hierbayes as hb
    >>> mass = hb.Measured((1 - np.linspace(0, 0.99, 300)) ** -1)
    >>> law = hb.models.PowerLaw("mass", scale="linear")
    >>> model = hb.population({"mass": mass}, shape=law, bounds={"mass": (1, 100)})
    >>> print(hb.summary(hb.sample(model, seed=1)).loc["mass_index", "median"].round(1))
    -2.0
    """
    draft, columns = Draft(name, priors), checked_columns(catalogue)
    samples = catalogue if isinstance(catalogue, Samples) else None
    shapes = _shapes(shape, draft, columns)
    bins = next((shape for shape in shapes if isinstance(shape, Bins)), None)
    edges = dict(zip(bins.properties, map(np.array, bins.edges), strict=True)) if bins else {}
    limits = _bounds(bounds or {}, edges, columns)
    if {"rate", "expected"} <= set(draft.priors):
        raise ValueError("priors: give one for rate or for expected, since each fixes the other.")
    if np.ndim(plain(exposure, "exposure")) or not 0 < exposure < np.inf:
        raise ValueError(f"exposure: must be one positive number, not {exposure!r}.")
    survey = Survey(selection, columns, samples is not None)
    survey.check_reach(limits)

    rows = draft.coords["row"] = len(survey.classes)
    draft.coords["property"] = list(columns)
    draft.hold("exposure", float(exposure))
    draft.hold("row_class", survey.classes, "row")
    for key, column in columns.items():
        draft.hold(f"{key}_bounds", limits[key])
        draft.hold(f"{key}_err", column.err_minus, "row")
        if column.is_lopsided:
            draft.hold(f"{key}_err_plus", column.err_plus, "row")
    is_binned = len(edges) == len(columns) and len(shapes) == 1
    _hold_integrals(draft, columns, samples, survey, limits, edges, is_binned)
    for part in shapes:
        draft.declare(part.parameters(draft, columns))
    draft.hold("log_objects", np.log(rows))
    amounts = ["rate", "expected"][:: 1 if "rate" in draft.priors else -1]
    expected = Parameter(
        lambda name: pm.LogNormal(name, draft["log_objects"], 3.0), bounds=POSITIVE
    )
    draft.declare({amounts[0]: expected})
    draft.derived += [amounts[1], "catalogue", "count"]
    if is_binned:
        draft.coords |= {f"{key}_bin": ((e[1:] + e[:-1]) / 2).tolist() for key, e in edges.items()}
        draft.derived.append("bin_rates")
    draft.check()

    with draft.model as model:
        draft.add()
        offers = PopulationPosterior(
            model.prefix,
            (scope := draft.scope).names,
            tuple(columns),
            tuple(column.unit for column in columns.values()),
            shapes,
            tuple(map(model.name_for, draft.parameters)),
            tuple(map(model.name_for, draft.scaled)),
            samples is not None,
            int(selection.total) if isinstance(selection, Injections) else 0,
        )
        by_row, in_all = offers.log_detected(scope)
        seen = scope["exposure"] * pt.exp(in_all)
        derived = scope["rate"] * seen if "rate" in draft.priors else scope["expected"] / seen
        pm.Deterministic(amounts[1], derived)
        if bins and is_binned:
            rates = (
                scope["rate"] * pt.exp(bins.log_heights(scope)).reshape(bins.shape) * bins.volumes
            )
            pm.Deterministic("bin_rates", rates, dims=draft.dims(*(f"{key}_bin" for key in edges)))
        law = Catalogue(
            offers.terms(scope, "object"),
            by_row,
            scope["survey_points"],
            scope["survey_widths"],
            offers.terms(scope, "survey", is_merged=False),
            scope["row_class"],
            tuple(_axis(draft, key) for key in columns),
            _windows(draft, [*columns].index(survey.on[0])) if survey.windows else None,
        )
        # The values are no pm.Data, because the points that were worked out from them must follow.
        measured = np.column_stack([column.values for column in columns.values()])
        model.register_rv(
            law_rv(law, offers), "catalogue", observed=measured, dims=draft.dims("row", "property")
        )
        pm.Poisson("count", scope["expected"], observed=pytensor.shared(np.array(rows)))
    return draft.result


def _shapes(shape: Any, draft: Draft, columns: dict[str, Measured]) -> tuple[Shape, ...]:
    shapes = []
    for part in shape if isinstance(shape, list | tuple) else [shape]:
        if not isinstance(part, Schechter | PowerLaw | Bins | LogDensity):
            raise ValueError(
                "shape: expected Schechter, PowerLaw, Bins or LogDensity(function) from hb.models, "
                f"but got {part!r}."
            )
        shapes.append(part.traced(draft, columns) if isinstance(part, LogDensity) else part)
    if (covered := {name for part in shapes for name in part.properties}) != set(columns):
        raise ValueError(
            f"shape: is of {sorted(covered)}, but the catalogue has {sorted(columns)}."
        )
    return tuple(shapes)


def _bounds(
    given: Mapping[str, Any], edges: dict[str, np.ndarray], columns: dict[str, Measured]
) -> Bounds:
    needed = [name for name in columns if name not in edges]
    if set(given) != set(needed):
        raise ValueError(f"bounds: give (low, high) for exactly these properties: {needed}.")
    found = {}
    for name, column in columns.items():
        ends = edges[name][[0, -1]] if name in edges else given[name]
        label = f"bounds of {name}"
        ends = plain(ends, label) if column.unit is None else ends
        low, high = as_column(ends, label, rows=2, unit=column.unit, may_be_infinite=True).tolist()
        if not -np.inf < low < high < np.inf:
            raise ValueError(f"{label}: must be finite and rise, but are {low:g} and {high:g}.")
        found[name] = low, high
    return found


def _hold_integrals(
    draft: Draft,
    columns: dict[str, Measured],
    samples: Samples | None,
    survey: Survey,
    bounds: Bounds,
    edges: dict[str, np.ndarray],
    is_binned: bool,
) -> None:
    breaks = {name: np.union1d(survey.breaks[name], edges.get(name, [])) for name in columns}
    # A selection that is not part of an object's integral does not need to cut it up.
    own_breaks = (
        breaks if survey.is_by_true_values else {n: edges.get(n, np.empty(0)) for n in columns}
    )

    def hold(kind: str, points: Points) -> None:
        is_survey = kind.endswith("survey")
        # A weight of zero would give a NaN gradient where the shape is -inf too.
        weights = np.log(
            points.weights, out=np.full(points.weights.shape, -1e30), where=points.weights > 0
        )
        draft.hold(f"{kind}_points", points.values[..., 0] if is_survey else points.values)
        draft.hold(f"{kind}_log_weights", weights.T.copy() if is_survey else weights)

    def hold_all(kind: str, points: Points) -> None:
        merged = points.by_cell([edges[name] for name in columns]) if is_binned else points
        merged = merged.pruned() if is_binned and kind.endswith("object") else merged
        if not kind.startswith("rough"):
            hold(kind, points)
        if is_binned or kind.startswith("rough"):
            hold(kind if kind.startswith("rough") else f"merged_{kind}", merged)

    is_noisy = any(column.err.any() for column in columns.values())
    for prefix, order in (("", _ORDER), ("rough_", _ROUGH_ORDER)):
        if not prefix or (is_noisy and not samples):
            objects = (
                samples.points(bounds)
                if samples
                else measured_points(columns, bounds, own_breaks, order)
            )
            objects = objects.pruned()
            advice = "Remove such rows, or widen the bounds."
            refuse_rows(
                "catalogue", ~objects.weights.any(axis=0), "values outside the bounds", None, advice
            )
            seen = objects.times(survey.chance(objects.values))
            objects = seen if survey.is_by_true_values else objects
            advice = "Remove such rows, or correct the selection."
            refuse_rows(
                "catalogue", ~seen.weights.any(axis=0), "no chance of detection", None, advice
            )
            hold_all(f"{prefix}object", objects)
        if not prefix or not isinstance(survey.selection, Injections):
            points, widths = survey.points(bounds, breaks, order)
            hold_all(f"{prefix}survey", points)
        if not prefix:
            draft.hold("survey_widths", widths[..., 0])
    for part, values in survey.windows.items():
        low, high = bounds[survey.on[0]]
        reach = FAR * (high - low) if part in ("lower", "upper") else np.inf
        draft.hold(
            f"selection_{part}",
            values.clip(low - reach, high + reach),
            is_sized="weight" in survey.windows,
        )


def _axis(draft: Draft, name: str) -> Axis:
    ends = draft[f"{name}_bounds"]
    return Axis(ends[1] - ends[0], draft[f"{name}_err"], draft.scope.get(f"{name}_err_plus"))


def _windows(draft: Draft, axis: int) -> Windows:
    lower, upper = draft["selection_lower"], draft["selection_upper"]
    if "selection_weight" not in draft.data:
        return Windows(axis, False, lower, upper)
    parts = lower, upper, draft["selection_softness"], pt.log(draft["selection_weight"])
    return Windows(axis, False, *(ahead(part, 1) for part in parts))
