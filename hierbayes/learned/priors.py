"""A prior learned from a simulation's catalogue."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.learned.baselines import Baseline
from hierbayes.learned.densities import Density, Side
from hierbayes.learned.families import Family
from hierbayes.learned.features import Features, is_symbolic, read_finite, read_weights
from hierbayes.learned.fitting import fit_density
from hierbayes.learned.lattices import Lattice
from hierbayes.learned.maximisation import Gaussians
from hierbayes.learned.mixtures import GaussianMixture, as_member
from hierbayes.learned.reach import fit_reach
from hierbayes.learned.variables import Learned
from hierbayes.learned.warps import fit_warp

_STAND_INS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPrior(Density):
    """A `Density` that is also a PyMC distribution. Call it with a name, as you would one."""

    @property
    def density(self) -> Density:
        return self

    @property
    def domain(self) -> None:
        return None

    def simulate(self, rng: np.random.Generator, size: Any, *parameters: np.ndarray) -> np.ndarray:
        return self.rows(np.empty((*(() if size is None else size), 0)), rng)

    def __call__(self, name: str, **options: Any) -> Variable:
        """Add a variable to the enclosing model. It takes ``shape``, ``dims`` and the like.

        A catalogue's named columns label its last axis, unless you give ``dims``.
        """
        names, dim = self.values.features.names, f"{name}_column"
        if options.get("observed") is not None and not is_symbolic(options["observed"]):
            features = self.values.features
            options["observed"] = features.shaped(features.observations(options["observed"]))
        rv = Learned(name, self, **options)
        if names and "dims" not in options:
            model = pm.modelcontext(None)
            model.add_coord(dim := model.name_for(dim), names)
            model.named_vars_to_dims[rv.name] = [*[None] * (rv.ndim - 1), dim]
        return rv

    def dist(self, **options: Any) -> Variable:
        """Return it unnamed, as a builder's ``priors=`` and ``true_x=`` take it."""
        return Learned.dist(self, **options)


def prior_from(mixture: Gaussians, features: Features, rng: np.random.Generator) -> LearnedPrior:
    """Return a known mixture as a prior. Its own draws stand for the simulations."""
    weights, means, covariances = mixture
    chosen, size = rng.choice(len(weights), _STAND_INS, p=weights), features.size
    noise = np.matvec(
        np.linalg.cholesky(covariances)[chosen], rng.standard_normal((_STAND_INS, size))
    )
    warp = fit_warp(rows := means[chosen] + noise, False)
    slopes = 1 / (warp.knee * warp.scale)
    warped = Gaussians(weights, warp.forward(means.T).T, covariances * slopes * slopes.T)
    return LearnedPrior(
        values=Side(features, fit_reach(warp, rows)),
        given=None,
        bounds=np.tile([[-np.inf], [np.inf]], size),
        lattice=Lattice(np.zeros(size), rows[0]),
        warp=warp,
        given_warp=warp.part(slice(0)),
        baseline=Baseline(
            0 * slopes, slopes[:, :0], 0 * np.eye(size), 1 + 0 * slopes, warp.varies, None
        ),
        family=GaussianMixture(),
        members=(as_member(warped),),
        held=rows[:0],
        count=0,
        seed=0,
    )


def learn_prior(
    samples: Any,
    *,
    density: str | Family = "autoregressive",
    bounds: Any = None,
    weights: Any = None,
    seed: int | None = None,
) -> LearnedPrior:
    """Learn a prior from a catalogue: a column, an array with a row for each object, or a table.

    The other arguments are as for `hierbayes.learned.learn_density`.

    Examples
    --------
    >>> import hierbayes as hb
    >>> prior = learn_prior(np.random.default_rng(1).gamma(3, 1, 5000), bounds=(0, None), seed=1)
    >>> with pm.Model():
    ...     counts = pm.Poisson("counts", prior("rate"), observed=[3, 5, 4])
    ...     fit = hb.sample(seed=1)
    >>> round(float(fit.posterior["rate"].mean()))
    4
    """
    table = read_finite(samples, "samples")
    weights = read_weights(weights, len(table[1]), samples)
    fitted = fit_density(table, None, density, bounds=bounds, weights=weights, seed=seed)
    return LearnedPrior(**vars(fitted))
