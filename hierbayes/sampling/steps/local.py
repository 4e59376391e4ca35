"""Steps for continuous variables that need no gradient."""

from typing import Any

import numpy as np

from hierbayes.sampling.dispersal import axis_widths
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.target import Target

_TARGET_ACCEPTANCE = 0.3
_MOST_STEPS_OUT = 50
_LARGEST_DENSE = 200


class Framed(Block):
    """A step along the columns of a frame, which follows the block's covariance in warm-up.

    PyMC's `Metropolis` and `Slice` learn scales only, and so crawl along a correlation.
    """

    def __init__(
        self, target: Target, names: list[str], start: np.ndarray, tune: int, frame: Any = None
    ) -> None:
        super().__init__(target, names)
        self.frame = np.diag(axis_widths(target, start, self.index)) if frame is None else frame
        self._seen: list[np.ndarray] = []
        self._count, self._updates = 0, {int(tune * share) for share in (0.1, 0.2, 0.35, 0.7)}

    def learn(self, x: np.ndarray) -> bool:
        """Note a warm-up draw. Return whether the frame changed."""
        self._count += 1
        if self._count > max(self._updates) or len(self.index) > _LARGEST_DENSE:
            return False
        self._seen.append(x[self.index])
        if self._count not in self._updates or len(self._seen) < 10:
            return False
        # Measured in the old frame, so that the new one refines it however thin it is.
        z = np.linalg.solve(self.frame, (self._seen - np.mean(self._seen, axis=0)).T)
        moves = np.diff(z).any(axis=0).sum()
        trust = moves / (moves + 3 * len(z) ** 1.5)
        covariance = z @ z.T / z.shape[1]
        typical = max(np.median(np.diag(covariance)), 1e-4)
        self._seen = []
        blended = trust * covariance + (1 - trust) * min(typical, 1) * np.eye(len(z))
        if np.isfinite(blended).all() and np.linalg.cond(blended) < 1e14:
            self.frame = self.frame @ np.linalg.cholesky(blended)
        return True


class RandomWalk(Framed):
    """Metropolis with a Gaussian proposal whose size is tuned to accept 0.3 of the time."""

    _log_size, _age = 0.0, 0

    def move(self, x: np.ndarray) -> dict[str, Any]:
        size = 2.1 * np.exp(self._log_size) / len(self.index) ** 0.5
        values = x[self.index] + size * (self.frame @ self.rng.standard_normal(len(self.index)))
        here = self.target.logp(x)
        report = self.accept(x, values, self.target.logp(self.moved(x, values)) - here)
        if self.tune:
            self._age += 1
            self._log_size += (
                2 * (report["acceptance_rate"] - _TARGET_ACCEPTANCE) / (self._age + 2) ** 0.8
            )
            if self.learn(x):
                self._log_size, self._age = 0.0, 0
        return report | {"step_size": size}


class Slice(Framed):
    """Neal's slice sampler, stepping out and shrinking along each column of the frame."""

    def move(self, x: np.ndarray) -> dict[str, Any]:
        direction = np.zeros(len(x))
        for column in self.frame.T:
            direction[self.index] = 3 * column
            x += self._along(x, direction) * direction
        if self.tune:
            self.learn(x)
        return {"acceptance_rate": 1.0}

    def _along(self, x: np.ndarray, direction: np.ndarray) -> float:
        logp, rng = self.target.logp, self.rng
        level = logp(x) - rng.standard_exponential()
        low = -rng.random()
        high, split = low + 1, int(_MOST_STEPS_OUT * rng.random())
        for _ in range(split):
            if logp(x + low * direction) <= level:
                break
            low -= 1
        for _ in range(_MOST_STEPS_OUT - 1 - split):
            if logp(x + high * direction) <= level:
                break
            high += 1
        for _ in range(200):
            step = low + (high - low) * rng.random()
            if logp(x + step * direction) > level:
                return step
            low, high = (step, high) if step < 0 else (low, step)
        return 0.0
