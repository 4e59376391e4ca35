"""The posterior of one observation, from rounds of simulations that close in on it."""

from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hierbayes.data.files import PathLike
from hierbayes.learned.densities import Density
from hierbayes.learned.families import Family, Gaussian
from hierbayes.learned.features import Features
from hierbayes.learned.fitting import chosen_family, fit_density
from hierbayes.learned.inputs import read_rows, read_simulations, refuse_missing
from hierbayes.learned.regions import Region, draw_within, likely_region
from hierbayes.learned.simulators import MOST_SIMULATIONS, Prior, Simulator
from hierbayes.learned.storage import Stored, load
from hierbayes.sampling import identities
from hierbayes.sampling.batches import open_checkpoint
from hierbayes.sampling.convergence import ConvergenceError
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.many import simulate_many
from hierbayes.sampling.seeds import check_count
from hierbayes.sampling.trees import as_tree

_CHAINS, _FEWEST, _HOPELESS = 4, 100, 10.0
# A region with more of the prior than this saves too little to be worth its edge.
_LARGEST_REGION = 0.5
_MOST_AT_EDGE = 0.03


@dataclass(frozen=True, eq=False)
class Round(Stored):
    """Weighted draws of the prior within a region of this prior ``mass``, or with none anywhere."""

    points: np.ndarray
    weights: np.ndarray
    region: Region | None = None
    mass: float = 1.0

    def intensity(self, points: np.ndarray) -> np.ndarray:
        """Return how densely it samples these points, relative to the prior."""
        is_held = self.region.holds(points) if self.region else np.ones(len(points), bool)
        return is_held * len(self.weights) / self.mass


