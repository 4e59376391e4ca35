"""What the builders of densities share: where to predict, and what to plot."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hierbayes.data import Measured
from hierbayes.distributions.protocol import Sketch


def density_points(x: list[Measured], units: Sequence[Any], groups: Any) -> np.ndarray:
    """Return the exact points at which a density is wanted, with a row for each axis."""
    if groups is not None:
        raise ValueError("groups: this model has none.")
    if len(x) != len(units) or len({*map(len, x)}) > 1:
        raise ValueError(f"x: expected a list of {len(units)} columns, all of one length.")
    if any(column.err.any() or column.is_bounded.any() for column in x):
        raise ValueError("x: a density is predicted at exact values.")
    return np.array([column.in_unit(unit).values for column, unit in zip(x, units, strict=True)])


def density_sketch(
    values: np.ndarray, density: Callable[[np.ndarray], np.ndarray], label: str, caption: str
) -> Sketch:
    """Return a histogram with Poisson errors, under the draws of a density."""
    ends = tuple(np.quantile(values, [0.002, 0.998]))
    counts, edges = np.histogram(values, int(np.clip(len(values) ** 0.5, 5, 50)), ends)
    unit, grid = len(values) * np.diff(edges), np.linspace(ends[0], ends[1], 200)
    middles = Measured((edges[1:] + edges[:-1]) / 2, name=label)
    heights = Measured(counts / unit, np.sqrt(counts) / unit, name="density")
    return Sketch(middles, heights, grid, density(grid), caption)
