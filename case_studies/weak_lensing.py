# %% [markdown]
# # How clumpy is the universe?
#
# Matter between us and distant galaxies shears their images. KiDS-1000 measured the correlations
# ξ± of that shear, between five bins of redshift (Asgari et al. 2021). We want p(Ω_m, S₈ | ξ̂),
# and learn it from simulations alone. The simulator here has Gaussian noise, so that an explicit
# likelihood can mark the answer. A simulator with no likelihood would be used in the same way.
# This study needs the `camb` and `astropy` extras.
#
# ## The data
#
# The team keeps all of ξ₊, and ξ₋ above 4′.

# %%
import camb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from astropy.io import fits
from numpy.polynomial import chebyshev
from scipy import interpolate, special

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60
with fits.open(hb.data.fetch("kids1000/xipm.fits")) as file:
    rows, sources = np.concatenate([file["xiP"].data, file["xiM"].data]), file["NZ_SOURCE"].data
    is_minus = np.arange(len(rows)) >= len(rows) / 2
    kept = ~is_minus | (rows["ANG"] > 4)
    data, cov = rows["VALUE"][kept], file["COVMAT"].data[np.ix_(kept, kept)].astype(float)
    cov = (cov + cov.T) / 2  # The file's two triangles differ slightly.
    z = np.arange(0.01, 4, 0.02)
    shifts = np.loadtxt(hb.data.fetch("kids1000/deltaz.asc"))
    counts = [
        np.interp(z - dz, sources["Z_MID"], sources[f"BIN{i + 1}"]) for i, dz in enumerate(shifts)
    ]
    counts = counts / np.sum(counts, axis=1, keepdims=True)

# %% [markdown]
# ## The model
#
# CAMB gives the matter power with HMcode, and Limber's approximation projects it. Galaxies also
# align with the matter around them, by an amplitude A_IA. A Bessel function, averaged over each
# angular bin, then gives ξ±. The other parameters are fixed near the team's best fit, so our errors
# are a little smaller than theirs.

# %%
ell, fine = np.geomspace(1, 1e5, 60), np.geomspace(1, 1e5, 30_000)
a = np.outer(np.radians(np.geomspace(0.5, 300, 10) / 60), fine)
areas = [a * special.j1(a), (a - 8 / a) * special.j1(a) - 8 * special.jv(2, a)]
bessel = 2 * np.diff(areas, axis=1) / np.diff(a**2, axis=0) * fine * np.gradient(fine) / (2 * np.pi)
hankel = (bessel / fine) @ interpolate.CubicSpline(np.log(ell), np.diag(ell))(np.log(fine))
hankel = hankel[1 * is_minus, rows["ANGBIN"] - 1][kept]
first, second = rows["BIN1"][kept] - 1, rows["BIN2"][kept] - 1


def correlations(omega_m, s8_values):
    """Return ξ± for each S₈, as its terms in 1, A_IA and A_IA²."""
    h, baryons = 0.72, 0.0253
    settings = camb.set_params(
        H0=100 * h, ombh2=baryons, omch2=omega_m * h**2 - baryons - 0.00065, ns=0.87, As=2e-9,
        halofit_version="mead2016", redshifts=np.linspace(4**0.5, 0, 15) ** 2, kmax=20,
        WantCls=False, NonLinear="NonLinear_pk",
    )  # fmt: skip
    run = camb.get_results(settings)
    sigma8, chi = run.get_sigma8(), run.comoving_radial_distance(z)
    growth, width = (
        np.interp(z, run.transfer_redshifts[::-1], sigma8[::-1] / sigma8[-1]),
        np.gradient(chi),
    )
    lensing = (
        counts @ (1 - chi / chi[:, None]).clip(0) * 1.5 * omega_m * (h / 2998) ** 2 * chi * (1 + z)
    )
    aligned = -0.01388 * omega_m / growth * counts / width
    kernels = [[p[first] * q[second] for q in (lensing, aligned)] for p in (lensing, aligned)]
    kernels = (
        np.array([kernels[0][0], kernels[0][1] + kernels[1][0], kernels[1][1]]) * width / chi**2
    )
    for s8 in s8_values:
        amplitude = 2e-9 * s8**2 * 0.3 / omega_m / sigma8[-1] ** 2
        run.power_spectra_from_transfer(camb.InitialPowerLaw(As=amplitude, ns=0.87))
        power = run.get_matter_power_interpolator(
            hubble_units=False, k_hunit=False, extrap_kmax=1e4
        )
        yield (kernels @ power.P(z[:, None], (ell + 0.5) / chi[:, None], grid=False) * hankel).sum(
            -1
        )


