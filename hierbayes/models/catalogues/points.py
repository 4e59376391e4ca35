"""Weighted points, whose sums stand for integrals over the properties."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

MOST_POINTS = 10**8


def check_size(shape: Sequence[int], advice: str) -> None:
    """Refuse an array of points that is too large, before it is made."""
    if (count := np.prod(shape, dtype=float)) > MOST_POINTS:
        raise ValueError(
            f"The integrals would need {count:.2g} points, and the limit is {MOST_POINTS:.0g}. "
            f"{advice}"
        )


@dataclass(frozen=True)
class Points:
    """``values`` is (property, point, ...) and ``weights`` is (point, ...).

    A trailing axis runs over integrals: over objects, each with its own points, or over classes of
    selection, for which the values' last axis has length 1.
    """

    values: np.ndarray
    weights: np.ndarray

    def times(self, factor: np.ndarray) -> Points:
        return replace(self, weights=self.weights * factor)

    def pruned(self) -> Points:
        """Drop as many points of no weight as every object can spare."""
        order = np.argsort(self.weights == 0, axis=0, kind="stable")
        order = order[: max((self.weights > 0).sum(axis=0).max(), 1)]
        values, weights = (
            np.take_along_axis(a, o, -2)
            for a, o in ((self.values, order[None]), (self.weights, order))
        )
        # The shape must be finite even where the weight is zero.
        return Points(np.where(weights > 0, values, values[:, :1]), weights)

    def by_cell(self, edges: Sequence[np.ndarray]) -> Points:
        """Merge each cell's points into one at its centre, for a shape that is constant there."""
        shape, count = [len(axis) - 1 for axis in edges], self.weights.shape[1]
        check_size([*shape, count], "Use fewer bins.")
        cells = np.ravel_multi_index(list(map(cell_of, self.values, edges, strict=True)), shape)
        places = (cells * count + np.arange(count)).ravel()
        weights = np.bincount(places, self.weights.ravel(), np.prod(shape) * count)
        centres = np.meshgrid(*((axis[1:] + axis[:-1]) / 2 for axis in edges), indexing="ij")
        values = np.reshape(centres, (len(edges), -1, 1)).repeat(self.values.shape[2], axis=2)
        return Points(values, weights.reshape(-1, count))


def cell_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bin that holds each value. Both outer edges count as inside."""
    return np.searchsorted(edges[1:-1], values, "right")


def rule(breaks: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre nodes and weights between the sorted breaks on the first axis."""
    nodes, weights = (part[:, None] for part in np.polynomial.legendre.leggauss(order))
    start, half = breaks[:-1, None], np.diff(breaks, axis=0)[:, None] / 2
    shape = -1, breaks.shape[1]
    return (start + half * (nodes + 1)).reshape(shape), (half * weights).reshape(shape)


def product(rules: Sequence[tuple[np.ndarray, np.ndarray]]) -> Points:
    """Combine one rule for each property into a rule for all."""
    index = np.indices([len(nodes) for nodes, _ in rules]).reshape(len(rules), -1)
    pairs = [(nodes[i], weights[i]) for (nodes, weights), i in zip(rules, index, strict=True)]
    return Points(np.array([p[0] for p in pairs]), reduce(np.multiply, [p[1] for p in pairs]))
