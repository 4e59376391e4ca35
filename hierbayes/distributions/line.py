"""The likelihood of measurements scattered about a straight line.

    true x ~ Normal(x_mean, x_sd)
    true y ~ Normal(intercept + slope · true x, scatter)
    (x, y) ~ Normal((true x, true y), each row's error covariance)

The true values are integrated out. Any parameter may differ from row to row, which is how a row
with explicit true values is written: its ``x_mean`` is its true x and its ``x_sd`` is zero.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable

from hierbayes.distributions.protocol import Likelihood

# "joint" models (x, y). "y" models y at exact x. "mixed" is joint, except that a row whose x has
# no variance is conditioned on it.
type Observed = Literal["joint", "mixed", "y"]
_LOG_2PI = np.log(2 * np.pi)
_TINY = 1e-300


class Line(NamedTuple):
    """The parameters, as tensors or as arrays that broadcast against the rows."""

    intercept: Any
    slope: Any
    scatter: Any
    x_mean: Any
    x_sd: Any


class Errors(NamedTuple):
    """Each row's errors, and typical sizes of x and y that keep the algebra from overflowing."""

    x_unit: Any
    y_unit: Any
    x_err: Any
    y_err: Any
    corr: Any = None


@dataclass(frozen=True)
class Rows:
    """The Gaussian algebra of each row, on tensors or arrays alike."""

    line: Line
    errors: Errors
    x: Any
    y: Any

    def _scaled(self) -> tuple[Any, ...]:
        """Return slope, variances and offsets from the population's centre, in typical units."""
        (intercept, slope, scatter, x_mean, x_sd), e = self.line, self.errors
        x_err, y_err = e.x_err / e.x_unit, e.y_err / e.y_unit
        return (
            slope * (e.x_unit / e.y_unit),
            (x_sd / e.x_unit) ** 2,
            x_err**2,
            (scatter / e.y_unit) ** 2 + y_err**2,
            0.0 if e.corr is None else e.corr * x_err * y_err,
            self.x / e.x_unit - x_mean / e.x_unit,
            self.y / e.y_unit - (intercept + slope * x_mean) / e.y_unit,
        )

    def logp(self, observed: Observed) -> Variable:
        """Return the log density of each row.

        With t the population's variance, the covariance is t (1, b)ᵀ(1, b) + [[vx, c], [c, vy]].
        Its determinant and quadratic form are expanded so that nothing cancels as t grows.
        """
        b, t, vx, vy, c, dx, dy = self._scaled()
        y_norm = 0.5 * _LOG_2PI + pt.log(self.errors.y_unit)
        x_norm = 0.5 * _LOG_2PI + pt.log(self.errors.x_unit)
        if observed == "y":
            return -0.5 * (pt.log(vy) + dy**2 / vy) - y_norm
        if observed == "mixed":
            given = pt.eq(t + vx, 0)
            t, x_norm = pt.switch(given, 1.0, t), pt.switch(given, 0.0, x_norm)
        det = (t + vx) * vy + (t * b**2) * vx
        square = t * (dy - b * dx) ** 2 + vy * dx**2 + vx * dy**2
        if self.errors.corr is not None:
            det, square = det - c * (c + 2 * t * b), square - 2 * c * dx * dy
        return -0.5 * (pt.log(det) + square / det) - (x_norm + y_norm)

    def true_x(self) -> tuple[Any, Any]:
        """Return the mean and sd of true x, given both measurements."""
        b, t, vx, vy, c, dx, dy = self._scaled()
        noise = abs(vx * vy - c**2)
        det = noise + t * (vy + b * (b * vx - 2 * c))
        shift = (noise * dx + t * (c - b * vx) * (dy - b * dx)) / det
        unit = self.errors.x_unit
        return self.x - unit * shift, unit * (t * noise / det) ** 0.5

    def true_y(self, true_x: Any) -> tuple[Any, Any]:
        """Return the mean and sd of true y, given true x and both measurements."""
        e = self.errors
        y, variance = self.y, (e.y_err / e.y_unit) ** 2
        if e.corr is not None:
            # Knowing the error in x accounts for part of the error in y.
            y = y - e.corr * e.y_err * ((self.x - true_x) / (e.x_err + (e.x_err <= 0)))
            variance = variance * (1 - e.corr**2)
        weight = variance / (variance + (self.line.scatter / e.y_unit) ** 2 + _TINY)
        on_line = self.line.intercept + self.line.slope * true_x
        return y + weight * (on_line - y), self.line.scatter * weight**0.5


class LineRV(SymbolicRandomVariable):
    """The measurements: (x, y) pairs on the last axis, or y alone where x is exact."""

    name = "line"
    _print_name = ("Line", "\\operatorname{Line}")
    observed: Observed
    offers: Likelihood

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, LineRV)
            and (self.observed, self.offers) == (other.observed, other.offers)
            and super().__eq__(other)
        )

    def __hash__(self) -> int:
        return hash((self.observed, self.offers))


def line_rv(line: Line, errors: Errors, observed: Observed, offers: Likelihood) -> Variable:
    """Return an unregistered `LineRV`."""
    inputs = [pt.as_tensor(value) for value in (*line, *errors) if value is not None]
    op = _op(tuple(value.type for value in inputs), observed, offers)
    return op(pt.random.shared_rng(seed=None), *inputs)


def _unpack(inputs: Any) -> tuple[Line, Errors]:
    return Line(*inputs[:5]), Errors(*inputs[5:])


@cache
def _op(types: tuple[pt.TensorType, ...], observed: Observed, offers: Likelihood) -> LineRV:
    inputs = [kind() for kind in types]
    line, errors = _unpack(inputs)
    rng = pt.random.rng()
    next_rng, z = pt.random.normal(size=(4, errors.y_err.shape[0]), rng=rng, return_next_rng=True)
    corr = 0.0 if errors.corr is None else errors.corr
    true_x = line.x_mean + line.x_sd * z[0]
    true_y = line.intercept + line.slope * true_x + line.scatter * z[1]
    y = true_y + errors.y_err * (corr * z[2] + pt.sqrt(1 - corr**2) * z[3])
    draw = y if observed == "y" else pt.stack([true_x + errors.x_err * z[2], y], axis=-1)
    support = "()" if observed == "y" else "(2)"
    signature = f"[rng]{',()' * len(inputs)}->[rng],{support}"
    op = LineRV([rng, *inputs], [next_rng, draw], extended_signature=signature)
    op.observed, op.offers = observed, offers
    return op


@_logprob.register(LineRV)
def _logp(
    op: LineRV, values: list[Variable], rng: Variable, *inputs: Variable, **_: Any
) -> Variable:
    line, errors = _unpack(inputs)
    x, y = (
        (line.x_mean, values[0]) if op.observed == "y" else (values[0][..., 0], values[0][..., 1])
    )
    logp = Rows(line, errors, x, y).logp(op.observed)
    return check_parameters(logp, line.scatter >= 0, line.x_sd >= 0, msg="scatter >= 0, x_sd >= 0")


@_support_point.register(LineRV)
def _centre(op: LineRV, rv: Variable, rng: Variable, *inputs: Variable) -> Variable:
    line, errors = _unpack(inputs)
    x = line.x_mean + pt.zeros_like(errors.y_err)
    y = line.intercept + line.slope * x
    return y if op.observed == "y" else pt.stack([x, y], axis=-1)
