"""A Hamiltonian move of all variables at once, for when they are very many and nearly Gaussian."""

from typing import Any

import numpy as np

from hierbayes.sampling.frames import BlockFrame
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.target import Target

# The three-stage integrator of Blanes, Casas & Sanz-Serna (2014). In many dimensions its energy
# error is so much less than leapfrog's that it needs a fraction of the gradients.
_DRIFT, _KICK = 0.29619504261126, 0.11888010966548
_DRIFTS, _KICKS = (_DRIFT, 1 - 2 * _DRIFT, _DRIFT), (0.5 - _KICK, 0.5 - _KICK, 2 * _KICK)
_MOST_STEPS = 300
_DIVERGENCE = 1000.0


class Trajectory(Block):
    """It runs for a random time of about ``duration``, in units where ``frame`` is the identity.

    Only the step size is tuned, to a mean acceptance of ``goal``, so warm-up can be short.
    """

    def __init__(self, target: Target, frame: BlockFrame, duration: float, goal: float) -> None:
        super().__init__(target, [*target.rvs])
        self.frame, self.duration, self.goal = frame, duration, goal
        self._log_sizes = [np.log(0.7)]
        self._last: tuple[Any, ...] = (None,)

    def _gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = self.target.gradient(x)
        return float(logp), gradient @ self.frame

    def move(self, x: np.ndarray) -> dict[str, Any]:
        sizes = self._log_sizes
        size = np.exp(sizes[-1] if self.tune else np.mean(sizes[len(sizes) // 2 :]))
        time = self.duration * self.rng.uniform(0.5, 1.5)
        size *= self.rng.uniform(0.7, 1.1)
        steps = int(np.clip(np.floor(time / size + self.rng.random()), 1, _MOST_STEPS))
        # The other steps of a sweep often leave the point where it was.
        if not np.array_equal(x, self._last[0]):
            self._last = x.copy(), *self._gradient(x)
        _, logp, force = self._last

        momentum = self.rng.standard_normal(len(x))
        before, end = momentum @ momentum / 2 - logp, x.copy()
        momentum += size * _KICK * force
        for _ in range(steps):
            for drift, kick in zip(_DRIFTS, _KICKS, strict=True):
                end += self.frame @ (size * drift * momentum)
                logp, force = self._gradient(end)
                momentum += size * kick * force
            if not np.isfinite(logp):
                break
        momentum -= size * _KICK * force
        error = momentum @ momentum / 2 - logp - before

        report = self.accept(x, end, -error if np.isfinite(error) else -np.inf)
        if np.array_equal(x, end):
            self._last = end, logp, force
        if self.tune:
            miss = report["acceptance_rate"] - self.goal
            sizes.append(min(sizes[-1] + 3 * miss / (len(sizes) + 4) ** 0.6, np.log(self.duration)))
        return report | {
            "lp": self._last[1],
            "energy": before,
            "diverging": not error < _DIVERGENCE,
            "step_size": size,
            "n_steps": 3 * steps,
        }
