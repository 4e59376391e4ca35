# %% [markdown]
# # How many planets does a Sun-like star have?
#
# Petigura et al. (2013) searched 42,557 Kepler stars and found 603 planets. Most planets never
# transit, and small ones are lost in the noise, so the true number is far larger. They measured the
# chance of detection by injecting fake planets. We use that map as Foreman-Mackey et al. (2014)
# tabulated it, with the chance of a transit included.
#
# ## The data

# %%
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60

with h5py.File(hb.data.fetch("exoplanets/completeness.h5")) as file:
    edges = [file[f"ln_{name}_bin_edges"][:] for name in ("period", "radius")]
    chance = np.exp(file["ln_detect_eff"][1:-1, 1:-1])
completeness = hb.Completeness((*edges, chance), on=("true_ln_period", "true_ln_radius"))

path = hb.data.fetch("exoplanets/table_ekoi836.tex")
table = pd.read_csv(path, sep=r"\s*&\s*", header=None, engine="python")
table = table[table[4] == "P"]
# The errors are a share of the radius, so the fit is in logs. The map starts at 6.25 days, and is
# zero where no injected planet was found.
table = table.assign(
    ln_period=np.log(table[2]), ln_radius=np.log(table[12]), err=table[13] / table[12]
)
table = table[completeness(table["ln_period"], table["ln_radius"]) > 0]
print(f"{len(table)} planets; median radius error {table['err'].median():.0%}")

# %% [markdown]
# ## The model
#
# Planets are a Poisson process in period and radius, whose density is constant in each bin and
# smooth between bins. Whether one transits, and how deeply, is set by its true properties and not
# by the error in its star's radius. So the completeness is on true values, and also weighs where
# each planet's true radius may lie.

# %%
days, radii = 6.25 * 2.0 ** np.arange(7), 2 ** np.arange(-1, 5.1, 0.5)
bins = hb.models.Bins({"ln_period": np.log(days), "ln_radius": np.log(radii)})
ln_period = hb.Measured(table["ln_period"])
models = {
    label: hb.population(
        {"ln_period": ln_period, "ln_radius": hb.Measured(table["ln_radius"], err)},
        shape=bins,
        selection=completeness,
        exposure=42_557,
    )
    for label, err in {"errors ignored": None, "with radius errors": table["err"]}.items()
}
fits = {label: hb.sample(model, seed=1) for label, model in models.items()}
rates = {label: 100 * fit.posterior["bin_rates"] for label, fit in fits.items()}

# %% [markdown]
# ## Checks
#
# Catalogues simulated from the fit resemble the real one.

# %%
hb.results.plot_fit(models["with radius errors"], fits["with radius errors"])
plt.show()

# %% [markdown]
# ## The result
#
# These are planets of 1 to 16 Earth radii, per 100 stars.

# %%
periods = ["6.25–12.5 d", "12.5–25 d", "25–50 d", "50–100 d"]
results = {"published": [8.9, 13.7, 15.8, 15.2]}
for label, rate in rates.items():
    chosen = rate.sel(ln_radius_bin=slice(0, np.log(16))).sum("ln_radius_bin")[:, :, :4]
    results[label] = chosen.mean(("chain", "draw")).values
    results[f"± ({label})"] = chosen.std(("chain", "draw")).values
print(pd.DataFrame(results, periods).round(1).to_string())
assert np.allclose(results["errors ignored"], [8.0, 13.5, 14.8, 15.0], atol=[0.6, 1.1, 1.6, 2.2])

# %% [markdown]
# Errors blur the distribution of radii. Allowing for them sharpens the drop above 3 Earth radii,
# and leaves the smallest planets, which the survey hardly sees, poorly known.

# %%
_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for label, rate in rates.items():
    low, middle, high = (
        rate[:, :, :4].sum("ln_period_bin").quantile([0.16, 0.5, 0.84], ("chain", "draw"))
    )
    line = ax.stairs(middle, radii, baseline=None, label=label)
    ax.stairs(high, radii, baseline=low, fill=True, alpha=0.25, color=line.get_edgecolor())
ax.set(xscale="log", yscale="log", xlabel="Earth radii", ylabel="per 100 stars, within 100 days")
ax.legend()
plt.show()
