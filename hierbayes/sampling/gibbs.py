"""Gibbs sampling: give each block of variables the best step it can have."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from hierbayes.distributions.estimates import estimator_noises
from hierbayes.sampling.attempts import Attempt, Setup
from hierbayes.sampling.chains import Chain
from hierbayes.sampling.conjugacy import fixed_bounds, gaussian_steps, is_gaussian
from hierbayes.sampling.dispersal import disperse
from hierbayes.sampling.steps.block import Block
from hierbayes.sampling.steps.discrete import discrete_step
from hierbayes.sampling.steps.ellipse import Ellipse
from hierbayes.sampling.steps.gaussian import GaussianStep
from hierbayes.sampling.steps.local import Slice
from hierbayes.sampling.steps.nuts import NutsBlock
from hierbayes.sampling.steps.sweep import Order, SweepChain
from hierbayes.sampling.steps.user import Conditional, UserConditional
from hierbayes.sampling.target import Target

_LARGEST_SLICED = 12
_SCOUT_TUNE = 60

type MakeSteps = Callable[[np.ndarray, int], list[Block]]


@dataclass(frozen=True, kw_only=True)
class Gibbs:
    """Update one block of variables at a time, given all the others.

    Conditionally Gaussian variables, and discrete ones with few values, are drawn exactly. Other
    discrete ones take a random walk. The rest share a slice sampler, or NUTS if they are many.

    Parameters
    ----------
    conditionals
        Your own draws, by variable name or tuple of names. Each function takes a dict of the free
        variables' current values and a NumPy generator, and returns the new value or values.
    order
        ``"random"`` shuffles the blocks for every pass; ``"reversing"`` runs them to and fro.
    """

    conditionals: Mapping[str | tuple[str, ...], Conditional] = field(default_factory=dict)
    order: Order = "random"

    def __post_init__(self) -> None:
        if self.order not in ("random", "reversing"):
            raise ValueError(f'order must be "random" or "reversing", not {self.order!r}.')

    def attempts(self, setup: Setup, after: Attempt | None = None) -> Iterator[Attempt]:
        """Yield a run, which starts where the run ``after`` stopped, if there was one.

        If a conditional that was taken for Gaussian proves not to be, yield one without that step.
        """
        misfits: set[str] = set()
        while True:
            attempt = self._attempt(setup, after, misfits)
            yield attempt
            if not (found := _misfits(attempt.chains)):
                return
            misfits |= found

    def _attempt(self, setup: Setup, after: Attempt | None, misfits: set[str]) -> Attempt:
        model = setup.as_written
        paired = self.conditionals
        taken = [name for key in paired for name in ([key] if isinstance(key, str) else key)]
        if unknown := set(taken) - model.rvs.keys():
            raise ValueError(f"conditionals: {sorted(unknown)} are not among {[*model.rvs]}.")
        noises = [rv.name for rv in estimator_noises(model.model)]
        others = [name for name in model.rvs if name not in (*taken, *noises)]
        continuous = [name for name in others if name not in model.discrete]

        # A user's draw holds the others' own values fixed, so their coordinates must not follow it.
        natural = {*taken, *(name for name in continuous if _follows(model, name, taken))}
        bounds = {n: ends for n in continuous if (ends := fixed_bounds(model, n)) is not None}
        # A transform that removes bounds also bends a Gaussian. A shift and rescaling does not.
        bounded = {name for name, ends in bounds.items() if np.isfinite(ends).any()}
        probes = _probes(setup)
        trial = in_natural_coordinates(model, natural | bounded)
        points = [trial.from_other(setup.target, p) for p in probes]
        gaussian = {
            n: ends
            for n, ends in bounds.items()
            if n not in misfits and is_gaussian(trial, [n], *points)
        }
        target = in_natural_coordinates(model, natural | (bounded & gaussian.keys()))
        points = [target.from_other(setup.target, p) for p in probes]
        exact = gaussian_steps(target, gaussian, *points) if gaussian and target.curvature else []

        rest = [name for name in continuous if not any(name in step.names for step in exact)]
        # NUTS diverges at a bound, so it gets only the variables that have been freed of theirs.
        smooth = [
            name
            for name in rest
            if name not in target.transforms or np.isinf(bounds.get(name, 0.0)).all()
        ]
        if len(target.index(smooth)) <= _LARGEST_SLICED or not target.gradient:
            smooth = []
        sliced = [name for name in rest if name not in smooth]

        def make_steps(start: np.ndarray, tune: int) -> list[Block]:
            # Labels go first, so that they fit the start rather than pull it to their mean.
            return [
                *(UserConditional(target, key, f) for key, f in paired.items()),
                *(discrete_step(target, name) for name in others if name in target.discrete),
                *(Ellipse(target, [name]) for name in noises),
                *map(copy, exact),
                *([NutsBlock(target, smooth, start)] if smooth else []),
                *([Slice(target, sliced, start, tune)] if sliced else []),
            ]

        chains = sweep_chains(setup, target, make_steps, setup.tune(400), self.order, after)
        steps = "; ".join(
            f"{type(step).__name__} for {', '.join(step.names)}" for step in chains[0].sweep.methods
        )
        return Attempt("gibbs", f"Steps: {steps}.", list[Chain](chains), 64_000, _misfit_faults)


def _misfits(chains: list[Any]) -> set[str]:
    steps = (step for chain in chains for step in chain.sweep.methods)
    return {name for s in steps if isinstance(s, GaussianStep) and s.misfit for name in s.names}


def _misfit_faults(chains: list[SweepChain]) -> list[str]:
    names = ", ".join(sorted(_misfits(chains)))
    return [f"{names} proved not to be conditionally Gaussian. Leave out draws=."] if names else []


def sweep_chains(
    setup: Setup,
    target: Target,
    make_steps: MakeSteps,
    tune: int,
    order: Order = "reversing",
    after: Attempt | None = None,
) -> list[SweepChain]:
    """Return a chain of fresh steps from each starting point."""

    def chain(tune: int, start: np.ndarray) -> SweepChain:
        return SweepChain(
            target, tune, setup.rng.spawn(1)[0], start, make_steps(start, tune), order
        )

    scout = partial(chain, max(_SCOUT_TUNE, tune // 8))
    return [chain(tune, x) for x in (after.ends(target) if after else setup.starts(target, scout))]


def _follows(model: Target, name: str, leaders: list[str]) -> bool:
    """Whether a variable's transform depends on any of these variables."""
    structure, rv = model.structure, model.rvs[name]
    if not leaders or (transform := structure.transforms[rv]) is None:
        return False
    sources = set(ancestors([transform.backward(structure.values[rv], *rv.owner.inputs)]))
    return any(model.rvs[leader] in sources for leader in leaders)


def in_natural_coordinates(model: Target, names: set[str]) -> Target:
    """Return the same posterior without the transforms of these variables."""
    transforms = model.structure.transforms
    return model.with_transforms(
        {rv.name: None for rv in transforms if rv.name in names and transforms[rv]}
    )


def _probes(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of valid points, between which to test for a Gaussian."""
    points = disperse(setup.target, 48, setup.rng)[0]
    return points, np.roll(points, 1, axis=0)
