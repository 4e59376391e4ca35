"""Find the peaks of a posterior, and roughly how much mass each holds."""

from dataclasses import dataclass, replace

import numpy as np

from hierbayes.sampling.climbing import climb_with_gradients, newton, polish
from hierbayes.sampling.dispersal import axis_widths, disperse
from hierbayes.sampling.target import CHEAP, Target

# Up to this dimension, batches of finite differences beat compiling a gradient.
FEW_DIMENSIONS = 12
FEW_WITHOUT_GRADIENTS = 30
# How many points to look at, and how many to climb from. In one or two dimensions, the dense
# survey finds a peak a thousand times narrower than the prior.
_SURVEY, _DENSE_SURVEY = (192, 9), (1536, 24)
_WIDE_SURVEY, _WIDE_WORK, _WIDE_CLIMBERS = (2**13, 2**18), 2**26, 64
_RUGGED, _RESOLVED = 3, 30
# A peak with a smaller share of the mass than this does not matter.
_NEGLIGIBLE = 1e-3
_MOST_RANKED = 2048
_NEIGHBOURS = 16
_WAYPOINTS = np.array([0.1, 0.35, 0.6])[:, None, None]
_GRADIENT_CLIMBERS = 16
# Unevenly spaced, so that it cannot step from crest to crest of a periodic density.
_SEGMENT = (np.arange(1, 17) * 0.618034 % 1)[:, None]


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


def find_peaks(target: Target, rng: np.random.Generator) -> tuple[list[Peak], bool]:
    """Climb from dispersed points. Return the separate peaks, the most massive first, and whether
    more searching had stopped finding more mass.

    The list is empty if the model has discrete variables, or many and no gradient.
    """
    if target.discrete:
        return [], True
    if target.dim > FEW_DIMENSIONS and target.gradient:
        points, _, spread = disperse(target, 32, rng)
        starts = points[:_GRADIENT_CLIMBERS]
        ends = [Peak(*climb_with_gradients(target, x, spread, rng)) for x in starts]
        tops = _separate(target, ends)
        ends = [Peak(*polish(target, p.position, p.logp, p.frame, p.regular)) for p in tops]
        return merged(target, ends), True
    if target.dim > FEW_WITHOUT_GRADIENTS:
        return [], True

    is_dense = target.size <= CHEAP or target.dim <= 3
    count, climbers = _DENSE_SURVEY if is_dense else _SURVEY
    points, logp, spread = disperse(target, count, rng)
    peaks = _climb(target, points, logp, spread, climbers)
    if sum(peak.regular for peak in peaks) < _RUGGED:
        return peaks, True

    # A rugged density, as in a search for a period, may hide its mass in any one of its peaks.
    # Two large searches must then agree on where it is.
    searches, counts = zip(
        *(_search_widely(target, peaks, spread, rng) for _ in range(2)), strict=True
    )
    peaks = merged(target, holding(_by_mass([*peaks, *searches[0], *searches[1]]), 1e-12))
    given = [peaks[0]] if np.abs(peaks[0].whiten(points[0])).max() < 30 else []
    missed = (
        p for p in holding(peaks, 0.01) for found in searches if _is_apart(target, p, found + given)
    )
    # Along a curved ridge climbs end in a few different places, but the scan fills the ridge.
    is_ridge = min(counts) > _RESOLVED and len(holding(peaks, 0.01)) <= _WIDE_CLIMBERS // 4
    return peaks, is_ridge or next(missed, None) is None