def sequential_posterior(
    simulator: Simulator,
    prior: Any,
    observed: Any,
    *,
    simulations: int = 10_000,
    rounds: int = 4,
    draws: int = 1000,
    density: str | Family = "autoregressive",
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> xr.DataTree:
    """Learn the posterior of one observation, spending the simulations where it lies.

    The first round draws from the prior. Each later one draws from the prior within the region
    that holds 99.98% of the posterior so far (Deistler, Gonçalves & Macke 2022). All the rounds'
    simulations in that region are pooled, each weighted by the prior over the pooled proposal.

    Parameters
    ----------
    simulator, prior, seed, executor, checkpoint
        As for `simulate`. The prior must be continuous.
    observed
        The data, in the shape of one simulation.
    simulations
        How many to run over all the ``rounds``.
    draws
        How many independent draws to put in each of four chains.
    density
        As for `learn_density`.

    Returns
    -------
    xarray.DataTree
        The groups ``posterior``, ``observed_data`` and ``simulations``. Its ``attrs`` count the
        ``failed`` simulations.

    Examples
    --------
    >>> import pymc as pm
    >>> prior = {"mean": pm.Uniform.dist(-100, 100)}
    >>> fit = sequential_posterior(
    ...     lambda row, rng: rng.normal(row, 0.1), prior, [3.0], simulations=600, rounds=2, seed=1
    ... )
    >>> round(float(fit.posterior["mean"].mean()), 1)
    3.0
    """
    check_count("rounds", rounds, 1)
    check_count("draws", draws, 1)
    check_count("simulations", simulations, _FEWEST * rounds, MOST_SIMULATIONS)
    space, family = Prior(prior), chosen_family(density)
    if space.target.discrete:
        raise ValueError(f"prior: {space.target.discrete} is discrete. Use learn_posterior.")
    observed = read_rows([observed], "observed")[1].reshape(np.shape(observed))
    refuse_missing(flat := observed.ravel(), "observed")
    folder = None if checkpoint is None else Path(checkpoint)
    job = [identities.of_model(space.model), identities.of_array(flat)] if folder else []
    seed = open_checkpoint(folder, f"{job} {simulations} {rounds} {family}", seed)
    *streams, last = np.random.default_rng(seed).spawn(rounds + 1)

    done, outputs = list[Round](), list[np.ndarray]()
    for k, (rng, share) in enumerate(zip(streams, _shares(simulations, rounds), strict=True)):
        path, own_seed = folder and folder / f"round_{k}.npz", int(rng.integers(2**32))
        if path and path.exists():
            done.append(load(path))
        else:
            with one_blas_thread():
                done.append(_next_round(space, done, outputs, flat, family, share, rng))
            if path:
                done[-1].save(path)
        options: Any = {"executor": executor, "checkpoint": path and path.with_suffix("")}
        x = simulate_many(simulator, space.table(done[-1].points), seed=own_seed, **options)
        if np.squeeze(x[0]).shape != np.squeeze(observed).shape:
            raise ValueError(
                f"observed: has shape {observed.shape}; simulations have {x[0].shape}."
            )
        outputs.append(x.reshape(share, -1))

    learned = _learned(space, done, outputs, family, last)
    learned.condition.check(flat[None], "observed")
    points = _allowed_draws(space, learned, flat, draws, last)
    fit = _as_fit(space, points, done, np.vstack(outputs), flat, seed)
    if (region := done[-1].region) and region.holds(points, 1.0).mean() < 1 - _MOST_AT_EDGE:
        raise ConvergenceError(
            "The posterior reaches the edge of the region that the last round simulated, and may "
            "go beyond it. Use more rounds or more simulations. The draws are in .fit.",
            fit,
        )
    return fit


def _as_fit(
    space: Prior, points: np.ndarray, done: list[Round], x: np.ndarray, observed: Any, seed: int
) -> xr.DataTree:
    variables = space.target.variables(points, derived=True)
    posterior = {name: v.reshape(_CHAINS, -1, *v.shape[1:]) for name, v in variables.items()}
    attrs = {
        "method": "sequential posterior",
        "reason": f"{len(x)} simulations in {len(done)} rounds. The draws are independent.",
        "failed": int((~np.isfinite(x).all(axis=1)).sum()),
        "seed": seed,
    }
    fit = as_tree(space.model, {"posterior": posterior}, attrs)
    fit["observed_data"] = xr.Dataset({"x": ("x_dim", observed)})
    theta = space.table(np.vstack([each.points for each in done]))
    rounds = np.repeat(range(len(done)), [len(each.points) for each in done])
    fit["simulations"] = xr.Dataset(
        {"theta": (("simulation", "parameter"), theta), "x": (("simulation", "x_dim"), x)},
        {"parameter": [*theta], "round": ("simulation", rounds)},
    )
    return fit


def _shares(simulations: int, rounds: int) -> list[int]:
    return [(simulations + k) // rounds for k in range(rounds)]


def _next_round(
    space: Prior,
    done: list[Round],
    outputs: list[np.ndarray],
    observed: np.ndarray,
    family: Family,
    count: int,
    rng: np.random.Generator,
) -> Round:
    if done:
        density = _learned(space, done, outputs, family, rng)
        if density.condition.reach.excess(observed[None])[0] >= 0:
            if len(done) == 1:
                density.condition.check(observed[None], "observed", _HOPELESS)
            # A network cannot be trusted beyond its data, and a linear fit can point the way.
            density = _learned(space, done, outputs, Gaussian(), rng)
        region, guide = likely_region(density, observed, rng)
        points, weights, mass = draw_within(space, region, guide, count, rng)
        if mass < _LARGEST_REGION:
            return Round(points, weights, region, mass)
    return Round(space.draw(count, rng), np.ones(count))


def _learned(
    space: Prior,
    done: list[Round],
    outputs: list[np.ndarray],
    family: Family,
    rng: np.random.Generator,
) -> Density:
    """Learn the posterior under the prior within the last round's region."""
    found = read_simulations(np.vstack([each.points for each in done]), np.vstack(outputs))
    intensities = np.array([each.intensity(found.theta) for each in done])
    weights = np.concatenate([each.weights for each in done]) / intensities.sum(axis=0)
    kept = found.is_valid & (intensities[-1] > 0)
    labels = space.table(found.theta[:1]).columns
    names = tuple(labels) if len(labels) == space.target.dim else None
    tables = (
        (Features("theta", (space.target.dim,), names), found.theta[kept]),
        (found.outputs, found.x[kept]),
    )
    seed = int(rng.integers(2**32))
    density = fit_density(*tables, family, bounds=space.bounds, weights=weights[kept], seed=seed)
    if not density.baseline.is_free.all():
        raise ValueError("The simulator has no noise, so the posterior is a point. Add the errors.")
    return density


def _allowed_draws(
    space: Prior, density: Density, observed: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Bounds are built into the density. This removes draws in any other gap of the prior."""
    found, count = np.empty((0, space.target.dim)), _CHAINS * draws
    for _ in range(100):
        points = density.rows(np.broadcast_to(observed, (count, len(observed))), rng)
        if len(found := np.vstack([found, points[space.target.logps(points) > -np.inf]])) >= count:
            return found[:count]
    raise ValueError("The learned posterior lies almost wholly where the prior is zero.")
