"""Run a method's attempts until one converges."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.distributions.estimates import estimator_noises
from hierbayes.distributions.protocol import fields
from hierbayes.sampling.attempts import Attempt, Method, Setup
from hierbayes.sampling.auto import Auto
from hierbayes.sampling.chains import STATISTICS, Chain
from hierbayes.sampling.convergence import Verdict, judge
from hierbayes.sampling.draws import PosteriorDraws
from hierbayes.sampling.executors import extend
from hierbayes.sampling.fields import FieldSetup
from hierbayes.sampling.noisy import NoisySetup
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.scaled_priors import scaled_prior_faults
from hierbayes.sampling.stand_ins import MOST_ROUNDS, StandIns

_CHECKED_DRAWS = 100
# A run is not extended beyond 2 GB of draws.
_MOST_NUMBERS = 2**28
_MOST_STORED = 2 * 10**9
_SCOUTING_DRAWS = 400
_LONG_TRAJECTORY = 250


@dataclass
class Run:
    """The arguments of `sample`. Its methods return the attempts that they made."""

    method: Method
    rng: np.random.Generator
    executor: Executor | None = None
    draws: int | None = None
    chains: int = 4
    tune: int | None = None
    start: Mapping[str, Any] | None = None
    trusts_priors: bool = False

    def __post_init__(self) -> None:
        self._rounds: list[tuple[Setup, list[Attempt]]] = []
        self._is_unchecked = False

    def with_stand_ins(self, model: pm.Model) -> list[Attempt]:
        """Sample afresh for as long as the stand-ins of slow functions need refitting."""
        stand_ins = StandIns(model, self.rng)
        if not stand_ins.uses:
            return self.of(model)
        self._is_unchecked = True
        stand_ins.begin(self.start)
        scout = replace(self, method=Auto(), draws=_SCOUTING_DRAWS, tune=None, executor=None)
        for _ in range(MOST_ROUNDS):
            fast = stand_ins.approximated()
            history = scout.of(outline(fast)) if stand_ins.are_rough else self.of(fast)
            if history[-1].is_probe or not (objection := stand_ins.review(history[-1].variables)):
                self._is_unchecked = False
                return history
            if stand_ins.are_exhausted:
                break
        history[-1].verdict.is_hopeless = True
        history[-1].verdict.faults.append(
            f"The emulator cannot stand in for its function: {objection}. It needs a smooth "
            "function with little numerical noise. Raise the function's accuracy, narrow the "
            "priors, give start=, or do without the emulator."
        )
        return history

    def of(self, model: pm.Model, setup: Setup | None = None) -> list[Attempt]:
        """Sample a model as it is. It may have been surveyed already."""
        kind = FieldSetup if fields(model) else NoisySetup if estimator_noises(model) else Setup
        setup = setup or kind(model, self.chains, self.tune, self.start, self.rng)
        setup.trusts_priors, history = self.trusts_priors, list[Attempt]()
        # Until this round has draws, Ctrl-C falls back on the one before.
        self._rounds = [(setup, history), *self._rounds[:1]]
        for attempt in setup.attempts(self.method):
            history.append(attempt)
            draws = None if attempt.is_probe else self.draws
            _lengthen(attempt, setup, draws, self.executor)
            if attempt.is_probe and attempt.verdict.is_hopeless:
                attempt.verdict = Verdict(faults=attempt.verdict.faults, is_hopeless=True)
            verdict = attempt.verdict
            # At a fixed length, only "auto" tries again, and not for mere shortness.
            is_final = draws and (verdict.is_sound or not isinstance(self.method, Auto))
            if is_final or verdict.is_hopeless or not verdict.problems:
                break
        return history

    def salvaged(self) -> list[Attempt]:
        """After Ctrl-C, return the latest attempts that have draws, if there are any."""
        for setup, attempts in self._rounds:
            if history := [a for a in attempts if any(chain.length for chain in a.chains)]:
                _assess(history[-1], setup)
                if self._is_unchecked:
                    fault = "The emulator has not passed its check over these draws."
                    history[-1].verdict.faults.append(fault)
                return history
        return []


def _lengthen(attempt: Attempt, setup: Setup, draws: int | None, executor: Executor | None) -> None:
    """Run to the given length, or for as long as more length can bring convergence."""
    length = draws or attempt.first
    tune, stored = attempt.chains[0].tune, attempt.chains[0].stored
    with np.errstate(all="ignore"):
        one = stored.variables(stored.support_point[None], derived=True)
    per_draw = sum(values.size for values in one.values())
    each = length * (per_draw + len(STATISTICS)) + tune * stored.dim
    if (size := len(attempt.chains) * each) > _MOST_STORED:
        raise ValueError(
            f"The draws would take {size * 8e-9:.0f} GB, of at most {_MOST_STORED * 8e-9:.0f}. "
            "Ask for fewer, leave out large Deterministics, or for a sky leave out keep_sky."
        )
    while True:
        extend(attempt.chains, length, executor, f"Sampling ({attempt.method})")
        _assess(attempt, setup)
        verdict = attempt.verdict
        longest = min(attempt.longest, _MOST_NUMBERS // (per_draw * len(attempt.chains)))
        # Diagnostics of a short run are noisy, so the forecast must be well out of reach.
        # Very long trajectories make that doubt too dear.
        doubt = 1 if attempt.chains[0].statistics["n_steps"].mean() > _LONG_TRAJECTORY else 3
        is_hopeless = length * verdict.shortfall > doubt * longest or length >= longest
        if draws or not verdict.problems or not verdict.is_sound or is_hopeless:
            return
        growth = np.clip(1.3 * verdict.shortfall, 1.5, 8)
        length = min(int(length * growth / 100) * 100, longest)


def _assess(attempt: Attempt, setup: Setup) -> None:
    """Fill in the attempt's variables and verdict, from the largest block of finished draws."""
    lengths = sorted((chain.length for chain in attempt.chains), reverse=True)
    length = lengths[int(np.argmax(np.array(lengths) * np.arange(1, len(lengths) + 1)))]
    chains = attempt.chains = [chain for chain in attempt.chains if chain.length >= length]
    attempt.variables, statistics = gather(chains, chains[0].tune, length)
    target = chains[0].stored
    must_move = [name for name in target.rvs if name not in target.discrete]
    attempt.verdict = judge(
        target.model, attempt.variables, must_move, int(statistics["diverging"].sum())
    )
    faults = attempt.check(chains) or setup.peak_faults(chains)
    attempt.verdict.faults += faults or ([] if setup.trusts_priors else scaled_prior_faults(chains))
    draws = PosteriorDraws(setup.model, attempt.variables).thinned(_CHECKED_DRAWS)
    faults = setup.model_faults(chains, draws)
    attempt.verdict.faults += faults
    attempt.verdict.is_hopeless = bool(faults)


def gather(
    chains: list[Chain], start: int, length: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    piece = slice(start, start + length)
    positions = np.concatenate([chain.positions[piece] for chain in chains])
    variables = (target := chains[0].stored).variables(target.sorter(positions), derived=True)
    return (
        {name: v.reshape(len(chains), length, *v.shape[1:]) for name, v in variables.items()},
        statistics_of(chains, piece),
    )


def statistics_of(chains: list[Chain], piece: slice) -> dict[str, np.ndarray]:
    return {name: np.array([c.statistics[name][piece] for c in chains]) for name in STATISTICS}
