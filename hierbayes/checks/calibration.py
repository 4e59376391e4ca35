"""`calibrate`: fit data that were simulated from the prior, and rank the truth in each fit."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from pymc.backends.arviz import find_observations
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from hierbayes.checks.normalising import improper_priors, scaled_priors
from hierbayes.checks.ranks import Calibration
from hierbayes.checks.terms import data_simulator, log_likelihood
from hierbayes.data.files import PathLike
from hierbayes.distributions import likelihoods
from hierbayes.distributions.typical import typical
from hierbayes.sampling import identities
from hierbayes.sampling.batches import Batch
from hierbayes.sampling.draws import flattened
from hierbayes.sampling.labels import component_variables
from hierbayes.sampling.run import chosen_method
from hierbayes.sampling.running import Run
from hierbayes.sampling.seeds import check_count
from hierbayes.sampling.stand_ins import forgetting
from hierbayes.sampling.surgery import copied
from hierbayes.sampling.target import Target

# Far fewer than a converged fit's effective draws, so that they are independent.
_RANKED_DRAWS = 99
_MOST_ELEMENTS, _MOST_TRIES = 16, 10_000

type Simulate = Callable[[dict[str, Any], np.random.Generator], Any]


def calibrate(
    model: pm.Model | None = None,
    *,
    simulate: Simulate | None = None,
    replicates: int = 200,
    method: Any = "auto",
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> Calibration:
    """Run simulation-based calibration (Talts et al. 2018) on a builder's model, or on your own.

    Each replicate draws the truth from the model's prior, simulates data, fits them, and ranks the
    truth among the draws. The priors stay as they are, even those that were scaled from the data.

    Parameters
    ----------
    simulate
        ``f(truth, rng)``, given the variables' values by name. It returns a dict of new values for
        observed or data variables; or a model built afresh with the same priors; or None, to reject
        this truth. By default the graph simulates its own data, which tests the sampler and the
        density. A simulator of yours tests the model too.
    replicates
        200 show a bias of a third of an sd, and 500 one of a fifth.
    method
        As for `sample`.
    seed, executor, checkpoint
        As for `sample_many`.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Normal("mean", 0, 1), 1, observed=np.zeros(9))
    ...     wrong = calibrate(simulate=lambda truth, rng: {"y": rng.normal(truth["mean"], 3, 9)},
    ...                       replicates=40, seed=1)
    >>> wrong.passed
    False
    """
    model = pm.modelcontext(model).root
    check_count("replicates", replicates, 10)
    if names := improper_priors(model):
        raise ValueError(
            f"The prior of {', '.join(names)} is improper, so it cannot be drawn from."
        )
    if simulate is None and (obstacle := _obstacle(model)):
        raise ValueError(f"This model cannot simulate its own data: {obstacle}. Give simulate=.")
    job = Replicates(model, simulate, chosen_method(method))
    if not np.ptp(Target(model).prior_draws(8, np.random.default_rng(0)), axis=0).any():
        raise ValueError("The prior cannot be drawn from. Give each CustomDist a random= or dist=.")
    identity = (
        f"{identities.of_model(model)} {identities.of_function((simulate, method))}"
        if checkpoint
        else ""
    )
    batch = Batch("Calibrating", job, replicates, seed, identity)
    records = [
        r for piece in batch.run(executor, checkpoint) for r in json.loads(piece.attrs["records"])
    ]
    failures = {i: failure for i, (_, failure) in enumerate(records) if failure}
    return Calibration(pd.DataFrame([ranks for ranks, _ in records]), failures, batch.seed or 0)


def _obstacle(model: pm.Model) -> str:
    if model.potentials:
        return f"nothing can be drawn from the Potential {model.potentials[0].name}"
    if not model.observed_RVs:
        return "it has no observed variable"
    for part in likelihoods(model).values():
        if part.has_limits:
            return "its limits or missing values do not say how to censor new data"
        if not part.takes_new_data:
            return "it must be built afresh for new data"
    return ""


def _share_observations(model: pm.Model) -> dict[Variable, Variable]:
    """Let all observed values be changed without changing the model's graph.

    Return each new shared variable, with the expression that it replaced.
    """
    replaced = {}
    for name, values in find_observations(model).items():
        rv = model[name]
        if not isinstance(model.rvs_to_values[rv], SharedVariable):
            shared = pytensor.shared(np.asarray(values, rv.dtype), shape=rv.type.shape)
            replaced[shared] = model.rvs_to_values[rv]
            model.rvs_to_values[rv], model.values_to_rvs[shared] = shared, rv
            rv.tag.observations = shared
    return replaced


class Replicates:
    """The job of a calibration. It changes the data of its own copy of the model."""

    def __init__(self, model: pm.Model, simulate: Simulate | None, method: Any) -> None:
        self.model, self.simulate, self.method = copied(model), simulate, method
        self._expressions = _share_observations(self.model)

    @cached_property
    def _prior(self) -> Target:
        return Target(copied(self.model), compiled=False)

    @cached_property
    def _simulator(self) -> Simulate:
        return self.simulate or data_simulator(self._prior.model)

    def __call__(self, piece: range, generators: list[np.random.Generator]) -> xr.DataTree:
        return xr.DataTree(xr.Dataset(attrs={"records": json.dumps([*map(self._one, generators)])}))

    def _one(self, rng: np.random.Generator) -> tuple[dict[str, float], str]:
        """Return a replicate's ranks, and why its fit failed."""
        truth, made = self._simulated(rng)
        model = made if isinstance(made, pm.model.core.BaseModel) else self._holding(made)
        if model is not self.model and (names := scaled_priors(model)):
            raise ValueError(
                f"simulate: its model scales the prior of {', '.join(names)} from each new set of "
                "data. Priors must stay fixed, so give them with priors=."
            )
        run = Run(self.method, rng, trusts_priors=True)
        try:
            with forgetting(model):
                last = run.with_stand_ins(model)[-1]
        except ValueError as error:
            return {}, str(error)
        return _ranks(model, truth, flattened(last.variables), rng), " ".join(last.verdict.problems)

    def _simulated(self, rng: np.random.Generator) -> tuple[dict[str, Any], Any]:
        for _ in range(_MOST_TRIES):
            # A draw that breaks an ordering is NaN in the sampler's coordinates.
            if np.isfinite(point := self._prior.prior_draws(1, rng)).all():
                values = self._prior.variables(point, derived=True)
                truth = {name: value[0] for name, value in values.items()}
                if (made := self._simulator(truth, rng)) is not None:
                    return truth, made
        raise ValueError(f"{_MOST_TRIES} draws of the prior in a row were rejected.")

    def _holding(self, data: Any) -> pm.Model:
        model = self.model
        places = {v.name: v for v in model.data_vars}
        places |= {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        if not isinstance(data, Mapping) or not data or not {*data} <= {*places}:
            observed = [rv.name for rv in model.observed_RVs] or [*places]
            raise ValueError(
                f"simulate: must return a model, or a dict with keys such as {observed}."
            )
        if any(p.has_limits or not p.takes_new_data for p in likelihoods(model).values()):
            raise ValueError(
                "simulate: must return a model built afresh, for its limits or its points."
            )
        for name, values in data.items():
            if np.shape(values) != (shape := places[name].get_value(borrow=True).shape):
                raise ValueError(f"simulate: {name} has shape {np.shape(values)}, not {shape}.")
            held = np.asarray(values, places[name].dtype)
            if held.dtype.kind != "f" and not np.array_equal(held, values):
                raise ValueError(
                    f"simulate: the model holds {name} as {held.dtype}, which would round these "
                    "values. If they may be fractions, build the model with floats."
                )
            places[name].set_value(held)
        # Observed values may be a function of the data variables, if only a change of type.
        given = {places[name] for name in data}
        for shared, expression in self._expressions.items():
            if shared not in given and given & {*ancestors([expression])}:
                shared.set_value(np.asarray(typical(expression), shared.dtype))
        return model


def _ranks(
    model: pm.Model, truth: dict[str, Any], draws: dict[str, np.ndarray], rng: np.random.Generator
) -> dict[str, float]:
    """Rank each variable's elements, and the log likelihood, which shows data that were ignored."""
    hidden = {name for part in likelihoods(model).values() for name in part.stand_for_data}
    # A Deterministic may read the data, which have changed since the truth was drawn.
    if model.deterministics and not hidden and all(rv.name in truth for rv in model.free_RVs):
        target = Target(model, compiled=False)
        point = target.vectors({name: np.asarray(truth[name])[None] for name in target.rvs})
        truth = truth | {name: v[0] for name, v in target.variables(point, derived=True).items()}
    size = len(next(iter(draws.values())))
    chosen = np.arange(count := min(size, _RANKED_DRAWS)) * size // count
    both = {
        name: np.concatenate([np.asarray(truth[name], values.dtype)[None], values[chosen]])
        for name, values in draws.items()
        if name in truth.keys() - hidden and np.shape(truth[name]) == values.shape[1:]
    }
    series, labelled = {}, component_variables(model)
    for name, values in both.items():
        places = [*np.ndindex(values.shape[1:])] if name not in labelled else []
        for index in places[:: -(-len(places) // _MOST_ELEMENTS) or 1]:
            series[f"{name}{list(index) or ''}"] = values[:, *index]
    if all(rv.name in both for rv in model.free_RVs):
        series["log likelihood"] = log_likelihood(model, both)
    # Ties, and the steps between ranks, are broken at random, so that the result is uniform.
    return {
        label: float(((v < v[0]).sum() + rng.random() * (v == v[0]).sum()) / len(v))
        for label, v in series.items()
    }
