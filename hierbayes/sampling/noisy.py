"""Sample a model whose likelihood is estimated from random numbers."""

from collections.abc import Iterator
from functools import cached_property

from hierbayes.sampling.attempts import Attempt, Method, Setup
from hierbayes.sampling.auto import Auto
from hierbayes.sampling.gibbs import Gibbs
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.peaks import Peak
from hierbayes.sampling.target import Target


class NoisySetup(Setup):
    """Chains move in the whole model, and store all of it but those numbers."""

    @cached_property
    def _survey(self) -> tuple[list[Peak], bool]:
        """The peaks would be those of the noise, so short runs find the starting points."""
        return [], True

    def attempts(self, method: Method) -> Iterator[Attempt]:
        if not isinstance(method, Auto | Gibbs):
            raise ValueError('An estimated likelihood needs method="auto", "gibbs" or a Gibbs.')
        stored = outline(self.model)
        if not stored.free_RVs:
            raise ValueError("The model has no free variables but its estimator's noise.")
        for attempt in (method if isinstance(method, Gibbs) else Gibbs()).attempts(self):
            target = Target(stored, attempt.chains[0].target.transforms)
            for chain in attempt.chains:
                chain.store_only(target)
            attempt.reason = f"Pseudo-marginal slices. {attempt.reason}"
            yield attempt
