"""Estimate the integral of a density, by importance sampling or by bridge sampling."""

from typing import Any, NamedTuple

import numpy as np

from hierbayes.sampling.convergence import diagnose
from hierbayes.sampling.evenness import are_even, efficiency
from hierbayes.sampling.progress import progress
from hierbayes.sampling.proposal import Proposal, proposal_from
from hierbayes.sampling.target import Target

_BATCH, _MOST_DRAWS = 4000, 400_000
_CAREFUL = 0.005


class Integral(NamedTuple):
    """The log of an integral, its standard error, and how it was found."""

    log: float
    error: float
    method: str


class Density:
    """A target as a density on all of space, whose integral is the evidence.

    Each discrete value is spread over its unit cell, and each angle is kept to the turn about
    ``centre``.
    """

    def __init__(self, target: Target, centre: np.ndarray) -> None:
        self.target, self.dim, self.size = target, target.dim, target.size
        self._centre, self._discrete = centre[target.angles], target.index(target.discrete)

    def logps(self, points: np.ndarray) -> np.ndarray:
        if self._discrete.size:
            points = points.copy()
            points[..., self._discrete] = points[..., self._discrete].round()
        is_beyond = (np.abs(points[..., self.target.angles] - self._centre) > np.pi).any(axis=-1)
        return np.where(is_beyond, -np.inf, self.target.logps(points))

    def spread(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn draws of the target into draws of this density."""
        points, angles = points.copy(), self.target.angles
        points[..., angles] -= (
            2 * np.pi * np.round((points[..., angles] - self._centre) / (2 * np.pi))
        )
        points[..., self._discrete] += rng.uniform(-0.5, 0.5, points[..., self._discrete].shape)
        return points


def by_importance(
    density: Any, proposal: Proposal, goal: float, rng: np.random.Generator
) -> Integral | None:
    """Average fresh weights until the error meets the goal. Give None if they are too uneven."""
    from scipy.special import logsumexp

    log_weights, wanted = np.empty(0), _BATCH
    while len(log_weights) < wanted:
        with progress("Importance sampling", wanted - len(log_weights)) as tick:
            batches = [log_weights]
            for _ in range(len(log_weights), wanted, _BATCH):
                batches.append(proposal.draw(density, _BATCH, rng)[2])
                tick(_BATCH)
        if not are_even(log_weights := np.concatenate(batches)):
            return None
        variance = 1 / efficiency(log_weights) - 1
        # A rough proposal can have a few large weights that a small sample would not meet.
        wanted = min(int(variance / min(goal, _CAREFUL) ** 2), _MOST_DRAWS)
    # If one draw moves the mean by half its error, that error is not known.
    if np.exp(log_weights.max() - logsumexp(log_weights)) > 0.5 * np.sqrt(
        variance / len(log_weights)
    ):
        return None
    log_mean = logsumexp(log_weights) - np.log(len(log_weights))
    return Integral(float(log_mean), float(np.sqrt(variance / len(log_weights))), "importance")


def by_bridge(density: Any, chains: np.ndarray, rng: np.random.Generator) -> Integral | None:
    """Bridge from draws of shape (chain, draw, dim) to a proposal fitted to their first third.

    This is Meng & Wong's (1996) estimator, with Frühwirth-Schnatter's (2004) error. It gives None
    if the draws do not look like the density's.
    """
    from scipy.optimize import brentq
    from scipy.special import expit

    training, held = np.split(density.spread(chains, rng), [chains.shape[1] // 3], axis=1)
    proposal, draws = proposal_from(np.vstack(training), rng), np.vstack(held)
    z = proposal.peak.whiten(draws).T
    own = density.logps(draws) - proposal.mixture.logp(z) + proposal.log_volume
    *_, fresh, fresh_z = proposal.draw(density, min(3 * len(draws), _MOST_DRAWS), rng)
    if not np.isfinite(own).all() or not np.isfinite(fresh).any():
        return None
    effective = min(np.nan_to_num(diagnose(own.reshape(len(held), -1))[1], nan=np.inf), len(own))
    odds = np.log(effective / len(fresh))

    def shares(log_z: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(fresh - log_z + odds), expit(log_z - own - odds)

    def imbalance(log_z: float) -> float:
        taken, given = shares(log_z)
        return taken.sum() - effective * given.mean()

    ends = (
        min(own.min(), np.median(fresh[np.isfinite(fresh)])) - 50,
        max(own.max(), fresh.max()) + 50,
    )
    taken, given = shares(log_z := brentq(imbalance, *ends))
    if not min(taken.sum(), given.sum()) > 1:
        return None
    series = given.reshape(len(held), -1)
    count = min(np.nan_to_num(diagnose(series)[1], nan=np.inf), given.size)
    variance = (
        taken.var() / taken.mean() ** 2 / len(taken) + given.var() / given.mean() ** 2 / count
    )
    if _disagree(z, given, len(held), fresh_z, taken):
        return None
    return Integral(float(log_z), float(np.sqrt(variance)), "bridge")


def _disagree(
    z: np.ndarray, given: np.ndarray, chains: int, fresh_z: np.ndarray, taken: np.ndarray
) -> bool:
    """With these weights, both sets of points describe the bridge, and must have its moments."""
    for power in (1, 2):
        means, variances = [], []
        for points, weights in ((z, given), (fresh_z, taken)):
            means.append(points**power @ weights / weights.sum())
            terms = (points**power - means[-1][:, None]) * weights / weights.mean()
            ess = diagnose(terms.T.reshape(chains, -1, len(z)))[1] if points is z else len(weights)
            variances.append(terms.var(axis=1) / np.fmin(ess, len(weights)))
        if (np.abs(means[0] - means[1]) > 5.5 * np.sqrt(sum(variances))).any():
            return True
    return False
