"""Expectation-maximisation for mixtures of Gaussians."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.sampling.progress import progress

_MOST_ROUNDS, _SEEDED, _PIECE = 400, 5000, 2**20
# The least variance, where the data's own is 1.
_FLOOR = 1e-12


class Gaussians(NamedTuple):
    """Each component's weight, mean and covariance."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def quadratic(self) -> np.ndarray:
        """Return each weighted log density's coefficients of `products`."""
        size, precisions = self.means.shape[1], np.linalg.inv(self.covariances)
        forms = np.empty((len(self.weights), size + 1, size + 1))
        forms[:, 1:, 1:] = precisions
        forms[:, 0, 1:] = pulls = -np.einsum("kij,kj->ki", precisions, self.means)
        norms = np.linalg.slogdet(self.covariances)[1] + size * LOG_2PI - 2 * np.log(self.weights)
        forms[:, 0, 0] = norms - (pulls * self.means).sum(axis=1)
        i, j = np.triu_indices(size + 1)
        return forms[:, i, j] * np.where(i == j, -0.5, -1.0)


def products(columns: np.ndarray) -> np.ndarray:
    """Return 1, each feature and each product of two, so that one matrix product does the rest."""
    columns = np.vstack([np.ones_like(columns[:1]), columns])
    found = np.empty((len(columns) * (len(columns) + 1) // 2, columns.shape[1]), columns.dtype)
    start = 0
    for i, row in enumerate(columns):
        np.multiply(row, columns[i:], out=found[start : (start := start + len(columns) - i)])
    return found


def from_sums(sums: np.ndarray, size: int) -> Gaussians:
    """Return the components that have these weighted sums of `products`. Weights are counts."""
    moments, (i, j) = np.empty((len(sums), size + 1, size + 1)), np.triu_indices(size + 1)
    counts = sums[:, 0] + 1e-12
    moments[:, i, j] = moments[:, j, i] = sums / counts[:, None]
    means = moments[:, 0, 1:]
    return Gaussians(counts, means, moments[:, 1:, 1:] - means[:, None] * means[..., None])


def steadied(found: Gaussians) -> Gaussians:
    """Turn counts into weights, and widen the components that hold only a few points.

    One with too few to have a shape gains a point of the typical width, so none can collapse. One
    with a few more has its correlations weakened. The others are left alone.
    """
    counts, weights = found.weights[:, None, None], found.weights / found.weights.sum()
    variances, size = found.covariances.diagonal(0, 1, 2).clip(_FLOOR), found.means.shape[1]
    typical = np.exp(weights @ np.log(variances) - (counts / (size + 1)) ** 4)
    added = 1 / (1 + (counts / (2 * size + 2)) ** 4)
    point = (variances[:, None] + typical) * np.eye(size)
    covariances = (counts * found.covariances + added * point) / (counts + added)
    return Gaussians(weights, found.means, covariances + _FLOOR * np.eye(size))


def seeded(columns: np.ndarray, count: int, rng: np.random.Generator) -> Gaussians:
    """Return components about well-spread points, for standardised columns (k-means++)."""
    few = columns[:, rng.permutation(columns.shape[1])[: max(_SEEDED, 100 * count)]]
    distances = [np.full(few.shape[1], 1e300 / few.size)]
    nearest = distances[0]
    for _ in range(count):
        # The cap keeps a few wild points from taking all the seeds.
        odds = np.minimum(nearest, np.quantile(nearest, 0.98)) + 1e-30
        centre = few[:, rng.choice(len(odds), p=odds / odds.sum())]
        distances.append(np.square(few - centre[:, None]).sum(axis=0))
        nearest = np.minimum(nearest, distances[-1])
    shares = np.argmin(distances[1:], axis=0) == np.arange(count)[:, None]
    return steadied(from_sums((shares + 0.1 / len(nearest)) @ products(few).T, len(few)))


type Step = Callable[[Gaussians], tuple[float, Gaussians]]


def _leap(path: Sequence[Gaussians], longest: float) -> Gaussians:
    """Extrapolate from three successive mixtures (Varadhan & Roland's SQUAREM)."""
    points = [(np.log(m.weights), m.means, np.linalg.cholesky(m.covariances)) for m in path]
    moves = [(a, b - a, c - 2 * b + a) for a, b, c in zip(*points, strict=True)]
    first, second = (sum(np.square(move[i]).sum() for move in moves) for i in (1, 2))
    size = np.clip(np.sqrt(first / (second + 1e-300)), 1, longest)
    logs, means, roots = (a + 2 * size * b + size**2 * c for a, b, c in moves)
    weights = np.exp((logs - logs.max()).clip(-30))
    covariances = roots @ roots.mT + _FLOOR * np.eye(means.shape[1])
    return Gaussians(weights / weights.sum(), means, covariances)


def maximised(
    step: Step, mixture: Gaussians, settled: float, rounds: int = _MOST_ROUNDS
) -> tuple[float, Gaussians]:
    """Repeat a step, which also gives the mean log density before it, until that stops rising.

    Each round is two steps, and a leap along their path if that does no harm. Return the last
    score, and the mixture.
    """
    last, longest = -np.inf, 4.0
    with progress(f"Fitting {len(mixture.weights)} Gaussians", rounds) as tick:
        for _ in range(rounds):
            score, second = step(first := step(mixture)[1])
            try:
                with np.errstate(all="ignore"):
                    leapt, further = step(_leap([mixture, first, second], longest))
                    np.linalg.cholesky(further.covariances)
            except np.linalg.LinAlgError:
                leapt = -np.inf
            if leapt >= score:
                score, mixture, longest = leapt, further, 2 * longest
            else:
                mixture, longest = second, max(longest / 4, 2)
            if score - last < settled:
                break
            last = score
            tick(1)
    return score, mixture


def summed(columns: np.ndarray, weights: np.ndarray, mixture: Gaussians) -> tuple[float, Any]:
    """Return exact points' total log density, and each component's share of their `products`."""
    coefficients = mixture.quadratic().astype(columns.dtype)
    total, sums = 0.0, np.zeros(coefficients.shape)
    step = int(np.clip(_PIECE // coefficients.shape[1], 256, 2048))
    for piece in (slice(start, start + step) for start in range(0, len(weights), step)):
        shares = coefficients @ (terms := products(columns[:, piece]))
        top = shares.max(axis=0)
        mass = np.exp((shares - top).clip(-40), out=shares).sum(axis=0)
        total += (top + np.log(mass)) @ weights[piece]
        sums += (shares * (weights[piece] / mass)) @ terms.T
    return total, sums


def improved(columns: np.ndarray, weights: Any, mixture: Gaussians) -> tuple[float, Gaussians]:
    """Take one step for exact points."""
    total, sums = summed(columns, weights, mixture)
    return total / weights.sum(), steadied(from_sums(sums, len(columns)))


def best_count[T](fit: Callable[[int], tuple[float, T]], counts: Sequence[int], gain: float) -> T:
    """Add components until twice running that fails to raise a held-out score by ``gain``."""
    best, misses = fit(counts[0]), 0
    for count in counts[1:]:
        trial = fit(count)
        best, misses = (trial, 0) if trial[0] > best[0] + gain else (best, misses + 1)
        if misses == 2:
            break
    return best[1]
