"""The linear Gaussian fit that every density starts from.

Each feature is Gaussian, cut at its bounds, about a linear function of the context and of the
features before it. Mapping each to the unit normal at the same quantile gives residuals with no
bounds, units or linear trends, and those are all that a network has to learn.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.distributions.normal_tails import confined, log_between, released
from hierbayes.kernels.tracing import by_columns, traced

# In units of a feature's own spread: the least that a regressor is taken to vary apart from the
# others, the narrowest residual, and how far off a missing bound is.
_RIDGE, _NARROWEST, _NO_BOUND = 1e-5, 1e-9, 1e4
# The distance from a bound, in sds, at which a value that lies on it is put.
_EDGE = 1e-9
_MOST_REFINED = 20_000


def unit_normal(z: Any) -> Any:
    """Return the log density of independent unit normals along the first axis."""
    return -0.5 * (z * z + LOG_2PI).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Baseline:
    """Its matrices have a row for each feature, and values have a column for each simulation.

    ``is_free`` is false for a feature that the others fix. ``bounds`` is None if none has any.
    """

    offset: np.ndarray
    on_context: np.ndarray
    on_earlier: np.ndarray
    scale: np.ndarray
    is_free: np.ndarray
    bounds: np.ndarray | None

    def mean(self, values: Any, context: Any) -> Any:
        mean = self.offset + (self.on_earlier @ values if len(self.scale) > 1 else 0)
        return mean + self.on_context @ context if self.on_context.size else mean

    def residuals(self, values: Variable, mean: Variable) -> tuple[Variable, Variable]:
        """Return the residuals, and the baseline's own log density."""
        z, log_scale = (values - mean) / self.scale, np.log(self.scale).sum()
        if self.bounds is None:
            return z, unit_normal(z) - log_scale
        low, high = ((bound - mean) / self.scale for bound in self.bounds)
        free = released(low, high, pt.clip(z, low + _EDGE, high - _EDGE))
        return free, unit_normal(z) - log_scale - log_between(low, high).sum(axis=0)

    def values(self, residuals: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Undo `residuals`."""
        values = self.mean(np.zeros_like(residuals), context) + np.zeros_like(residuals)
        for i, (z, scale) in enumerate(zip(residuals, self.scale, strict=True)):
            values[i] += self.on_earlier[i, :i] @ values[:i]
            if self.bounds is not None:
                (z,) = by_columns(_confined, (), [*((self.bounds[:, i] - values[i]) / scale), z])
            values[i] += scale * z
        return values


def _confined(*arguments: Variable) -> list[Variable]:
    return [confined(*arguments)]


def fit_baseline(
    values: np.ndarray, context: np.ndarray, weights: np.ndarray, bounds: np.ndarray
) -> tuple[Baseline, np.ndarray]:
    """Fit warped columns. Also return each one's mean as it would be had it been left out.

    Residuals from those means are as wide as new ones, so a network does not grow too sure.
    """
    from scipy.linalg import solve_triangular

    count, first = len(weights), 1 + len(context)
    design, weights = np.vstack([np.ones(count), context, values]), weights / weights.sum()
    padded = np.vstack([(design * np.sqrt(weights)).T, _RIDGE * np.eye(len(design))])
    root = np.linalg.qr(padded, mode="r")
    root = root.T * np.sign(root.diagonal())
    inverse = solve_triangular(root, np.eye(len(root)), lower=True)
    # Its rows are orthonormal, and each one depends only on the rows of the design up to its own.
    basis, slopes = inverse @ design, np.tril(root, -1)[first:]
    leverage = (np.cumsum(basis**2, axis=0)[first - 1 : -1] * weights).clip(0, 0.9)
    misses = (values - slopes @ basis) / (1 - leverage)
    shift = -leverage * misses
    scale = np.sqrt(misses**2 @ weights + _NARROWEST**2)[:, None]
    is_free = scale[:, 0] > 2 * _NARROWEST

    bounds = np.where(is_free[:, None], bounds, np.array([-np.inf, np.inf])[:, None, None])
    is_cut = np.isfinite(bounds).any(axis=(0, 2))
    bounds = bounds.clip(-_NO_BOUND, _NO_BOUND)
    if is_cut.any():
        few = np.s_[..., :_MOST_REFINED]
        may_change = np.tri(len(root), k=-1)[first:][is_cut]
        mean = (slopes @ basis + shift)[is_cut][few]
        given = [bounds[0, is_cut], values[is_cut][few], bounds[1, is_cut]]
        z = [(side - mean) / scale[is_cut] for side in given]
        change, stretch = _allow_for_bounds(z, basis[few], weights[few], may_change)
        slopes[is_cut] += scale[is_cut] * change
        scale[is_cut] *= stretch
    offset, on_context, on_earlier = np.split(slopes @ inverse, [1, first], axis=1)
    limits = bounds if is_cut.any() else None
    baseline = Baseline(offset, on_context, np.tril(on_earlier, -1), scale, is_free, limits)
    return baseline, slopes @ basis + shift


def _allow_for_bounds(
    z: list[np.ndarray], basis: np.ndarray, weights: np.ndarray, may_change: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Maximise the likelihood of cut Gaussians. Return how the slopes and the scales change."""
    from scipy.optimize import minimize

    arrays = [*z, basis, weights / weights.sum(), may_change]
    start = np.c_[np.ones(len(may_change)), 0 * may_change]
    run = traced(_misfit, (), [*arrays, start], varying=5)

    def misfit(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = run(*arrays, flat.reshape(start.shape))
        return value, gradient.ravel()

    # A feature that is flat or exponential between its bounds would have an infinite scale.
    limits = [(1e-3, 10.0), *[(-30.0, 30.0)] * may_change.shape[1]] * len(start)
    options = {"ftol": 1e-5, "maxiter": 40}
    best = minimize(misfit, start.ravel(), jac=True, bounds=limits, options=options).x
    precision, pull = np.split(best.reshape(start.shape), [1], axis=1)
    return pull / precision, precision**-0.5


def _misfit(*tensors: Variable) -> list[Variable]:
    """The parameters are each feature's precision, and its slopes times that: a convex problem."""
    low, z, high, basis, weights, may_change, parameters = tensors
    root = pt.sqrt(parameters[:, :1])
    mean = (parameters[:, 1:] * may_change / root) @ basis
    low, z, high = (side * root - mean for side in (low, z, high))
    total = ((0.5 * z * z + log_between(low, high)) * weights).sum() - pt.log(root).sum()
    return [total, pt.grad(total, parameters)]
