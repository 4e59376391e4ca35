"""What follows from the fit of a Gaussian process density."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hierbayes.data import Measured
from hierbayes.distributions.laws import law_of
from hierbayes.distributions.protocol import Draws, Labelled, Sketch
from hierbayes.distributions.squashed import Squashed
from hierbayes.models.densities import density_points, density_sketch
from hierbayes.models.parts import Part

# How much a finer grid may change the log likelihood from draw to draw.
_LARGEST_ERROR = 0.1
_PLOTTED, _SIMULATED = 200, 20_000


@dataclass(frozen=True)
class SmoothPosterior(Part):
    """The `Likelihood` of a Gaussian process density."""

    parameters: tuple[str, ...]
    units: tuple[Any, ...]
    scaled_priors = ()

    def _law(self, model: pm.Model) -> Squashed:
        return law_of(self.scope(model)["points"])

    def notes(self, model: pm.Model) -> list[str]:
        law, rows = self._law(model), len(self.scope(model).array("measured"))
        return [
            f"There are {rows} points. Along each axis there are {law.amplitudes.type.shape[0]} "
            f"cosines, and {law.cells} cells for the normaliser."
        ]

    def faults(self, draws: Draws) -> list[str]:
        law, scope = self._law(draws.model), self.scope(draws.model)
        count, rows = law.amplitudes.type.shape[0], len(scope.array("measured"))
        # The shortest waves should be left to their prior, and so make little difference.
        is_long = np.indices(law.amplitudes.type.shape).max(axis=0) < 0.8 * count
        coarser = law._replace(amplitudes=law.amplitudes * is_long)
        change = law.log_normaliser(law.cells) - law.log_normaliser(2 * law.cells)
        gain = (law.logp(scope["measured"]) - coarser.logp(scope["measured"])).sum()
        errors, gains = draws.evaluate([rows * change, gain])
        advice = (
            f"Raise basis= from {count}, or transform the values to make their density smoother."
        )
        if not (np.std(errors) <= _LARGEST_ERROR and np.abs(errors).mean() <= 0.01 * rows):
            return [f"The density is too sharp for the grid of its normaliser. {advice}"]
        if gains.mean() > 3 + 0.003 * rows:
            return [f"The density has detail that its cosines cannot follow. {advice}"]
        return []

    def _density(self, draws: Draws, rows: np.ndarray) -> np.ndarray:
        return np.exp(draws.evaluate([self._law(draws.model).logp(pt.as_tensor(rows))])[0])

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        rows = self.scope(draws.model).array("measured")
        return {"density": ((self.row_dim,), self._density(draws, rows))}

    def predict(
        self, draws: Draws, x: list[Measured], rng: np.random.Generator, groups: Any, parent: bool
    ) -> Labelled:
        rows = density_points(x, self.units, groups).T
        return {"density": (("point",), self._density(draws, rows))}

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Sketch]:
        rows, law = self.scope(draws.model).array("measured"), self._law(draws.model)
        draws, labels = draws.thinned(_PLOTTED), draws.model.coords[self.full("axis")]
        if rows.ndim == 1:
            caption = "The density, and a histogram of the data."
            return [
                density_sketch(rows, lambda grid: self._density(draws, grid), labels[0], caption)
            ]
        new = draws.thinned(60).simulate(lambda noise: [law.draw(noise)], _SIMULATED, rng)[0]

        def marginal(axis: int) -> Any:
            def density(grid: np.ndarray) -> np.ndarray:
                # The share of simulated points within four steps of each.
                reach, ordered = 4 * (grid[1] - grid[0]), np.sort(new[..., axis])
                counts = [
                    np.diff(row.searchsorted([grid - reach, grid + reach]), axis=0)[0]
                    for row in ordered
                ]
                return np.array(counts) / (2 * reach * _SIMULATED)

            return density

        caption = "Each marginal density, and a histogram of the data."
        return [
            density_sketch(rows[:, i], marginal(i), label, caption)
            for i, label in enumerate(labels)
        ]
