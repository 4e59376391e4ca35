"""How true y scatters about the relation, always as a mixture of Gaussians."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.gaussians import ahead, total
from hierbayes.models.drafts import Draft, fixed_prior
from hierbayes.models.functions import Traced
from hierbayes.models.parts import Scope
from hierbayes.models.priors import POSITIVE, Parameter
from hierbayes.models.relations.means import trace_of_x
from hierbayes.models.relations.table import Layout


class Spread(NamedTuple):
    """True y's components. ``slopes`` and ``x_sds`` run over all the predictors."""

    mean: Any
    slopes: list[Any]
    sd: Any = None
    x_sds: list[Any] | None = None
    log_weight: Any = None


@dataclass(frozen=True)
class Scatter:
    """Gaussian scatter in y, with sd ``scatter``. The other kinds change parts of it."""

    depends_on_x = False
    moves_x = False
    is_gaussian = True

    def parameters(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        return {"scatter": draft.half_normal("y_spread")}

    def about(self, scope: Scope, line: Spread, x: list[Any]) -> Spread:
        """Add the scatter to the relation at these true x."""
        return line._replace(sd=scope["scatter"])


@dataclass(frozen=True)
class StudentT(Scatter):
    """Heavy-tailed scatter: a Student-t of scale ``scatter`` and ``dof`` degrees of freedom.

    The default prior of ``dof`` is 1 + Gamma(2, 0.1). Fix it with ``priors={"dof": 4}``.
    """

    is_gaussian = False

    def parameters(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        def dof(name: str) -> Any:
            return pm.Deterministic(name, 1 + pm.Gamma(f"{name}_excess", 2, 0.1))

        own = Parameter(dof, bounds=(1.0, np.inf), is_scaled=False)
        return super().parameters(draft, layout) | {"dof": own}

    def about(self, scope: Scope, line: Spread, x: list[Any]) -> Spread:
        # A Student-t is a Gaussian whose precision is Gamma-distributed. The log precision goes on
        # a grid as fine as its posterior is narrow, which coarsens to reach the wildest outliers.
        half, place = scope["dof"] / 2, np.arange(32.0)
        far = np.exp((place - 27) / 1.5)
        top = pt.log1p(8 / half + 4 / pt.sqrt(half))
        step = 1.1 / pt.sqrt(half + 1.5)
        log_precision = top - step * ahead(place + 3 * far, 1)
        log_weight = half * (log_precision - pt.exp(log_precision)) + ahead(np.log1p(2 * far), 1)
        return line._replace(
            sd=scope["scatter"] * pt.exp(-0.5 * log_precision),
            log_weight=log_weight - pt.logsumexp(log_weight),
        )


@dataclass(frozen=True)
class Varying(Scatter):
    """Scatter that changes with true x: ``scatter · exp(Σ scatter_slope · (x − x₀))``.

    x₀ is the centre of the data, and the default prior of ``scatter_slope`` is Normal(0, 1 / s_x).
    For any other form, pass your own function as ``scatter=``.
    """

    depends_on_x = True

    def parameters(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        def slope(name: str, **shape: Any) -> Any:
            sd = 1 / draft["x_spread"]
            return pm.Normal(name, 0, sd, transform=Standardised(), **shape)

        own = Parameter(slope, layout.predictor)
        return super().parameters(draft, layout) | {"scatter_slope": own}

    def about(self, scope: Scope, line: Spread, x: list[Any]) -> Spread:
        slope, centre = (pt.atleast_1d(scope[name]) for name in ("scatter_slope", "x_centre"))
        rise = total(slope[j] * (column - centre[j]) for j, column in enumerate(x))
        return line._replace(sd=scope["scatter"] * pt.exp(rise))


@dataclass(frozen=True)
class _UsersScatter(Scatter):
    function: Traced
    depends_on_x = True

    def parameters(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        known, own = super().parameters(draft, layout), Parameter(None, is_scaled=False)
        # A parameter that the relation has too is one parameter.
        names = [name for name in self.function.parameters if name not in draft.parameters]
        return {name: known.get(name, own) for name in names}

    def about(self, scope: Scope, line: Spread, x: list[Any]) -> Spread:
        sd = self.function(x, scope)
        return line._replace(sd=pt.switch(sd >= 0, sd, np.nan))


@dataclass(frozen=True, kw_only=True)
class Orthogonal(Scatter):
    """Scatter perpendicular to the line, on axes of x / x_scale and y / y_scale.

    Objects scatter equally in every direction about places on the line, so ``scatter`` is the
    perpendicular sd on those axes, and the population is of those places. What is perpendicular
    depends on the scales, so they must be given. ``x_scale`` may have one for each predictor.

    Examples
    --------
    >>> both_in_dex = Orthogonal(x_scale=1, y_scale=1)
    """

    x_scale: Any
    y_scale: float
    moves_x = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "x_scale", tuple(np.ravel(self.x_scale).astype(float).tolist()))
        if not all(0 < scale < np.inf for scale in (*self.x_scale, self.y_scale)):
            raise ValueError("Orthogonal: x_scale and y_scale must be positive and finite.")

    def parameters(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        if len(self.x_scale) not in (1, layout.count):
            raise ValueError(f"Orthogonal: x_scale needs 1 or {layout.count} values.")
        x_spread, y_spread = (draft.held(name) for name in ("x_spread", "y_spread"))
        draft.hold("across_spread", min(y_spread / self.y_scale, np.min(x_spread / self.x_scale)))
        return {"scatter": draft.half_normal("across_spread")}

    def about(self, scope: Scope, line: Spread, x: list[Any]) -> Spread:
        # Scatter that is the same in every direction is perpendicular scatter, with a little more
        # spread along the line. That rules out a second solution at right angles to the first.
        x_sds = [scope["scatter"] * scale for scale in np.broadcast_to(self.x_scale, len(x))]
        return line._replace(sd=scope["scatter"] * np.float64(self.y_scale), x_sds=x_sds)

    def length(self, slopes: list[Any]) -> Any:
        """Return the length of the line, or area of the plane, over a unit of scaled x."""
        scales = np.broadcast_to(self.x_scale, len(slopes)) / self.y_scale
        return pt.sqrt(1 + total((b * scale) ** 2 for b, scale in zip(slopes, scales, strict=True)))


@dataclass(frozen=True, kw_only=True)
class Outliers(Scatter):
    """A share ``outlier_fraction`` of rows owe nothing to the relation.

    Their true y is Normal(outlier_mean, outlier_sd). `latents` gives each row's probability of
    being one. The default priors are::

        outlier_fraction ~ Beta(1, 4)
        outlier_mean     ~ Normal(y₀, 2 s_y)
        outlier_sd       ~ LogNormal(log 2 s_y, 0.8)

    Parameters
    ----------
    others
        The scatter of the other rows: Gaussian, `Varying` or `Orthogonal`.
    """

    others: Scatter = Scatter()
    is_gaussian = False

    def __post_init__(self) -> None:
        if not (isinstance(self.others, Scatter) and self.others.is_gaussian):
            raise ValueError("Outliers: others= must be Varying or Orthogonal, or be left out.")
        for name in ("depends_on_x", "moves_x"):
            object.__setattr__(self, name, getattr(self.others, name))

    def parameters(self, draft: Draft, layout: Layout) -> dict[str, Parameter]:
        def mean(name: str) -> Any:
            return pm.Normal(
                name, draft["y_centre"], 2 * draft["y_spread"], transform=Standardised()
            )

        def sd(name: str) -> Any:
            return pm.LogNormal(name, pt.log(2 * draft["y_spread"]), 0.8)

        return self.others.parameters(draft, layout) | {
            "outlier_fraction": fixed_prior(pm.Beta, 1.0, 4.0, bounds=(0.0, 1.0)),
            "outlier_mean": Parameter(mean),
            "outlier_sd": Parameter(sd, bounds=POSITIVE),
        }

    def about(self, scope: Scope, line: Spread, x: list[Any]) -> Spread:
        others, share = self.others.about(scope, line, x), scope["outlier_fraction"]

        def either(usual: Any, outlier: Any = 0.0) -> Any:
            return None if usual is None else pt.switch(ahead([0.0, 1.0], 1), outlier, usual)

        return Spread(
            either(others.mean, scope["outlier_mean"]),
            list(map(either, others.slopes)),
            either(others.sd, scope["outlier_sd"]),
            others.x_sds and list(map(either, others.x_sds)),
            either(pt.log1p(-share), pt.log(share)),
        )


_BY_NAME = {"gaussian": Scatter, "student_t": StudentT, "outliers": Outliers, "varying": Varying}


def as_scatter(scatter: Any, layout: Layout, draft: Draft) -> Scatter:
    """Return the part for the ``scatter`` option."""
    if isinstance(scatter, Scatter):
        return scatter
    if isinstance(scatter, str) and scatter in _BY_NAME:
        return _BY_NAME[scatter]()
    if callable(scatter) and not isinstance(scatter, type):
        return _UsersScatter(trace_of_x("scatter", scatter, layout, draft))
    raise ValueError(
        f"scatter: expected one of {[*_BY_NAME]}, an option such as hb.models.Orthogonal, "
        f"or a function, but got {scatter!r}. To fix its size, use priors=."
    )
