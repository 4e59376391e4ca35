"""The shapes of a rate density. A population's is the product of its shapes, times ``rate``."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data import Measured
from hierbayes.data.columns import plain
from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.gaussians import total
from hierbayes.models.catalogues.points import cell_of
from hierbayes.models.drafts import Draft, fixed_prior, guided
from hierbayes.models.functions import Traced, argument_names, trace
from hierbayes.models.parts import Scope
from hierbayes.models.priors import POSITIVE, Parameter

MOST_BINS = 2_500
# For each scale but the linear: the natural log of the quantity, per unit of the property.
_SCALES = {"linear": None, "ln": 1.0, "log10": np.log(10), "magnitude": -0.4 * np.log(10)}


@dataclass(frozen=True)
class _OfOneQuantity:
    on: str
    _: KW_ONLY
    scale: str

    def __post_init__(self) -> None:
        if self.scale not in _SCALES:
            raise ValueError(f"scale: must be one of {[*_SCALES]}, not {self.scale!r}.")

    @property
    def properties(self) -> tuple[str, ...]:
        return (self.on,)

    def _log(self, values: Any) -> Any:
        return pt.log(values) if self.scale == "linear" else _SCALES[self.scale] * values

    def _log_jacobian(self, values: Any) -> Any:
        return -pt.log(values) if self.scale == "linear" else np.log(abs(_SCALES[self.scale]))

    def _check(self, draft: Draft) -> None:
        if self.scale == "linear" and draft.held(f"{self.on}_bounds")[0] <= 0:
            raise ValueError(f'bounds: with scale="linear", those of {self.on} must be positive.')


@dataclass(frozen=True)
class Schechter(_OfOneQuantity):
    """``(L/L*)^alpha exp(−L/L*) dL/L*``, so that ``rate`` is φ*.

    ``knee`` is L*, on the property's own scale. The default priors are Normal(−1, 3) for ``alpha``,
    and for log L* a Normal centred on the 90th percentile of the data, with 3 times their sd.

    Parameters
    ----------
    on, scale
        The property, and whether it is L itself (``"linear"``), its ``"log10"`` or ``"ln"``, or a
        ``"magnitude"``.

    Examples
    --------
    >>> mass_function = Schechter("log_mass", scale="log10")
    """

    def parameters(self, draft: Draft, columns: Mapping[str, Measured]) -> dict[str, Parameter]:
        self._check(draft)
        values = columns[self.on].values.clip(*draft.held(f"{self.on}_bounds"))
        values = np.log(values) if self.scale == "linear" else values
        draft.hold("knee_centre", np.quantile(values, 0.1 if self.scale == "magnitude" else 0.9))
        draft.hold("knee_spread", 3 * max(values.std(), 0.3 / abs(_SCALES[self.scale] or 1)))

        def knee(name: str) -> Variable:
            prior = draft["knee_centre"], draft["knee_spread"]
            if self.scale == "linear":
                return pm.LogNormal(name, *prior)
            return pm.Normal(name, *prior, transform=Standardised())

        own = Parameter(knee, bounds=POSITIVE) if self.scale == "linear" else Parameter(knee)
        return {"alpha": fixed_prior(pm.Normal, -1.0, 3.0), "knee": own}

    def log_density(self, scope: Scope, values: Mapping[str, Any]) -> Variable:
        ratio = self._log(values[self.on]) - self._log(scope["knee"])
        return (scope["alpha"] + 1) * ratio - pt.exp(ratio) + self._log_jacobian(values[self.on])


@dataclass(frozen=True)
class PowerLaw(_OfOneQuantity):
    """``L^index dL``, normalised within the bounds, so that ``rate`` is the number within them.

    The parameter is named after the property, as in ``mass_index``, and its default prior is
    Normal(−1, 5). The arguments are those of `Schechter`.

    Examples
    --------
    >>> salpeter_like = PowerLaw("mass", scale="linear")
    """

    def parameters(self, draft: Draft, columns: Mapping[str, Measured]) -> dict[str, Parameter]:
        self._check(draft)
        return {f"{self.on}_index": fixed_prior(pm.Normal, -1.0, 5.0)}

    def log_density(self, scope: Scope, values: Mapping[str, Any]) -> Variable:
        power, ends = scope[f"{self.on}_index"] + 1, self._log(scope[f"{self.on}_bounds"])
        span = abs(ends[1] - ends[0])
        # The integral of exp(power · u) about the middle of the range is span · sinh(h) / h.
        half = pt.sqrt((power * span / 2) ** 2 + 1e-12)
        log_integral = pt.log(span / 2) + half + pt.log(-pt.expm1(-2 * half) / half)
        offset = self._log(values[self.on]) - ends.mean()
        return power * offset + self._log_jacobian(values[self.on]) - log_integral


@dataclass(frozen=True, init=False)
class Bins:
    """A density that is constant in each bin, and smooth from one to the next.

    The log heights are a Gaussian random field, which penalises their curvature. Its rms,
    ``roughness``, is fitted, under a HalfNormal(3) prior. The fit's ``bin_rates`` is the number in
    each bin, if every property is binned.

    Parameters
    ----------
    edges
        The edges of the bins, by property. They also set its bounds.

    Examples
    --------
    >>> grid = Bins({"period": [1, 10, 100], "radius": [1, 2, 4, 8]})
    """

    properties: tuple[str, ...]
    edges: tuple[tuple[float, ...], ...]

    def __init__(self, edges: Mapping[str, Any]) -> None:
        axes = [np.asarray(plain(axis, "Bins"), float) for axis in edges.values()]
        for name, axis in zip(edges, axes, strict=True):
            if (
                axis.ndim != 1
                or len(axis) < 2
                or not (np.isfinite(axis).all() and (np.diff(axis) > 0).all())
            ):
                raise ValueError(f"Bins: the edges of {name} must be finite, and rise.")
        if not 1 < np.prod([len(axis) - 1 for axis in axes]) <= MOST_BINS:
            raise ValueError(f"Bins: there must be from 2 to {MOST_BINS} bins in all.")
        self.__dict__.update(properties=tuple(edges), edges=tuple(tuple(a.tolist()) for a in axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) - 1 for axis in self.edges)

    @property
    def volumes(self) -> np.ndarray:
        return reduce(np.multiply.outer, map(np.diff, self.edges))

    def parameters(self, draft: Draft, columns: Mapping[str, Measured]) -> dict[str, Parameter]:
        # The modes of a grid's Laplacian are cosines, and the field's amplitude in each is 1 / its
        # eigenvalue. The constant mode is left to the rate.
        cosines = [np.cos(np.outer(np.r_[:n] + 0.5, np.r_[:n]) * np.pi / n) for n in self.shape]
        modes = reduce(np.kron, cosines)[:, 1:]
        curvatures = reduce(
            np.add.outer, [np.sin(np.r_[:n] * np.pi / (2 * n)) ** 2 for n in self.shape]
        )
        modes = modes / np.linalg.norm(modes, axis=0) / curvatures.ravel()[1:]
        modes /= np.sqrt(np.square(modes).sum(axis=1).mean())
        cells = [
            cell_of(columns[n].values, np.array(a))
            for n, a in zip(self.properties, self.edges, strict=True)
        ]
        counts = np.bincount(np.ravel_multi_index(cells, self.shape), minlength=len(modes))
        centred = modes - counts @ modes / counts.sum()
        precision = centred.T * counts @ centred + np.eye(len(modes) - 1)
        draft.coords["mode"] = len(modes) - 1
        draft.hold("bin_modes", modes, is_sized=True)
        variances = np.linalg.inv(precision).diagonal()
        draft.hold("mode_err", np.sqrt(variances / (1.001 - variances)))
        heights = guided(
            draft, lambda: (0.0, draft["roughness"]), lambda: (0.0, draft["mode_err"]), "mode"
        )
        return {
            "roughness": fixed_prior(pm.HalfNormal, 3.0, bounds=POSITIVE),
            "mode_heights": heights._replace(is_scaled=False),
        }

    def log_heights(self, scope: Scope) -> Variable:
        return scope["bin_modes"] @ scope["mode_heights"]

    def log_density(self, scope: Scope, values: Mapping[str, Any]) -> Variable:
        strides = np.cumprod([1, *self.shape[:0:-1]])[::-1]
        cells = total(
            stride
            * pt.searchsorted(np.array(axis[1:-1]), values[name].ravel(), "right").reshape(
                values[name].shape
            )
            for name, axis, stride in zip(self.properties, self.edges, strides, strict=True)
            if len(axis) > 2
        )
        return self.log_heights(scope)[cells]


@dataclass(frozen=True)
class LogDensity:
    """Your own shape: a PyTensor function that returns the log of the density.

    Its arguments are properties, by their names, and parameters, which need ``priors``.

    Examples
    --------
    >>> bell = LogDensity(lambda mass, mean, sd: pm.logp(pm.Normal.dist(mean, sd), mass))
    """

    function: Callable[..., Any]

    def traced(self, draft: Draft, columns: Mapping[str, Measured]) -> _UsersShape:
        names = argument_names(self.function, {**draft.priors, **columns})
        properties = [name for name in names if name in columns]

        def call(values: list[Variable], parameters: dict[str, Variable]) -> Any:
            return self.function(**dict(zip(properties, values, strict=True)), **parameters)

        if not properties:
            raise ValueError(f"LogDensity: none of the function's arguments is among {[*columns]}.")
        parameters = [name for name in names if name not in columns]
        return _UsersShape(
            tuple(properties), trace("LogDensity", call, len(properties), parameters, draft.priors)
        )


@dataclass(frozen=True)
class _UsersShape:
    properties: tuple[str, ...]
    function: Traced

    def parameters(self, draft: Draft, columns: Mapping[str, Measured]) -> dict[str, Parameter]:
        names = [name for name in self.function.parameters if name not in draft.parameters]
        return dict.fromkeys(names, Parameter(None, is_scaled=False))

    def log_density(self, scope: Scope, values: Mapping[str, Any]) -> Variable:
        return self.function([values[name] for name in self.properties], scope)


type Shape = Schechter | PowerLaw | Bins | _UsersShape