def _search_widely(
    target: Target, peaks: list[Peak], spread: np.ndarray, rng: np.random.Generator
) -> tuple[list[Peak], float]:
    """Scan the axes along which the known peaks lie far apart, borrowing the rest from them.

    Also return how many of the scan's points share the bulk of its weight.
    """
    count = int(np.clip(_WIDE_WORK // target.size, *_WIDE_SURVEY))
    positions = np.array([peak.position for peak in peaks])
    apart = positions.std(axis=0) / np.median([peak.widths for peak in peaks], axis=0)
    radii = rng.choice([0.5, 1.0, 1.6], (count, 1))
    scanned = target.support_point + radii * spread * rng.standard_normal((count, target.dim))
    points = np.where(apart >= 0.1 * apart.max(), scanned, rng.choice(positions, count))
    logp = target.logps(points)
    best = np.argsort(-logp)[: min(_MOST_RANKED, (logp > -np.inf).sum())]
    # Neighbours are judged on the scale of the peaks, which is far finer than the prior's.
    widths = np.median([peak.widths for peak in peaks], axis=0) * np.where(
        apart >= 0.1 * apart.max(), 3, 30
    )
    if not len(best):
        return [], 0.0
    found = _climb(target, points[best], logp[best], np.minimum(widths, spread), _WIDE_CLIMBERS)
    return found, float(np.exp(logp - max(logp.max(), found[0].logp)).sum())


def merged(target: Target, peaks: list[Peak]) -> list[Peak]:
    """Return those that are separate, the most massive first."""
    return _by_mass(_separate(target, peaks))


def _by_mass(peaks: list[Peak]) -> list[Peak]:
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _climb(
    target: Target, points: np.ndarray, logp: np.ndarray, spread: np.ndarray, climbers: int
) -> list[Peak]:
    # The first point is always climbed, because it may be a user's own start.
    local = _local_bests(points / spread, logp, climbers)
    beyond = _beyond_a_valley(target, points, logp)[: climbers // 3]
    chosen = list(dict.fromkeys([0, *beyond, *local]))[:climbers]
    ends = newton(target, points[chosen], logp[chosen], spread)
    peaks = _separate(target, [Peak(*end) for end in zip(*ends, strict=True)])
    for i, peak in enumerate(peaks):
        if not peak.regular:
            widths = axis_widths(target, peak.position, np.arange(target.dim))
            peaks[i] = replace(peak, frame=np.diag(widths))
    return _by_mass(peaks)


def holding(peaks: list[Peak], share: float = _NEGLIGIBLE) -> list[Peak]:
    """Return the peaks that may hold at least this share of the heaviest one's mass."""
    floor = peaks[0].log_mass + np.log(share) if peaks else 0
    # Without Laplace's frame the mass is a rough guess, and a doubtful peak is kept.
    doubt = [0 if peak.regular and peaks[0].regular else 7 for peak in peaks]
    return [peak for peak, d in zip(peaks, doubt, strict=True) if peak.log_mass + d >= floor]


def _beyond_a_valley(target: Target, points: np.ndarray, logp: np.ndarray) -> np.ndarray:
    """Pick the points, highest first, from which the way to the best one is not all uphill."""
    way = points + _WAYPOINTS * (points[logp.argmax()] - points)
    heights = np.vstack([logp, target.logps(way)])
    (found,) = np.nonzero((heights[1:] < heights[:-1] - 1).any(axis=0))
    return found[np.argsort(-logp[found])]


def _local_bests(points: np.ndarray, logp: np.ndarray, count: int) -> np.ndarray:
    """Pick the points that beat most of their nearest neighbours: each may have its own basin."""
    from scipy.spatial import KDTree

    nearest = KDTree(points).query(points, k=[*range(1, min(_NEIGHBOURS, len(points)) + 1)])[1]
    beaten = np.logical_and.accumulate(logp[nearest] <= logp[:, None], axis=1).sum(axis=1)
    return np.lexsort((-logp, -beaten))[:count]


def _separate(target: Target, ends: list[Peak]) -> list[Peak]:
    """Keep each end that a valley divides from every higher one."""
    kept: list[Peak] = []
    for end in sorted(ends, key=lambda peak: -peak.logp):
        (order,) = target.sorter.order(end.position[None])
        end = replace(end, position=end.position[order], frame=end.frame[order])
        if not kept or _is_apart(target, end, kept):
            kept.append(end)
    return kept


def _is_apart(target: Target, peak: Peak, others: list[Peak]) -> bool:
    offsets = np.array([other.position for other in others]) - peak.position
    offsets[:, target.angles] = (offsets[:, target.angles] + np.pi) % (2 * np.pi) - np.pi
    for other, offset in zip(others, offsets, strict=True):
        if np.abs(other.whiten(other.position - offset)).max() < 0.5:
            return False
    lowest = target.logps(peak.position + _SEGMENT * offsets[:, None]).min(axis=1)
    return all(
        low < min(peak.logp, other.logp) - 1 for low, other in zip(lowest, others, strict=True)
    )
