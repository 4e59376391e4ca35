"""The population of true x, as the prior of true values that are kept in the graph."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.gaussians import (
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


def correlated_root(sds: list[Any], partial: Callable[[int], Any]) -> tuple[tuple[Any, ...], ...]:
    """Return the rows of a Cholesky factor, from sds and each pair's partial correlation."""
    pairs, rows = list(combinations(range(len(sds)), 2)), []
    for k, sd in enumerate(sds):
        row = []
        for earlier in range(k):
            corr = partial(pairs.index((earlier, k)))
            row.append(sd * corr)
            sd = sd * pt.sqrt(1 - corr**2)
        rows.append((*row, sd))
    return tuple(rows)


class Population(NamedTuple):
    """A mixture of Gaussians. ``root`` holds the rows of each covariance's Cholesky factor."""

    log_weight: Any
    mean: tuple[Any, ...]
    root: tuple[tuple[Any, ...], ...]

    def logp(self, columns: list[Variable]) -> Variable:
        units = [pt.sqrt(total(term**2 for term in row)) for row in self.root]
        misses = (
            Gaussian({MEAN: (mean - x) / unit, **{k: term / unit for k, term in enumerate(row)}})
            for mean, x, row, unit in zip(self.mean, columns, self.root, units, strict=True)
        )
        scale = total(-pt.log(unit) - 0.5 * LOG_2PI for unit in units)
        return log_sum(total([self.log_weight, log_density(independent(misses)), scale]))

    def draw(self, noise: Noise) -> list[Variable]:
        chosen, z = pick(self, self.log_weight, noise), [noise("normal") for _ in self.mean]
        return [
            mean + total(term * unit for term, unit in zip(row, z, strict=False))
            for mean, row in zip(chosen.mean, chosen.root, strict=True)
        ]

    def moments(self) -> Population:
        """Return one Gaussian with each predictor's mean and variance."""
        if self.log_weight is None:
            return self

        def average(values: Variable) -> Variable:
            return (pt.exp(self.log_weight) * values).sum(axis=(0, 1))

        means, roots = tuple(map(average, self.mean)), []
        for j, (mean, row) in enumerate(zip(self.mean, self.root, strict=True)):
            variance = average((mean - means[j]) ** 2 + total(term**2 for term in row))
            roots.append((*[None] * j, pt.sqrt(variance)))
        return Population(None, means, tuple(roots))


class TrueX(NamedTuple):
    """The `Law` of explicit true values, with a guess of where the data will put each.

    The guess and its width only set the sampler's coordinates, as for `guided_normal`.
    """

    population: Population
    guess: Any
    width: Any

    @property
    def transform(self) -> Standardised:
        return Standardised()

    @property
    def length(self) -> Variable:
        return self.guess.shape[0]

    def logp(self, value: Variable) -> Variable:
        count = len(self.population.mean)
        return self.population.logp([value[:, j] for j in range(count)] if count > 1 else [value])

    def draw(self, noise: Noise) -> Variable:
        columns = self.population.draw(noise)
        return pt.stack(columns, axis=-1) if len(columns) > 1 else columns[0]
