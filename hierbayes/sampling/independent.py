"""Metropolis with a fitted proposal that does not depend on where the chain is.

All proposals can then be evaluated in one batch, and nearly every one is a new effective draw.
"""

from functools import partial

import numpy as np
from pymc.logprob.transforms import IntervalTransform

from hierbayes.sampling.attempts import Attempt, Setup
from hierbayes.sampling.chains import Chain, Tick
from hierbayes.sampling.climbing import newton
from hierbayes.sampling.evenness import LEAST_EFFICIENCY, are_even, efficiency
from hierbayes.sampling.peaks import FEW_DIMENSIONS, Peak, holding
from hierbayes.sampling.proposal import Proposal, fit_proposal, reshaped
from hierbayes.sampling.target import CHEAP, Target

GOOD_EFFICIENCY = 0.6
# No other method moves between several peaks, so a rougher proposal is then worth its cost.
LEAST_FOR_PEAKS = 0.08
_BATCH, _WORTH_RESHAPING = 4200, 0.45


def fitted_proposal(setup: Setup) -> tuple[Target, Proposal, float]:
    """Fit a proposal at the peaks. Return its coordinates, it, and its importance efficiency."""
    target = setup.target
    peaks = [
        Peak(p.position, p.logp, p.frame if p.frame.ndim == 2 else np.diag(p.frame), p.regular)
        for p in holding(setup.peaks, 1e-7)
    ]
    proposal, score = fit_proposal(target, peaks, setup.rng)
    _check_bulk(setup, peaks)
    if score < GOOD_EFFICIENCY and len(peaks) == 1 and (straight := _unbent(target, peaks[0])):
        other, other_score = fit_proposal(straight[0], [straight[1]], setup.rng)
        if other_score > score:
            target, proposal, score = straight[0], other, other_score
    if score < _WORTH_RESHAPING and setup.has_several_peaks and target.dim <= FEW_DIMENSIONS:
        proposal, score = reshaped(target, proposal, setup.rng)
    return target, proposal, score


def independent_attempt(setup: Setup, reason: str) -> tuple[Attempt, float]:
    """Return chains that use the fitted proposal, and its importance efficiency."""
    target, proposal, score = fitted_proposal(setup)
    # Several proposals to a draw keep a chain with a rougher proposal from repeating itself.
    repeats = 1.7 if target.size <= CHEAP else 0.88
    least = LEAST_FOR_PEAKS if setup.has_several_peaks else LEAST_EFFICIENCY
    thin = int(np.ceil(repeats / max(score, least)))
    chains: list[Chain] = [
        IndependentChain(target, setup.tune(20), rng, proposal, thin)
        for rng in setup.rng.spawn(setup.chains)
    ]
    return Attempt("metropolis", reason, chains, 32_000, partial(_weight_faults, least)), score


def _unbent(target: Target, peak: Peak) -> tuple[Target, Peak] | None:
    """Return the posterior without the transforms of bounded ranges, and its peak if smooth.

    Such a transform bends a ridge that is straight in the parameters' own units.
    """
    transforms = target.structure.transforms
    bounded = {rv.name: None for rv in transforms if isinstance(transforms[rv], IntervalTransform)}
    if not bounded or not peak.regular or target.dim > FEW_DIMENSIONS:
        return None
    straight = target.with_transforms(target.transforms | bounded)
    x, beside = straight.from_other(target, peak.position + np.outer([0, 1], peak.widths))
    ends = newton(straight, x[None], straight.logps(x[None]), np.abs(beside - x))
    return (straight, Peak(*next(zip(*ends, strict=True)))) if ends[-1][0] else None


def _check_bulk(setup: Setup, peaks: list[Peak]) -> None:
    """Let a user's function raise if it fails near a peak, rather than cut the posterior there."""
    if setup.target.last_error is not None:
        for peak in holding(peaks):
            for z in setup.rng.standard_normal((300, setup.target.dim)):
                setup.target.logp(peak.position + peak.frame @ z)


class IndependentChain(Chain):
    """It makes ``thin`` proposals for each draw, and keeps their importance weights."""

    def __init__(
        self, target: Target, tune: int, rng: np.random.Generator, proposal: Proposal, thin: int
    ) -> None:
        super().__init__(target, tune, rng)
        self.proposal, self.thin = proposal, thin
        self.log_weights: list[np.ndarray] = []
        self._state = proposal.peak.position, proposal.peak.logp, -np.inf

    def run(self, count: int, tick: Tick) -> None:
        step = _BATCH // self.thin
        for start in range(0, count, step):
            draws = min(step, count - start)
            self._batch(draws)
            tick(draws)

    def _batch(self, draws: int) -> None:
        points, logp, log_weights, _ = self.proposal.draw(self.target, draws * self.thin, self.rng)
        x, lp, current = self._state
        reach = log_weights + self.rng.standard_exponential(len(logp))
        accepted = np.ones(len(logp), bool)
        for i, (bid, weight) in enumerate(zip(reach.tolist(), log_weights.tolist(), strict=True)):
            if bid > current:
                current = weight
            else:
                accepted[i] = False
        held = np.maximum.accumulate(np.where(accepted, np.arange(1, len(logp) + 1), 0))
        held = held[self.thin - 1 :: self.thin]
        positions, lps = np.vstack([x, points]).take(held, axis=0), np.append(lp, logp)[held]
        self._state = positions[-1], lps[-1], current
        self.log_weights.append(log_weights)
        self.record(positions, {"lp": lps, "acceptance_rate": accepted.reshape(draws, -1).mean(1)})


def _weight_faults(least: float, chains: list[IndependentChain]) -> list[str]:
    log_weights = np.concatenate([batch for chain in chains for batch in chain.log_weights])
    if are_even(log_weights, least):
        return []
    score = efficiency(log_weights)
    return [
        f"The fitted proposal misses part of the posterior (efficiency {score:.0%}, or a heavy "
        'tail of weights). Use method="nuts" or "gibbs".'
    ]
