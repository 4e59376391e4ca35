"""Mixtures of Student-t distributions, and their fit to weighted draws."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

_MOST_COMPONENTS = 4
_COUNTS, _MOST_FITTED = (2, 4, 8, 16, 32), 8000

type Component = tuple[float, np.ndarray, np.ndarray, float]


@dataclass(frozen=True)
class StudentMixture:
    """Components: each a weight, a mean, a root of its scale matrix, and degrees of freedom."""

    components: list[Component]

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = np.array([component[0] for component in self.components])
        return weights / weights.sum()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent draws, as columns."""
        points = rng.standard_normal((len(self.components[0][1]), count))
        ends = rng.multinomial(count, self._weights).cumsum()
        for (_, mean, frame, dof), z in zip(
            self.components, np.split(points, ends[:-1], axis=1), strict=True
        ):
            z[:] = mean[:, None] + frame @ z * np.sqrt(dof / rng.chisquare(dof, z.shape[1]))
        return points.take(rng.permutation(count), axis=1)

    @cached_property
    def _inverses(self) -> tuple[np.ndarray, np.ndarray]:
        frames = np.array([component[2] for component in self.components])
        return np.linalg.inv(frames), np.linalg.slogdet(frames)[1]

    def terms(self, points: np.ndarray) -> np.ndarray:
        """Return each component's weighted log density at each column of ``points``."""
        d = len(points)
        terms = np.empty((len(self.components), points.shape[1]))
        for k, (_, mean, _, dof) in enumerate(self.components):
            z = self._inverses[0][k] @ (points - mean[:, None])
            norm = lgamma((dof + d) / 2) - lgamma(dof / 2) - d / 2 * log(dof * pi)
            terms[k] = np.log(1 + np.einsum("ij,ij->j", z, z) / dof) * (-(dof + d) / 2)
            terms[k] += norm + log(self._weights[k]) - self._inverses[1][k]
        return terms

    def logp(self, points: np.ndarray) -> np.ndarray:
        """Return the log density at each column of ``points``."""
        terms = self.terms(points)
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))

    def shares(self, points: np.ndarray) -> np.ndarray:
        """Return each component's share of the density at each column of ``points``."""
        terms = self.terms(points)
        shares = np.exp(terms - terms.max(axis=0))
        return shares / shares.sum(axis=0)


def _moments(z: np.ndarray, weights: np.ndarray, prior: Component) -> Component:
    """Fit one component, leaning on ``prior`` when the effective draws are few."""
    total = weights.sum()
    if not np.square(weights).sum() > 0:
        return 1e-12, *prior[1:3], 15.0
    trust = 1 / (1 + 0.5 * len(z) * np.square(weights).sum() / total**2)
    mean = z @ weights / total
    offset = z - mean[:, None]
    covariance = trust * (offset * weights) @ offset.T / total + (1 - trust) * prior[2] @ prior[2].T
    return total, mean, np.linalg.cholesky(covariance), 15.0


def refit(
    z: np.ndarray, weights: np.ndarray, bulk: Component, rng: np.random.Generator
) -> tuple[list[Component], Component]:
    """Fit one peak's draws by expectation-maximisation. Return its parts, and it as a whole."""
    mass, *shape = _moments(z, weights, bulk)
    bulk = max(mass, 0.02), *shape  # type: ignore[assignment]
    effective = mass**2 / (np.square(weights).sum() or np.inf)
    count = min(int(effective / (12 * len(z))), _MOST_COMPONENTS)
    if count < 2:
        return [bulk], bulk
    centres = z.T[rng.choice(len(weights), count, replace=False, p=weights / mass)]
    parts = [(1.0, (centre + bulk[1]) / 2, bulk[2], 15.0) for centre in centres]
    for _ in range(8):
        terms = StudentMixture(parts).terms(z)
        shares = np.exp(terms - terms.max(axis=0))
        parts = [_moments(z, share, bulk) for share in shares * (weights / shares.sum(axis=0))]
    return [(weight * bulk[0] / mass, *rest) for weight, *rest in parts], bulk  # type: ignore[misc]


def fit_to_draws(z: np.ndarray, rng: np.random.Generator) -> StudentMixture:
    """Fit standardised draws, as columns, with the number of components that predicts best.

    The last quarter is held out. A broad companion of the whole bounds the tails' weights.
    """
    from scipy.cluster.vq import kmeans2

    dim, step = len(z), -(-z.shape[1] // _MOST_FITTED)
    fitted, held = np.split(z[:, ::step], [3 * z[:, ::step].shape[1] // 4], axis=1)
    dof, unit = 15.0 + 4 * dim, (1.0, np.zeros(dim), np.eye(dim), 15.0)

    def component(points: np.ndarray, weights: np.ndarray) -> Component:
        # Leaning on its own diagonal keeps a narrow peak narrow.
        widths = np.sqrt(np.square(points - (points @ weights / weights.sum())[:, None]) @ weights)
        own = 1.0, unit[1], np.diag(widths / weights.sum() ** 0.5 + 1e-9), dof
        return *_moments(points, weights, own)[:3], dof

    def fit(points: np.ndarray, shares: np.ndarray, rounds: int) -> StudentMixture:
        for _ in range(rounds):
            mixture = StudentMixture([component(points, w) for w in shares if w.sum() > dim + 2])
            shares = mixture.shares(points)
        return mixture

    best = fit(fitted, np.ones((1, fitted.shape[1])), 1)
    for count in (count for count in _COUNTS if fitted.shape[1] > 25 * dim * count):
        with warnings.catch_warnings(action="ignore"):
            labels = kmeans2(fitted.T, count, minit="++", rng=rng)[1]
        trial = fit(fitted, 1.0 * (labels == np.arange(count)[:, None]), 15)
        best = trial if trial.logp(held).mean() > best.logp(held).mean() + 0.005 else best
    everything = np.hstack([fitted, held])
    parts = fit(everything, best.shares(everything), 1).components
    return StudentMixture([*parts, *((0.08 * w, m, 1.3 * f, 3.0) for w, m, f, _ in parts)])
