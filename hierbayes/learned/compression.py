"""Compress data to one number for each parameter, keeping the Fisher information."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierbayes.data.columns import as_column
from hierbayes.data.covariances import whitening_of
from hierbayes.learned.features import Features
from hierbayes.learned.storage import Stored

_FIRST_STEP, _SHRINKS, _AGREEMENT = 0.02, 36, 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Compression(Stored):
    """A function of a data vector, or of rows of them. With r = data − ``mean``::

        summary_k = offset_k + linear_k · r + rᵀ quadratic_k r

    ``fisher`` is the data's Fisher matrix at the fiducial parameters.
    """

    mean: np.ndarray
    offset: np.ndarray
    linear: np.ndarray
    quadratic: np.ndarray | None
    fisher: np.ndarray

    def __call__(self, x: Any) -> np.ndarray:
        """Return the summaries. Those of a failed simulation are NaN."""
        misses = Features("x", self.mean.shape).array(x) - self.mean
        misses[~np.isfinite(misses)] = np.nan
        found = self.offset + misses @ self.linear.T
        for k, form in enumerate(() if self.quadratic is None else self.quadratic):
            found[..., k] += (misses @ form * misses).sum(axis=-1)
        return found


def _slope(white: Callable[[np.ndarray], np.ndarray], theta: np.ndarray, k: int) -> np.ndarray:
    """Shorten a central difference until three in a row agree."""
    step, slopes = _FIRST_STEP * (abs(theta[k]) or 1.0) * np.eye(len(theta))[k], []
    for _ in range(_SHRINKS):
        slopes.append((white(theta + step) - white(theta - step)) / (2 * step[k]))
        changes = np.linalg.norm(np.diff(slopes[-3:], axis=0), axis=1)
        if len(slopes) > 2 and changes.max() < _AGREEMENT * np.linalg.norm(slopes[-1]):
            return (4 * slopes[-1] - slopes[-2]) / 3
        step = step / 2
    raise ValueError(
        f"The derivative by parameter {k} is zero, or does not settle, at the fiducial values. "
        "The model must depend on it smoothly, with no random numbers."
    )


def _score(mean: Callable[..., Any], fiducial: Any, cov: Any) -> Compression:
    """Return the gradient of a Gaussian log likelihood at the fiducial parameters."""
    theta = as_column(fiducial, "fiducial")
    centre = as_column(mean(theta.copy()), "mean")
    size, matrix = len(centre), np.asarray(cov(theta.copy()) if callable(cov) else cov)
    root = whitening_of(matrix, "cov", size)

    def white(theta: np.ndarray) -> np.ndarray:
        parts = [root @ (np.asarray(mean(theta.copy()), float) - centre)]
        parts += [root @ (cov(theta) - matrix) @ root.T / np.sqrt(2)] if callable(cov) else []
        return np.concatenate(parts, axis=None)

    slopes = np.array([_slope(white, theta, k) for k in range(len(theta))])
    offset, quadratic = np.zeros(len(theta)), None
    if callable(cov):
        forms = slopes[:, size:].reshape(-1, size, size) / np.sqrt(2)
        offset, quadratic = -np.einsum("kii->k", forms), root.T @ forms @ root
    return Compression(centre, offset, slopes[:, :size] @ root, quadratic, slopes @ slopes.T)


def _mixed(score: Compression, matrix: np.ndarray, origin: Any) -> Compression:
    quadratic = None if score.quadratic is None else np.tensordot(matrix, score.quadratic, 1)
    offset = origin + matrix @ score.offset
    return Compression(score.mean, offset, matrix @ score.linear, quadratic, score.fisher)


def _fisher_root(score: Compression) -> np.ndarray:
    try:
        return whitening_of(score.fisher, "fisher", len(score.fisher))
    except ValueError:
        message = "The data cannot tell the parameters apart at the fiducial values. Leave one out."
        raise ValueError(message) from None


def moped(mean: Callable[[np.ndarray], Any], fiducial: Any, cov: Any) -> Compression:
    """Return MOPED's summaries (Heavens, Jimenez & Lahav 2000): uncorrelated, and of variance 1.

    They are zero at the fiducial mean. If the covariance is fixed, they hold all the Fisher
    information there.

    Parameters
    ----------
    mean
        The mean of the data, as a function of a row of parameters.
    fiducial
        That row, near where the posterior will be.
    cov
        The covariance of the data.

    Examples
    --------
    >>> t = np.arange(50.0)
    >>> compress = moped(lambda theta: theta[0] + theta[1] * t, [1.0, 2.0], np.eye(50))
    >>> compress(np.ones((1000, 50))).shape
    (1000, 2)
    """
    if callable(cov):
        raise ValueError("cov: MOPED needs a fixed matrix. score_compression takes a function.")
    score = _score(mean, fiducial, cov)
    return _mixed(score, _fisher_root(score), 0.0)


def score_compression(mean: Callable[[np.ndarray], Any], fiducial: Any, cov: Any) -> Compression:
    """Return estimates of the parameters: fiducial + F⁻¹ ∇ log L (Alsing & Wandelt 2018).

    L is Gaussian, and ``cov`` may be a function of the parameters too. To first order each estimate
    ignores the other parameters, so those of nuisance parameters can be dropped. The arguments are
    as for `moped`.

    Examples
    --------
    >>> t = np.arange(50.0)
    >>> compress = score_compression(lambda theta: theta[0] + theta[1] * t, [1.0, 2.0], np.eye(50))
    >>> compress(3 - t).round(6)
    array([ 3., -1.])
    """
    root = _fisher_root(score := _score(mean, fiducial, cov))
    return _mixed(score, root.T @ root, as_column(fiducial, "fiducial"))
