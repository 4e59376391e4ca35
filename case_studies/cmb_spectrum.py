# %% [markdown]
# # What is the universe made of?
#
# Six parameters of ΛCDM predict the CMB's temperature and polarisation spectra. Planck measured
# those in 613 bands with nearly Gaussian errors, so the likelihood is a data vector and its
# covariance. The difficulty is that each prediction is a run of CAMB, and a sampler wants
# thousands. This study needs the `camb` extra.
#
# ## The data
#
# These are Planck's 2018 "plik lite" bands, with foregrounds already marginalised. Two more bands
# by Prince & Dunkley (2019) stand for the temperature below ℓ = 30.

# %%
import time

import camb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60
began = time.perf_counter()
planck = hb.data.planck_bandpowers(low_ell=True)

# %% [markdown]
# ## The model
#
# CAMB is plain Python to us, and an `Emulator` wraps it. The calibration is cheap, so it stays
# outside. A prior on τ stands for the polarisation at large angles. The other priors are wide, and
# nothing tells the emulator where the answer is.


# %%
def cosmology(omega_b, omega_c, theta, **others):
    return camb.set_params(ombh2=omega_b, omch2=omega_c, cosmomc_theta=theta / 100, **others)


def spectra(lmax, tau, log_amplitude, n_s, **others):
    """Return the lensed D_ℓ of TT, EE, BB and TE, in µK²."""
    early = {"As": 1e-10 * np.exp(log_amplitude), "ns": n_s, "tau": tau}
    run = camb.get_results(cosmology(**early, **others, lmax=lmax, lens_potential_accuracy=1))
    return run.get_total_cls(lmax, CMB_unit="muK").T


@hb.learned.Emulator
def bandpowers(**parameters):
    tt, ee, _, te = spectra(planck.lmax, mnu=0.06, **parameters)
    return planck.binned(tt=tt, te=te, ee=ee)


priors = {
    "omega_b": pm.Uniform.dist(0.015, 0.035),
    "omega_c": pm.Uniform.dist(0.07, 0.2),
    "theta": pm.Uniform.dist(1.0, 1.1),
    "tau": pm.TruncatedNormal.dist(0.0506, 0.0086, lower=0.01),
    "log_amplitude": pm.Uniform.dist(2.5, 3.7),
    "n_s": pm.Uniform.dist(0.85, 1.15),
}
model = hb.gaussian(
    planck.values,
    mean=lambda calibration, **parameters: bandpowers(**parameters) / calibration**2,
    cov=planck.cov,
    priors=priors | {"calibration": pm.Normal.dist(1, 0.0025)},
)

# %% [markdown]
# ## The fit
#
# `sample` walks the emulator from the middle of the priors to the posterior, and trains it there.
# It returns only when fresh runs of CAMB agree with the emulator across the draws.

# %%
fit = hb.sample(model, seed=1)
print(f"{bandpowers.calls} runs of CAMB, and {time.perf_counter() - began:.0f} s in all")

# %% [markdown]
# ## Checks
#
# The residuals of TT, TE and EE should be noise.

# %%
best = hb.latents(model, fit, draws=50)["true_data"].mean(("chain", "draw")).values
misses, sd = planck.values - best, np.sqrt(planck.cov.diagonal())
print(f"χ² = {misses @ np.linalg.solve(planck.cov, misses):.1f} for {len(misses)} bands")
figure, axes = plt.subplots(2, 3, figsize=(13, 5), sharex=True, height_ratios=(3, 1))
for (top, bottom), name in zip(axes.T, ("TT", "TE", "EE"), strict=True):
    rows = planck.spectrum == name
    ell = planck.ell[rows]
    to_dl = ell * (ell + 1) / (2 * np.pi)
    top.errorbar(ell, to_dl * planck.values[rows], to_dl * sd[rows], fmt=".", ms=3, lw=0.5, c="0.3")
    top.plot(ell, to_dl * best[rows])
    top.set(title=f"{name}: $D_ℓ$ in µK²", ylim=(None, 1.3 * (to_dl * best[rows]).max()))
    bottom.plot(ell, misses[rows] / sd[rows], ".", ms=3, c="0.3")
    bottom.set(xlabel="ℓ", ylabel="residual / sd")
plt.show()

# %% [markdown]
# ## The result
#
# The published values are for TT,TE,EE+lowE (Planck Collaboration 2020, VI). $H_0$ is derived.


# %%
def compare(fit, published, mnu):
    draws = fit["posterior"].to_dataset().to_dataframe()
    few = draws[["omega_b", "omega_c", "theta"]][::4]
    draws["H0"] = pd.Series([cosmology(*row, mnu=mnu).H0 for row in few.values], few.index)
    table = pd.DataFrame(published, ["published", "error"]).T
    table["mean"], table["sd"] = draws.mean(), draws.std()
    table["shift"] = (table["mean"] - table["published"]) / table["error"]
    table["width"] = table["sd"] / table["error"]
    print(table.to_string(float_format="{:.5g}".format))
    return table


table = compare(
    fit,
    {
        "omega_b": (0.02236, 0.00015),
        "omega_c": (0.1202, 0.0014),
        "theta": (1.04090, 0.00031),
        "tau": (0.0544, 0.0075),
        "log_amplitude": (3.045, 0.016),
        "n_s": (0.9649, 0.0044),
        "H0": (67.27, 0.60),
    },
    mnu=0.06,
)
assert (table["shift"].abs() < 0.3).all() and (abs(table["width"] - 1) < 0.15).all()

# %% [markdown]
# ## WMAP
#
# The same model fits the temperature spectrum that WMAP measured over nine years (Bennett et al.
# 2013), with WMAP's own τ and massless neutrinos. The table gives only the diagonal errors, and
# the lowest multipoles are not Gaussian, so this is close to the published fit and not equal to it.

# %%
ell, dl, err, *_ = np.loadtxt(hb.data.fetch("wmap9_spectrum/wmap_tt_spectrum_9yr_v5.txt")).T
model = hb.gaussian(
    pd.Series(dl, name="D in µK²"),
    mean=hb.learned.Emulator(lambda **parameters: spectra(1200, mnu=0, **parameters)[0, 2:]),
    err=err,
    x=pd.Series(ell, name="ℓ"),
    priors=priors | {"tau": pm.TruncatedNormal.dist(0.089, 0.014, lower=0.01)},
)
fit = hb.sample(model, seed=1)
hb.results.plot_fit(model, fit)[0].set_ylim(-1000, 7000)
plt.show()
published = {"omega_b": (0.02264, 0.0005), "omega_c": (0.1138, 0.0045), "n_s": (0.972, 0.013)}
table = compare(fit, published | {"H0": (70.0, 2.2)}, mnu=0)
assert (table["shift"].abs() < 1).all()
