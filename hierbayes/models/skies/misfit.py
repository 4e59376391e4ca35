"""Whether what a sky leaves of the pixels looks like the stated noise."""

import numpy as np

from hierbayes.kernels.harmonics import Degrees, Synthesis
from hierbayes.models.skies.filtering import Filter

_FALSE_ALARM = 1e-7
_CAUSES = (
    "Check that noise is each pixel's sd in the map's unit, that the map is in RING order, and "
    "that it has no power above lmax and no unmasked sources: hb.data.degrade prepares such a map. "
    "A spectrum of your own must be able to fit it."
)


def misfit(sky: Filter, alm: np.ndarray) -> list[str]:
    """Object unless the residuals of one posterior draw of the sky are white, with variance 1."""
    from scipy.special import chdtri

    residuals, lmax = sky.residuals(alm), sky.degrees.lmax
    count = len(residuals) - len(sky.templates)
    ratio = residuals @ residuals / count
    low, high = chdtri(count, [1 - _FALSE_ALARM, _FALSE_ALARM]) / count
    # A flat prior keeps each noisy C_ℓ about one error above zero, which takes up some noise.
    low *= 1 - min(1.5 * lmax**1.5 / count, 0.5)
    if not low < ratio < high:
        return [
            f"The sky fails its goodness-of-fit check: the residuals are {ratio**0.5:.3g} times "
            f"the stated noise. {_CAUSES}"
        ]

    top = min(lmax + max(lmax // 4, 8), 3 * sky.harmonics.nside)
    beyond = Synthesis(sky.harmonics.nside, Degrees(lmax + 1, top))
    power = beyond.degrees.adjoint(beyond.adjoint(sky.on_sphere(residuals)) ** 2).cumsum()
    modes = (2 * beyond.degrees.ell + 1).cumsum()
    ratios, free = power / modes * 4 * np.pi / count, np.maximum(modes * sky.sky_fraction, 1)
    if (ratios > chdtri(free, _FALSE_ALARM) / free).any():
        return [
            f"The sky fails its goodness-of-fit check: just above lmax = {lmax} the residuals have "
            f"{ratios.max():.2g} times the noise's power, which leaks into the spectrum. Raise "
            "lmax, or remove that power with hb.data.degrade."
        ]
    return []
