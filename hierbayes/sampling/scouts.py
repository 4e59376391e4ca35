"""Find starting points with short chains, where there is no smooth peak to climb."""

import numpy as np

from hierbayes.sampling.chains import Chain

_LENGTHS = (40, 400)
_BATCHES = 8
# As a log: a region with less than a thousandth of the mass is negligible.
_NEGLIGIBLE = 7.0


def scouted_starts(scouts: list[Chain], count: int) -> np.ndarray:
    """Drop the scouts that are trapped in a region of no mass; start from the most unlike.

    A region's log mass is taken as its mean log density plus its entropy. The scouts run on for
    a better estimate only if those that survive a first look are in different places.
    """
    for length in _LENGTHS:
        for scout in scouts:
            scout.extend_to(length, lambda _: None)
        logp = np.array([scout.statistics["lp"][-length:] for scout in scouts])
        recent = np.array([scout.positions[-length:] for scout in scouts])
        widths = recent.std(axis=1) + 1e-12 * np.abs(recent).mean(axis=(0, 1)) + 1e-300
        # A discrete value that never changes has no entropy, as a Gaussian of this width has none.
        discrete = scouts[0].target.index(scouts[0].target.discrete)
        widths[:, discrete] = np.hypot(widths[:, discrete], (2 * np.pi * np.e) ** -0.5)

        log_mass = logp.mean(axis=1) + np.log(widths).sum(axis=1)
        error = logp.reshape(len(logp), _BATCHES, -1).mean(axis=2).std(axis=1) / _BATCHES**0.5
        # Estimates of the entropy are noisy too, and the more so the shorter the run.
        slack = 3 * (error + np.median(error) + (recent.shape[2] / length) ** 0.5)
        order = np.argsort(-log_mass)
        order = order[(log_mass + slack >= log_mass.max() - _NEGLIGIBLE)[order]]
        centres = recent[order].mean(axis=1) / np.median(widths[order], axis=0)
        chosen, apart = _most_unlike(centres, 2 * count)
        scouts = [scouts[i] for i in order[chosen]]
        if apart < 3:
            break
    return np.array([scouts[i % len(scouts)].positions[-1] for i in range(count)])


def _most_unlike(centres: np.ndarray, count: int) -> tuple[list[int], float]:
    """Start from the first, and keep adding the farthest. Also return the largest distance."""
    distance = np.abs(centres[:, None] - centres).max(axis=2)
    chosen = [0]
    while len(chosen) < min(count, len(centres)):
        nearest = distance[chosen].min(axis=0)
        nearest[chosen] = -1
        chosen.append(int(nearest.argmax()))
    return chosen, distance.max()
