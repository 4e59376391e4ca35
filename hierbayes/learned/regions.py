"""The part of a prior where a posterior may be, and draws from it however small it is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hierbayes.learned.densities import Density
from hierbayes.learned.simulators import Prior
from hierbayes.sampling.proposal import proposal_from, reshaped

# The share of the learned posterior that a region leaves out, and the draws that find its edge.
_LEFT_OUT, _DRAWS = 2e-4, 50_000
_MOST_CANDIDATES = 200_000


class Region(NamedTuple):
    """Where a learned posterior's log density is above a level."""

    density: Density
    observed: np.ndarray
    level: float

    def holds(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        return self.density.logp(points, self.observed) >= self.level + margin


@dataclass
class _Restricted:
    """A prior that is zero outside a region, as a proposal's target."""

    prior: Prior
    region: Region

    def __post_init__(self) -> None:
        self.dim = self.prior.target.dim

    def logps(self, points: np.ndarray) -> np.ndarray:
        logp = self.prior.target.logps(points)
        (allowed,) = np.nonzero(logp > -np.inf)
        logp[allowed[~self.region.holds(points[allowed])]] = -np.inf
        return logp


def likely_region(
    density: Density, observed: np.ndarray, rng: np.random.Generator
) -> tuple[Region, np.ndarray]:
    """Return the region that holds nearly all of a posterior, and draws of that posterior."""
    draws = density.rows(np.broadcast_to(observed, (_DRAWS, len(observed))), rng)
    level = float(np.nanquantile(density.logp(draws, observed), _LEFT_OUT))
    return Region(density, observed, level), draws


def draw_within(
    prior: Prior, region: Region, guide: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return draws of the prior in a region, their weights, and the region's prior mass.

    Rejection from the whole prior would stall on a small region. So a proposal is grown from the
    ``guide`` draws until it covers the region, and its candidates are thinned by their importance
    weights (Duffield, Lund & Thorup's priority sampling). The weights that remain are nearly even.
    """
    target = _Restricted(prior, region)
    proposal, score = reshaped(target, proposal_from(guide[:4000], rng), rng)  # type: ignore[arg-type]
    size = max(int(min(6 * count / max(score, 1e-3), _MOST_CANDIDATES)), 6 * count)
    points, _, log_weights, _ = proposal.draw(target, size, rng)  # type: ignore[arg-type]
    if np.isfinite(log_weights).sum() <= count:
        raise ValueError("The learned posterior lies almost wholly where the prior is zero.")
    weights = np.exp(log_weights - (top := log_weights.max()))
    priorities = weights / (1 - rng.random(size))
    chosen = priorities > (level := np.sort(priorities)[-count - 1])
    kept = np.maximum(weights[chosen], level)
    return points[chosen], kept / kept.mean(), float(weights.mean() * np.exp(top))
