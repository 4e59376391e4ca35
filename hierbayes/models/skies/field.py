"""What a sampler needs to know of the sky's coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.laws import law_of
from hierbayes.distributions.protocol import Draws
from hierbayes.kernels.harmonics import Synthesis
from hierbayes.models.parts import Part
from hierbayes.models.skies.filtering import Filter
from hierbayes.models.skies.misfit import misfit
from hierbayes.models.skies.spectra import Bands

# A whole run costs about as much as this many solves for the sky.
_RUN = 1000
_START_ITERATIONS = 300


@dataclass(frozen=True)
class SkyField(Part):
    """The `Field` of a sky. ``bands`` describes its spectrum, unless that is a function."""

    harmonics: Synthesis
    is_kept: bool
    bands: Bands | None

    @property
    def variable(self) -> str:
        return self.full("alm")

    @property
    def variance(self) -> str | None:
        return self.full(self.bands.name) if self.bands else None

    def outline(self, model: pm.Model) -> tuple[Variable, Variable]:
        law = law_of(model[self.variable])
        total = law.cl + law.noise
        logp = -0.5 * (law.modes * (law.power / total + pt.log(total))).sum()
        return law.pilot, pt.switch((law.cl > 0).all(), logp, -np.inf)

    def filter(self, model: pm.Model) -> Filter:
        """Return the observation, as the model now holds it."""
        held = self.scope(model).array
        seen, sds = held("pixel_index"), held("template_sd")
        templates = np.empty((0, len(seen))) if sds is None else sds[:, None] * held("templates")
        pixels, noise = held("pixel_values"), held("noise")
        return Filter(self.harmonics, held("beam"), seen, pixels, noise, templates)

    def spectra(self, draws: Draws) -> np.ndarray:
        """Return C_ℓ at each draw."""
        return draws.evaluate([self.scope(draws.model)["cl"]])[0]

    def start(self, draws: Draws, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        sky, spectra = self.filter(draws.model), self.spectra(draws)
        block = sky.block(np.median(spectra, axis=0), _RUN)
        found = [sky.realisation(cl, block, rng, _START_ITERATIONS) for cl in spectra]
        return np.array(found), block

    def misfit(self, model: pm.Model, value: np.ndarray) -> list[str]:
        return misfit(self.filter(model), value)

    def redraw(self, value: np.ndarray, old: np.ndarray, rng: np.random.Generator) -> Any:
        """Under a flat prior, a power is inverse gamma given the coefficients."""
        assert self.bands
        degrees = self.harmonics.degrees
        band, shape = self.bands.layout(degrees.ell)
        order = np.bincount(band, degrees.ell + 0.5)
        scale = np.bincount(band, degrees.adjoint(value**2) / shape) / 2
        new = scale / rng.standard_gamma(order - 1)
        return new, np.sum(order * np.log(new / old) + scale * (1 / new - 1 / old))
