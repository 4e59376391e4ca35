# %% [markdown]
# # What does a prior say, and what does it cost?
#
# No prior says nothing. That often does no harm to a parameter's estimate, but it always matters
# when models are compared. This study needs the `astropy` extra.
#
# ## A flat prior in many dimensions
#
# Give each of N parameters a flat prior from −1 to 1. How likely is it that they lie inside the
# unit sphere, which touches every face of that box? It is the evidence of a likelihood that is 1
# inside the sphere and 0 outside, and it equals $\pi^{N/2} / [2^N\,\Gamma(1 + N/2)]$.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from astropy.io import fits
from scipy.special import gammaln

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60

for n in (2,) if os.environ.get("QUICK") else (2, 5, 10):
    with pm.Model():
        radius_squared = (hb.flat(-1, 1, name="x", shape=n) ** 2).sum()
        pm.Potential("inside", pm.math.where(radius_squared < 1, 0, -np.inf))
        found = hb.evidence(error=0.02, seed=1)
    exact = n / 2 * np.log(np.pi) - n * np.log(2) - gammaln(1 + n / 2)
    print(f"N = {n:2}: {np.exp(found.log_z):.4f}, and exactly {np.exp(exact):.4f}")
    assert abs(found.log_z - exact) < 4 * found.error

# %% [markdown]
# In ten dimensions, this prior is 99.75% sure that the point is out in the corners. It is flat in
# each coordinate, and highly informative about the radius.
#
# ## Flat against Jeffreys
#
# A source gives a few photons. A flat prior on its rate puts 90% of its weight in the top decade of
# its range, and Jeffreys' 1/θ gives each decade the same. With n photons the posterior means are
# n + 1 and n, so the choice matters only while the data are few.

# %%
figure, axes = plt.subplots(1, 2, figsize=(10, 3))
for ax, photons in zip(axes, (2, 200), strict=True):
    for prior, extra in ((hb.flat, 1), (hb.jeffreys, 0)):
        with pm.Model():
            pm.Poisson("photons", prior(0.001, 1000, name="rate"), observed=photons)
            rate = hb.sample(draws=4000, seed=1).posterior["rate"].values.ravel()
        print(f"{photons} photons, {prior.__name__}: {rate.mean():.2f} ± {rate.std():.2f}")
        assert abs(rate.mean() - photons - extra) < 0.05 * rate.std()
        ax.hist(rate, 60, density=True, histtype="step", label=prior.__name__)
    ax.set(xlabel="rate", title=f"{photons} photons")
axes[0].legend()
plt.show()

# %% [markdown]
# ## Is dark energy a constant?
#
# Union3 (Rubin et al. 2023) gives supernova distances in 22 bins of redshift. One model fixes the
# equation of state at w = −1, and the other lets it vary. Both have an unknown offset, which is
# integrated out. It needs a proper prior, but one that the models share cancels.

# %%
table = fits.getdata(hb.data.fetch("supernovae/union3_mu.fits")).astype(float)
z, moduli, precision = table[0, 1:], table[1:, 0], table[1:, 1:]
nodes, weights = np.polynomial.legendre.leggauss(16)
stretch = 1 + np.outer(z, nodes + 1) / 2


def modulus(omega_m, w):
    expansion = pm.math.sqrt(omega_m * stretch**3 + (1 - omega_m) * stretch ** (3 + 3 * w))
    return 5 * pm.math.log((1 + z) * z / 2 * ((1 / expansion) @ weights)) / np.log(10)


def supernovae(w):
    priors = {"omega_m": hb.flat(0, 1), "w": w, "offset": pm.Normal.dist(43, 2)}
    return hb.gaussian(
        moduli, mean=modulus, precision=precision, linear={"offset": 1}, priors=priors
    )


constant, free = supernovae(-1), supernovae(hb.flat(-2, 0))
print(hb.summary(fit := hb.sample(free, seed=1)).round(3).to_string())
print(hb.compare({"w = -1": constant, "free w": (free, fit)}, seed=1).round(3).to_string())

# %% [markdown]
# The fit leans away from −1, and yet the evidence has hardly any preference. Now change the width
# of the prior on w. A narrow one makes the models the same. A wide one spends its weight where the
# data rule it out, and in the end loses a factor of ten for each decade.
#
# ## Checks
#
# With two parameters the integral can also be done on a grid.

# %%
baseline, rows = hb.evidence(constant, seed=1), {}
for width in (0.03, 0.1, 0.3, 0.5, 1, 3, 10):
    found = hb.evidence(supernovae(hb.flat(-1 - width, -1 + width)), seed=1)
    rows[width] = found.log_z - baseline.log_z, np.hypot(found.error, baseline.error)
factors = pd.DataFrame(rows, ["log_bayes_factor", "error"]).T

omega_m, w = np.linspace(0.0025, 0.9975, 200)[:, None, None, None], np.arange(-1.995, 0, 0.01)
inverse = np.linalg.inv(np.linalg.inv(precision) + 2**2)


def likelihood(w):
    expansion = np.sqrt(
        omega_m * stretch**3 + (1 - omega_m) * stretch ** (3 + 3 * w[:, None, None])
    )
    misses = moduli - 43 - 5 * np.log10((1 + z) * z / 2 * ((1 / expansion) @ weights))
    return np.exp(-np.vecdot(misses, misses @ inverse) / 2).mean()


on_grid = np.log(likelihood(w) / likelihood(np.array([-1.0])))
print(factors.round(3).to_string(), f"\nOn a grid, a half-width of 1 gives {on_grid:.3f}")
assert abs(factors.loc[1, "log_bayes_factor"] - on_grid) < 4 * factors.loc[1, "error"]

# %% [markdown]
# ## The result
#
# The same data favour either model, according to a choice that the posterior of w hardly notices.
# So quote a Bayes factor with its prior, and show how it depends on that.

# %%
plt.loglog(factors.index, np.exp(factors["log_bayes_factor"]), "o-")
plt.axhline(1, color="0.5", lw=0.7)
plt.gca().set(xlabel="half-width of the prior on w", ylabel="Bayes factor, free w over w = −1")
plt.show()
