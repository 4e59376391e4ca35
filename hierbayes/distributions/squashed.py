"""The Gaussian process density: p(x) ∝ sigmoid(f(x)) π(x) (Adams, Murray & MacKay 2009).

The base density π maps x to the unit cube. There f is a sum of cosines, and the normaliser is a sum
over a grid of cells, which for such functions converges very fast.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.laws import Noise

_STEEPNESS = 16.0


def cosines(places: Any, count: int) -> Any:
    """Return the orthonormal basis of the unit interval, on a new last axis."""
    cos = pt.cos if isinstance(places, Variable) else np.cos
    return cos(places[..., None] * (np.pi * np.arange(count))) * np.sqrt(
        np.arange(1, count + 1).clip(1, 2)
    )


def crossed(bases: list[Any], count: int) -> Any:
    """Return each row's products of one cosine from each axis."""
    found = bases[0]
    for power, basis in enumerate(bases[1:], 2):
        found = (found[:, :, None] * basis[:, None]).reshape((-1, count**power))
    return found


def middles(cells: int) -> np.ndarray:
    """Return the middles of equal cells of the unit interval."""
    return (np.arange(cells) + 0.5) / cells


def level(z: Any) -> Any:
    """Return the cumulative distribution of a density that is flat from 0 to 1, with soft edges."""
    softplus = pt.softplus if isinstance(z, Variable) else partial(np.logaddexp, 0)
    return (softplus(_STEEPNESS * z) - softplus(_STEEPNESS * (z - 1))) / _STEEPNESS


class Base(NamedTuple):
    """That density in each of ``(x − corner) @ whitener``, cut to the levels between two ends."""

    corner: Any
    whitener: Any
    colourer: Any
    first: Any
    last: Any

    def places(self, x: Variable) -> tuple[Variable, Variable]:
        """Return rows' places in the unit cube, and their log densities."""
        z, span = (x - self.corner) @ self.whitener, self.last - self.first
        places = (level(z) - self.first) / span
        edges = pt.softplus(-_STEEPNESS * z) + pt.softplus(_STEEPNESS * (z - 1))
        logs = pt.log(pt.diagonal(self.whitener) / span) + np.log1p(-np.exp(-_STEEPNESS)) - edges
        is_out = ((places < -1e-9) | (places > 1 + 1e-9)).any(axis=-1)
        return places, pt.switch(is_out, -np.inf, logs.sum(axis=-1))

    def values(self, places: Variable) -> Variable:
        scaled = _STEEPNESS * (self.first + places * (self.last - self.first))
        z = pt.log(pt.expm1(scaled)) - pt.log(-pt.expm1(scaled - _STEEPNESS))
        return self.corner + z / _STEEPNESS @ self.colourer


class Squashed(NamedTuple):
    """The `Law` of independent points. ``amplitudes`` has an axis of cosines for each dimension."""

    amplitudes: Any
    base: Base
    rows: Any
    cells: int

    @property
    def length(self) -> Variable:
        return self.rows

    def on_grid(self, cells: int) -> Variable:
        """Return f in each cell, flattened. Each product turns the first axis into the last."""
        f, count = self.amplitudes, self.amplitudes.type.shape[0]
        for _ in range(self.amplitudes.ndim):
            f = f.reshape((count, -1)).T @ cosines(middles(cells), count).T
        return f.reshape((cells**self.amplitudes.ndim,))

    def log_masses(self, cells: int) -> Variable:
        """Return log sigmoid(f) in each cell. The sigmoid itself underflows when f is tall."""
        return -pt.softplus(-self.on_grid(cells))

    def log_normaliser(self, cells: int) -> Variable:
        return pt.logsumexp(self.log_masses(cells)) - np.log(cells**self.amplitudes.ndim)

    def logp(self, value: Variable) -> Variable:
        places, logs = self.base.places(value if value.ndim > 1 else value[:, None])
        size, count = self.amplitudes.ndim, self.amplitudes.type.shape[0]
        first, *rest = (cosines(places[:, i], count) for i in range(size))
        f = first @ self.amplitudes.reshape((count, count ** (size - 1)) if rest else (count,))
        if rest:
            f = (f * crossed(rest, count)).sum(axis=1)
        return logs - pt.softplus(-f) - self.log_normaliser(self.cells)

    def draw(self, noise: Noise) -> Variable:
        """Choose a cell of a finer grid, and then a place within it."""
        cells, size = 2 * self.cells, self.amplitudes.ndim
        masses = pt.cumsum(pt.special.softmax(self.log_masses(cells), axis=0))
        chosen = pt.searchsorted(masses, masses[-1] * noise("uniform")).clip(0, cells**size - 1)
        corners = pt.stack([chosen // cells**i % cells for i in reversed(range(size))])
        values = self.base.values(((corners + noise("uniform", (size,))) / cells).T)
        return values if size > 1 else values[:, 0]
