"""Bring each column to unit scale, and draw in its tails if they are heavy."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

# A knee this many sds out leaves a column straight.
_STRAIGHT = 1e7
# A bend also hides linear relations, so it must gain this much log density a row.
_WORTH_BENDING = 0.15
# The logarithm of a smaller count would be mostly noise.
_SMALL_COUNT = 30
_SAMPLED, _COMPARED = 500, 3000
# Bends are undone if that makes a linear fit this much better, in log density a row.
_WORTH_STRAIGHTENING = 0.5


class Warp(NamedTuple):
    """(arcsinh((value − centre) / knee) − shift) / scale, for matrices with a row for each feature.

    Far beyond its knee that is a logarithm. ``varies`` is false for a constant feature.
    """

    centre: np.ndarray
    knee: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    varies: np.ndarray

    def forward(self, values: Any) -> Any:
        """It takes arrays or tensors."""
        arcsinh = pt.arcsinh if isinstance(values, Variable) else np.arcsinh
        return (arcsinh((values - self.centre) / self.knee) - self.shift) / self.scale

    def log_slope(self, values: Variable) -> Variable:
        bend = pt.log1p(pt.sqr((values - self.centre) / self.knee))
        return -np.log(self.knee * self.scale).sum() - 0.5 * bend.sum(axis=0)

    def part(self, features: slice) -> Warp:
        return Warp(*(array[features] for array in self))

    def backward(self, warped: np.ndarray) -> np.ndarray:
        offsets = self.knee * np.sinh((warped * self.scale + self.shift).clip(-600, 600))
        return self.centre + offsets * self.varies[:, None]


def fit_warp(rows: np.ndarray, may_bend: Any = True) -> Warp:
    """Choose for each column the centre and knee that make it most nearly Gaussian."""
    places = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED)).round().astype(int)
    ordered = np.sort(rows.T, axis=1)[:, places]
    low, middle, high = np.quantile(ordered, [0.25, 0.5, 0.75], axis=1, keepdims=True)
    extent, zero = np.ptp(ordered, axis=1, keepdims=True), np.zeros_like(middle)
    # A difference in the last digits is rounding.
    varies = extent > 1e-15 * np.abs(middle)
    extent = np.where(varies, extent, np.where(middle, 1e-3 * np.abs(middle), 1.0))
    small = np.quantile(np.abs(ordered), [0.0, 0.05, 0.3], axis=1, keepdims=True)
    options = np.array(
        [
            (middle, _STRAIGHT * extent),
            *((middle, share * (high - low)) for share in (1.0, 0.3)),
            *((zero, knee) for knee in small),
        ]
    )
    finest = np.diff(ordered, axis=1)
    finest = np.where(finest > 0, finest, extent).min(axis=1, keepdims=True)
    options[:, 1] = np.where(options[:, 1] > 0, options[:, 1], finest)
    is_whole = (ordered == ordered.round()).all(axis=1, keepdims=True)
    options[:, 1] = options[:, 1].clip(_SMALL_COUNT * is_whole)

    def fit(centre: np.ndarray, knee: np.ndarray) -> np.ndarray:
        spread = np.arcsinh((ordered - centre) / knee).std(axis=1)
        slopes = np.log(np.hypot(knee, ordered - centre)).mean(axis=1)
        return -np.log(spread, out=np.full_like(spread, np.inf), where=spread > 0) - slopes

    scores = np.array([fit(*option) for option in options])
    scores[0] += np.where(varies[:, 0], _WORTH_BENDING, 0)
    best = scores.argmax(axis=0) * (varies[:, 0] & may_bend)
    centre, knee = options[best, :, range(len(ordered))].swapaxes(0, 1)
    bent = np.arcsinh((rows.T - centre) / knee)
    shift, scale = bent.mean(axis=1, keepdims=True), bent.std(axis=1, keepdims=True)
    return Warp(centre, knee, shift, np.where(varies, scale, 1 / _STRAIGHT), varies[:, 0])


def straightened(rows: np.ndarray, bent: Warp, given: int) -> Warp:
    """Undo the bends that hide a linear relation, such as a log-uniform θ's with θ + noise.

    The first ``given`` columns are context, and the fit is of the others.
    """
    is_bent = bent.scale[:, 0] > 1e3 / _STRAIGHT
    if not is_bent.any():
        return bent
    few = rows[:: max(len(rows) // max(_COMPARED, 10 * rows.shape[1]), 1)].T
    warps = fit_warp(rows, False), bent
    columns = [warp.forward(few) for warp in warps]
    slopes = [
        -np.log(warp.scale * np.hypot(warp.knee, few - warp.centre)).mean(axis=1) for warp in warps
    ]

    def score(bends: np.ndarray) -> float:
        design = np.vstack([np.ones(few.shape[1]), np.where(bends[:, None], *columns[::-1])])
        root = np.linalg.cholesky(design @ design.T + 1e-10 * few.shape[1] * np.eye(len(design)))
        return (np.where(bends, *slopes[::-1]) - np.log(root.diagonal()[1:]))[given:].sum()

    # Try them all straight, and then each modelled feature with those that follow it closely.
    is_close = np.abs(columns[1][given:] @ columns[1].T) > 0.9 * few.shape[1]
    bends, best = is_bent, score(is_bent)
    for group in [is_bent, *np.unique(is_close[is_bent[given:]], axis=0)[:20]]:
        if (found := score(bends & ~group)) > best + _WORTH_STRAIGHTENING:
            bends, best = bends & ~group, found
    return bent if bends is is_bent else fit_warp(rows, bends)
