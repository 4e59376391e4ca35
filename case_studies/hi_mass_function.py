# %% [markdown]
# # How many galaxies are there of each hydrogen mass?
#
# The ALFALFA survey (Haynes et al. 2011) sees a giant galaxy out to 200 Mpc, and a dwarf only
# nearby. Martin et al. (2010) corrected for that, and found a Schechter function with faint-end
# slope $\alpha = -1.33$ and a knee at $\log M_* = 9.96$.
#
# ## The data
#
# A broad line is harder to detect, so the limiting flux depends on the line's width $W$.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import hierbayes as hb
from hierbayes.models import Detection, LogDensity, Schechter

plt.rcParams["figure.dpi"] = 60


def log_flux_limit(log_width):
    return np.where(log_width < 2.5, 0.5 * log_width - 1.207, log_width - 2.457)


table = hb.read_table(hb.data.fetch("alfalfa/a40.datafile1.csv"))
table = table.query("HIcode == 1 and Vhelio < 15000 and Dist < 214 and logMsun > 7")
table = table[np.log10(table["HIflux"]) > log_flux_limit(np.log10(table["W50"]))]
print(f"{len(table)} galaxies")

# %% [markdown]
# ## The model
#
# Width is tied to mass, so a galaxy's own flux limit is tied to the very thing being measured.
# Cutting each galaxy off at the limit for its own width would give $\alpha = -1.54$. The two must
# be modelled together: a Schechter function in mass, times a Gaussian in log width that rises
# with mass. Galaxies are taken to be uniform in space, so the selection is the volume within which
# one would be seen, from $M = 2.356 \times 10^5 D^2 S$.


# %%
def widths(log_mass, log_width, typical, trend, spread):
    return pm.logp(pm.Normal.dist(typical + trend * (log_mass - 9.5), spread), log_width)


def volume_per_steradian(log_mass, log_width):
    reach = np.sqrt(10 ** (log_mass - log_flux_limit(log_width)) / 2.356e5)
    return np.minimum(reach, 214) ** 3 / 3


model = hb.population(
    {"log_mass": hb.Measured(table["logMsun"]), "log_width": hb.Measured(np.log10(table["W50"]))},
    shape=[Schechter("log_mass", scale="log10"), LogDensity(widths)],
    bounds={"log_mass": (7, 11.5), "log_width": (0.5, 3.5)},
    selection=Detection(volume_per_steradian, on=("log_mass", "log_width")),
    priors={
        "typical": pm.Normal.dist(2, 1),
        "trend": pm.Normal.dist(0, 1),
        "spread": pm.HalfNormal.dist(1),
    },
)
fit = hb.sample(model, seed=1)
summary = hb.summary(fit)
print(summary.round(3).to_string())

# %% [markdown]
# With no `exposure`, `rate` is $\phi_*$ times the survey's solid angle.
#
# ## Checks
#
# Catalogues simulated from the fit should look like the real one. The masses do, apart from wiggles
# that the clustering of galaxies can explain. The widths are less Gaussian than the model.

# %%
hb.results.plot_fit(model, fit)
plt.show()

# %% [markdown]
# ## The result
#
# These errors count Poisson noise alone. Clustering and errors in the distances add more.

# %%
for name, published in {"alpha": -1.33, "knee": 9.96}.items():
    mean, sd = summary.loc[name, ["mean", "sd"]]
    print(f"{name}: {mean:.3f} ± {sd:.3f}, published {published}")
assert abs(summary.loc["alpha", "mean"] + 1.334) < 0.25 * 0.013
assert abs(summary.loc["knee", "mean"] - 9.951) < 0.25 * 0.010
