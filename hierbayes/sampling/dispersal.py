"""Points spread over everywhere that the posterior could be."""

import numpy as np

from hierbayes.sampling.steps.discrete import support
from hierbayes.sampling.target import Target

_PRIOR_DRAWS = 16
_RADII = np.array([1.0, 0.1, 1.0, 0.3, 1.5, 0.03, 0.5, 0.1])
# The spread assumed where an improper prior suggests none.
_UNKNOWN_SPREAD = 20.0


def disperse(
    target: Target, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return about ``count`` points, less those of zero density; their log densities; and the
    prior's spread along each axis.

    The first is the support point, and half of the next 32 are prior draws. The rest surround the
    support point at several radii, which shrink if too few of the points are allowed.
    """
    centre = target.support_point
    found, logp = np.empty((0, target.dim)), np.empty(0)
    for narrowing in (1.0, 1.0, 1.0, 1e-2, 1e-4, 1e-7):
        prior = target.prior_draws(_PRIOR_DRAWS, rng)
        prior = np.where(np.isfinite(prior), prior, centre)
        ordered = np.sort(prior, axis=0)
        spread = (ordered[-3] - ordered[2]) / 2
        spread[spread == 0] = _UNKNOWN_SPREAD
        radii = narrowing * np.resize(_RADII, count)[:, None]
        points = centre + radii * spread * rng.standard_normal((count, target.dim))
        _disperse_discrete(target, points, prior, rng)
        points[1 : 2 * _PRIOR_DRAWS : 2], points[0] = prior, centre
        found, logp = np.vstack([found, points]), np.append(logp, target.logps(points))
        found, logp = found[logp > -np.inf], logp[logp > -np.inf]
        if len(found) >= 12:
            break
    if not len(found):
        raise ValueError(
            "The model's density is zero or NaN at every starting point tried. "
            "model.debug() shows which term is at fault; initval= or start= gives a valid point."
        ) from target.last_error
    return found, logp, spread


def _disperse_discrete(
    target: Target, points: np.ndarray, prior: np.ndarray, rng: np.random.Generator
) -> None:
    """Give discrete variables prior draws, or else values that the prior may make too rare."""
    for name in target.discrete:
        piece, (low, high) = target.slices[name], support(target, name)
        shape = points[:, piece].shape
        if high - low < 8 and shape[1] == 1:
            # In turn, so that even a few points cover every value. Odd rows become prior draws.
            points[:, piece.start] = low + (np.arange(len(points)) // 2 + rng.integers(8)) % (
                high - low + 1
            )
        elif high - low < np.inf:
            points[:, piece] = rng.integers(int(low), int(high) + 1, shape)
        else:
            points[:, piece] = np.resize(prior[:, piece], shape)


def axis_widths(target: Target, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return how far each coordinate can move from ``x`` before the log density changes by 1."""
    here = target.logps(x[None])[0]
    widths = np.where(x[index], np.abs(x[index]), 1.0) * 4.0**-22
    growing = np.arange(len(index))
    for _ in range(30):
        points = np.tile(x, (2, len(growing), 1))
        points[:, np.arange(len(growing)), index[growing]] += np.outer([4, -4], widths[growing])
        growing = growing[(np.abs(target.logps(points) - here) < 1).any(axis=0)]
        widths[growing] *= 4
        if not len(growing):
            break
    return 2 * widths
