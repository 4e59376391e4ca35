"""What a family of densities must offer, what families share, and the simplest one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable

from hierbayes.learned.baselines import unit_normal

_NEGLIGIBLE = np.float32(25)

# The arrays of one fitted density.
type Member = tuple[np.ndarray, ...]


class Examples(NamedTuple):
    """Residuals and their context, with a column for each simulation, and weights of mean 1."""

    residuals: np.ndarray
    context: np.ndarray
    weights: np.ndarray


@runtime_checkable
class Family(Protocol):
    """A kind of density for residuals that are roughly unit normals."""

    def fit(self, training: Examples, held: Examples, rng: np.random.Generator) -> list[Member]:
        """Return densities to average, or none if a unit normal does as well on ``held``."""

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        """Return each column's log density. One column of context may serve them all."""

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return ``size`` residuals for each column of context."""


def log_sum(terms: Variable) -> Variable:
    """Return log Σ exp over the first axis, in a form whose gradient needs no second exp."""
    top = disconnected_grad(terms.max(axis=0))
    if terms.dtype == "float32":
        # Tiny terms would give denormal gradients, which slow every product after them.
        shift = disconnected_grad(pt.minimum(top, terms + _NEGLIGIBLE))
        return top + pt.log(pt.exp(terms - shift).sum(axis=0))
    return top + pt.log(pt.exp(terms - top).sum(axis=0))


def log_densities(family: Family, *tensors: Variable) -> list[Variable]:
    """Return a family's `logp` from residuals, context and a member's arrays, for `by_columns`."""
    residuals, context, *member = tensors
    return [family.logp(member, residuals, context)]


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian whose mean is linear in what is given. It is the fit that the others refine."""

    def fit(self, training: Examples, held: Examples, rng: np.random.Generator) -> list[Member]:
        return []

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        return unit_normal(residuals)

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.standard_normal((size, context.shape[1]))
