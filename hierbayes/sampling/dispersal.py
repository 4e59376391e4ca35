"""Points spread over everywhere that the posterior could be."""

import numpy as np

from hierbayes.sampling.target import Target

_PRIOR_DRAWS = 16
_RADII = np.array([1.0, 0.1, 1.0, 0.3, 1.5, 0.03, 0.5, 0.1])
# The spread assumed where an improper prior suggests none.
_UNKNOWN_SPREAD = 20.0


def disperse(
    target: Target, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return up to ``count`` points of non-zero density, their log densities, and the prior's
    spread along each axis.

    Half of the first 32 are prior draws. The rest surround the support point at several radii.
    """
    centre = target.support_point
    discrete = target.index(target.discrete)
    for narrowing in (1.0, 1.0, 1e-2, 1e-4):
        prior = target.prior_draws(_PRIOR_DRAWS, rng)
        prior = np.where(np.isfinite(prior), prior, centre)
        ordered = np.sort(prior, axis=0)
        spread = (ordered[-3] - ordered[2]) / 2
        spread[spread == 0] = _UNKNOWN_SPREAD
        radii = narrowing * np.resize(_RADII, count)[:, None]
        points = centre + radii * spread * rng.standard_normal((count, target.dim))
        points[:, discrete] = np.resize(prior[:, discrete], (count, len(discrete)))
        points[1 : 2 * _PRIOR_DRAWS : 2] = prior
        points[-1] = centre
        logp = target.logps(points)
        if (allowed := logp > -np.inf).sum() >= 8:
            break
    if not allowed.any():
        raise ValueError(
            "The model's density is zero or NaN at every starting point tried. "
            "model.debug() shows which term is at fault; initval= or start= gives a valid point."
        )
    return points[allowed], logp[allowed], spread


def axis_widths(target: Target, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return how far each coordinate can move from ``x`` before the log density changes by 1."""
    here = target.logps(x[None])[0]
    ladder = 4.0 ** np.arange(-22, 8)
    widths = np.empty(len(index))
    for k, i in enumerate(index):
        steps = (abs(x[i]) or 1.0) * ladder
        points = np.tile(x, (2, len(steps), 1))
        points[..., i] += [steps, -steps]
        is_near = np.abs(target.logps(points) - here) < 1
        reached = np.logical_and.accumulate(is_near, axis=1).sum(axis=1).max()
        widths[k] = 2 * steps[max(reached - 1, 0)]
    return widths
