"""The Gaussian distribution of the sky's coefficients, given the pixels and a spectrum.

With R the map from coefficients to whitened pixels, and P the precision of those pixels once the
templates are integrated out, its precision is ``1 / C + Rᵀ P R``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hierbayes.kernels.harmonics import Degrees, Synthesis

_LARGEST_BLOCK = 64
_MOST_ITERATIONS = 20_000


@dataclass(frozen=True)
class Filter:
    """An observation. Pixels are the ``seen`` ones, and ``beam`` starts at ℓ = 2.

    ``templates`` are scaled by the sd of their amplitudes' priors.
    """

    harmonics: Synthesis
    beam: np.ndarray
    seen: np.ndarray
    pixels: np.ndarray
    noise: np.ndarray
    templates: np.ndarray

    @property
    def degrees(self) -> Degrees:
        return self.harmonics.degrees

    @property
    def sky_fraction(self) -> float:
        return len(self.seen) / self.harmonics.shape[0]

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """The mean precision h with which the data measure one coefficient of each ℓ."""
        return self.beam**2 * np.sum(self.noise**-2) / (4 * np.pi)

    @cached_property
    def _nuisance(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitened templates U, and the inverse of the Cholesky factor of I + U Uᵀ."""
        white = self.templates / self.noise
        return white, np.linalg.inv(np.linalg.cholesky(np.eye(len(white)) + white @ white.T))

    def smoothed(self, alm: np.ndarray) -> np.ndarray:
        """Return the whole sky as the beam shows it."""
        return self.harmonics.forward(self.degrees.forward(self.beam) * alm)

    def on_sphere(self, values: np.ndarray, blank: float = 0.0) -> np.ndarray:
        """Put a value for each seen pixel into a whole map."""
        whole = np.full(self.harmonics.shape[0], blank)
        whole[self.seen] = values
        return whole

    def residuals(self, alm: np.ndarray) -> np.ndarray:
        """Return what a sky and the best templates leave of each pixel, in units of its noise."""
        return self._cleaned(self._misses(alm))

    def amplitudes(self, alm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the templates' amplitudes, in units of their priors' sds."""
        white, root = self._nuisance
        return (root @ (white @ self._misses(alm)) + rng.standard_normal(len(root))) @ root

    def _misses(self, alm: np.ndarray) -> np.ndarray:
        return (self.pixels - self.smoothed(alm).take(self.seen)) / self.noise

    def _cleaned(self, values: np.ndarray) -> np.ndarray:
        white, root = self._nuisance
        return values - root @ (white @ values) @ root @ white

    def _gathered(self, white: np.ndarray) -> np.ndarray:
        """Apply Rᵀ."""
        back = self.harmonics.adjoint(self.on_sphere(white / self.noise))
        return self.degrees.forward(self.beam) * back

    def variance(self, cl: np.ndarray) -> np.ndarray:
        """Return each ℓ's variance V, as it would be on a whole sky with even noise."""
        return cl / (1 + cl * self.sensitivity)

    def block(self, cl: np.ndarray, solves: float) -> np.ndarray:
        """Return an upper triangular root of the covariance of the first of the ``a / √V``.

        Where the signal is strong, the modes behind the mask are far wider than √V. The block takes
        as many multipoles as make this many solves quickest, by a fixed model of the costs in ns.
        """
        from scipy.linalg import cholesky
        from scipy.linalg.lapack import dtrtri

        tops = np.arange(2, min(self.degrees.lmax, _LARGEST_BLOCK) + 1)
        sizes, hidden = (tops + 1.0) ** 2 - 4, max(1 - self.sky_fraction, 0.01)
        steps = 10 * solves * np.sqrt(1 + hidden * self._strongest_from(cl)[tops - 1])
        step = 1e5 + 35 * self.harmonics.shape[0] + 0.08 * sizes**2
        top = tops[np.argmin(steps * step + 40 * sizes**2 + 0.015 * sizes**3)]

        low = Synthesis(self.harmonics.nside, Degrees(2, int(top)))
        precision = low.gram(self.on_sphere(self.noise**-2))
        white, root = self._nuisance
        rows = [low.adjoint(self.on_sphere(row / self.noise)) for row in root @ white]
        lost = np.reshape(rows, (len(white), len(precision)))
        precision -= lost.T @ lost
        variance = self.variance(cl)
        scale = low.degrees.forward((self.beam * np.sqrt(variance))[: top - 1])
        precision *= scale
        precision *= scale[:, None]
        # The floor keeps rounding from making a mode that the data cannot see seem negative.
        precision.flat[:: len(scale) + 1] += low.degrees.forward((variance / cl)[: top - 1]) + 1e-11
        return dtrtri(cholesky(precision.T, overwrite_a=True, check_finite=False), overwrite_c=1)[0]

    def _strongest_from(self, cl: np.ndarray) -> np.ndarray:
        """Return the highest ratio of signal to noise from each ℓ on, and zero beyond the last."""
        return np.maximum.accumulate(np.append(cl * self.sensitivity, 0)[::-1])[::-1]

    def realisation(
        self, cl: np.ndarray, block: np.ndarray, rng: np.random.Generator, iterations: int
    ) -> np.ndarray:
        """Draw a sky, roughly if this many iterations are not enough."""
        pull = self._gathered(self._cleaned(self.pixels / self.noise)) + self._jolt(cl, rng)
        return self._solve(cl, block, pull, iterations)

    def mean(
        self, cl: np.ndarray, block: np.ndarray, near: np.ndarray, iterations: int | None = None
    ) -> np.ndarray:
        """Return the Wiener filtered sky. With ``iterations``, a rough one will do."""
        pull = self._gathered(self.residuals(near)) - near / self.degrees.forward(cl)
        return near + self._solve(cl, block, pull, iterations)

    def fluctuation(
        self, cl: np.ndarray, block: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw a difference between the sky and its mean."""
        return self._solve(cl, block, self._jolt(cl, rng), None)

    def _jolt(self, cl: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw from the Gaussian whose covariance is the sky's precision."""
        white, root = self._nuisance
        noise = self._cleaned(rng.standard_normal(len(self.seen)))
        noise += root @ rng.standard_normal(len(root)) @ root @ white
        prior = self.degrees.forward(cl**-0.5) * rng.standard_normal(self.degrees.shape[0])
        return self._gathered(noise) + prior

    def _solve(
        self, cl: np.ndarray, block: np.ndarray, pull: np.ndarray, iterations: int | None
    ) -> np.ndarray:
        """Divide by the precision, to within a tenth of a posterior sd in any direction."""
        from scipy.linalg.blas import dtrmv
        from scipy.sparse.linalg import LinearOperator, cg

        scale, size = self.degrees.forward(np.sqrt(self.variance(cl))), len(block)
        prior = self.degrees.forward(1 / cl)

        def out(z: np.ndarray) -> np.ndarray:
            return scale * np.concatenate([dtrmv(block, z[:size]), z[size:]])

        def back(values: np.ndarray) -> np.ndarray:
            values = scale * values
            return np.concatenate([dtrmv(block, values[:size], trans=1), values[size:]])

        def precision(z: np.ndarray) -> np.ndarray:
            white = self.smoothed(alm := out(z)).take(self.seen) / self.noise
            return back(prior * alm + self._gathered(self._cleaned(white)))

        widest = np.sqrt(2 + self._strongest_from(cl)[round((size + 4) ** 0.5) - 2])
        z, is_unfinished = cg(
            LinearOperator((len(pull),) * 2, precision, dtype=float),
            back(pull),
            rtol=0.0,
            atol=0.1 / widest,
            maxiter=iterations or _MOST_ITERATIONS,
        )
        if is_unfinished and not iterations:
            raise ValueError(
                f"The sky behind the mask could not be solved for: the signal is {widest:.0g} "
                "times the noise at small scales. Smooth the map with hb.data.degrade."
            )
        return out(z)
