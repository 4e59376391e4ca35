"""The likelihood of a regression, whatever its options.

Each row is a mixture of Gaussian components, in which::

    true x   = x_mean + x_root · u + x_scatter · r
    true y   = y_mean + slope · (x_root · u) + scatter · s
    measured = true + error

with u, r, s and the errors all integrated out. A row whose true x is explicit has it as its
``x_mean``, and no ``x_root``. On top of that, one more integral a row has a closed form or a grid:
over a measurement that is only bounded, over a true value that selection or a lopsided error
constrains, or over the rate behind a count.
"""

from functools import cache
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import (
    FLOOR,
    MEAN,
    Gaussian,
    ahead,
    drawn_between,
    independent,
    log_density,
    log_sum,
    pick,
    total,
)
from hierbayes.distributions.laws import Noise
from hierbayes.distributions.normal_tails import log_between
from hierbayes.distributions.observed import Observed
from hierbayes.kernels.fusion import as_written


class Objects(NamedTuple):
    """The true values. Tuples run over the modelled predictors, and None is zero."""

    log_weight: Any
    x_mean: tuple[Any, ...]
    x_root: tuple[tuple[Any, ...], ...]
    y_mean: Any
    slope: tuple[Any, ...]
    scatter: Any
    x_scatter: tuple[Any, ...]


class Axis(NamedTuple):
    """How one quantity is measured.

    Attributes
    ----------
    unit
        A typical size, which keeps the algebra from overflowing.
    err, err_plus
        The error, or with ``err_plus`` the error towards lower true values.
    mix
        This axis's row of the Cholesky factor of the errors' correlations.
    shift
        The part of the error that rows share.
    filled
        Where measurements are sampled, and their values.
    gap
        ±1 where the measurement is unknown: it is the given value + gap · δ · unit.
    """

    unit: Any
    err: Any
    err_plus: Any = None
    mix: tuple[Any, ...] = ()
    shift: Any = None
    filled: tuple[Any, Any] | None = None
    gap: Any = None


class Windows(NamedTuple):
    """An object is selected with chance ``Σ weight · P(lower < v + softness · z < upper)``,
    where v is its true or measured value on one axis."""

    axis: int
    is_true: bool
    lower: Any
    upper: Any
    softness: Any = None
    log_weight: Any = None


