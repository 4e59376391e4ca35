"""A distribution close to the posterior, fitted to it by importance sampling."""

from dataclasses import dataclass

import numpy as np

from hierbayes.sampling.evenness import efficiency
from hierbayes.sampling.mixture import Component, StudentMixture, fit_to_draws, refit
from hierbayes.sampling.peaks import Peak
from hierbayes.sampling.target import CHEAP, Target

_ROUNDS = (300, 1500, 2000, 3000, 4000, 4000)
_GOOD_ENOUGH = (0.9, 0.8, 0.75, 0.7, 0.6, 0.6)
_LEAST_GAUSSIAN = 0.2
_FREE_ROUNDS, _FREE_DRAWS, _FREE_GOAL = 8, 12_000, 0.55


@dataclass(frozen=True)
class Proposal:
    """A mixture in coordinates that make the main peak round and symmetric.

    A draw z gives offsets ``v = frame @ z``, and the point ``peak + log(1 + skew · v) / skew``.
    For a log-transformed scale this undoes part of the log, and with it the long tail towards
    zero that no mixture covers well.
    """

    peak: Peak
    skew: np.ndarray
    mixture: StudentMixture

    @property
    def log_volume(self) -> float:
        """The log of the volume that a unit cube of z fills."""
        return np.linalg.slogdet(self.peak.frame)[1]

    def draw(
        self, target: Target, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return points, their log densities, their log importance weights, and their z."""
        z = self.mixture.draw(count, rng)
        offsets, logq = self.peak.frame @ z, self.mixture.logp(z) - self.log_volume
        for i in np.flatnonzero(self.skew):
            stretch = 1 + self.skew[i] * offsets[i]
            # Past the end of the tail there is no point, and so no density.
            log_stretch = np.log(stretch, out=np.full(count, np.nan), where=stretch > 0)
            offsets[i], logq = log_stretch / self.skew[i], logq + log_stretch
        points = (offsets + self.peak.position[:, None]).T
        logp = target.logps(points)
        return points, logp, np.where(logp > -np.inf, logp - logq, -np.inf), z


def fit_proposal(
    target: Target, peaks: list[Peak], rng: np.random.Generator
) -> tuple[Proposal, float]:
    """Start from Laplace's approximation of each peak, and refit to weighted draws until it is
    good enough. Return the best proposal and its efficiency."""
    main = peaks[0]
    skew = _skew(target, main) if len(peaks) == 1 and main.regular else np.zeros(target.dim)
    shares = np.exp([peak.log_mass - main.log_mass for peak in peaks]).clip(0.03)
    # The stretch of the coordinates moves the mode.
    shift = -skew @ main.frame
    bulks = [
        (share, main.whiten(peak.position) + shift, np.linalg.solve(main.frame, peak.frame), 1e4)
        for share, peak in zip(shares, peaks, strict=True)
    ]
    is_cheap = target.size <= CHEAP
    mixture = StudentMixture([*bulks, *(_guard(b, 0.1 if is_cheap else 0.015) for b in bulks)])
    best = Proposal(main, skew, mixture), 0.0
    for count, goal in zip(_ROUNDS, _GOOD_ENOUGH, strict=True):
        proposal = Proposal(main, skew, mixture)
        *_, log_weights, z = proposal.draw(target, 4000 if is_cheap else count, rng)
        score = efficiency(log_weights)
        # A smooth peak that is this unlike a Gaussian has a funnel or a ridge. A mixture can fit
        # its bulk well and miss the rest, which its own draws would never show.
        if not best[1] and score < _LEAST_GAUSSIAN and len(peaks) == 1 and main.regular:
            return proposal, score
        # A small sample can miss the heavy weights, so an early score is trusted less.
        best = (proposal, score) if score > 0.7 * best[1] else best
        if score >= goal or score == 0:
            break
        weights = _tempered(log_weights, 8 * target.dim)
        basin = StudentMixture([(*bulk[:3], 3.0) for bulk in bulks]).terms(z).argmax(axis=0)
        components = []
        for k, bulk in enumerate(bulks):
            mine = (basin == k) & (weights > 0)
            parts, bulks[k] = refit(z[:, mine], weights[mine], bulk, rng)
            components += [*parts, _guard(bulks[k], 0.12)]
        mixture = StudentMixture(components)
    return best


def proposal_from(draws: np.ndarray, rng: np.random.Generator) -> Proposal:
    """Fit a proposal to draws, which are rows."""
    centre, widths = draws.mean(axis=0), draws.std(axis=0)
    peak = Peak(centre, np.nan, np.diag(widths), False)
    return Proposal(peak, np.zeros(len(centre)), fit_to_draws(((draws - centre) / widths).T, rng))


def reshaped(
    target: Target, proposal: Proposal, rng: np.random.Generator
) -> tuple[Proposal, float]:
    """Refit with components free to go anywhere, for peaks that are curved or run together.

    Each round's weighted draws are added to the earlier ones. Return the best, and its efficiency.
    """
    best, points, weights = (proposal, 0.0), [], []
    for _ in range(_FREE_ROUNDS):
        drawn, _, log_weights, _ = proposal.draw(target, _FREE_DRAWS, rng)
        score = efficiency(log_weights)
        best = (proposal, score) if score > best[1] else best
        if score >= _FREE_GOAL or np.isfinite(log_weights).sum() < 20 * target.dim:
            break
        tempered = _tempered(log_weights, 100 * target.dim)
        points.append(drawn)
        weights.append(tempered / np.square(tempered).sum())
        odds = np.concatenate(weights)
        chosen = rng.choice(len(odds), _FREE_DRAWS // 2, p=odds / odds.sum())
        # Copies of a point lie side by side, so that they are held out together.
        order = np.argsort(rng.permutation(len(odds))[chosen])
        draws = np.vstack(points)[chosen[order]]
        if len(np.unique(chosen)) < 20 * target.dim or not draws.std(axis=0).all():
            break
        proposal = proposal_from(draws, rng)
    return best


def _skew(target: Target, peak: Peak) -> np.ndarray:
    """Return the skew that makes the density fall equally on both sides, along each axis."""
    widths = peak.widths
    ridges = peak.frame @ (peak.frame.T / widths)
    steps = np.array([2.0, -2.0])[:, None, None] * ridges.T
    far = np.array([-20.0, -40.0, 20.0, 40.0])[:, None, None] * np.diag(widths)
    logp = target.logps(peak.position + np.concatenate([steps, far]))
    with np.errstate(all="ignore"):
        skew = np.log((peak.logp - logp[0]) / (peak.logp - logp[1])) / 4
        # Squeezing a tail faster than it decays would pile up infinite density at its end.
        decay = np.where(skew > 0, logp[2] - logp[3], logp[4] - logp[5]) / 20
        skew = np.sign(skew) * np.fmin(np.abs(skew), decay.clip(0))
    # It would also bend a thin ridge, so strongly correlated axes are left alone.
    is_loose = widths * np.hypot.reduce(np.linalg.inv(peak.frame), initial=0) < 3
    return (
        np.where(is_loose & np.isfinite(logp[:2]).all(axis=0) & (np.abs(skew) > 2e-3), skew, 0)
        / widths
    )


def _guard(bulk: Component, share: float) -> Component:
    """Return a broad, heavy-tailed companion, which bounds the weights in the tails."""
    weight, mean, frame, _ = bulk
    return share * weight, mean, 1.5 * frame, 3.0


def _tempered(log_weights: np.ndarray, least: int) -> np.ndarray:
    """Return normalised weights, flattened until they amount to ``least`` effective draws."""
    for _ in range(30):
        if efficiency(log_weights) * len(log_weights) >= least:
            break
        log_weights = 0.6 * log_weights
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
