"""Spread counts and rounded values over their cells, so that a density cannot spike on them."""

from typing import Literal, NamedTuple

import numpy as np

_NODES = 8

# Which features stay discrete: none, the whole numbers, or also any that are coarsely rounded.
type Discrete = Literal["none", "whole", "coarse"]


class Lattice(NamedTuple):
    """Each feature's step if it stays discrete, and else 0; and one possible row."""

    cells: np.ndarray
    origin: np.ndarray

    def rounded(self, rows: np.ndarray) -> np.ndarray:
        """Move the discrete features to their nearest possible values."""
        steps = np.where(self.cells, self.cells, 1)
        return np.where(
            self.cells, self.origin + steps * ((rows - self.origin) / steps).round(), rows
        )

    def nodes(self) -> np.ndarray:
        """Return offsets that fill a cell evenly: a Latin hypercube, and its mirror image."""
        rng, half = np.random.default_rng(0), (np.arange(_NODES // 2) + 0.5) / _NODES
        offsets = np.transpose(
            [rng.permutation(half) * rng.choice([-1, 1], len(half)) for _ in self.cells]
        )
        return np.vstack([offsets, -offsets]) * self.cells


def _spacing(column: np.ndarray, label: str) -> tuple[float, bool, bool]:
    """Return the step between a column's values, or 0 if it is continuous or constant; whether they
    are whole numbers; and whether the density may change across a step."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) in (1, len(column)):
        return 0.0, False, False
    gaps, is_coarse = np.diff(values), bool(counts.max() > max(0.005 * len(column), 5))
    if (values == values.round()).all() and np.abs(values).max() < 2**53:
        return float(np.gcd.reduce(gaps.astype(np.int64))), True, is_coarse
    steps = gaps / gaps.min()
    if np.median(steps) < 100 and np.abs(steps - steps.round()).max() < 0.05:
        return gaps.sum() / steps.round().sum(), False, is_coarse
    if counts.max() > max(0.02 * len(column), 5 * np.median(counts)):
        raise ValueError(
            f"{label}: {counts.max() / len(column):.0%} of its values are exactly "
            f"{values[counts.argmax()]:g}, and no density can describe such a spike. If that marks "
            "a failure, make it NaN. If the values were clipped, give them unclipped or round them."
        )
    return 0.0, False, False


def spread(
    rows: np.ndarray,
    labels: list[str],
    bounds: np.ndarray,
    discrete: Discrete,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, Lattice]:
    """Move each value to a random place in its cell. Return those, their bounds, and the lattice.

    A feature that will be read between its values fills its cells evenly. A discrete one makes a
    hump in each, from which Gaussians leak less, and its bounds move out to the cells' edges.
    """
    steps, is_whole, is_coarse = map(
        np.array, zip(*map(_spacing, rows.T, labels, strict=True), strict=True)
    )
    stays = (is_whole & (discrete != "none")) | (is_coarse & (discrete == "coarse"))
    lattice = Lattice(steps * stays, rows[0].clip(*bounds))
    if not steps.any():
        return rows.clip(*bounds), bounds, lattice
    low = np.where(stays & is_whole & (rows.min(axis=0) == 0), 0, bounds[0])
    inward = np.array([[0.499], [-0.499]]) * lattice.cells
    bounds = lattice.rounded(np.array([low, bounds[1]]) + inward) - 0.5 * np.sign(inward) * steps
    first, last = (np.clip(rows + side * steps, *bounds) for side in (-0.5, 0.5))
    # Humps in many features at once would make a cell too uneven for its few nodes.
    hump = 1 + stays / max(stays.sum(), 1)
    return first + (last - first) * rng.beta(hump, hump, rows.shape), bounds, lattice
