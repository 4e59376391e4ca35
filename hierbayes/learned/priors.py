"""A prior learned from a simulation's catalogue."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from hierbayes.learned.densities import Density
from hierbayes.learned.families import Family
from hierbayes.learned.features import is_symbolic
from hierbayes.learned.fitting import fit_density
from hierbayes.learned.inputs import read_finite, read_weights
from hierbayes.learned.variables import Learned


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
    weights = read_weights(weights, len(table[1]), {"samples": samples})
    fitted = fit_density(table, None, density, bounds=bounds, weights=weights, seed=seed)
    return LearnedPrior(**vars(fitted))
