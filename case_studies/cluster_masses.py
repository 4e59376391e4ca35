# %% [markdown]
# # Do two ways of weighing a galaxy cluster agree?
#
# Planck weighs clusters through the Sunyaev-Zel'dovich effect. The speeds of their galaxies give a
# second, dynamical mass. If one were a fixed share of the other, their logs would lie on a line of
# slope 1. Bartlett & Desmond (2023) find 0.70 ± 0.06 from this table of Planck clusters.
#
# ## The data
#
# Masses are in units of $6 \times 10^{14}\,M_\odot$. A relative error is the error of the log.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60

table = hb.read_table(hb.data.fetch("clusters/cluster_data.txt"))
table = table[table["Flag"].isin([1, 2]) & (table["Beyond_PSZ2"] == 0)]
x, y = (
    hb.Measured(np.log(table[mass] * 5 / 3), table[f"err_{mass}"] / table[mass], name=label)
    for mass, label in (("Mdyn1p5", "ln dynamical mass"), ("MSZ", "ln SZ mass"))
)
print(f"{len(x)} clusters; median x error {np.median(x.err):.2f}, sd of x {x.values.std():.2f}")

# %% [markdown]
# ## The model
#
# The errors in $x$ are comparable with its spread, so the true values matter:
#
# $$x_i \sim N(\mu, \tau), \quad y_i \sim N(a + b x_i, \sigma), \quad
#   \hat x_i \sim N(x_i, \sigma_{x,i}), \quad \hat y_i \sim N(y_i, \sigma_{y,i}).$$
#
# All 586 of them are integrated out, which leaves five parameters.

# %%
model = hb.regression(x, y)
fit = hb.sample(model, seed=1)
summary = hb.summary(fit)
print(summary.round(3).to_string())
hb.results.plot_fit(model, fit)
plt.show()

# %% [markdown]
# ## Checks
#
# `sample` returns only converged draws, but that says nothing of whether the model suits the data.
# For that, simulate catalogues from the fit, and see whether the real one stands out among them.

# %%
thinned = fit.isel(draw=slice(None, None, 10), missing_dims="ignore")
mocks = pm.sample_posterior_predictive(thinned, model, random_seed=1, progressbar=False)
mocks = mocks.posterior_predictive["xy"].values.reshape(-1, len(x), 2)
real = np.column_stack([x.values, y.values])
statistics = {
    "sd of x": lambda rows: rows[:, 0].std(),
    "sd of y": lambda rows: rows[:, 1].std(),
    "correlation": lambda rows: np.corrcoef(rows.T)[0, 1],
}
for name, statistic in statistics.items():
    low, high = np.percentile([statistic(mock) for mock in mocks], [2.5, 97.5])
    print(f"{name}: {statistic(real):.2f}; 95% of mocks lie in {low:.2f} to {high:.2f}")

# %% [markdown]
# The real x values are a little less spread than the mocks', so the table's errors may be slightly
# generous.
#
# The model also gives each cluster's true mass. Noisy ones move towards the population.

# %%
true_x = hb.latents(model, fit, seed=1)["true_x"].mean(("chain", "draw"))
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
plt.colorbar(ax.scatter(x.values, true_x, 10, x.err), label="error")
ax.axline((0, 0), slope=1, color="0.5", lw=0.8)
ax.set(xlabel="measured ln dynamical mass", ylabel="posterior mean of the true value")
plt.show()

# %% [markdown]
# ## The result
#
# Two common shortcuts give a slope that is far too shallow, and a small error with it: ignoring the
# errors in $x$, and giving the true $x$ a flat prior in place of a population.

# %%
shortcuts = {
    "x errors ignored": hb.regression(hb.Measured(x.values), y),
    "flat prior on true x": hb.regression(x, y, true_x=pm.Normal.dist(0, 100)),
}
if os.environ.get("QUICK"):
    del shortcuts["flat prior on true x"]
slopes = {"hierbayes": fit} | {name: hb.sample(m, seed=1) for name, m in shortcuts.items()}
print("published: 0.70 ± 0.06")
for name, result in slopes.items():
    slope = result.posterior["slope"]
    print(f"{name}: {slope.mean():.3f} ± {slope.std():.3f}")
print(f"exp(intercept): {np.exp(summary.loc['intercept', 'median']):.2f}, published 0.84")
assert abs(summary.loc["slope", "mean"] - 0.693) < 0.25 * 0.058