class Regression(NamedTuple):
    """The `Law` of the measurements, with y on the last axis.

    Attributes
    ----------
    objects, parent
        The rows' own true values, and those of the population that selection drew them from.
    gap
        The bounds on each row's δ.
    exposure
        Present if y is a count.
    extra
        A term to add to each row's log density.
    has_given_x
        Whether some rows have an x with no variance at all, which is then conditioned on.
    positive
        Parameters that must not be negative.
    """

    objects: Objects
    axes: tuple[Axis, ...]
    parent: Objects | None = None
    windows: Windows | None = None
    gap: tuple[Any, Any] | None = None
    exposure: Any = None
    extra: Any = None
    has_given_x: bool = False
    positive: tuple[Any, ...] = ()

    @property
    def length(self) -> Variable:
        return self.axes[-1].err.shape[-1]

    def columns(self, value: Variable) -> tuple[Variable, ...]:
        """Split the observed value by axis."""
        return (value,) if value.ndim == 1 else tuple(value[:, j] for j in range(len(self.axes)))

    def logp(self, value: Variable) -> Variable:
        rows = self.observe(self.columns(value))
        logp = as_written(log_sum(rows.terms()) + rows.constant())
        if self.windows is not None:
            logp = as_written(logp - as_written(self.log_selected()))
        checks = [pt.all(parameter >= 0) for parameter in self.positive]
        return check_parameters(logp, *checks, msg="scales >= 0") if checks else logp

    def observe(self, columns: tuple[Variable, ...]) -> Observed:
        """Pair the law with the measurements, filling in those that are sampled."""
        values = [
            column if axis.filled is None else pt.switch(*axis.filled, column)
            for axis, column in zip(self.axes, columns, strict=True)
        ]
        law, counts, sides, weights = self._replace(parent=None), None, None, []
        if self.exposure is not None:
            counts, values[-1] = values[-1], pt.log((values[-1] + 0.5) / self.exposure)
        axes = list(self.axes)
        for j, axis in enumerate(self.axes):
            if axis.err_plus is None:
                continue
            # An x with a lopsided error is explicit, so its side is known. For y, both are tried.
            if j == len(axes) - 1:
                sides = ahead([1.0, -1.0], 3)
                is_above = sides < 0
            else:
                is_above = self.objects.x_mean[j] > values[j]
            axes[j] = axis._replace(err=pt.switch(is_above, axis.err_plus, axis.err))
            tiny = 1e-100 * axis.unit
            weights.append(pt.log((2 * axes[j].err + tiny) / (axis.err + axis.err_plus + tiny)))
        return Observed(
            law._replace(axes=tuple(axes)), tuple(values), counts, sides, total(weights)
        )

    def error(self, j: int) -> Gaussian:
        """Return measured minus true, in typical units."""
        axis = self.axes[j]
        terms: dict[Any, Any] = {MEAN: None if axis.shift is None else axis.shift / axis.unit}
        if axis.err is not None:
            size = axis.err / axis.unit
            terms |= {("error", k): size * share for k, share in enumerate(axis.mix)}
            terms |= {} if axis.mix else {("error", j): size}
        return Gaussian.of(terms)

    def true(self, objects: Objects) -> tuple[list[Gaussian], list[Gaussian], list[Any]]:
        """Return two parts of each true value: its mean and scatter, and its place in the
        population. Also return the slopes. All are in typical units."""

        def scaled(unit: Any, terms: dict[Any, Any]) -> Gaussian:
            return Gaussian({key: term / unit for key, term in terms.items() if term is not None})

        *x_units, y_unit = units = [axis.unit for axis in self.axes]
        means, sizes = (*objects.x_mean, objects.y_mean), (*objects.x_scatter, objects.scatter)
        own = [
            scaled(unit, {MEAN: mean, ("scatter", j): size})
            for j, (unit, mean, size) in enumerate(zip(units, means, sizes, strict=True))
        ]
        places = [
            scaled(unit, {("population", k): term for k, term in enumerate(row)})
            for unit, row in zip(x_units, objects.x_root, strict=True)
        ]
        slopes = [
            None if slope is None else slope * (unit / y_unit)
            for unit, slope in zip(x_units, objects.slope, strict=True)
        ]
        on_line = Gaussian({})
        for place, slope in zip(places, slopes, strict=True):
            on_line = on_line.plus(place, slope)
        return own, [*places, on_line], slopes

    def bounds(self, value: Gaussian) -> tuple[Gaussian, Any, Any, Any]:
        """Return the value that the windows see, its sd, and their bounds in that sd."""
        assert self.windows is not None
        windows, unit = self.windows, self.axes[self.windows.axis].unit
        if windows.softness is not None:
            value = value.plus(Gaussian({"softness": windows.softness / unit}))
        sd = pt.sqrt(total([value.covariance(value), pt.as_tensor(FLOOR)]))
        low, high = (
            None if edge is None else (edge / unit - value.mean) / sd
            for edge in (windows.lower, windows.upper)
        )
        return value, sd, low, high

    def log_inside(self, value: Gaussian) -> Variable:
        """Return each window's weighted log probability of holding a value."""
        assert self.windows is not None
        return total([log_between(*self.bounds(value)[2:]), self.windows.log_weight])

    def _new(self, x: tuple[Any, ...]) -> tuple[list[Gaussian], list[Gaussian], Any]:
        """Return a new object's true and measured values, and its components' log weights."""
        objects = self.parent or self.objects
        own, places, _ = self.true(objects)
        true = [part.plus(place) for part, place in zip(own, places, strict=True)]
        measured = [value.plus(self.error(j)) for j, value in enumerate(true)]
        if not x:
            return true, measured, objects.log_weight
        offsets = [Gaussian({MEAN: -v / axis.unit}) for v, axis in zip(x, self.axes, strict=False)]
        known = independent(map(Gaussian.plus, measured, offsets, strict=False), FLOOR)
        true, measured = ([value.given(known) for value in side] for side in (true, measured))
        return true, measured, total([objects.log_weight, log_density(known)])

    def chances(self, x: tuple[Any, ...] = ()) -> Any:
        """Return the log chance that an object is of each component, and is selected."""
        true, measured, log_weight = self._new(x)
        if self.windows is None:
            return log_weight
        seen = (true if self.windows.is_true else measured)[self.windows.axis]
        return total([log_weight, self.log_inside(seen)])

    def log_selected(self) -> Variable:
        """Return the log chance that an object with each row's errors enters the catalogue."""
        return log_sum(self.chances())

    def new(self, noise: Noise, x: tuple[Any, ...] = ()) -> tuple[list[Variable], list[Variable]]:
        """Draw selected objects, at measured x if given. Return true and measured values."""
        source, axes, folded = cache(lambda key: noise("normal")), list(self.axes), set()
        for j, axis in enumerate(self.axes):
            if axis.err_plus is not None:
                is_above = noise("uniform") * (axis.err + axis.err_plus) < axis.err_plus
                axes[j] = axis._replace(err=pt.switch(is_above, -axis.err_plus, axis.err))
                folded.add(("error", j))
        law = self._replace(objects=self.parent or self.objects, parent=None, axes=tuple(axes))
        law = pick(law._replace(extra=None, positive=()), law.chances(x), noise)
        true, measured, _ = law._new(x)
        known = []
        if law.windows is not None:
            known = law.cut((true if law.windows.is_true else measured)[law.windows.axis], noise)

        def realised(value: Gaussian, axis: Axis) -> Variable:
            drawn = value.given(known).at(lambda k: abs(source(k)) if k in folded else source(k))
            return pt.broadcast_to(drawn * axis.unit, (noise.rows,))

        return list(map(realised, true, axes, strict=True)), list(
            map(realised, measured, axes, strict=True)
        )

    def cut(self, value: Gaussian, noise: Noise) -> list[tuple[Gaussian, Any]]:
        """Draw a value inside the window, and return it as something to condition on."""
        return drawn_between(*self.bounds(value), noise)

    def draw(self, noise: Noise) -> Variable:
        measured = self.new(noise)[1]
        if self.exposure is not None:
            rate = pt.minimum(self.exposure * pt.exp(measured[-1]), 1e15)
            measured[-1] = noise.poisson(rate).astype("float64")
        return pt.stack(measured, axis=-1) if len(measured) > 1 else measured[0]
