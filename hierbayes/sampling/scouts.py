"""Find starting points with short chains, where there is no smooth peak to climb."""

import numpy as np

from hierbayes.sampling.steps.sweep import SweepChain

_LENGTHS = (40, 400)
_BATCHES = 8
_LARGEST_SWITCH = 20
# As a log: a region with less than a thousandth of the mass is negligible.
_NEGLIGIBLE = 7.0


def scouted_starts(scouts: list[SweepChain], count: int) -> np.ndarray:
    """Drop the scouts that are trapped in a region of no mass; start from the most unlike.

    A region's log mass is taken as its mean log density plus its entropy. The scouts run on for
    a better estimate only if those that survive a first look are in different places.
    """
    # A switch such as a model indicator flips at once unless the rest has first adapted to it.
    target = scouts[0].target
    switches = [name for name in target.discrete if len(target.index([name])) <= _LARGEST_SWITCH]
    for scout in scouts[::2] if switches else []:
        scout.run_without(switches, scout.tune // 2)

    for length in _LENGTHS:
        for scout in scouts:
            scout.extend_to(length, lambda _: None)
        logp = np.array([scout.statistics["lp"][-length:] for scout in scouts])
        recent = np.array([scout.positions[-length:] for scout in scouts])
        widths = recent.std(axis=1) + 1e-12 * np.abs(recent).mean(axis=(0, 1)) + 1e-300
        # A discrete value that never changes has no entropy, as a Gaussian of this width has none.
        discrete = target.index(target.discrete)
        widths[:, discrete] = np.hypot(widths[:, discrete], (2 * np.pi * np.exp(1)) ** -0.5)

        log_mass = logp.mean(axis=1) + np.log(widths).sum(axis=1)
        error = logp.reshape(len(logp), _BATCHES, -1).mean(axis=2).std(axis=1) / _BATCHES**0.5
        # Estimates of the entropy are noisy too, and the more so the shorter the run.
        slack = 3 * (error + np.median(error) + (recent.shape[2] / length) ** 0.5)
        # Correlations make a region smaller than its widths say, so only that can be relied on.
        least = log_mass + np.array([_log_shrinkage(np.delete(r, discrete, 1)) for r in recent])
        order = np.argsort(-least)
        order = order[(log_mass + slack >= least.max() - _NEGLIGIBLE)[order]]
        centres = recent[order].mean(axis=1) / np.median(widths[order], axis=0)
        chosen, apart = _most_unlike(centres, 2 * count)
        scouts = [scouts[i] for i in order[chosen]]
        if apart < 3:
            break
    return np.array([scouts[i % len(scouts)].positions[-1] for i in range(count)])


def _log_shrinkage(draws: np.ndarray) -> float:
    """Return half the log determinant of the correlations, if there are draws enough to tell."""
    draws = draws[:, np.ptp(draws, axis=0) > 0]
    if not 1 < draws.shape[1] <= len(draws) // 2:
        return 0.0
    return np.log(np.linalg.eigvalsh(np.corrcoef(draws.T)).clip(1e-16)).sum() / 2


def _most_unlike(centres: np.ndarray, count: int) -> tuple[list[int], float]:
    """Start from the first, and keep adding the farthest. Also return the largest distance."""
    distance = np.abs(centres[:, None] - centres).max(axis=2)
    chosen = [0]
    while len(chosen) < min(count, len(centres)):
        nearest = distance[chosen].min(axis=0)
        nearest[chosen] = -1
        chosen.append(int(nearest.argmax()))
    return chosen, distance.max()
