"""Exact draws for variables whose conditional distribution is Gaussian.

The mean and precision come from the graph's gradient and curvature. An accept step follows,
which always accepts if the conditional is Gaussian and keeps the chain correct if it is nearly so.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.target import Target


class GaussianStep(Block):
    """It sets ``misfit`` if the conditional turns out to be far from Gaussian.

    The accept step is then not enough: the chain cannot enter where the density is not concave.
    """

    misfit = False

    def move(self, x: np.ndarray) -> dict[str, Any]:
        old, there = x[self.index], 0.0
        try:
            here, forward = self._expand(x)
            new = self._draw(forward)
            there, backward = self._expand(self.moved(x, new))
            log_ratio = there - here + self._logq(old, backward) - self._logq(new, forward)
        except np.linalg.LinAlgError:
            log_ratio = -np.inf
        # Early in warm-up, a wild start can defeat the arithmetic instead.
        self.misfit |= not (self.tune or there == -np.inf or abs(log_ratio) < 1)
        return self.accept(x, new, log_ratio) if log_ratio > -np.inf else {"acceptance_rate": 0.0}

    @abstractmethod
    def _expand(self, x: np.ndarray) -> tuple[float, Any]:
        """Return the log density at ``x``, and the Gaussian with the same derivatives there."""

    @abstractmethod
    def _draw(self, gaussian: Any) -> np.ndarray: ...

    @abstractmethod
    def _logq(self, values: np.ndarray, gaussian: Any) -> float: ...


class JointGaussian(GaussianStep):
    """A small block with a full covariance, and no bounds."""

    def _expand(self, x: np.ndarray) -> tuple[float, Any]:
        precision, direction = np.empty((len(self.index),) * 2), np.zeros(len(x))
        for k, i in enumerate(self.index):
            direction[i] = -1.0
            logp, gradient, product = self.target.curvature(x, direction)
            precision[k], direction[i] = product[self.index], 0.0
        root = np.linalg.cholesky(precision)
        inverse = np.linalg.inv(root)
        return float(logp), (
            x[self.index] + inverse.T @ (inverse @ gradient[self.index]),
            root,
            inverse,
        )

    def _draw(self, gaussian: Any) -> np.ndarray:
        mean, _, inverse = gaussian
        return mean + self.rng.standard_normal(len(mean)) @ inverse

    def _logq(self, values: np.ndarray, gaussian: Any) -> float:
        mean, root, _ = gaussian
        return np.log(root.diagonal()).sum() - 0.5 * np.square((values - mean) @ root).sum()


class IndependentGaussians(GaussianStep):
    """Any number of conditionally independent elements, each perhaps cut off at its bounds."""

    def __init__(self, target: Target, names: list[str], low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(target, names)
        self.low, self.high = low, high
        self.is_bounded = bool(np.isfinite([low, high]).any())
        self._direction = self.moved(np.zeros(target.dim), -np.ones(len(self.index)))

    def _expand(self, x: np.ndarray) -> tuple[float, Any]:
        logp, gradient, product = self.target.curvature(x, self._direction)
        # Between two bounds, an element that the data say nothing about is still proper.
        variance = 1 / np.maximum(product[self.index], 1e-4 / (self.high - self.low) ** 2)
        mean, sd = x[self.index] + variance * gradient[self.index], np.sqrt(variance)
        return float(logp), (mean, sd, *(self._cut(mean, sd) if self.is_bounded else ()))

    def _cut(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the log CDF at the bounds, mirrored into the lower tail, where it is precise."""
        from scipy.special import log_ndtr

        ends = (self.low - mean) / sd, (self.high - mean) / sd
        sign = np.where(ends[0] > 0, -1.0, 1.0)
        top = log_ndtr(np.maximum(sign * ends[0], sign * ends[1]))
        share = -np.expm1(log_ndtr(np.minimum(sign * ends[0], sign * ends[1])) - top)
        return sign, top, share

    def _draw(self, gaussian: Any) -> np.ndarray:
        mean, sd, *cut = gaussian
        if not cut:
            return mean + sd * self.rng.standard_normal(len(mean))
        from scipy.special import ndtri_exp

        sign, top, share = cut
        return mean + sd * sign * ndtri_exp(top + np.log1p(-share * self.rng.random(len(mean))))

    def _logq(self, values: np.ndarray, gaussian: Any) -> float:
        mean, sd, *cut = gaussian
        log_mass = cut[1] + np.log(cut[2]) if cut else 0.0
        return -np.sum(np.log(sd) + 0.5 * ((values - mean) / sd) ** 2 + log_mass)