# %% [markdown]
# That is too slow to run for every simulation, so we interpolate it over the prior.

# %%
low, high = np.array([0.12, 0.6, -3]), np.array([0.6, 0.92, 3])
nodes = chebyshev.chebpts1(6), chebyshev.chebpts1(4)
omega_m, s8 = (low[i] * (high[i] / low[i]) ** ((nodes[i] + 1) / 2) for i in (0, 1))
table = np.array([[*correlations(value, s8)] for value in omega_m])
inverses = [np.linalg.inv(chebyshev.chebvander(n, len(n) - 1)) for n in nodes]
series = np.einsum("ia,jb,ab...->ij...", *inverses, table)


def mean(theta):
    place = 2 * np.log(theta[:2] / low[:2]) / np.log(high[:2] / low[:2]) - 1
    return theta[2] ** np.arange(3) @ chebyshev.chebval2d(*place, series)


fiducial, root = np.array([0.3, 0.76, 0.5]), np.linalg.cholesky(cov)
miss = np.linalg.solve(root, mean(fiducial) - [1, 0.5, 0.25] @ next(correlations(0.3, [0.76])))
print(f"The interpolation is out by χ² = {miss @ miss:.1g}")
priors = {
    name: pm.Uniform.dist(*ends)
    for name, *ends in zip(["Omega_m", "S8", "A_IA"], low, high, strict=True)
}

# %% [markdown]
# ## Simulate, compress and learn
#
# Score compression turns 225 numbers into an estimate of each parameter, and near the fiducial
# model it loses nothing. The network then learns the posterior for any three such numbers.


# %%
def simulator(theta, rng):
    return mean(theta) + root @ rng.standard_normal(len(root))


theta, simulated = hb.learned.simulate(simulator, priors, 30_000, seed=1)
compress = hb.learned.score_compression(mean, fiducial, cov)
posterior = hb.learn_posterior(theta, compress(simulated), bounds=(low, high), seed=1)
learned = pd.DataFrame(posterior.draw(compress(data), 20_000, seed=1), columns=theta.columns)

# %% [markdown]
# ## Checks
#
# On simulations that training held out, intervals should hold the truth as often as they claim.
# Compression hides whatever the model cannot fit, so we also look at χ², from the explicit fit.

# %%
print(posterior.coverage(seed=1))
model = hb.gaussian(
    data,
    mean=lambda Omega_m, S8, A_IA: mean(np.array([Omega_m, S8, A_IA], float)),
    cov=cov,
    priors=priors,
)
explicit = hb.sample(model, draws=2500, seed=1).posterior.to_dataset().to_dataframe()[[*priors]]
miss = np.linalg.solve(root, data - mean(explicit.median().to_numpy()))
print(f"χ² = {miss @ miss:.1f} for {len(data)} values")

# %% [markdown]
# ## The result
#
# Asgari et al. find S₈ near 0.76, to about 0.02, from ξ±, with more parameters free.

# %%
table = pd.DataFrame({"learned": learned.mean(), "sd": learned.std()})
table = table.assign(explicit=explicit.mean(), explicit_sd=explicit.std())
table["shift / sd"] = (learned.mean() - explicit.mean()) / explicit.std()
print(table.round(3))
assert (table["shift / sd"].abs() < 0.3).all() and abs(learned["S8"].mean() - 0.76) < 0.015
figure, axes = plt.subplots(1, 3, figsize=(12, 3.2))
for name, draws in {"learned": learned, "explicit": explicit}.items():
    axes[0].plot(draws["Omega_m"][:2000], draws["S8"][:2000], ".", ms=2, label=name)
    for axis, column in zip(axes[1:], draws, strict=False):
        axis.hist(draws[column], 40, density=True, histtype="step")
        axis.set(xlabel=column, yticks=[])
axes[0].set(xlabel="Omega_m", ylabel="S8")
axes[0].legend(markerscale=5)
plt.show()
