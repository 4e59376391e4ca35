"""`evidence`: choose how to integrate a posterior, and account for every constant."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from hierbayes.checks.integrals import Density, Integral, by_bridge, by_importance
from hierbayes.checks.normalising import doubtful_prior, improper_priors, scaled_priors
from hierbayes.checks.same_data import Data, data_of
from hierbayes.checks.symmetry import folded
from hierbayes.checks.tempering import by_tempering
from hierbayes.distributions.estimates import estimator_noises
from hierbayes.distributions.protocol import fields
from hierbayes.distributions.typical import typical
from hierbayes.sampling.attempts import Setup
from hierbayes.sampling.auto import Auto
from hierbayes.sampling.convergence import ConvergenceError
from hierbayes.sampling.draws import flattened
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.independent import fitted_proposal
from hierbayes.sampling.interrupts import plain_ctrl_c
from hierbayes.sampling.pairing import converged_variables
from hierbayes.sampling.peaks import holding
from hierbayes.sampling.proposal import proposal_from
from hierbayes.sampling.running import Run
from hierbayes.sampling.seeds import chosen_seed
from hierbayes.sampling.stand_ins import StandIns
from hierbayes.sampling.target import Target

_METHODS = ("importance", "bridge", "tempering")
# A larger error is no longer a reliable statement about itself.
_LARGEST_ERROR = 0.5
_LEAST_EFFICIENCY, _LARGEST_FITTED, _LONGEST_CHAIN, _MOST_SURVEYS = 0.25, 100, 16_000, 8

type Variables = dict[str, np.ndarray]


@dataclass(frozen=True)
class Evidence:
    """The log of a model's evidence, and its Monte Carlo standard error.

    ``method`` is ``"importance"``, ``"bridge"`` or ``"tempering"``.
    """

    log_z: float
    error: float
    method: str
    seed: int
    model: pm.Model = field(repr=False, compare=False)
    data: Data = field(repr=False, compare=False)


def evidence(
    model: pm.Model | None = None,
    fit: xr.DataTree | None = None,
    *,
    error: float = 0.01,
    method: str = "auto",
    seed: int | None = None,
    executor: Executor | None = None,
) -> Evidence:
    """Return ``log Z = log ∫ likelihood · prior``, for any PyMC model with proper priors.

    A prior that an ordering or another transform cuts off is normalised over what is left. Each
    ``Potential`` counts as a factor of the likelihood, just as it is written.

    Parameters
    ----------
    fit
        A converged fit of this model, which saves sampling it again.
    error
        The standard error to aim for. The result states the one that was reached.
    method
        ``"auto"`` tries ``"importance"`` sampling from a proposal fitted at the peaks, then
        ``"bridge"`` sampling from posterior draws, and then ``"tempering"``.
    seed, executor
        As for `sample`.

    Raises
    ------
    ValueError
        If a prior is improper or was scaled from the data. It names the variable.
    ConvergenceError
        If no method passes its own checks.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mean", 0, 3), 4, observed=5.0)
    >>> round(evidence(model, seed=1).log_z, 1)  # log Normal(5 | 0, 5) = -3.03
    -3.0
    """
    model, seed = pm.modelcontext(model).root, chosen_seed(seed)
    if method not in ("auto", *_METHODS) or not 0 < error < np.inf:
        raise ValueError(f'method must be "auto" or one of {_METHODS}, and error must be positive.')
    refuse_meaningless(model)
    rng, methods = np.random.default_rng(seed), _METHODS if method == "auto" else (method,)
    with one_blas_thread(), plain_ctrl_c():
        variables = None if fit is None else converged_variables(model, fit)
        fast, variables, offset = _without_slow_functions(model, variables, rng, executor)
        search = Search(methods, error, rng, executor)
        found = search.integral(fast, variables)
        if found.method != "tempering" and (prior := doubtful_prior(model)):
            try:
                mass = replace(search, methods=_METHODS[:2], goal=error / 2).integral(prior, None)
            except ConvergenceError as failure:
                names = ", ".join(rv.name for rv in prior.free_RVs)
                raise ValueError(f"The prior of {names} seems to be improper.") from failure
            found = Integral(found.log - mass.log, np.hypot(found.error, mass.error), found.method)
    total = found.log + offset[0], np.hypot(found.error, offset[1])
    return Evidence(float(total[0]), float(total[1]), found.method, seed, model, data_of(model))


def refuse_meaningless(model: pm.Model) -> None:
    """Refuse a model whose evidence would mean nothing, or is out of reach."""
    if names := improper_priors(model):
        raise ValueError(
            f"The prior of {', '.join(names)} is improper, so the evidence is arbitrary. "
            "Give a proper one, such as hb.flat(low, high)."
        )
    if estimator_noises(model):
        raise ValueError("An estimated likelihood has too many dimensions for an evidence.")
    if found := fields(model):
        raise ValueError(
            f"{found[0].variable} has too many dimensions for an evidence. Fit the spectrum, and "
            "compare models of its bandpowers with hb.gaussian."
        )
    if names := scaled_priors(model):
        raise ValueError(
            f"The default prior of {', '.join(names)} is scaled from the data, so a Bayes factor "
            "would use the data twice. Give your own with priors=, or for true_x a population."
        )


def _without_slow_functions(
    model: pm.Model, variables: Variables | None, rng: np.random.Generator, executor: Any
) -> tuple[pm.Model, Variables | None, tuple[float, float]]:
    """Return the model with its emulators in place, its draws, and the log density's offset."""
    stand_ins = StandIns(model, rng)
    if not stand_ins.uses:
        return model, variables, (0.0, 0.0)
    if variables is None:
        last = Run(Auto(), rng, executor).with_stand_ins(model)[-1]
        if last.verdict.problems:
            raise ConvergenceError(
                "\n- ".join(["The model must be sampled first.", *last.verdict.problems])
            )
        variables = last.variables
    return stand_ins.fitted_to(variables), variables, stand_ins.offset(variables)


