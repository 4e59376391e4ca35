"""A quick estimate of the spectrum and the sky, which sets a sampler's coordinates and start."""

from typing import NamedTuple

import numpy as np

from hierbayes.models.skies.filtering import Filter
from hierbayes.sampling.progress import progress

_ROUNDS = 10
_ITERATIONS = 30
_LEVELS = 32


class Pilot(NamedTuple):
    """The data as if each ℓ had this many independent ``modes``, of variance C + ``noise``.

    ``power`` is their mean square. ``alm`` is what such a whole sky would show, noise included.
    """

    modes: np.ndarray
    noise: np.ndarray
    power: np.ndarray
    alm: np.ndarray

    @property
    def cl(self) -> np.ndarray:
        """The best spectrum, or half its error where that is more."""
        return np.maximum(self.power - self.noise, self.noise / np.sqrt(2 * self.modes))


def estimate(sky: Filter) -> Pilot:
    """Take turns at filtering the sky and at a step of Fisher scoring on its spectrum.

    The traces that scoring needs are those of a sky that is locally even.
    """
    degrees, h = sky.degrees, sky.sensitivity
    counts, wiener = 2 * degrees.ell + 1, np.zeros(degrees.shape[0])
    weights = np.array_split(np.sort(sky.noise**-2), min(_LEVELS, len(sky.noise)))
    local = np.array([part.mean() for part in weights])[:, None]
    local = h * local / (local.mean() * sky.sky_fraction)

    cleaned = sky.on_sphere(sky.residuals(wiener) * sky.noise)
    pseudo = degrees.adjoint(sky.harmonics.adjoint(cleaned) ** 2) / counts
    area = 4 * np.pi / len(cleaned)
    cl = np.maximum(pseudo * area**2 / (sky.sky_fraction * sky.beam**2), 1 / h)
    with progress("Filtering the sky", _ROUNDS) as tick:
        for _ in range(_ROUNDS):
            wiener = sky.mean(cl, sky.block(cl, 1), wiener, _ITERATIONS)
            gain = local / (1 + cl * local)
            first, second = gain.mean(axis=0), np.square(gain).mean(axis=0)
            pilot = Pilot(
                counts * sky.sky_fraction * first**2 / second,
                (gain**2 / local).mean(axis=0) / second,
                degrees.adjoint(wiener**2) / (cl**2 * counts * sky.sky_fraction * second),
                wiener * degrees.forward(1 + 1 / (cl * h)),
            )
            change = np.log((pilot.cl + pilot.noise) / (cl + pilot.noise))
            if np.mean(change**2 * pilot.modes / 2) < 0.05:
                break
            cl = pilot.cl
            tick(1)
    return pilot
