"""A simulated sky: 20% masked, noise that varies by a factor of two, and lmax = 2 · nside.

D_ℓ is flat, the beam is two pixels wide, and signal equals noise at `crossing` · lmax.
"""

import ducc0
import numpy as np

import hierbayes as hb


def simulate(nside, seed=0, crossing=0.7):
    """Return the arguments of `hb.sky`, and the true C_ℓ from ℓ = 0."""
    lmax = 2 * nside
    ell = np.arange(lmax + 1)
    cl = np.where(ell > 1, 2000 * np.pi / np.maximum(ell * (ell + 1), 1), 0)
    beam = hb.data.gaussian_beam(2 * 3518 / nside, lmax)
    x, _, z = ducc0.healpix.Healpix_Base(nside, "RING").pix2vec(np.arange(12 * nside**2)).T
    noise, even = 2 ** (0.4 * x + 0.3 * z), int(crossing * lmax)
    noise *= beam[even] * np.sqrt(cl[even] * np.sum(noise**-2) / (4 * np.pi))
    pixels = hb.data.simulate_map(cl, nside=nside, noise=noise, beam=beam, seed=seed)
    mask = np.abs(z + 0.05 * x) > 0.2
    return {"pixels": pixels, "noise": noise, "mask": mask, "beam": beam, "lmax": lmax}, cl
