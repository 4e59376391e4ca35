"""Spherical harmonic transforms of HEALPix maps in RING order, by ducc0.

Coefficients are those of the real, orthonormal harmonics, in order of ℓ and then of m from −ℓ to
ℓ. For m > 0 the complex coefficient is ``(a[ℓ, m] + i a[ℓ, −m]) / √2``.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from hierbayes.kernels.threads import share

# On a coarser map, waking threads takes longer than the transform.
_THREADED_NSIDE = 64


@dataclass(frozen=True)
class Degrees:
    """The linear map that repeats a value for each ℓ over its 2ℓ + 1 coefficients."""

    lmin: int
    lmax: int

    @property
    def ell(self) -> np.ndarray:
        return np.arange(self.lmin, self.lmax + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.lmax + 1) ** 2 - self.lmin**2, self.lmax + 1 - self.lmin

    def forward(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(_spans(self)[0])

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, _spans(self)[1])

    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each coefficient's ℓ and m."""
        ell = self.forward(self.ell)
        return ell, np.arange(self.lmin**2, (self.lmax + 1) ** 2) - ell * (ell + 1)


@dataclass(frozen=True)
class Synthesis:
    """The linear map Y from coefficients to pixels."""

    nside: int
    degrees: Degrees

    @property
    def shape(self) -> tuple[int, int]:
        return 12 * self.nside**2, self.degrees.shape[0]

    def forward(self, coefficients: np.ndarray) -> np.ndarray:
        import ducc0

        *_, sources, factors = _packing(self.degrees)
        packed = (coefficients.take(sources) * factors).view(complex)
        return ducc0.sht.synthesis(alm=packed[None], **self._settings())[0]

    def adjoint(self, pixels: np.ndarray) -> np.ndarray:
        """Apply Yᵀ exactly. That is not the inverse of Y, even with the pixels' area."""
        import ducc0

        return self._unpacked(ducc0.sht.adjoint_synthesis(map=pixels[None], **self._settings()))

    def analyse(self, pixels: np.ndarray) -> np.ndarray:
        """Return the coefficients that fit a whole map best. They must start from ℓ = 0."""
        import ducc0

        settings = self._settings() | {"maxiter": 50, "epsilon": 1e-10}
        return self._unpacked(ducc0.sht.pseudo_analysis(map=pixels[None], **settings)[0])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Return the matrix ``Yᵀ diag(weights) Y``, from each ring's Fourier sums."""
        import ducc0
        from scipy.special import sph_legendre_p_all

        rings, lmax = dict(_rings(self.nside)), self.degrees.lmax
        ell, m = self.degrees.labels()
        size = np.abs(m)
        legendre = sph_legendre_p_all(lmax, lmax, rings.pop("theta"))[0][ell, size]
        sums = ducc0.sht.map2leg(map=weights[None], mmax=2 * lmax, **rings)[0].T
        # Indexed by any k from −2 lmax, the sum of the weights times exp(ikφ).
        sums = np.concatenate([sums.conj(), sums[:0:-1]])
        # Each harmonic is its Legendre function times the real part of `phase · exp(i |m| φ)`.
        orders = np.arange(-lmax, lmax + 1)
        phase = np.sqrt(2) * np.select([orders > 0, orders < 0], [1, 1j], np.sqrt(0.5))[:, None]
        gram = np.empty((len(ell), len(ell)))
        for order, own in zip(orders, phase, strict=True):
            pairs = phase * sums[abs(order) + abs(orders)]
            pairs = (own * (pairs + phase.conj() * sums[abs(order) - abs(orders)])).real / 2
            gram[m == order] = legendre[m == order] @ (legendre * pairs[m + lmax]).T
        return gram

    def _unpacked(self, packed: np.ndarray) -> np.ndarray:
        places, factors, *_ = _packing(self.degrees)
        return packed[0].view(float).take(places) * factors

    def _settings(self) -> dict[str, Any]:
        threads = share() if self.nside >= _THREADED_NSIDE else 1
        return {"lmax": self.degrees.lmax, "spin": 0, "nthreads": threads, **_rings(self.nside)}


def pixelisation(nside: int, order: str = "RING") -> Any:
    """Return ducc0's HEALPix grid, in ``"RING"`` or ``"NEST"`` order."""
    import ducc0

    return ducc0.healpix.Healpix_Base(nside, order)


@lru_cache(maxsize=16)
def _rings(nside: int) -> dict[str, np.ndarray]:
    return pixelisation(nside).sht_info()


@lru_cache(maxsize=16)
def _spans(degrees: Degrees) -> tuple[np.ndarray, np.ndarray]:
    return 2 * degrees.ell + 1, degrees.ell**2 - degrees.lmin**2


@lru_cache(maxsize=8)
def _packing(degrees: Degrees) -> tuple[np.ndarray, ...]:
    """Return the gather and the factors that read ducc0's complex array, and that write it."""
    (ell, m), lmax = degrees.labels(), degrees.lmax
    places = 2 * (abs(m) * (2 * lmax + 1 - abs(m)) // 2 + ell) + (m < 0)
    factors = np.where(m, np.sqrt(2), 1.0)
    sources, inverse = np.zeros(size := (lmax + 1) * (lmax + 2), int), np.zeros(size)
    sources[places], inverse[places] = np.arange(len(m)), 1 / factors
    return places, factors, sources, inverse
