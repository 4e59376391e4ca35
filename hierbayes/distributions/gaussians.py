"""Gaussian quantities as sums of independent sources, and finite mixtures of them.

Rows lie on the last axis of every tensor. Each kind of mixture component has an axis before it.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.laws import Noise, mapped
from hierbayes.distributions.normal_tails import draw_between

LOG_2PI = np.log(2 * np.pi)
# A variance, in typical units, that stands in for none at all.
FLOOR = 1e-24
# Two terms that are not noise: the mean, and how it moves with a row's unknown measurement.
MEAN, GAP = "mean", "gap"


def total(terms: Iterable[Any]) -> Any:
    """Add up the terms that are not None, and return None if there are none."""
    present = [term for term in terms if term is not None]
    return reduce(operator.add, present) if present else None


@dataclass(frozen=True)
class Gaussian:
    """``mean + Σ loading · source``, where the sources are independent unit normals.

    Conditioning is Gram-Schmidt on the loadings, so no variance can come out negative.
    """

    terms: Mapping[Hashable, Any]

    @classmethod
    def of(cls, terms: Mapping[Any, Any]) -> Gaussian:
        return cls({key: term for key, term in terms.items() if term is not None})

    @property
    def mean(self) -> Any:
        return self.terms.get(MEAN, 0.0)

    def plus(self, other: Gaussian, factor: Any = 1) -> Gaussian:
        """Return ``self + factor · other``. A factor of None is zero."""
        terms = dict(self.terms)
        for key, term in other.terms.items() if factor is not None else ():
            is_one = isinstance(factor, int) and factor == 1
            terms[key] = total([terms.get(key), term if is_one else factor * term])
        return Gaussian(terms)

    def covariance(self, other: Gaussian) -> Any:
        shared = (key for key in self.terms if key in other.terms and key not in (MEAN, GAP))
        return total(self.terms[key] * other.terms[key] for key in shared)

    def given(self, known: Iterable[tuple[Gaussian, Any]]) -> Gaussian:
        """Condition on independent quantities being zero. Each comes with its variance."""
        result = self
        for other, variance in known:
            if (covariance := result.covariance(other)) is not None:
                result = result.plus(other, -covariance / variance)
        return result

    def at(self, source: Callable[[Hashable], Any]) -> Any:
        """Return the value when each source, and the gap, has the value that this gives."""
        parts = (term if key == MEAN else term * source(key) for key, term in self.terms.items())
        return total(parts) if self.terms else 0.0


def independent(quantities: Iterable[Gaussian], floor: float = 0.0) -> list[tuple[Gaussian, Any]]:
    """Return each quantity given that the earlier ones are zero, and its variance."""
    found: list[tuple[Gaussian, Any]] = []
    for quantity in quantities:
        quantity = quantity.given(found)
        found.append((quantity, total([quantity.covariance(quantity), floor or None])))
    return found


def drawn_between(value: Gaussian, sd: Any, low: Any, high: Any, noise: Noise) -> list[Any]:
    """Draw a value between two bounds, in its sd, and return it as something to condition on."""
    offset = -sd * draw_between(low, high, noise("uniform"))
    return [(Gaussian({**value.terms, MEAN: offset}), sd**2)]


def log_density(known: list[tuple[Gaussian, Any]], gap: Any = None) -> Any:
    """Return the log density of all being zero, without the factors of 2π."""

    def offset(quantity: Gaussian) -> Any:
        slope = quantity.terms.get(GAP)
        return quantity.mean if gap is None or slope is None else quantity.mean + slope * gap

    determinant = reduce(operator.mul, (variance for _, variance in known))
    return -0.5 * (pt.log(determinant) + total(offset(q) ** 2 / variance for q, variance in known))


def log_density_of_pair(a: Gaussian, b: Gaussian) -> Any:
    """Return the same for two quantities as they stand. It saves a division, and half the time."""
    first, second, shared = a.covariance(a), b.covariance(b), a.covariance(b)
    if shared is None:
        return log_density([(a, first), (b, second)])
    determinant = first * second - shared**2
    square = a.mean * (second * a.mean - 2 * shared * b.mean) + first * b.mean**2
    return -0.5 * (pt.log(determinant) + square / determinant)


def log_sum(terms: Variable) -> Variable:
    """Add up the components."""
    return pt.logsumexp(terms, axis=tuple(range(terms.ndim - 1))) if terms.ndim > 1 else terms


def ahead(values: Any, depth: int) -> Variable:
    """Give a vector an axis of its own, with ``depth`` others after it."""
    return pt.as_tensor(values).dimshuffle(0, *["x"] * depth)


def drawn_place(log_weights: Variable, noise: Noise) -> Variable:
    """Draw a place along the first axis, for each row."""
    mass = pt.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return (mass <= noise("uniform") * mass[-1]).sum(axis=0)


def pick[T](tree: T, log_weights: Any, noise: Noise) -> T:
    """Choose one component for each row, and drop the others from every tensor."""
    if log_weights is None or log_weights.ndim < 2:
        return tree
    axes, (*lead, rows) = tuple(range(log_weights.ndim - 1)), log_weights.type.shape
    places = np.arange(np.prod(lead)).reshape(*lead, 1)
    flat = log_weights.reshape((places.size, rows or log_weights.shape[-1]))
    chosen = pt.eq(places, drawn_place(flat, noise))

    def select(tensor: Variable) -> Variable:
        if tensor.ndim < 2:
            return tensor
        tensor = pt.atleast_Nd(tensor, n=places.ndim)
        # Along an axis that the weights lack, the tensor is left as it is.
        spare = tuple(a for a in axes if lead[a] == 1 < tensor.type.shape[a])
        return tensor if spare else pt.switch(chosen, tensor, 0.0).sum(axis=axes)

    return mapped(select, tree)
