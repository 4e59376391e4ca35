"""What a method starts from, and the runs that it proposes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pymc as pm

from hierbayes.distributions.protocol import Draws, faults
from hierbayes.sampling.chains import Chain
from hierbayes.sampling.convergence import Verdict
from hierbayes.sampling.dispersal import disperse
from hierbayes.sampling.funnels import non_centred
from hierbayes.sampling.peaks import Peak, find_peaks, holding, merged
from hierbayes.sampling.scouts import scouted_starts
from hierbayes.sampling.steps.sweep import SweepChain
from hierbayes.sampling.target import Target

# Every chain must visit a peak with more of the mass than this.
_MUST_VISIT = 1e-2
_SCOUTS = 16


@dataclass
class Attempt:
    """One set of chains. `sample` runs them and fills in the draws' variables and verdict.

    Attributes
    ----------
    longest
        The most draws per chain worth making before giving up.
    check
        Returns the faults that only this method can see.
    first
        The draws per chain to make before the first check.
    is_probe
        Whether it only looks for a fault in the model, and so ignores the user's length.
    """

    method: str
    reason: str
    chains: list[Chain]
    longest: int
    check: Callable[[list[Any]], list[str]] = lambda chains: []
    first: int = 1000
    is_probe: bool = False
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    verdict: Verdict = field(default_factory=Verdict)

    def ends(self, target: Target) -> np.ndarray:
        """Return where the chains stopped, in the coordinates of ``target``."""
        ends = np.array([chain.positions[-1] for chain in self.chains])
        return target.from_other(self.chains[0].target, ends)


class Method(Protocol):
    """A way of sampling."""

    def attempts(self, setup: Setup) -> Iterator[Attempt]:
        """Yield runs to try. It is resumed only if the last one did not converge."""


class Setup:
    """A model with the user's settings, and the survey of its posterior that methods share."""

    # Whether a default prior may lie far from the posterior, as in a calibration it will.
    trusts_priors = False

    def __init__(
        self,
        model: pm.Model,
        chains: int,
        tune: int | None,
        start: Mapping[str, Any] | None,
        rng: np.random.Generator,
        *,
        compiled: bool = True,
    ) -> None:
        self.chains, self._tune, self._start, self.rng = chains, tune, start, rng
        self.model, self.as_written = model, Target(model, compiled=compiled)
        self.funnels = non_centred(self.as_written)
        self.target = self.as_written.with_transforms(self.funnels)
        # Better to fail on a Deterministic now than after sampling.
        self.target.variables(self.target.support_point[None], derived=True)
        if start is not None:
            self.target.support_point = self.target.point_with(start)
            if self.target.logps(self.target.support_point[None])[0] == -np.inf:
                raise ValueError("start: the posterior density is zero there.")

    def attempts(self, method: Method) -> Iterator[Attempt]:
        """Yield the runs that a method makes of this model."""
        return method.attempts(self)

    def tune(self, usual: int) -> int:
        """Return the length of warm-up."""
        return usual if self._tune is None else self._tune

    @cached_property
    def _survey(self) -> tuple[list[Peak], bool]:
        return find_peaks(self.target, self.rng)

    @property
    def peaks(self) -> list[Peak]:
        """The peaks of `target`, the most massive first."""
        return self._survey[0]

    @property
    def is_surveyed(self) -> bool:
        """Whether more searching had stopped finding more mass."""
        return self._survey[1]

    def survey_again(self) -> None:
        """Add the peaks that a fresh search finds."""
        peaks, is_complete = find_peaks(self.target, self.rng)
        self._survey = merged(self.target, [*self.peaks, *peaks]), is_complete and self.is_surveyed

    @cached_property
    def gradient_obstacle(self) -> str:
        """Why a Hamiltonian method cannot run, or an empty string if it can."""
        target = self.target
        if target.discrete:
            return f"{', '.join(target.discrete)} is discrete"
        if not target.gradient:
            return "the model has no gradient"
        slopes = np.array([target.gradient(x)[1] for x in disperse(target, 32, self.rng)[0]])
        is_felt = (np.abs(slopes) > 0).any(axis=0)
        flat = [name for name, piece in target.slices.items() if not is_felt[piece].all()]
        return f"the gradient in {', '.join(flat)} is zero or NaN everywhere" if flat else ""

    @property
    def has_several_peaks(self) -> bool:
        """Whether more than one peak matters."""
        return len(holding(self.peaks)) > 1

    def starts(
        self, target: Target, scout: Callable[[np.ndarray], SweepChain] | None = None
    ) -> np.ndarray:
        """Return a starting point for each chain: around every peak that matters, and no other.

        Where peaks cannot be climbed, short runs of the chains that ``scout`` makes find them.
        """
        if self._start is not None:
            return target.from_other(
                self.target, np.tile(self.target.support_point, (self.chains, 1))
            )
        if peaks := holding(self.peaks):
            near = [self._near(peaks[i % len(peaks)]) for i in range(self.chains)]
            return target.from_other(self.target, np.array(near))
        points = target.from_other(self.target, disperse(self.target, 64, self.rng)[0][:_SCOUTS])
        points = points[target.logps(points) > -np.inf]
        return scouted_starts([scout(x) for x in points], self.chains) if scout else points

    def _near(self, peak: Peak) -> np.ndarray:
        """Return a point that is, if the density allows, a little farther out than a draw."""
        z = self.rng.standard_normal(self.target.dim)
        offset = peak.frame @ z if peak.frame.ndim == 2 else peak.frame * z
        points = peak.position + np.array([1.5, 0.7, 0.3, 0.1, 0.01, 0.0])[:, None] * offset
        return points[np.argmax(self.target.logps(points) > peak.logp - 10 - 3 * len(z))]

    def model_faults(self, chains: list[Chain], draws: Draws) -> list[str]:
        """Return the faults that no way of sampling would cure."""
        return faults(draws)

    def peak_faults(self, chains: list[Chain]) -> list[str]:
        """Object if the chains do not all travel between the peaks that matter."""
        if not self.is_surveyed:
            return [
                "The posterior has many peaks, and each larger search found new ones that matter. "
                "Narrow the priors to the region of interest, or give the best point as start=."
            ]
        # An irregular peak may be a climb that stalled on a ridge. R-hat judges those.
        peaks = [peak for peak in holding(self.peaks, _MUST_VISIT) if peak.regular]
        differ = self.target.sorter.differ
        peaks[1:] = [p for p in peaks[1:] if differ(p.position, peaks[0].position, peaks[0].widths)]
        for chain in chains if len(peaks) > 1 else []:
            if not all(0 < self._share_beyond(chain, peaks[0], peak) < 1 for peak in peaks[1:]):
                return [
                    f"The posterior has {len(peaks)} separate peaks, and the chains do not move "
                    "between them, so their weights are unknown. Break the symmetry with an "
                    "ordering or a prior, or fit each peak on its own."
                ]
        for peak in self.peaks[1:] if self._start is not None else []:
            if any(self._share_beyond(chain, self.peaks[0], peak) == 1 for chain in chains):
                return ["start= has trapped the chains in a minor peak. Leave it out."]
        return []

    def _share_beyond(self, chain: Chain, main: Peak, other: Peak) -> float:
        """Return the share of a chain's draws that are over halfway from one peak to another."""
        draws = self.target.sorter(
            self.target.from_other(chain.stored, chain.positions[chain.tune :])
        )
        axis = main.whiten(other.position)
        return float(np.mean(main.whiten(draws) @ axis > axis @ axis / 2))
