# %% [markdown]
# # How much power does the CMB have on the largest scales?
#
# At low ℓ there are so few modes, and the Galaxy hides so many of them, that no Gaussian error bar
# will do. Planck's answer was Commander, which samples the true sky and its spectrum together.
# Here is the same hierarchy, on Commander's own map. This study needs the `astropy` extra.
#
# ## The data
#
# The map is the Planck Collaboration's, at nside 128 as Herold et al. (2025) downgraded it. Its
# own noise is tiny and unknown. So we smooth it to 300′, and add 3 µK of white noise that swamps
# the real noise and that the model knows exactly.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import hierbayes as hb
from hierbayes.data import degrade, fetch, gaussian_beam, pixel_window, read_map

plt.rcParams["figure.dpi"] = 60

nside = 16 if os.environ.get("QUICK") else 32
sky = degrade(
    read_map(fetch("planck2018_maps/map_commander_nside_128.fits")),
    mask=read_map(fetch("planck2018_maps/com_mask_cutoff_0.9_nside_128.fits")),
    beam=gaussian_beam(60, 64) * pixel_window(128, 64),
    new_beam=gaussian_beam(300 * 32 / nside, 64),
    nside=nside,
    noise=3.0,
    seed=1,
)
print(f"{sky['mask'].mean():.1%} of the sky is kept")

# %% [markdown]
# ## The model and its fit
#
# There are 4,221 harmonic coefficients and 63 values of $C_\ell$, each with a flat prior. The
# monopole and dipole are integrated out.

# %%
model = hb.sky(**sky)
fit = hb.sample(model, seed=1)
print(fit.attrs["reason"])

# %% [markdown]
# ## Checks
#
# `sample` has already tested that the residuals look like the noise. Behind the mask, the large
# scales are known from their surroundings and the small ones are not.

# %%
hb.results.plot_fit(model, fit)
plt.show()

# %% [markdown]
# ## The result
#
# Planck quotes the most probable value. That matters: the quadrupole's posterior is so skewed that
# its median is twice its mode. The mask and the foregrounds are not treated exactly as Planck
# treated them, so expect differences of a fraction of an error bar.

# %%
ell, planck, minus, plus = np.loadtxt(
    fetch("planck2018_spectrum/COM_PowerSpect_CMB-TT-full_R3.01.txt"), max_rows=nside - 4
).T
mode, low, high = hb.results.modes(fit, "dl").loc[2 : nside - 3].values.T
deviation = (mode - planck) / np.where(mode > planck, plus, minus)
rms, worst, ratio = np.sqrt(np.mean(deviation**2)), np.abs(deviation).max(), np.mean(mode / planck)
print(f"deviations: rms {rms:.2f}σ, at most {worst:.2f}σ; mean ratio {ratio:.3f}")
assert rms <= 0.5 and worst <= 1.25 and abs(ratio - 1) <= 0.05

plt.figure(figsize=(9, 4))
plt.errorbar(ell - 0.12, planck, [minus, plus], fmt="s", ms=4, c="0.5", label="Planck 2018")
plt.errorbar(ell + 0.12, mode, [mode - low, high - mode], fmt="o", ms=4, label="here")
plt.gca().set(xlabel="ℓ", ylabel="$D_ℓ$ in µK²")
plt.legend()
plt.show()

# %% [markdown]
# ## An amplitude and a tilt, straight from the pixels
#
# A spectrum can be any function of parameters. Here it is Planck's best ΛCDM fit times
# $A\,(\ell/40)^n$. That fit rests mostly on far smaller scales, so $A = 1$ and $n = 0$ is a real
# prediction. The largest scales are known to be a little low, which shows as a positive tilt.

# %%
name = "COM_PowerSpect_CMB-base-plikHM-TTTEEE-lowl-lowE-lensing-minimum-theory_R3.01.txt"
best_dl = np.loadtxt(fetch(f"planck2018_spectrum/{name}"), skiprows=1, max_rows=2 * nside - 1)[:, 1]


def tilted(ell, amplitude, tilt):
    return amplitude * (ell / 40) ** tilt * best_dl * 2 * np.pi / (ell * (ell + 1))


priors = {"amplitude": pm.Uniform.dist(0.2, 3), "tilt": pm.Uniform.dist(-1, 1)}
summary = hb.summary(hb.sample(hb.sky(**sky, spectrum=tilted, priors=priors), seed=1))
print(summary.round(3).to_string())
for name, predicted in {"amplitude": 1, "tilt": 0}.items():
    assert abs(summary.loc[name, "mean"] - predicted) < 3 * summary.loc[name, "sd"]
