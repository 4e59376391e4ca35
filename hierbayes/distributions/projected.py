"""Noisy projections of points from a mixture of Gaussians (Bovy, Hogg & Roweis 2011)."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.data.points import Points
from hierbayes.distributions.gaussians import (
    FLOOR,
    LOG_2PI,
    MEAN,
    Gaussian,
    independent,
    log_density,
    log_sum,
    pick,
    total,
)
from hierbayes.distributions.laws import Noise
from hierbayes.distributions.true_x import Population
from hierbayes.kernels.fusion import as_written


def columns_of(points: Points, unit: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays that `Projected` reads, with rows last, and none that is all zero.

    ``unit`` is the true values' spread. Each measurement is divided by its own rough sd.
    """
    seen = np.arange(points.values.shape[1])
    spread = unit if points.projection is None else np.linalg.norm(points.projection * unit, axis=2)
    scale = np.hypot(spread, np.linalg.norm(points.root, axis=2))
    scale[scale == 0] = 1.0
    arrays = {
        f"noise_{i}_{j}": points.root[:, i, j] / scale[:, i] for i in seen for j in seen[: i + 1]
    }
    for i, j in np.ndindex(len(seen), points.size):
        weight = float(i == j) if points.projection is None else points.projection[:, i, j]
        arrays[f"projection_{i}_{j}"] = weight / scale[:, i]
    norm = (~points.is_missing * (np.log(scale) + 0.5 * LOG_2PI)).sum(axis=1)
    kept = {name: values for name, values in arrays.items() if values.any()}
    return kept | {f"scale_{i}": scale[:, i] for i in seen} | {"norm": norm}


class Projected(NamedTuple):
    """The `Law` of measured rows. A term that is None is zero."""

    population: Population
    projection: tuple[tuple[Any, ...], ...]
    noise: tuple[tuple[Any, ...], ...]
    scale: tuple[Any, ...]
    norm: Any

    @classmethod
    def of(cls, population: Population, column: Callable[[str], Any], seen: int) -> Projected:
        """``column`` gives the tensor for a name from `columns_of`, or None."""
        projection, noise = (
            tuple(tuple(column(f"{name}_{i}_{j}") for j in range(count)) for i in range(seen))
            for name, count in (("projection", len(population.mean)), ("noise", seen))
        )
        scale = tuple(column(f"scale_{i}") for i in range(seen))
        return cls(population, projection, noise, scale, column("norm"))

    @property
    def length(self) -> Variable:
        return self.norm.shape[0]

    def _quantities(self) -> tuple[list[Gaussian], list[Gaussian]]:
        """Return the true values, and the scaled measurements."""
        rows = zip(self.population.mean, self.population.root, strict=True)
        true = [Gaussian.of({MEAN: mean, **dict(enumerate(row))}) for mean, row in rows]
        measured = []
        for weights, errors in zip(self.projection, self.noise, strict=True):
            measured.append(Gaussian.of({("error", j): term for j, term in enumerate(errors)}))
            for value, weight in zip(true, weights, strict=True):
                measured[-1] = measured[-1].plus(value, weight)
        return true, measured

    def _known(self, columns: list[Variable]) -> tuple[list[tuple[Gaussian, Any]], Variable]:
        """Return the measurements as things to condition on, and each component's log density."""
        triples = zip(self._quantities()[1], columns, self.scale, strict=True)
        known = independent((q.plus(Gaussian({MEAN: -v / s})) for q, v, s in triples), FLOOR)
        return known, total([self.population.log_weight, log_density(known)])

    def logp(self, value: Variable) -> Variable:
        return self.log_rows([value[:, i] for i in range(len(self.scale))])

    def log_rows(self, columns: list[Variable]) -> Variable:
        return as_written(log_sum(self._known(columns)[1]) - self.norm)

    def _drawn(self, quantities: list[Gaussian], log_weights: Any, noise: Noise) -> Variable:
        source = cache(lambda key: noise("normal"))
        values = tuple(quantity.at(source) for quantity in quantities)
        return pt.stack(pick(values, log_weights, noise), axis=-1)

    def draw(self, noise: Noise) -> Variable:
        scaled = self._drawn(self._quantities()[1], self.population.log_weight, noise)
        return scaled * pt.stack(self.scale, axis=-1)

    def true_values(self, value: Variable, noise: Noise) -> list[Variable]:
        """Draw each row's true values, and give the probability that it is of each component."""
        known, logs = self._known([value[:, i] for i in range(len(self.scale))])
        true = self._drawn(
            [quantity.given(known) for quantity in self._quantities()[0]], logs, noise
        )
        return [true, pt.exp(logs - log_sum(logs)).T]
