"""A regression's rows once they are measured: their density, and their true values."""

from functools import cache
from math import tau
from typing import TYPE_CHECKING, Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.counts import count_grid
from hierbayes.distributions.gaussians import (
    FLOOR,
    GAP,
    LOG_2PI,
    MEAN,
    Gaussian,
    drawn_between,
    drawn_place,
    independent,
    log_density,
    log_density_of_pair,
    log_sum,
    pick,
    total,
)
from hierbayes.distributions.laws import Noise
from hierbayes.distributions.normal_tails import draw_between, log_between

if TYPE_CHECKING:
    from hierbayes.distributions.regression import Regression


class Observed(NamedTuple):
    """A `Regression` with its measurements. ``sides`` is the sign of a lopsided error in y."""

    law: Regression
    values: tuple[Any, ...]
    counts: Any
    sides: Any
    log_weight: Any

    def _misses(self) -> list[Gaussian]:
        """Return what the model expects, less what was measured."""
        law = self.law
        own, places, slopes = law.true(law.objects)
        misses = []
        for j, (axis, value) in enumerate(zip(law.axes, self.values, strict=True)):
            seen = Gaussian.of({MEAN: value / axis.unit, GAP: axis.gap})
            misses.append(own[j].plus(law.error(j)).plus(seen, -1))
            if law.has_given_x and j < len(slopes):
                # A unit variance stands in for none, and `constant` takes its density out again.
                misses[j] = misses[j].plus(Gaussian({("given", j): pt.eq(axis.err, 0) * 1.0}))
        # Measuring y from the line cancels the population, which may be far wider than the scatter.
        *x_misses, residual = misses
        for miss, slope in zip(x_misses, slopes, strict=True):
            residual = residual.plus(miss, None if slope is None else -slope)
        return [*map(Gaussian.plus, x_misses, places, strict=False), residual]

    def _gap(self, known: list[tuple[Gaussian, Any]]) -> tuple[Any, Any]:
        """Return the mean and precision of δ. The precision is 2π in a row that has no gap."""
        moving = [(q.terms[GAP], q.mean, variance) for q, variance in known if GAP in q.terms]
        closed = 1 - total(abs(axis.gap) for axis in self.law.axes if axis.gap is not None)
        precision = total(d * d / v for d, _, v in moving) + tau * closed
        return -total(d * mean / v for d, mean, v in moving) / precision, precision

    def _gap_bounds(self, mean: Any, precision: Any) -> tuple[Any, Any]:
        assert self.law.gap is not None
        low, high = (None if e is None else (e - mean) * pt.sqrt(precision) for e in self.law.gap)
        return low, high

    def _counts(self, mean: Any, precision: Any, place: Any = 0.5) -> tuple[Variable, Variable]:
        # For counts, y's unit is 1.
        return count_grid(self.counts, pt.log(self.counts + 0.5) + mean, 1 / precision, place)

    def _true(self, j: int, known: list[tuple[Gaussian, Any]]) -> Gaussian:
        axis = self.law.axes[j]
        seen = Gaussian.of({MEAN: self.values[j] / axis.unit, GAP: axis.gap})
        return seen.plus(self.law.error(j).given(known), -1)

    def _side(self, known: list[tuple[Gaussian, Any]]) -> tuple[Gaussian, Any, Any, None]:
        """Return y's own error towards its side, its sd, and zero in that sd."""
        axis = self.law.axes[-1]
        error = Gaussian({("error", len(self.values) - 1): self.sides * axis.err / axis.unit})
        error = error.given(known)
        sd = pt.sqrt(error.covariance(error) + FLOOR)
        return error, sd, -error.mean / sd, None

    def terms(self) -> Variable:
        """Return the weighted log density of each component, less `constant`."""
        law, misses = self.law, self._misses()
        is_plain = self.sides is None and not (law.windows and law.windows.is_true)
        if len(misses) == 2 and is_plain and all(axis.gap is None for axis in law.axes):
            return total([log_density_of_pair(*misses), law.objects.log_weight, self.log_weight])
        known = independent(misses)
        mean, terms = None, [law.objects.log_weight, self.log_weight]
        if any(axis.gap is not None for axis in law.axes):
            mean, precision = self._gap(known)
            terms.append(0.5 * (LOG_2PI - pt.log(precision)))
            if self.counts is None:
                terms.append(log_between(*self._gap_bounds(mean, precision)))
            else:
                terms.append(pt.logsumexp(self._counts(mean, precision)[1], axis=0))
        if self.sides is not None:
            terms.append(log_between(*self._side(known)[2:]))
        if law.windows is not None and law.windows.is_true:
            terms.append(law.log_inside(self._true(law.windows.axis, known)))
        return total([log_density(known, mean), *terms])

    def constant(self) -> Variable:
        """Return the part of each row's log density that all its components share."""
        law, terms = self.law, [self.law.extra]
        for j, axis in enumerate(law.axes):
            log_unit = pt.log(axis.unit)
            terms.append(-0.5 * LOG_2PI - log_unit)
            terms.append(None if axis.gap is None else abs(axis.gap) * log_unit)
            if law.has_given_x and j < len(law.axes) - 1:
                terms.append(pt.switch(axis.err > 0, 0.0, 0.5 * LOG_2PI + log_unit))
        windows = law.windows
        if windows is not None and not windows.is_true and windows.softness is not None:
            seen = Gaussian({MEAN: self.values[windows.axis] / law.axes[windows.axis].unit})
            terms.append(log_sum(law.log_inside(seen)))
        return total(terms)

    def true_values(self, noise: Noise) -> list[Variable]:
        """Draw each row's true values."""
        windows = self.law.windows if self.law.windows and self.law.windows.is_true else None
        rows = self._replace(law=self.law._replace(windows=windows, positive=()))
        rows = pick(rows, rows.terms(), noise)
        law, known, gap = rows.law, independent(rows._misses()), None
        if any(axis.gap is not None for axis in law.axes):
            mean, precision = rows._gap(known)
            if self.counts is None:
                z = draw_between(*rows._gap_bounds(mean, precision), noise("uniform"))
                gap = mean + z / pt.sqrt(precision)
            else:
                eta, log_mass = rows._counts(mean, precision, noise("uniform"))
                eta = eta[0] + (eta[1] - eta[0]) * drawn_place(log_mass, noise)
                gap = eta - pt.log(self.counts + 0.5)
        if self.sides is not None:
            known += drawn_between(*rows._side(known), noise)
        if law.windows is not None:
            known += law.cut(rows._true(law.windows.axis, known), noise)
        source = cache(lambda key: gap if key == GAP else noise("normal"))
        found = []
        for j, (axis, value) in enumerate(zip(law.axes, rows.values, strict=True)):
            # Written from the measured value, so that an exact one comes back to the last digit.
            move = Gaussian.of({GAP: axis.gap}).plus(law.error(j).given(known), -1)
            found.append(value + axis.unit * move.at(source))
        return found
