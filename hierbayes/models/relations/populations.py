"""The population of the true predictors, given the exact ones."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.true_x import Population, correlated_root
from hierbayes.models.drafts import Draft, fixed_prior, guided
from hierbayes.models.parts import Scope
from hierbayes.models.priors import POSITIVE, Parameter
from hierbayes.models.relations.groups import by_group, by_row, parameter_by_row
from hierbayes.models.relations.means import Linear
from hierbayes.models.relations.scatter import Orthogonal
from hierbayes.models.relations.table import Layout, Table

MOST_COMPONENTS = 10


def _noisy(layout: Layout, name: str) -> str:
    """Return the name of the modelled predictors' centre or spread."""
    return f"noisy_{name}" if layout.exact else f"x_{name}"


def _places(layout: Layout) -> list[Any]:
    return list(range(len(layout.modelled))) if layout.is_list else [None]


def _group_sds(
    draft: Draft, layout: Layout, name: str, typical: Any, unit: Any
) -> dict[str, Parameter]:
    """Declare a size for each group, with their logs pooled about that of ``typical()``."""

    def guess() -> tuple:
        return draft["group_log_sd"] - pt.log(unit()), draft["group_log_sd_err"]

    log_sd = guided(draft, lambda: (pt.log(typical()), draft["x_sd_scatter"]), guess)

    def sd(name: str, **shape: Any) -> Variable:
        assert log_sd.default
        return pm.Deterministic(
            name, pt.exp(log_sd.default(f"log_{name}", **shape)), dims=shape["dims"]
        )

    return {
        "x_sd_scatter": fixed_prior(pm.HalfNormal, 1.0, bounds=POSITIVE, serves=name),
        name: Parameter(sd, ("group", *layout.noisy), POSITIVE),
    }


