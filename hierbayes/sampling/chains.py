"""What every sampler's chain has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hierbayes.sampling.target import Target

# The statistics of every method, each with its value where the method has no such thing.
STATISTICS: dict[str, Any] = {
    "lp": np.nan,
    "acceptance_rate": np.nan,
    "diverging": False,
    "energy": np.nan,
    "step_size": np.nan,
    "n_steps": 0,
    "tree_depth": 0,
    "reached_max_treedepth": False,
}

type Tick = Callable[[int], None]


class Chain(ABC):
    """One Markov chain, with its own random stream. It can be pickled, and continued.

    Attributes
    ----------
    tune
        The number of warm-up draws at the start of `positions`.
    stored
        The target whose coordinates `positions` are. It may leave out some variables.
    last
        The latest point, with none left out.
    parallel
        Whether chains gain from running on threads.
    """

    parallel = False

    def __init__(self, target: Target, tune: int, rng: np.random.Generator) -> None:
        self.target, self.tune, self.rng = target, tune, rng
        self.stored, self.positions, self.last = target, np.empty((0, target.dim)), np.empty(0)
        self.statistics = {name: np.full(0, blank) for name, blank in STATISTICS.items()}
        self.columns: slice | np.ndarray = slice(None)

    def store_only(self, stored: Target) -> None:
        """Keep only the variables that another target has, in the same coordinates."""
        self.stored, self.positions = stored, np.empty((0, stored.dim))
        self.columns = self.target.index([*stored.rvs])

    @property
    def length(self) -> int:
        """The number of draws after warm-up."""
        return max(len(self.positions) - self.tune, 0)

    def extend_to(self, draws: int, tick: Tick) -> None:
        """Run until there are this many draws after warm-up."""
        self.run(self.tune + draws - len(self.positions), tick)

    @abstractmethod
    def run(self, count: int, tick: Tick) -> None:
        """Make and `record` more draws, calling ``tick`` often with the number just made.

        ``tick`` may raise KeyboardInterrupt. The draws finished by then are still recorded.
        """

    def record(self, positions: np.ndarray, statistics: Mapping[str, Any]) -> None:
        """Append draws, of the stored `columns` alone."""
        for name, old in self.statistics.items():
            new = np.broadcast_to(statistics.get(name, STATISTICS[name]), len(positions))
            self.statistics[name] = np.concatenate([old, new], dtype=old.dtype, casting="unsafe")
        self.positions = np.concatenate([self.positions, positions])
