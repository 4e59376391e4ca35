"""Make a map that `sky` can fit: from a finer one, or from a spectrum."""

from typing import Any

import numpy as np

from hierbayes.data.columns import plain
from hierbayes.data.maps import as_beam, as_map, as_mask, nside_of
from hierbayes.kernels.harmonics import Degrees, Synthesis, pixelisation

_LARGEST_DEGREE = 2**14


def degrade(
    pixels: Any,
    *,
    beam: Any,
    new_beam: Any,
    nside: int,
    noise: float,
    mask: Any = None,
    lmax: int | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Smooth a map to a lower resolution, and add noise that swamps its own.

    The map is taken to harmonics up to ``lmax``, its beam is exchanged for the new one, and it is
    synthesised again. The result has no power above ``lmax``, and no pixel window.

    Masked pixels are smoothed like the others, so anything bright in them must have been filled
    in. Unseen pixels are set to the mean, and the mask grows to where that matters less than the
    noise. If that would take half of what is observed, it is an error.

    Parameters
    ----------
    beam, new_beam
        b_ℓ from ℓ = 0: the map's own with its pixel window, and the result's.
    nside, lmax
        Those of the result. By default lmax is 2 · nside.
    noise
        The sd of the white noise to add, in the map's unit.
    mask
        True where the given map is observed. A new pixel is kept if over half of it is.

    Returns
    -------
    dict
        ``pixels``, ``noise``, ``mask``, ``beam`` and ``lmax``, as `sky` takes them.

    Examples
    --------
    >>> from hierbayes.data import gaussian_beam
    >>> fine = simulate_map(np.ones(65), nside=32, seed=1)
    >>> coarse = degrade(fine, beam=None, new_beam=gaussian_beam(900, 16), nside=8, noise=0.1)
    >>> coarse["pixels"].shape, coarse["lmax"]
    ((768,), 16)
    """
    pixels = as_map(pixels, "pixels")
    own, lmax = nside_of(len(pixels), "pixels"), 2 * nside if lmax is None else lmax
    if not 0 < nside <= own or own & (own - 1) or nside & (nside - 1):
        raise ValueError(f"nside: must be a power of two up to the map's, {own}, not {nside}.")
    if not 2 <= lmax <= min(3 * nside - 1, 2 * own):
        raise ValueError(f"lmax: must be from 2 to {min(3 * nside - 1, 2 * own)}, not {lmax}.")
    if np.ndim(plain(noise, "noise")) or not 0 < noise < np.inf:
        raise ValueError(f"noise: must be one positive sd, not {noise!r}.")
    new_beam, degrees = as_beam(new_beam, "new_beam", lmax), Degrees(0, lmax)
    change = np.append([1.0, 1.0], new_beam[2:] / as_beam(beam, "beam", lmax)[2:])

    def smoothed(values: np.ndarray, transfer: np.ndarray) -> np.ndarray:
        alm = Synthesis(own, degrees).analyse(values) * degrees.forward(transfer)
        return Synthesis(nside, degrees).forward(alm)

    unseen = np.isnan(pixels)
    observed = as_mask(mask, len(pixels)) & ~unseen
    if not observed.any():
        raise ValueError("No pixel is observed. The mask must be true where the sky is seen.")
    nested = observed[pixelisation(own, "NEST").nest2ring(np.arange(len(pixels)))]
    kept = nested.reshape(12 * nside**2, -1).mean(axis=1) > 0.5
    kept = kept[pixelisation(nside, "NEST").ring2nest(np.arange(len(kept)))]
    if unseen.any():
        is_clear = np.abs(smoothed(unseen * 1.0, change)) * pixels[observed].std() < noise
        if (lost := 1 - is_clear[kept].mean()) > 0.5:
            raise ValueError(
                f"Smoothing spreads the unseen pixels over {lost:.0%} of the observed sky. Give a "
                "map in which they are filled in, and a mask, or add more noise."
            )
        kept &= is_clear
    result = smoothed(np.where(unseen, pixels[observed].mean(), pixels), change)
    result += noise * np.random.default_rng(seed).standard_normal(len(result))
    return {"pixels": result, "noise": noise, "mask": kept, "beam": new_beam, "lmax": lmax}


def simulate_map(
    cl: Any, *, nside: int, noise: Any = 0.0, beam: Any = None, seed: int | None = None
) -> np.ndarray:
    """Draw a map in RING order, from C_ℓ and b_ℓ that start at ℓ = 0 and each pixel's noise sd.

    >>> simulate_map([0, 0, 1.0], nside=2, seed=1).shape
    (48,)
    """
    cl, rng = np.asarray(cl, float), np.random.default_rng(seed)
    if cl.ndim != 1 or not np.all((cl >= 0) & (cl < np.inf)):
        raise ValueError("cl: give one finite value that is not negative for each ℓ from 0.")
    if len(cl) - 1 > _LARGEST_DEGREE:
        raise ValueError(f"cl: runs to ℓ = {len(cl) - 1}, beyond the limit of {_LARGEST_DEGREE}.")
    degrees, size = Degrees(0, len(cl) - 1), 12 * nside_of(12 * nside**2, "nside") ** 2
    scale = degrees.forward(np.sqrt(cl) * as_beam(beam, "beam", degrees.lmax))
    signal = Synthesis(nside, degrees).forward(scale * rng.standard_normal(len(scale)))
    return signal + as_map(noise, "noise", size, may_be_scalar=True) * rng.standard_normal(size)
