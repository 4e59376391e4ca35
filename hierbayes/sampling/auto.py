"""Choose a method from the model's dimension, gradients and shape."""

from collections.abc import Iterator

from hierbayes.sampling.attempts import Attempt, Setup
from hierbayes.sampling.gibbs import Gibbs
from hierbayes.sampling.hamiltonian import NUTS
from hierbayes.sampling.independent import GOOD_EFFICIENCY, LEAST_FOR_PEAKS, independent_attempt
from hierbayes.sampling.peaks import FEW_DIMENSIONS, FEW_WITHOUT_GRADIENTS

# Beyond this dimension, even slight departures from a Gaussian add up to uneven weights.
_LARGEST_FITTED = 40


class Auto:
    """Try the cheapest method that suits the model, then sturdier ones."""

    def attempts(self, setup: Setup) -> Iterator[Attempt]:
        target = setup.target
        if target.discrete:
            yield from _because(f"Gibbs, since {setup.gradient_obstacle}.", Gibbs().attempts(setup))
            return

        why = f"{target.dim} continuous parameter{'s' * (target.dim > 1)}"
        is_small = target.dim <= FEW_DIMENSIONS or (setup.peaks and not target.gradient)
        if setup.peaks and setup.peaks[0].regular and target.dim <= _LARGEST_FITTED:
            is_small = is_small or setup.peaks[0].frame.ndim == 2
        if setup.has_several_peaks and setup.peaks[1].regular and setup.peaks[1].frame.ndim == 2:
            why, is_small = f"{why} with several peaks", True
        elif setup.funnels:
            why, is_small = f"{why} with a funnel", False
        if is_small:
            attempt, score = independent_attempt(setup, "")
            attempt.reason = (
                f"{why}, which a fitted independent proposal covers with {score:.0%} efficiency."
            )
            if score >= (1.5 * LEAST_FOR_PEAKS if setup.has_several_peaks else GOOD_EFFICIENCY):
                yield attempt
            why += ", which no fitted proposal covered well"

        if setup.gradient_obstacle:
            yield from _because(f"{why}; {setup.gradient_obstacle}.", Gibbs().attempts(setup))
            return
        for attempt in _because(f"{why}, and gradients.", NUTS().attempts(setup)):
            yield attempt
        # Slice sampling is slower, but is not upset by a hard edge or a jump in the density.
        if target.dim <= FEW_WITHOUT_GRADIENTS and not attempt.verdict.faults:
            yield from _because(f"{why}, on which NUTS failed.", Gibbs().attempts(setup, attempt))


def _because(why: str, attempts: Iterator[Attempt]) -> Iterator[Attempt]:
    for attempt in attempts:
        attempt.reason = f"{why} {attempt.reason}".strip()
        yield attempt
