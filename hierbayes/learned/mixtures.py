"""Mixtures of Gaussians, fitted by expectation-maximisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.kernels.tracing import by_columns
from hierbayes.learned.baselines import unit_normal
from hierbayes.learned.families import Examples, Member
from hierbayes.learned.networks import log_sum
from hierbayes.sampling.progress import progress
from hierbayes.sampling.seeds import check_count

_COUNTS, _MOST_FEATURES = (2, 3, 5, 8, 12, 18, 27, 40), 64
_MOST_ROUNDS, _SETTLED, _PIECE, _SEEDED = 300, 5e-5, 2048, 5000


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


def steadied(found: Gaussians, floor: Any) -> Gaussians:
    """Turn counts into weights, and give each component one more point, of the typical width.

    No component can then collapse onto a point, however few it holds.
    """
    counts, weights = found.weights[:, None, None], found.weights / found.weights.sum()
    variances = np.einsum("kii->ki", found.covariances).clip(0) + floor
    typical = np.diag(np.exp(weights @ np.log(variances)))
    return Gaussians(weights, found.means, (counts * found.covariances + typical) / (counts + 1))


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
    return steadied(from_sums((shares + 0.1 / len(nearest)) @ products(few).T, len(few)), 1e-12)


def maximised(
    step: Callable[[Gaussians], tuple[float, Gaussians]], mixture: Gaussians, settled: float
) -> Gaussians:
    """Repeat a step, which also gives the mean log density before it, until that stops rising."""
    last = -np.inf
    with progress(f"Fitting {len(mixture.weights)} Gaussians", _MOST_ROUNDS) as tick:
        for _ in range(_MOST_ROUNDS):
            score, mixture = step(mixture)
            if abs(score - last) < settled:
                break
            last = score
            tick(1)
    return mixture


def improved(
    columns: np.ndarray, weights: np.ndarray, mixture: Gaussians
) -> tuple[float, Gaussians]:
    """Take one step for exact points."""
    coefficients = mixture.quadratic()
    total, sums = 0.0, np.zeros_like(coefficients)
    for start in range(0, len(weights), _PIECE):
        piece = slice(start, start + _PIECE)
        shares = coefficients @ (terms := products(columns[:, piece]))
        top = shares.max(axis=0)
        mass = np.exp((shares - top).clip(-200), out=shares).sum(axis=0)
        total += (top + np.log(mass)) @ weights[piece]
        sums += (shares * (weights[piece] / mass)) @ terms.T
    return total / weights.sum(), steadied(from_sums(sums, len(columns)), 1e-12)


def best_count[T](fit: Callable[[int], tuple[float, T]], counts: Sequence[int], gain: float) -> T:
    """Add components until twice running that fails to raise a held-out score by ``gain``."""
    best, misses = fit(counts[0]), 0
    for count in counts[1:]:
        trial = fit(count)
        best, misses = (trial, 0) if trial[0] > best[0] + gain else (best, misses + 1)
        if misses == 2:
            break
    return best[1]


@dataclass(frozen=True)
class GaussianMixture:
    """A mixture of Gaussians, of at most 64 features with those that are given.

    It is fitted to them all, and then conditioned. By default the number of ``components``, up to
    40, is chosen on the held-out rows.
    """

    components: int | None = None

    def __post_init__(self) -> None:
        check_count("components", self.components, 1)

    def fit(self, training: Examples, held: Examples, rng: np.random.Generator) -> list[Member]:
        columns = np.vstack([training.context, training.residuals])
        if len(columns) > _MOST_FEATURES:
            raise ValueError(f"A mixture takes at most {_MOST_FEATURES} features: {len(columns)}.")

        def fit(count: int) -> tuple[float, list[Member]]:
            if count == 1:
                return unit_normal(held.residuals) @ held.weights / len(held.weights), []
            weights, means, covariances = maximised(
                lambda mixture: improved(columns, training.weights, mixture),
                seeded(columns, count, rng),
                _SETTLED,
            )
            whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
            member = np.log(weights), whiteners, whiteners @ means[..., None]
            (scores,) = by_columns(_scores, (self,), held[:2], member)
            return scores @ held.weights / len(scores), [member]

        counts = [count for count in _COUNTS if count * 2 * len(columns) < columns.shape[1]]
        return best_count(fit, [self.components] if self.components else [1, *counts], 0.002)

    def _terms(self, member: Sequence[Any], columns: Variable, first: int = 0) -> Variable:
        """Return each component's log density of the features from ``first``, given the earlier."""
        _, whiteners, shifts = map(pt.as_tensor, member)
        count, last = whiteners.type.shape[0], columns.type.shape[0]
        mine = whiteners[:, first:last, :last]
        z = (mine.reshape((-1, last)) @ columns).reshape((count, last - first, columns.shape[1]))
        norms = pt.log(pt.diagonal(mine, first, 1, 2)).sum(axis=1, keepdims=True)
        return norms - 0.5 * (pt.sqr(z - shifts[:, first:last]) + LOG_2PI).sum(axis=1)

    def _log_shares(self, member: Sequence[Any], context: Variable) -> Variable:
        logs = pt.as_tensor(member[0])[:, None]
        logs = logs + self._terms(member, context) if context.type.shape[0] else logs
        return logs - log_sum(logs)

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        given = context.type.shape[0]
        spread = pt.broadcast_to(context, (given, residuals.shape[1]))
        columns = pt.concatenate([spread, residuals]) if given else residuals
        return log_sum(self._log_shares(member, context) + self._terms(member, columns, given))

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        given, count = context.shape
        logs = member[0][:, None]
        logs = by_columns(_shares, (self,), [context], member)[0] if given else logs
        chosen = (logs + rng.gumbel(size=(len(logs), count))).argmax(axis=0)
        z = rng.standard_normal((size, count))
        for k, (whitener, shift) in enumerate(zip(*member[1:], strict=True)):
            mine = chosen == k
            moved = z[:, mine] + shift[given:] - whitener[given:, :given] @ context[:, mine]
            z[:, mine] = np.linalg.solve(whitener[given:, given:], moved)
        return z


def _scores(family: GaussianMixture, *tensors: Variable) -> list[Variable]:
    residuals, context, *member = tensors
    return [family.logp(member, residuals, context)]


def _shares(family: GaussianMixture, context: Variable, *member: Variable) -> list[Variable]:
    return [family._log_shares(member, context)]
