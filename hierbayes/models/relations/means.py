"""The relation: the mean of true y, given the true predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import total
from hierbayes.models.drafts import Draft
from hierbayes.models.functions import Traced, argument_names, trace
from hierbayes.models.parts import Scope
from hierbayes.models.priors import Parameter
from hierbayes.models.relations.groups import Groups, by_group, parameter_by_row
from hierbayes.models.relations.table import Layout


@dataclass(frozen=True)
class Linear:
    """``intercept + Σ slope · x``."""

    layout: Layout
    is_linear = is_total = True

    def parameters(self, draft: Draft, groups: Groups | None) -> dict[str, Parameter]:
        intercepts, slopes = (groups.intercepts, groups.slopes) if groups else ("shared", "shared")

        def times(slope: Variable, x: Variable) -> Variable:
            return (slope * x).sum(axis=-1) if self.layout.is_list else slope * x

        def typical() -> Variable:
            slope = draft["slope"]
            return slope.mean(axis=0) if slope.ndim > self.layout.is_list else slope

        # Lines are pooled by their heights at the centre of x, where the origin does not matter.
        return by_group(
            draft,
            "slope",
            slopes,
            lambda: 0.0,
            "slope_scale",
            lambda: (draft["group_slope"], draft["group_slope_err"]),
            self.layout.predictor,
        ) | by_group(
            draft,
            "intercept",
            intercepts,
            lambda: draft["y_centre"] - times(typical(), draft["x_centre"]),
            "level_spread" if groups else "y_spread",
            lambda: (
                draft["group_y"] - times(draft["slope"], draft["group_x"]),
                draft["group_y_err"],
            ),
            tilt=lambda: (
                0.0 if slopes == "shared" else times(typical() - draft["slope"], draft["x_centre"])
            ),
        )

    def slopes(self, scope: Scope) -> list[Variable]:
        places = range(self.layout.count) if self.layout.is_list else [None]
        return [parameter_by_row(scope, "slope", j) for j in places]

    def mean(self, scope: Scope, x: list[Any]) -> Variable:
        terms = (slope * column for slope, column in zip(self.slopes(scope), x, strict=True))
        return total([parameter_by_row(scope, "intercept"), *terms])


@dataclass(frozen=True)
class Curve:
    """A user's function. Groups each add an ``offset`` to it."""

    function: Traced
    is_linear = False

    @property
    def is_total(self) -> bool:
        return self.function.is_total

    def parameters(self, draft: Draft, groups: Groups | None) -> dict[str, Parameter]:
        found = dict.fromkeys(self.function.parameters, Parameter(None, is_scaled=False))
        if groups and groups.intercepts == "free":
            found["offset"] = draft.normal(lambda: 0.0, "y_spread", "group")
        elif groups and groups.intercepts == "pooled":
            found["offset_sd"] = draft.half_normal("y_spread", serves="offset")
            found["offset"] = Parameter(
                lambda name, **shape: pm.Normal(name, 0, draft["offset_sd"], **shape), ("group",)
            )
        return found

    def mean(self, scope: Scope, x: list[Any]) -> Variable:
        has_offsets = "offset" in scope.names and scope.dims("offset") == ("group",)
        curve = self.function(x, scope)
        return curve + parameter_by_row(scope, "offset") if has_offsets else curve


def trace_of_x(label: str, function: Callable[..., Any], layout: Layout, draft: Draft) -> Traced:
    """Trace ``function(x, **parameters)``, where x is a list if the predictors are."""

    def call(columns: list[Variable], parameters: dict[str, Variable]) -> Any:
        return function(columns if layout.is_list else columns[0], **parameters)

    return trace(
        label, call, layout.count, argument_names(function, draft.priors)[1:], draft.priors
    )


def as_relation(relation: Any, layout: Layout, draft: Draft) -> Linear | Curve:
    """Return the part for the ``relation`` option."""
    if callable(relation):
        return Curve(trace_of_x("relation", relation, layout, draft))
    if not (isinstance(relation, str) and relation == "linear"):
        raise ValueError(f'relation: expected "linear" or a function, but got {relation!r}.')
    return Linear(layout)
