"""Spread counts and rounded values over their cells, so that a density cannot spike on them."""

from typing import Any

import numpy as np

_NODES = 8


def spacing(column: np.ndarray, label: str) -> float:
    """Return the step between a column's possible values, or 0 if it is continuous or constant."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) in (1, len(column)):
        return 0.0
    gaps = np.diff(values)
    steps = gaps / (step := gaps.min())
    is_regular = np.median(steps) < 100 and np.abs(steps - steps.round()).max() < 0.05
    if is_regular or (values == values.round()).all():
        return float(step)
    if counts.max() > max(0.02 * len(column), 5 * np.median(counts)):
        raise ValueError(
            f"{label}: {counts.max() / len(column):.0%} of its values are exactly "
            f"{values[counts.argmax()]:g}, and no density can describe such a spike. If that marks "
            "a failure, make it NaN. If the values were clipped, give them unclipped or round them."
        )
    return 0.0


def coarse(rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the steps of the columns whose density may change across a cell, and else 0."""
    most = np.array(
        [
            np.unique(c, return_counts=True)[1].max() if s else 0
            for c, s in zip(rows.T, steps, strict=True)
        ]
    )
    return np.where(most > max(0.005 * len(rows), 5), steps, 0.0)


def nodes(cells: np.ndarray) -> np.ndarray:
    """Return offsets that fill a cell evenly: a Latin hypercube, and its mirror image."""
    if not cells.any():
        return np.zeros((1, len(cells)))
    rng, half = np.random.default_rng(0), (np.arange(_NODES // 2) + 0.5) / _NODES
    offsets = np.transpose([rng.permutation(half) * rng.choice([-1, 1], len(half)) for _ in cells])
    return np.vstack([offsets, -offsets]) * cells


def spread(
    rows: np.ndarray, steps: np.ndarray, bounds: np.ndarray, is_humped: bool, rng: Any
) -> np.ndarray:
    """Move each value to a random place in its cell, or in the part of that within bounds.

    Gaussians leak less out of a cell that is humped than out of one that is filled evenly.
    """
    low, high = (np.clip(rows + side * steps, *bounds) for side in (-0.5, 0.5))
    if not steps.any():
        return low
    return low + (high - low) * rng.beta(1 + is_humped, 1 + is_humped, rows.shape)
