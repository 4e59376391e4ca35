"""A small simulated sky, and its exact likelihood from dense matrices that use none of our code."""

import healpy as hp
import numpy as np
from scipy.special import eval_legendre, sph_harm_y
from scipy.stats import multivariate_normal


def simulate(nside=8, lmax=16, level=1.0, seed=0, is_masked=True):
    """Return `hb.sky`'s arguments and the true C_ℓ from 2. The signal scales with ``level``."""
    rng, ell = np.random.default_rng(seed), np.arange(lmax + 1)
    x, y, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    cl, beam = 1000 * level**2 / (ell[2:] * (ell[2:] + 1)), hp.gauss_beam(0.15, lmax)
    noise = 2 * nside * 2 ** (0.7 * x * is_masked)
    alm = np.repeat(beam[2:] * np.sqrt(cl), 2 * ell[2:] + 1)
    pixels = harmonics(nside, lmax) @ (alm * rng.standard_normal(len(alm)))
    pixels += 50 - 30 * y + noise * rng.standard_normal(len(x))
    mask = (np.abs(z + 0.2 * y) > 0.25) | (not is_masked)
    return {"pixels": pixels, "noise": noise, "mask": mask, "beam": beam, "lmax": lmax}, cl


def harmonics(nside, lmax):
    """Return the real harmonics from ℓ = 2 as columns, in hierbayes's documented order."""
    theta, phi = hp.pix2ang(nside, np.arange(12 * nside**2))
    pairs = [(ell, m) for ell in range(2, lmax + 1) for m in range(-ell, ell + 1)]
    columns = [(m, sph_harm_y(ell, abs(m), theta, phi)) for ell, m in pairs]
    return np.transpose([(-y.imag if m < 0 else y.real) * (2**0.5 if m else 1) for m, y in columns])


class Dense:
    """The monopole, the dipole and any ``extra`` templates are projected out of the data."""

    def __init__(self, pixels, noise, mask, beam, lmax, extra=()):
        nside, self.ell = hp.get_nside(pixels), np.arange(2, lmax + 1)
        self.axes = np.transpose(hp.pix2vec(nside, np.flatnonzero(mask)))
        self.pixels, self.noise, self.beam = pixels[mask], noise[mask], beam[2:]
        self.templates = np.c_[np.ones(mask.sum()), self.axes, *(t[mask] for t in extra)]
        self.degree = np.repeat(self.ell, 2 * self.ell + 1)
        self.smoothed = harmonics(nside, lmax) * beam[self.degree]
        basis = np.linalg.qr(self.templates / self.noise[:, None])[0]
        white = np.c_[self.smoothed[mask], self.pixels] / self.noise[:, None]
        white -= basis @ (basis.T @ white)
        self.fisher, self.pull = white[:, :-1].T @ white[:, :-1], white[:, :-1].T @ white[:, -1]

    def in_pixels(self, cl, template_sd):
        """Return the log likelihood from the pixels' covariance, by the addition theorem."""
        cosines = (self.axes @ self.axes.T).clip(-1, 1)
        weights = (2 * self.ell + 1) / (4 * np.pi) * cl * self.beam**2
        cov = sum(w * eval_legendre(ell, cosines) for ell, w in zip(self.ell, weights, strict=True))
        cov += np.diag(self.noise**2) + self.templates * template_sd**2 @ self.templates.T
        return multivariate_normal(cov=cov).logpdf(self.pixels)

    def sky(self, cl):
        """Return the mean and covariance of the coefficients."""
        cov = np.linalg.inv(self.fisher + np.diag(1 / cl[self.degree - 2]))
        return cov @ self.pull, cov

    def logp(self, cl):
        root = np.linalg.cholesky(self.fisher + np.diag(1 / (variances := cl[self.degree - 2])))
        gain = np.square(np.linalg.solve(root, self.pull)).sum()
        return (gain - np.log(variances).sum()) / 2 - np.log(root.diagonal()).sum()

    def conditional_ranks(self, cl, groups=None, log_prior=lambda factor, group: 0):
        """Return where each power lies in its exact distribution given the others.

        If the draws are from the posterior, each of these is uniform.
        """
        (mean, cov), ranks = self.sky(cl), []
        factor = np.geomspace(1e-6, 1e6, 1201)
        for group in self.ell[:, None] if groups is None else groups:
            own = np.isin(self.degree, group)
            sd = np.sqrt(cl[self.degree[own] - 2])
            share, axes = np.linalg.eigh(cov[np.ix_(own, own)] / sd / sd[:, None])
            y, information = mean[own] / sd @ axes / share, (1 / share - 1).clip(0)
            spread = 1 + factor[:, None] * information
            logp = 0.5 * (factor[:, None] * y**2 / spread - np.log(spread)).sum(axis=1)
            mass = factor * np.exp((logp := logp + log_prior(factor, group)) - logp.max())
            ranks.append((mass[:600].sum() + mass[600] / 2) / mass.sum())
        return ranks