@dataclass(frozen=True)
class GaussianX:
    """One Gaussian for each group. Its mean follows the exact predictors by ``x_trend``."""

    components = 1
    exchangeable: ClassVar[tuple[str, ...]] = ()

    def parameters(self, draft: Draft, table: Table) -> dict[str, Parameter]:
        found = self._own(draft, layout := table.layout)
        if pairs := list(combinations(draft.coords[layout.noisy[0]], 2) if layout.is_list else ()):
            draft.coords["predictor_pair"] = [f"{a}, {b}" for a, b in pairs]
            options = {"dims": ("predictor_pair",), "bounds": (-1.0, 1.0)}
            found["x_partial_corr"] = fixed_prior(pm.Uniform, -1.0, 1.0, **options)
        if layout.exact:
            found["x_trend"] = draft.normal(
                lambda: 0.0, "trend_scale", *layout.noisy, "exact_predictor"
            )
        return found

    def derived(self, draft: Draft, layout: Layout) -> dict[str, tuple[str, ...]]:
        """Return the names and dims of what `summarise` gives."""
        return {}

    def summarise(self, population: Population, scope: Scope, layout: Layout) -> dict[str, Any]:
        return {}

    def _own(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        spread, is_grouped = _noisy(layout, "spread"), "group" in draft.coords
        found = by_group(
            draft,
            "x_mean",
            "pooled" if is_grouped else "shared",
            lambda: draft[_noisy(layout, "centre")],
            spread,
            lambda: (draft["group_noisy_x"], draft["group_noisy_x_err"]),
            layout.noisy,
        )
        if not is_grouped:
            return found | {"x_sd": draft.half_normal(spread, *layout.noisy)}
        found["x_sd_typical"] = draft.half_normal("x_within", *layout.noisy, serves="x_sd")
        return found | _group_sds(draft, layout, "x_sd", lambda: draft["x_sd_typical"], lambda: 1.0)

    def _shape(self, scope: Scope, layout: Layout) -> tuple[Any, list[Any], list[Any]]:
        """Return the components' log weights, and each predictor's means and sds."""
        means, sds = (
            [parameter_by_row(scope, name, k) for k in _places(layout)]
            for name in ("x_mean", "x_sd")
        )
        return None, means, sds

    def population(self, scope: Scope, layout: Layout) -> Population:
        log_weight, means, sds = self._shape(scope, layout)
        for i, j in enumerate(layout.exact):
            offset = scope[f"exact_{layout.axis(j)}"] - scope["x_centre"][j]
            means = [mean + scope["x_trend"][k, i] * offset for k, mean in enumerate(means)]
        root = correlated_root(sds, lambda pair: scope["x_partial_corr"][pair])
        return Population(log_weight, tuple(means), root)


@dataclass(frozen=True, init=False)
class Mixture(GaussianX):
    """A population of true x that is a mixture of Gaussians.

    The parameters are ``x_means``, ``x_sds`` and ``x_logits``, and the fit also holds
    the parent's ``x_weights`` and, without groups, its ``x_mean`` and ``x_sd``.
    `sample` sorts each draw's components by their means, so that label switching does not show.

    Examples
    --------
    >>> two_kinds_of_object = Mixture(2)
    """

    components: int = 3
    exchangeable = ("x_means", "x_sds", "x_logits")

    def __init__(self, components: int = 3) -> None:
        if components not in range(2, MOST_COMPONENTS + 1):
            raise ValueError(f"Mixture: needs 2 to {MOST_COMPONENTS} components, not {components}.")
        object.__setattr__(self, "components", int(components))

    def derived(self, draft: Draft, layout: Layout) -> dict[str, tuple[str, ...]]:
        if "group" in draft.coords:
            return {"x_weights": ("component", *["group"] * ("selected" in draft.data))}
        return {"x_weights": ("component",), "x_mean": layout.noisy, "x_sd": layout.noisy}

    def summarise(self, population: Population, scope: Scope, layout: Layout) -> dict[str, Any]:
        weights = pt.exp(population.log_weight[:, 0])
        if "group_index" in scope.names:
            return {"x_weights": weights if "selected" in scope.names else weights[:, 0]}
        weights = weights[:, 0]
        column = weights[:, None] if layout.is_list else weights
        mean = (column * scope["x_means"]).sum(axis=0)
        variance = (column * ((scope["x_means"] - mean) ** 2 + scope["x_sds"] ** 2)).sum(axis=0)
        return {"x_weights": weights, "x_mean": mean, "x_sd": pt.sqrt(variance)}

    def _own(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        draft.coords["component"] = list(range(self.components))
        is_grouped, dims = "group" in draft.coords, ("component", *layout.noisy)
        centre, spread = (
            _noisy(layout, "centre"),
            "x_within" if is_grouped else _noisy(layout, "spread"),
        )

        def means(name: str, **shape: Any) -> Variable:
            return pm.Normal(
                name, draft[centre], 2 * draft[spread], transform=Standardised(), **shape
            )

        def sds(name: str, **shape: Any) -> Variable:
            return pm.LogNormal(name, pt.log(0.5 * draft[spread]), 0.7, **shape)

        found = {
            "x_means": Parameter(means, dims),
            "x_sds": Parameter(sds, dims, POSITIVE),
            "x_logits": fixed_prior(pm.Normal, 0.0, 1.0, dims=("component",)),
        }
        if is_grouped:
            spread = _noisy(layout, "spread")
            found["x_offset_sd"] = draft.half_normal(spread, *layout.noisy, serves="x_offset")
            found["x_offset"] = guided(
                draft,
                lambda: (0.0, draft["x_offset_sd"]),
                lambda: (draft["group_noisy_x"] - draft[centre], draft["group_noisy_x_err"]),
                "group",
                *layout.noisy,
            )
            found |= _group_sds(draft, layout, "x_scale", lambda: 1.0, lambda: draft["x_within"])
        return found

    def _shape(self, scope: Scope, layout: Layout) -> tuple[Any, list[Any], list[Any]]:
        means, sds = [], []
        for k in _places(layout):
            mean, sd = (
                scope[name] if k is None else scope[name][:, k] for name in ("x_means", "x_sds")
            )
            mean, sd = mean[:, None, None], sd[:, None, None]
            if "x_offset" in scope.names:
                names = _noisy(layout, "centre"), "x_offset", "x_scale"
                centre, offset, scale = (scope[n] if k is None else scope[n][..., k] for n in names)
                stretch = by_row(scope, scale)
                mean, sd = by_row(scope, centre + offset) + stretch * (mean - centre), stretch * sd
            means.append(mean)
            sds.append(sd)
        logits = scope["x_logits"]
        return (logits - pt.logsumexp(logits))[:, None, None], means, sds


@dataclass(frozen=True)
class AlongTheLine(GaussianX):
    """A population that is flat along the line, as in hyperfit: a very wide Gaussian."""

    relation: Linear
    scatter: Orthogonal

    def parameters(self, draft: Draft, table: Table) -> dict[str, Parameter]:
        return {}

    def population(self, scope: Scope, layout: Layout) -> Population:
        centre, spread = (pt.atleast_1d(scope[name]) for name in ("x_centre", "x_spread"))
        stretch = self.scatter.length(self.relation.slopes(scope)) ** (1 / layout.count)
        rows = ((*[None] * j, 1e4 * spread[j] / stretch) for j in range(layout.count))
        return Population(None, tuple(centre[j] for j in range(layout.count)), tuple(rows))
