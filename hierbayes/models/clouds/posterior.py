"""What follows from the fit of a mixture to noisy points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.data import Measured
from hierbayes.distributions.laws import law_of
from hierbayes.distributions.projected import Projected
from hierbayes.distributions.protocol import Draws, Labelled, Sketch
from hierbayes.distributions.true_x import Population
from hierbayes.models.densities import density_points, density_sketch
from hierbayes.models.parts import Part

_PLOTTED = 200


@dataclass(frozen=True)
class CloudPosterior(Part):
    """The `Likelihood` of a deconvolution. ``missing`` counts the values that were not measured."""

    parameters: tuple[str, ...]
    scaled_priors: tuple[str, ...]
    units: tuple[Any, ...]
    missing: int

    @property
    def components(self) -> tuple[str, ...]:
        names = "means", "sds", "partial_corrs", "shares"
        return tuple(self.full(name) for name in names if name in self.names)

    @property
    def has_limits(self) -> bool:
        return self.missing > 0

    def _law(self, model: pm.Model) -> Projected:
        return law_of(self.scope(model)["points"])

    def latent_size(self, model: pm.Model) -> int:
        return super().latent_size(model) * len(model.coords[self.full("axis")])

    def notes(self, model: pm.Model) -> list[str]:
        rows, columns = self.scope(model).array("measured").shape
        return [
            f"There are {rows} points of {columns} values, and {self.missing} values are missing."
        ]

    def faults(self, draws: Draws) -> list[str]:
        return []

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        law, scope = self._law(draws.model), self.scope(draws.model)
        true, shares = draws.simulate(
            lambda noise: law.true_values(scope["measured"], noise),
            len(scope.array("measured")),
            rng,
        )
        return {
            "true": ((self.row_dim, self.full("axis")), true),
            "membership": ((self.row_dim, self.full("kind")), shares.mean(axis=0)),
        }

    def predict(
        self, draws: Draws, x: list[Measured], rng: np.random.Generator, groups: Any, parent: bool
    ) -> Labelled:
        population = self._law(draws.model).population
        columns = density_points(x, self.units, groups)
        return {"density": (("point",), np.exp(draws.evaluate([population.logp([*columns])])[0]))}

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Sketch]:
        draws, found = draws.thinned(_PLOTTED), []
        log_weight, means, root = self._law(draws.model).population
        true = self.latents(draws.thinned(1), rng)["true"][1][0]
        for i, name in enumerate(draws.model.coords[self.full("axis")]):
            alone = Population(log_weight, (means[i],), ((pt.sqrt(sum(t**2 for t in root[i])),),))

            def density(grid: np.ndarray, alone: Population = alone) -> np.ndarray:
                return np.exp(draws.evaluate([alone.logp([pt.as_tensor(grid)])])[0])

            caption = "The deconvolved density, and a histogram of one draw of the true values."
            found.append(density_sketch(true[:, i], density, f"true {name}", caption))
        return found