@dataclass(frozen=True)
class Search:
    """It tries each method in turn. Only tempering divides by the prior's own mass."""

    methods: tuple[str, ...]
    goal: float
    rng: np.random.Generator
    executor: Executor | None

    def integral(self, model: pm.Model, variables: Variables | None) -> Integral:
        if not model.free_RVs:
            return Integral(float(typical(model.logp())), 0.0, "importance")
        start = variables and {rv.name: variables[rv.name][0, 0] for rv in model.free_RVs}
        setup = Setup(model, 4, None, start, self.rng)
        ordered, log_copies = folded(setup.as_written, self.rng)
        if log_copies:
            setup, variables = Setup(ordered, 4, None, None, self.rng), None
        found = self._importance(setup) if "importance" in self.methods else None
        if found is None and "bridge" in self.methods:
            found = self._bridge(setup, variables)
        if found is not None:
            return found._replace(log=found.log + log_copies)
        if "tempering" in self.methods and (found := self._tempering(setup, log_copies)):
            return found
        raise ConvergenceError(
            f"No method ({', '.join(self.methods)}) gave an evidence that passed its checks. See "
            "what hb.sample says of the model, and integrate out what latent variables you can."
        )

    def _importance(self, setup: Setup) -> Integral | None:
        target, peaks = setup.target, setup.peaks
        # A proposal can fit a funnel's bulk and miss its neck, which its own draws never show.
        if (
            not peaks
            or setup.funnels
            or target.dim > _LARGEST_FITTED
            or not self._knows_peaks(setup)
        ):
            return None
        if not all(peak.regular and peak.frame.ndim == 2 for peak in holding(setup.peaks)):
            return None
        target, proposal, score = fitted_proposal(setup)
        if score < _LEAST_EFFICIENCY:
            return None
        return by_importance(Density(target, proposal.peak.position), proposal, self.goal, self.rng)

    def _knows_peaks(self, setup: Setup) -> bool:
        """Where there are several, survey again until twice running no new one matters."""
        quiet = 0 if setup.has_several_peaks else 2
        for _ in range(_MOST_SURVEYS):
            if quiet == 2:
                break
            known = len(holding(setup.peaks))
            setup.survey_again()
            quiet = quiet + 1 if len(holding(setup.peaks)) <= known else 0
        return quiet == 2 and setup.is_surveyed

    def _bridge(self, setup: Setup, variables: Variables | None) -> Integral | None:
        if variables is not None and not setup.has_several_peaks:
            found = self._bridge_from(setup.target, variables)
            if found and found.error < _LARGEST_ERROR:
                return found
        found, draws = None, None
        while draws is None or (found and found.error > 1.5 * self.goal and draws < _LONGEST_CHAIN):
            if found and draws:
                draws = min(int(draws * (found.error / self.goal) ** 2), _LONGEST_CHAIN)
            last = Run(Auto(), self.rng, self.executor, draws).of(setup.model, setup)[-1]
            if last.verdict.problems or last.verdict.caveats:
                break
            found = self._bridge_from(last.chains[0].target, last.variables) or found
            draws = last.chains[0].length
        return found if found and found.error < _LARGEST_ERROR else None

    def _bridge_from(self, target: Target, variables: Variables) -> Integral | None:
        points = target.vectors(flattened(variables))
        chains = points.reshape(len(next(iter(variables.values()))), -1, target.dim)
        return by_bridge(Density(target, _middle(points)), chains, self.rng)

    def _tempering(self, setup: Setup, log_copies: float) -> Integral | None:
        """Its particles show where the mass is, so a proposal fitted to them may do far better."""
        if not (tempered := by_tempering(setup.model, self.rng, self.executor)):
            return None
        (found, particles), target = tempered, setup.target
        if len(self.methods) > 1:
            points = target.vectors(particles)
            density = Density(target, _middle(points))
            proposal = proposal_from(density.spread(points, self.rng), self.rng)
            if better := by_importance(density, proposal, self.goal, self.rng):
                return better._replace(log=better.log + log_copies)
        return found if found.error < _LARGEST_ERROR else None


def _middle(points: np.ndarray) -> np.ndarray:
    """Return the circular mean of each coordinate."""
    return np.angle(np.exp(1j * points).mean(axis=0))
