"""Sample a model that holds a `Field`: far too many variables to survey, or to store."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.distributions.protocol import Draws, fields
from hierbayes.sampling.attempts import Attempt, Method, Setup
from hierbayes.sampling.auto import Auto
from hierbayes.sampling.chains import Chain
from hierbayes.sampling.draws import PosteriorDraws
from hierbayes.sampling.frames import BlockFrame
from hierbayes.sampling.gibbs import Gibbs
from hierbayes.sampling.hamiltonian import NUTS, NutpieChain, first_frame, learned_frame
from hierbayes.sampling.outlines import must_keep, outline
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.steps.sweep import SweepChain
from hierbayes.sampling.steps.trajectory import Trajectory
from hierbayes.sampling.steps.variance import ConjugateVariance
from hierbayes.sampling.target import Target

# The field's widest modes are judged by the mean variance of this many neighbours.
_NEIGHBOURS = 400
_LARGEST_DENSE = 30
# A trajectory lasts this many of their sds.
_DURATION = 2.4
_WORTH_THREADS = 3000


class FieldSetup(Setup):
    """It surveys the model's outline. Chains move in ``whole``, and mostly store the outline."""

    def __init__(
        self,
        model: pm.Model,
        chains: int,
        tune: int | None,
        start: Mapping[str, Any] | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(outline(model), chains, tune, start, rng, compiled=False)
        self.model, self.fields = model, fields(model)
        self.whole = Target(model, self.funnels)
        is_kept = any(must_keep(model, field) for field in self.fields)
        self.stored = self.whole if is_kept else self.target
        self._names = ", ".join(field.variable for field in self.fields)
        if self.whole.discrete or not self.whole.gradient:
            raise ValueError(
                f"{self._names} can only be sampled with gradients, and {self.gradient_obstacle}. "
                "Sum out discrete variables, and wrap a Python function in hb.learned.Emulator."
            )

    def attempts(self, method: Method) -> Iterator[Attempt]:
        """Try the compound step, which is several times the faster, and then NUTS."""
        if not isinstance(method, Auto | Gibbs | NUTS) or getattr(method, "conditionals", None):
            raise ValueError(
                f'A model with {self._names} takes "auto", "gibbs" with no conditionals of yours, '
                '"nuts" or "hmc".'
            )
        starts, small = self._start_fields(), first_frame(self)
        ladder = [] if isinstance(method, NUTS) else [(self._gibbs, 0.8), (self._gibbs, 0.97)]
        if not isinstance(method, Gibbs):
            nuts = method if isinstance(method, NUTS) else NUTS()
            ladder += [(partial(self._nuts, nuts), max(nuts.target_accept, a)) for a in (0.8, 0.97)]
        if self._misfits(starts[0]):
            # One draw confirms it, which saves a long run on a wrong setup.
            attempt = self._gibbs(starts, small, 0.8)
            for chain in attempt.chains:
                chain.tune = 0
            yield replace(attempt, first=1, longest=1, is_probe=True)
        for make, accept in ladder:
            yield (attempt := make(starts, small, accept))
            starts = np.array([chain.last for chain in attempt.chains])
            small = learned_frame(attempt, self.target, _LARGEST_DENSE)

    def model_faults(self, chains: list[Chain], draws: Draws) -> list[str]:
        return self._misfits(chains[0].last) + super().model_faults(chains, draws)

    def _misfits(self, x: np.ndarray) -> list[str]:
        values = self.whole.point(x)
        return [fault for f in self.fields for fault in f.misfit(self.model, values[f.variable])]

    def _start_fields(self) -> np.ndarray:
        """Return each chain's start, with its fields drawn given the rest.

        The spread of the draws also sets how long a trajectory must be.
        """
        small = np.resize(self.starts(self.target), (max(self.chains, 2), self.target.dim))
        values = self.target.variables(small)
        draws = PosteriorDraws(self.target.model, {name: v[None] for name, v in values.items()})
        self._blocks = []
        for field in self.fields:
            values[field.variable], block = field.start(draws, self.rng)
            self._blocks.append((self.whole.slices[field.variable], block))
        starts, widest = self.whole.vectors(values), 1.0
        for piece, block in self._blocks:
            variances = starts[:, piece.start + len(block) : piece.stop].var(axis=0, ddof=1)
            runs = np.array_split(variances, len(variances) // _NEIGHBOURS + 1)
            widest = max([widest, *(run.mean() for run in runs if run.size)])
        self._duration = _DURATION * np.sqrt(widest)
        if (self.whole.logps(starts) == -np.inf).any():
            raise ValueError(f"The model's density is zero where the data put {self._names}.")
        return starts[: self.chains]

    def _frame(self, small: np.ndarray) -> BlockFrame:
        """Join the fields' frames to the outline's."""
        frame = BlockFrame(self.whole.dim)
        for piece, block in self._blocks:
            frame.put_triangle(piece.start, block)
        if names := [name for name in self.target.rvs if name in self.whole.rvs]:
            frame.put(self.whole.index(names), small)
        return frame

    def _gibbs(self, starts: np.ndarray, small: np.ndarray, accept: float) -> Attempt:
        whole, frame = self.whole, self._frame(small)
        conjugate = [field for field in self.fields if field.variance in whole.rvs]

        def chain(start: np.ndarray, rng: np.random.Generator) -> Chain:
            steps: list[Block] = [ConjugateVariance(whole, field) for field in conjugate]
            steps.append(Trajectory(whole, frame, self._duration, accept))
            return SweepChain(whole, self.tune(60), rng, start, steps, "fixed")

        steps = [f"a conjugate draw of {field.variance}" for field in conjugate]
        steps.append(f"a Hamiltonian move of {self._names} and the rest, to accept {accept}")
        return self._attempt("gibbs", f"Steps: {'; '.join(steps)}.", starts, chain)

    def _nuts(self, method: NUTS, starts: np.ndarray, small: np.ndarray, accept: float) -> Attempt:
        frame, settings = self._frame(small), method.settings() | {"target_accept": accept}
        return self._attempt(
            method.name,
            f"Whitened {self._names}, target acceptance {accept}.",
            starts,
            lambda start, rng: NutpieChain(self.whole, self.tune(200), rng, start, frame, settings),
        )

    def _attempt(self, method: str, why: str, starts: np.ndarray, make: Any) -> Attempt:
        chains = list(map(make, starts, self.rng.spawn(len(starts)), strict=True))
        for chain in chains:
            chain.store_only(self.stored)
            chain.parallel = self.whole.dim > _WORTH_THREADS
        # The more variables there are, the longer it takes for the worst R-hat to pass.
        return Attempt(method, why, chains, 16_000, first=300 if self.target.dim < 10 else 500)
