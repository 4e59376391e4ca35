# %% [markdown]
# # How heavy is the Milky Way?
#
# Busha et al. (2011) asked a cosmological simulation. Among its haloes that have two large
# satellites, how heavy are those whose satellites look like the Magellanic Clouds? The simulation
# is the prior, and all that we have of it is a catalogue.
#
# **The catalogue here is a mock.** The simulation that they used, Bolshoi, is not shipped, so we
# draw hosts from simple fitting formulae. Its answer is not a measurement of the Milky Way, and is
# not expected to agree with their 1.2 +0.7 −0.3 × 10¹² M☉. Its use is that its exact posterior can
# be worked out, so each method can be marked. To use a real catalogue, set the environment variable
# `HOST_CATALOGUE` to a table with the seven columns below.
#
# ## The data
#
# For each Cloud: its peak circular speed in km/s, its distance in kpc, and its speed in km/s.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import integrate, stats

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60
rng = np.random.default_rng(1)
columns = ["log_mass", "v_max_1", "distance_1", "speed_1", "v_max_2", "distance_2", "speed_2"]
seen, err = np.array([65, 50, 378, 60, 60, 301]), np.array([15, 2, 36, 15, 2, 104])

# %% [markdown]
# ## The mock
#
# The hosts' abundance, masses, concentrations and satellites follow fits of the kind in Klypin et
# al. (2011). We add 0.15 dex of scatter in mass, and keep hosts with exactly two satellites above
# 50 km/s. Those trace an NFW halo, with the isotropic speeds that Jeans' equation gives.

# %%
host_speed = np.geomspace(55, 700, 400)
abundance = -np.gradient(host_speed**-3 * np.exp(-((host_speed / 800) ** 2.5)))
odds = abundance * stats.poisson.pmf(2, 1.7e-3 * host_speed**0.5 * ((host_speed / 50) ** 3 - 1))
usual_log_mass = np.log10((host_speed / 0.028) ** (1 / 0.316) / 0.7)

x = np.geomspace(1e-4, 1e4, 4000)
enclosed = np.log1p(x) - x / (1 + x)
pressure = integrate.cumulative_trapezoid((enclosed / (x**3 * (1 + x) ** 2))[::-1], -x[::-1])[::-1]


def halo(log_mass):
    """Return the scale radius in kpc, and the mass in the units of `enclosed`."""
    concentration = 9.6 * (0.7 * 10 ** (log_mass - 12)) ** -0.075
    radius = 262.6 * 10 ** ((log_mass - 12) / 3)
    return radius / concentration, np.interp(concentration, x, enclosed)


def dispersion(log_mass, distance):
    scale, total = halo(log_mass)
    shape = np.interp(distance / scale, x[:-1], (x * (1 + x) ** 2)[:-1] * pressure)
    return np.sqrt(4.301e-6 * 10**log_mass / (scale * total) * shape)


def mock(count):
    host = rng.choice(len(odds), count, p=odds / odds.sum())
    found = [log_mass := rng.normal(usual_log_mass[host], 0.15)]
    scale, total = halo(log_mass)
    for _ in range(2):
        distance = scale * np.interp(total * rng.random(count), enclosed, x)
        found += [
            50 * stats.truncpareto.rvs(3, host_speed[host] / 50, random_state=rng),
            distance,
            stats.maxwell.rvs(scale=dispersion(log_mass, distance), random_state=rng),
        ]
    return pd.DataFrame(np.transpose(found), columns=columns)


is_mock = not (path := os.environ.get("HOST_CATALOGUE"))
catalogue = mock(36_000) if is_mock else hb.read_table(path)[columns].astype(float)
# Either satellite may be the Large Cloud, so their order must carry no meaning.
swap = rng.random(len(catalogue)) < 0.5
catalogue.loc[swap] = catalogue.loc[swap].to_numpy()[:, [0, 4, 5, 6, 1, 2, 3]]

# %% [markdown]
# ## Importance sampling
#
# Weight each host by the likelihood of the six measurements. Hardly any has both satellites within
# a few kpc of the Clouds' distances, so the weights collapse and `importance` refuses. We take its
# result out of the error, only to see how wrong it is.

# %%
log_likelihood = stats.norm.logpdf(catalogue[columns[1:]], seen, err).sum(axis=1)
try:
    weighted = hb.checks.importance(catalogue, log_likelihood)
except hb.checks.CollapsedWeights as error:
    print(error)
    weighted = error.weighted
posteriors = {"importance": weighted.resample(4000, seed=1)["log_mass"]}

# %% [markdown]
# ## Learned priors
#
# A smooth density lets every host inform the prior near the Clouds. It is then an ordinary PyMC
# distribution. The score is the mean log density of the hosts that training held out.

# %%
slowest = catalogue[["v_max_1", "v_max_2"]].to_numpy().min()
for density in ("gaussian", "mixture", "autoregressive"):
    prior = hb.learn_prior(
        catalogue, density=density, bounds=([None, *[slowest, 0, 0] * 2], None), seed=1
    )
    with pm.Model() as model:
        pm.Normal("clouds", prior("host")[1:], err, observed=seen)
    fit = hb.sample(model, seed=1)
    posteriors[density] = fit.posterior["host"].sel(host_column="log_mass").values.ravel()
    print(f"{prior}. Score {prior.score:.3f}")

# %% [markdown]
# ## The mock's exact posterior
#
# Given the host, the satellites are independent, so a few sums over grids give it.

# %%
log_mass = np.linspace(11, 14, 301)
steps = np.linspace(-5, 5, 81)
kernel, exact, by_speed = stats.norm.pdf(steps), 1.0, odds
for values, errors in zip(seen.reshape(2, 3), err.reshape(2, 3), strict=True):
    _, distance, speed = values[:, None] + errors[:, None] * steps
    quantiles = (np.arange(500)[:, None] + 0.5) / 500
    v_max = 50 * stats.truncpareto.ppf(quantiles, 3, host_speed / 50)
    by_speed = by_speed * stats.norm.pdf(v_max, values[0], errors[0]).mean(axis=0)
    scale, total = halo(log_mass[:, None])
    radial = distance / (distance + scale) ** 2 / total
    moving = stats.maxwell.pdf(speed, scale=dispersion(log_mass[:, None], distance)[..., None])
    exact = exact * (radial * (moving @ kernel) @ kernel)
exact = exact * (stats.norm.pdf(log_mass[:, None], usual_log_mass, 0.15) @ by_speed)
exact /= exact.sum()

# %% [markdown]
# ## The result
#
# Masses are in 10¹² M☉. The last column is the largest gap between a method's cumulative
# distribution and the exact one.

# %%
levels, cumulative = [0.16, 0.5, 0.84], exact.cumsum() - exact / 2
rows = {name: [*10 ** (np.quantile(draws, levels) - 12)] for name, draws in posteriors.items()}
table = pd.DataFrame(rows, ["16%", "median", "84%"]).T
for name, draws in posteriors.items():
    plt.ecdf(draws, label=name)
if is_mock:
    for name, draws in posteriors.items():
        table.loc[name, "gap"] = stats.kstest(draws, lambda m: np.interp(m, log_mass, cumulative))[
            0
        ]
    table.loc["exact"] = [*10 ** (np.interp(levels, cumulative, log_mass) - 12), 0]
    plt.plot(log_mass, cumulative, "k--", label="exact")
    assert table.loc["autoregressive", "gap"] < min(0.1, table.loc["importance", "gap"] / 3)
print(table.round(2))
plt.gca().set(xlim=(11.8, 13), xlabel="log₁₀ mass / M☉", ylabel="cumulative probability")
plt.legend()
plt.show()
