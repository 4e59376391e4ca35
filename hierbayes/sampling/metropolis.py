"""Metropolis-Hastings, with a choice of proposal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hierbayes.sampling.attempts import Attempt, Setup
from hierbayes.sampling.chains import Chain
from hierbayes.sampling.gibbs import in_natural_coordinates, sweep_chains
from hierbayes.sampling.independent import independent_attempt
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.steps.discrete import discrete_step
from hierbayes.sampling.steps.local import RandomWalk
from hierbayes.sampling.steps.user import Propose, UserProposal

_LONGEST = 256_000


@dataclass(frozen=True, kw_only=True)
class Metropolis:
    """Metropolis-Hastings.

    Parameters
    ----------
    proposal
        ``"adaptive"`` is a random walk that learns the posterior's covariance in warm-up and is
        tuned to accept 0.3 of its moves. Discrete variables get steps of their own.

        ``"fitted"`` draws independently from a Student-t mixture fitted to every peak.

        A function ``(point, rng) -> (new, log_correction)`` is your own. ``point`` is a dict of
        the free variables' values, ``new`` holds those that move, and ``log_correction`` is
        ``log q(point | new) − log q(new | point)``: zero for a symmetric proposal.
    """

    proposal: Literal["adaptive", "fitted"] | Propose = "adaptive"

    def __post_init__(self) -> None:
        if not callable(self.proposal) and self.proposal not in ("adaptive", "fitted"):
            raise ValueError(
                f'proposal must be "adaptive", "fitted" or a function, not {self.proposal!r}.'
            )

    def attempts(self, setup: Setup) -> Iterator[Attempt]:
        if callable(self.proposal):
            yield _with_own_proposal(setup, self.proposal)
        elif self.proposal == "adaptive":
            yield _adaptive(setup)
        elif setup.peaks:
            yield independent_attempt(setup, "Independent proposal, fitted to the posterior.")[0]
        else:
            raise ValueError(
                "A fitted proposal needs continuous variables, and gradients if there are many. "
                'Use method="auto".'
            )


def _adaptive(setup: Setup) -> Attempt:
    target = setup.target
    continuous = [name for name in target.rvs if name not in target.discrete]
    frame = setup.peaks[0].frame if setup.peaks and not setup.funnels else None
    frame = np.diag(frame) if frame is not None and frame.ndim == 1 else frame

    def make_steps(start: np.ndarray, tune: int) -> list[Block]:
        walk = [RandomWalk(target, continuous, start, tune, frame)] if continuous else []
        return [*walk, *(discrete_step(target, name) for name in target.discrete)]

    chains = sweep_chains(setup, target, make_steps, setup.tune(2000))
    return Attempt("metropolis", "Adaptive random walk.", list[Chain](chains), _LONGEST)


def _with_own_proposal(setup: Setup, propose: Propose) -> Attempt:
    target = in_natural_coordinates(setup.as_written, {*setup.as_written.rvs})
    chains = sweep_chains(
        setup, target, lambda *_: [UserProposal(target, [*target.rvs], propose)], setup.tune(1000)
    )
    return Attempt("metropolis", "The user's proposal.", list[Chain](chains), _LONGEST)
