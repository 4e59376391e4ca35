"""Draw parameters from a PyMC prior, and run a simulator on them."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob import transforms
from pytensor.graph.traversal import ancestors

from hierbayes.data.files import PathLike
from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.typical import is_random
from hierbayes.learned.features import Features
from hierbayes.sampling import identities
from hierbayes.sampling.batches import open_checkpoint
from hierbayes.sampling.many import simulate_many
from hierbayes.sampling.seeds import check_count
from hierbayes.sampling.target import Target

type Simulator = Callable[[np.ndarray, np.random.Generator], Any]

_RANGES = transforms.IntervalTransform, transforms.LogTransform, transforms.LogOddsTransform
MOST_SIMULATIONS = 10**8


def _as_model(prior: Any) -> pm.Model:
    if isinstance(prior, pm.Model):
        return prior
    named = prior if isinstance(prior, Mapping) else {"theta": prior}
    if not all(map(is_random, named.values())):
        raise ValueError("prior: give a pm.Model, a .dist(), or a dict of .dist()s by name.")
    parts = [v for rv in named.values() for v in ancestors(rv.owner.inputs) if is_random(v)]
    if len({*parts}) < len(parts) or {*parts} & {*named.values()}:
        raise ValueError("prior: its entries depend on each other. Write them in a pm.Model.")
    model = pm.Model(model=None)
    for name, rv in named.items():
        model.register_rv(change_dist_size(rv, (), expand=True), name)
    return model


class Prior:
    """A PyMC prior over flat points.

    A variable with fixed bounds keeps its own units, in which posteriors are simplest. One with
    any other constraint is in the coordinates of its transform.
    """

    def __init__(self, prior: Any) -> None:
        self.model = model = _as_model(prior)
        if model.observed_RVs or model.potentials or not model.free_RVs:
            raise ValueError("prior: needs free variables, and no observed ones or Potentials.")
        for rv in model.free_RVs:
            if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat):
                raise ValueError(f"prior: {rv} is improper, and so cannot be drawn from.")
        self.target = Target(model, compiled=False)
        points = self.draw(8, np.random.default_rng(0))
        found = {name: self._fixed_ends(name, points) for name in self.target.slices}
        plain = {name: ends for name, ends in found.items() if ends is not None}
        self.bounds = np.tile([[-np.inf], [np.inf]], self.target.dim)
        for name, ends in plain.items():
            self.bounds[:, self.target.slices[name]] = ends
        self.target = self.target.with_transforms(dict.fromkeys(plain))

    def _fixed_ends(self, name: str, points: np.ndarray) -> Any:
        """Return a variable's bounds, if they are all that its transform keeps and do not vary."""
        transform = self.model.rvs_to_transforms[self.model[name]]
        if isinstance(transform, transforms.CircularTransform):
            return [[-np.pi], [np.pi]]
        if not isinstance(transform, _RANGES):
            return [[-np.inf], [np.inf]] if isinstance(transform, Standardised) else None
        far = np.array([points, points])
        far[..., self.target.slices[name]] = [[[-800.0]], [[800.0]]]
        ends = self.target.variables(far.reshape(-1, self.target.dim))[name]
        ends = ends.reshape(2, len(points), -1)
        return np.sort(ends[:, 0], axis=0) if (ends == ends[:, :1]).all() else None

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return points. Draws that break an ordering are made again."""
        found, tried = np.empty((0, self.target.dim)), 0
        while len(found) < count:
            points = self.target.prior_draws(size := max(count - len(found), tried // 4, 8), rng)
            found, tried = np.vstack([found, points[np.isfinite(points).all(axis=1)]]), tried + size
            if tried > 1000 * (len(found) + 10) or (count > 1 and not np.ptp(points, axis=0).any()):
                raise ValueError("prior: it cannot be drawn from.")
        return found[:count]

    def table(self, points: np.ndarray) -> pd.DataFrame:
        """Return the variables' own values, flattened in the order that the model has them."""
        variables = self.target.variables(points)
        labels = [n for name, v in variables.items() for n in Features(name, v.shape[1:]).labels]
        columns = [values.reshape(len(points), -1) for values in variables.values()]
        return pd.DataFrame(np.hstack(columns, dtype=float), columns=labels)


def simulate(
    simulator: Simulator,
    prior: Any,
    simulations: int,
    *,
    seed: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of draws of a prior, and an array of what the simulator gave for each.

    Parameters
    ----------
    simulator
        ``simulator(row, rng)`` returns an array, with NaN if it failed. The row holds the prior's
        free variables, flattened, in the order in which they were made.
    prior
        A ``pm.Model`` with no data, a ``.dist()``, or a dict of them by name.
    seed, executor, checkpoint
        As for `hierbayes.sampling.simulate_many`.

    Examples
    --------
    >>> prior = {"mean": pm.Normal.dist(0, 1), "sd": pm.Uniform.dist(1, 2)}
    >>> theta, x = simulate(lambda row, rng: rng.normal(*row, 3), prior, 100, seed=1)
    >>> [*theta], x.shape
    (['mean', 'sd'], (100, 3))
    """
    check_count("simulations", simulations, 1, MOST_SIMULATIONS)
    space, folder = Prior(prior), None if checkpoint is None else Path(checkpoint)
    seed = open_checkpoint(folder, identities.of_model(space.model) if folder else "", seed)
    rng = np.random.default_rng(seed)
    theta = space.table(space.draw(simulations, rng))
    options = {"executor": executor, "checkpoint": folder and folder / "simulations"}
    return theta, simulate_many(simulator, theta, seed=seed, **options)  # type: ignore[arg-type]
