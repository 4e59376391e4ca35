"""ESS of C_ℓ per CPU second, against textbook Gibbs sampling with healpy.

python benchmarks/sky.py [NSIDE ...]
"""

import timing  # noqa: F401, I001

import sys
import time

import arviz as az
import healpy as hp
import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scripts.sky_data import simulate

import hierbayes as hb

SWEEPS, WARM_UP = 3000, 100


def textbook(pixels, noise, mask, beam, lmax, cl, rng):
    """Alternate a constrained realisation with an inverse gamma draw (Wandelt et al. 2004).

    It is given the true spectrum to start from, and has no monopole or dipole to marginalise. CG
    starts from the last sky, with the diagonal preconditioner and SciPy's default tolerance.
    """
    nside, weight = hp.get_nside(pixels), mask / noise**2
    ell, m = hp.Alm.getlm(lmax)
    # As real numbers, the coefficients with m > 0 need √2 for the system to be symmetric.
    root, degree = np.repeat(np.where(m, np.sqrt(2), 1), 2), np.repeat(ell, 2)
    exists = (degree > 1) & ((np.repeat(m, 2) > 0) | (np.arange(len(root)) % 2 == 0))
    b, calls = beam[degree] * exists, [0]

    def gather(values):
        return hp.map2alm(values, lmax, iter=0).view(float) * (b * root * len(values) / (4 * np.pi))

    def precision(x):
        calls[0] += 1
        return x * prior + gather(weight * hp.alm2map((x * b / root).view(complex), nside, lmax))

    shape, sky, draws = (len(root),) * 2, np.zeros(len(root)), []
    for _ in range(WARM_UP + SWEEPS):
        prior = 1 / np.where(exists, cl[degree], 1)
        pull = gather(weight * pixels + np.sqrt(weight) * rng.standard_normal(len(pixels)))
        pull += exists * np.sqrt(prior) * rng.standard_normal(len(root))
        diagonal = prior + b**2 * weight.sum() / (4 * np.pi)
        guess = LinearOperator(shape, lambda x, diagonal=diagonal: x / diagonal, dtype=float)
        sky = cg(LinearOperator(shape, precision, dtype=float), pull, sky, M=guess)[0]
        cl = np.bincount(degree, sky**2) / rng.chisquare(np.maximum(2 * np.arange(lmax + 1) - 1, 1))
        draws.append(cl[2:])
    return np.array(draws)[None, WARM_UP:], calls[0] / len(draws)


def rates(draws, seconds):
    ess = np.array([az.ess(draws[..., i]) for i in range(draws.shape[-1])]) / seconds
    return ess.min(), np.median(ess)


for nside in map(int, sys.argv[1:] or (32, 64)):
    data, cl = simulate(nside)
    start = time.process_time()
    theirs, iterations = textbook(**data, cl=cl, rng=np.random.default_rng(1))
    slow = rates(theirs, seconds := time.process_time() - start)
    print(f"nside {nside}: textbook took {seconds:.0f} s, at {iterations:.0f} iterations a sweep")
    print(f"  textbook  worst {slow[0]:.3f}  median {slow[1]:.2f}", flush=True)
    for method in ("auto", "nuts"):
        start = time.process_time()
        draws = {"auto": 1000, "nuts": 300}[method]
        ours = hb.sample(hb.sky(**data), method=method, draws=draws, seed=1).posterior["cl"].values
        fast = rates(ours, time.process_time() - start)
        apart = (np.median(ours, (0, 1)) - np.median(theirs, (0, 1))) / ours.std((0, 1))
        print(
            f"  {method:8}  worst {fast[0]:.3f} ({fast[0] / slow[0]:.0f}×)  median {fast[1]:.2f} "
            f"({fast[1] / slow[1]:.1f}×); medians differ by rms {apart.std():.2f} sd",
            flush=True,
        )
