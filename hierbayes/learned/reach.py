"""Tell whether new values lie among the simulations."""

from typing import NamedTuple

import numpy as np

from hierbayes.learned.warps import Warp

_KEPT, _TRIED = 2000, 2000
# Directions in which the simulations vary less than this are all given this width.
_THINNEST = 1e-4
_SLACK, _LEAST_DISTANCE = 1.5, 0.3


class Reach(NamedTuple):
    """Each feature's range with a margin, and some whitened simulations to be near.

    Distances are compared with the largest that other simulations have, so the test adapts to any
    shape and number of features.
    """

    warp: Warp
    ranges: np.ndarray
    whitener: np.ndarray
    points: np.ndarray
    limits: np.ndarray

    def _distances(self, warped: np.ndarray) -> np.ndarray:
        """Return each column's distances from the centre and from its nearest simulation."""
        white, points = self.whitener @ warped, self.points.astype(float)
        radii, lengths = np.square(white).sum(axis=0), np.square(points).sum(axis=0)
        pieces = np.array_split(white.T, -(-len(radii) // 128), axis=0)
        nearest = np.concatenate([(lengths - 2 * piece @ points).min(axis=1) for piece in pieces])
        return np.sqrt([radii, (radii + nearest).clip(0)])

    def excess(self, rows: np.ndarray, slack: float = 0.0) -> np.ndarray:
        """Return for each row the first feature out of range; their number if only the combination
        is unlike the simulations; or else −1. ``slack`` allows this many more sds."""
        warped = self.warp.forward(rows.T).clip(-1e9, 1e9)
        is_beyond = (warped < self.ranges[0] - slack) | (warped > self.ranges[1] + slack)
        is_apart = (self._distances(warped) > self.limits + slack).any(axis=0)
        causes = np.vstack([is_beyond, is_apart])
        return np.where(causes.any(axis=0), causes.argmax(axis=0), -1)

    def describe(self, row: np.ndarray, labels: list[str]) -> str:
        """Say why a row is out of reach."""
        (cause,) = self.excess(row[None])
        if cause == len(labels):
            return "each of its values occurs in them, but never in that combination"
        low, high = (self.warp.backward(side)[cause, 0] for side in self.ranges)
        return f"{labels[cause]} is {row[cause]:.6g}, and they reach from {low:.6g} to {high:.6g}"


def fit_reach(warp: Warp, rows: np.ndarray) -> Reach:
    """The rows must be in random order."""
    warped = warp.forward(rows.T)
    ordered = np.sort(warped, axis=1)
    ends, inner = ordered[:, [0, -1]], ordered[:, [10, -11]]
    # A thin tail can go on well past its last simulation, and a sharp edge cannot.
    margins = np.maximum(3 * np.abs(ends - inner), 0.05 * np.ptp(ends, axis=1, keepdims=True))
    ranges = (ends + np.maximum(margins, 10 * _THINNEST) * [-1, 1]).T[..., None]
    tried, kept = np.split(warped, [min(_TRIED, len(rows) // 2)], axis=1)
    variances, axes = np.linalg.eigh(kept @ kept.T / kept.shape[1])
    whitener = (axes / np.sqrt(variances.clip(_THINNEST**2))).T
    reach = Reach(warp, ranges, whitener, (whitener @ kept[:, :_KEPT]).astype(np.float32), ranges)
    radius, distance = reach._distances(tried).max(axis=1)
    radius = max(radius, np.linalg.norm(whitener @ kept, axis=0).max())
    limits = [[1.2 * radius + 1.5], [max(_SLACK * distance, _LEAST_DISTANCE)]]
    return reach._replace(limits=np.array(limits))
