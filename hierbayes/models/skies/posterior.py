"""What follows from the fit of a sky: maps, and pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from hierbayes.distributions.laws import law_of
from hierbayes.distributions.protocol import Draws, Labelled, MapSketch, SpectrumSketch
from hierbayes.kernels.harmonics import pixelisation
from hierbayes.models.parts import Part
from hierbayes.models.skies.field import SkyField
from hierbayes.models.skies.filtering import Filter
from hierbayes.models.skies.spectra import to_dl
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.progress import progress

_PICTURED = 12


@dataclass(frozen=True)
class SkyPosterior(Part):
    """The `Likelihood` of a map."""

    sky: SkyField
    parameters: tuple[str, ...]
    scaled_priors: tuple[str, ...]

    @property
    def fields(self) -> tuple[SkyField]:
        return (self.sky,)

    @property
    def latent_draws(self) -> int:
        return 100

    def latent_size(self, model: pm.Model) -> int:
        return self.sky.harmonics.shape[0]

    def notes(self, model: pm.Model) -> list[str]:
        sky, templates = self.sky.filter(model), model.coords.get(self.full("template"))
        return [
            f"The map has nside {sky.harmonics.nside}, of which {sky.sky_fraction:.1%} is "
            f"observed, with noise from {sky.noise.min():.3g} to {sky.noise.max():.3g}. The beam "
            f"falls to {sky.beam[-1]:.3g} at lmax = {sky.degrees.lmax}.",
            f"Integrated out: {', '.join(templates or ['no templates'])}.",
        ]

    def faults(self, draws: Draws) -> list[str]:
        if not self.scaled_priors:
            return []
        node = draws.model.named_vars[name := self.scaled_priors[0]].owner
        if node is None or not hasattr(node.op, "law"):
            return []
        (shares,) = draws.evaluate([draws.model[name] / law_of(draws.model[name]).upper])
        if not (loose := np.flatnonzero((shares > 0.1).mean(axis=0) > 0.15)).size:
            return []
        assert self.sky.bands
        return [
            f"The map says too little of {name} at ℓ = {self.sky.bands.starts[loose[0]]}, so its "
            "posterior reaches the upper bound of the default prior, and depends on that. Use "
            "wider Bandpowers, or give your own prior."
        ]

    def latents(self, draws: Draws, rng: np.random.Generator) -> Labelled:
        sky, pixel = self.sky.filter(draws.model), (self.full("map_pixel"),)
        with one_blas_thread():
            alms, mean, variance = self._skies(sky, draws, rng)
        found: Labelled = {
            "mean_map": (pixel, mean),
            "sd_map": (pixel, np.sqrt(variance)),
            "true_map": (pixel, np.array([sky.smoothed(alm) for alm in alms])),
            "true_alm": ((self.full("mode"),), alms),
        }
        if len(sky.templates):
            amplitudes = np.array([sky.amplitudes(alm, rng) for alm in alms])
            sds = self.scope(draws.model).array("template_sd")
            found["template_amplitude"] = (self.full("template"),), amplitudes * sds
        return found

    def _skies(self, sky: Filter, draws: Draws, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return coefficients for each draw, and the mean and variance of the map."""
        if draws.has(self.sky.variable):
            means = alms = draws.evaluate([draws.model[self.sky.variable]])[0]
        else:
            spectra = self.sky.spectra(draws)
            block = sky.block(np.median(spectra, axis=0), 2 * len(spectra))
            means, alms = np.zeros((2, len(spectra), sky.degrees.shape[0]))
            with progress("Drawing skies", len(spectra)) as tick:
                for i, cl in enumerate(spectra):
                    means[i] = sky.mean(cl, block, means[i - 1])
                    alms[i] = means[i] + sky.fluctuation(cl, block, rng)
                    tick(1)
        # The mean of the conditional means is far less noisy than that of the draws.
        centre = means.mean(axis=0)
        variance = sum((sky.smoothed(alm - centre) ** 2 for alm in alms), np.zeros(1)) / len(alms)
        return alms, sky.smoothed(centre), variance

    def predict(self, *_: Any) -> Labelled:
        raise ValueError("A sky has no x to predict at. hb.latents gives its maps.")

    def sketches(self, draws: Draws, rng: np.random.Generator) -> list[Any]:
        sky, bands = self.sky.filter(draws.model), self.sky.bands
        ell, dl = sky.degrees.ell, self.sky.spectra(draws) * to_dl(sky.degrees.ell)
        starts = np.array(bands.starts if bands else ell)
        ends = np.append(starts[1:] - 1, ell[-1])
        spectrum = SpectrumSketch(
            starts,
            ends,
            dl[:, starts - 2],
            (ell, to_dl(ell) / (sky.sensitivity / sky.sky_fraction)),
            "The most probable D_ℓ, with the shortest interval that holds 68% of its posterior.",
        )
        few = draws.thinned(_PICTURED)
        with one_blas_thread():
            alms, mean, variance = self._skies(sky, few, rng)
        grid = pixelisation(sky.harmonics.nside)
        maps = {
            "Data, less the templates": sky.on_sphere(
                sky.residuals(alms[0]) * sky.noise + sky.smoothed(alms[0])[sky.seen], np.nan
            ),
            "Posterior mean": mean,
            "One constrained realisation": sky.smoothed(alms[0]),
            f"Posterior sd, from {few.size} realisations": np.sqrt(variance),
        }
        caption = "The maps are as the beam shows them, with longitude rising to the left."
        return [spectrum, MapSketch(maps, grid.ang2pix, caption)]
