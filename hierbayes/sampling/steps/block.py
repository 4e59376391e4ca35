"""The outline of every step."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from pymc.step_methods.compound import BlockedStep

from hierbayes.sampling.target import Target

type Point = dict[str, np.ndarray]


def as_point(target: Target, x: np.ndarray) -> Point:
    """Split a vector into PyMC's form of a point."""
    return {name: x[piece] for name, piece in target.slices.items()}


def as_vector(point: Point) -> np.ndarray:
    """Join a point into a new vector."""
    return np.concatenate(list(point.values()))


class Block(BlockedStep):
    """A step that leaves the conditional distribution of the variables in ``names`` unchanged.

    It compiles nothing of its own, but calls the target's functions.
    """

    stats_dtypes = [{"acceptance_rate": np.float64}]  # noqa: RUF012
    rng: np.random.Generator

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # BlockedStep's would look for a model in context, to take its variables from.
        return object.__new__(cls)

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __init__(self, target: Target, names: list[str]) -> None:
        self.target, self.names, self.index = target, names, target.index(names)
        self.tune = True

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        x = as_vector(point)
        statistics = self.move(x)
        return as_point(self.target, x), [statistics]

    @abstractmethod
    def move(self, x: np.ndarray) -> dict[str, Any]:
        """Update the block's part of ``x`` in place, and return the step's statistics."""

    def accept(self, x: np.ndarray, values: np.ndarray, log_ratio: float) -> dict[str, Any]:
        """Apply Metropolis-Hastings: move to ``values`` with probability ``exp(log_ratio)``."""
        chance = float(np.exp(min(log_ratio, 0.0))) if log_ratio > -np.inf else 0.0
        if self.rng.random() < chance:
            x[self.index] = values
        return {"acceptance_rate": chance}

    def moved(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return a copy of ``x`` with the block at ``values``."""
        x = x.copy()
        x[self.index] = values
        return x
