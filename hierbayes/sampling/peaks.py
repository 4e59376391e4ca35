"""Find the peaks of a posterior, and roughly how much mass each holds."""

from dataclasses import dataclass

import numpy as np

from hierbayes.sampling.climbing import climb_with_gradients, newton, polish
from hierbayes.sampling.dispersal import axis_widths, disperse
from hierbayes.sampling.target import Target

# Up to this dimension, batches of finite differences beat compiling a gradient.
FEW_DIMENSIONS = 12
FEW_WITHOUT_GRADIENTS = 30
# How many points to survey, and how many to climb from. In very few dimensions, more points
# really do cover the space, and find a peak a thousand times narrower than the prior.
_SURVEY = 192, 10
_DENSE_SURVEYS = {1: (2048, 24), 2: (2048, 24), 3: (1024, 16)}
_NEIGHBOURS = 20
_GRADIENT_CLIMBERS = 16
_SEGMENT = np.linspace(0, 1, 18)[1:-1, None]


@dataclass(frozen=True)
class Peak:
    """A local maximum, whose bulk is ``position + frame @ Normal(0, 1)``.

    In many dimensions the frame is a vector, standing for a diagonal matrix. A peak is
    ``regular`` if it is smooth and was climbed to the top, so that its frame is Laplace's.
    """

    position: np.ndarray
    logp: float
    frame: np.ndarray
    regular: bool

    @property
    def log_mass(self) -> float:
        dense = self.frame.ndim == 2
        return self.logp + (np.linalg.slogdet(self.frame)[1] if dense else np.log(self.frame).sum())

    @property
    def widths(self) -> np.ndarray:
        """The standard deviation along each axis."""
        return (
            np.hypot.reduce(self.frame, axis=1, initial=0) if self.frame.ndim == 2 else self.frame
        )

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """Return the points' offsets in units of the frame."""
        offset = points - self.position
        return (
            np.linalg.solve(self.frame, offset.T).T if self.frame.ndim == 2 else offset / self.frame
        )


def find_peaks(target: Target, rng: np.random.Generator) -> list[Peak]:
    """Climb from dispersed points. Return the separate peaks, the most massive first.

    The list is empty if the model has discrete variables, or many and no gradient.
    """
    if target.discrete:
        return []
    if target.dim > FEW_DIMENSIONS and target.gradient:
        points, _, spread = disperse(target, 32, rng)
        ends = [climb_with_gradients(target, x, spread, rng) for x in points[:_GRADIENT_CLIMBERS]]
        tops = _separate(target, [Peak(*end) for end in ends])
        polished = [Peak(*polish(target, p.position, p.logp, p.frame, p.regular)) for p in tops]
        peaks = _separate(target, polished)
    elif target.dim <= FEW_WITHOUT_GRADIENTS:
        count, climbers = _DENSE_SURVEYS.get(target.dim, _SURVEY)
        points, logp, spread = disperse(target, count, rng)
        chosen = _local_bests(points / spread, logp, climbers)
        ends = list(zip(*newton(target, points[chosen], logp[chosen], spread), strict=True))
        everywhere = np.arange(target.dim)
        peaks = [
            p
            if p.regular
            else Peak(
                p.position, p.logp, np.diag(axis_widths(target, p.position, everywhere)), False
            )
            for p in _separate(target, [Peak(*end) for end in ends])
        ]
    else:
        return []
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def holding(peaks: list[Peak], share: float) -> list[Peak]:
    """Return the peaks that may hold at least this share of the heaviest one's mass."""
    floor = peaks[0].log_mass + np.log(share) if peaks else 0
    # Without Laplace's frame the mass is a rough guess, and a doubtful peak is kept.
    doubt = [0 if peak.regular and peaks[0].regular else 7 for peak in peaks]
    return [peak for peak, d in zip(peaks, doubt, strict=True) if peak.log_mass + d >= floor]


def _local_bests(points: np.ndarray, logp: np.ndarray, count: int) -> np.ndarray:
    """Pick the points that beat most of their nearest neighbours: each probably has its own basin."""
    from scipy.spatial import KDTree

    nearest = KDTree(points).query(points, k=[*range(1, min(_NEIGHBOURS, len(points)) + 1)])[1]
    beaten = np.logical_and.accumulate(logp[nearest] <= logp[:, None], axis=1).sum(axis=1)
    return np.lexsort((-logp, -beaten))[:count]


def _separate(target: Target, ends: list[Peak]) -> list[Peak]:
    """Keep each end that a valley divides from every higher one."""

    def is_apart(low: Peak, high: Peak) -> bool:
        if np.abs(high.whiten(low.position)).max() < 0.5:
            return False
        path = low.position + _SEGMENT * (high.position - low.position)
        return target.logps(path).min() < low.logp - 1

    kept: list[Peak] = []
    for end in sorted(ends, key=lambda peak: -peak.logp):
        if all(is_apart(end, peak) for peak in kept):
            kept.append(end)
    return kept
