# %% [markdown]
# # Black hole masses, when a fifth of them are upper limits
#
# The mass of a galaxy's central black hole rises steeply with the velocity dispersion $\sigma$ of
# its stars. Van den Bosch (2016) compiled 230 galaxies and found a slope of 5.32 ± 0.23 in the
# logs, with a scatter of 0.49 ± 0.03 dex. For 49 of them the mass is only an upper limit. What do
# those add, and what happens without them?
#
# ## The data

# %%
import matplotlib.pyplot as plt
import pandas as pd

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60

table = hb.read_table(hb.data.fetch("black_holes/BHcompilation.fits"))
table = table[table["SELECTED"] == 1]
print(f"{len(table)} galaxies, {table['UPPERLIMIT'].sum():.0f} of them limits")


def model_of(rows, limits):
    x = hb.Measured(rows["SIG"], rows["DSIG"], name="log σ")
    y = hb.Measured(rows["MBH"], rows["DMBH"], upper_limit=limits, name="log mass")
    return hb.regression(x, y)


# %% [markdown]
# ## The model
#
# It is the usual line. A detection contributes the density of its measured mass. A limit $\ell$
# contributes the probability that the noisy measurement would lie below it:
#
# $$p(\hat x)\, \Phi\!\left(\frac{\ell - E[\hat y \mid \hat x]}
#   {\mathrm{sd}[\hat y \mid \hat x]}\right).$$

# %%
model = model_of(table, table["UPPERLIMIT"])
fit = hb.sample(model, seed=1)
print(hb.summary(fit).round(3).to_string())
hb.results.plot_fit(model, fit)
plt.show()

# %% [markdown]
# ## Checks
#
# The fit also says where each limit's true mass probably lies. A limit far above the line tells us
# little, and its galaxy is put near the line. Five limits are tabulated as zero, with errors of
# several dex. They bound only a very noisy measurement, so they are left out of this plot.

# %%
true_mass = hb.latents(model, fit, seed=1)["true_y"].mean(("chain", "draw")).values
is_limit = table["UPPERLIMIT"].to_numpy() == 1
shown = is_limit & (table["MBH"].to_numpy() > 0)
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.vlines(table["SIG"][shown], true_mass[shown], table["MBH"][shown], color="0.8")
ax.plot(table["SIG"][shown], table["MBH"][shown], "v", label="limit")
ax.plot(table["SIG"][shown], true_mass[shown], ".", label="inferred mass")
ax.set(xlabel="log σ", ylabel="log mass")
ax.legend()
plt.show()

# %% [markdown]
# ## The result, and two shortcuts
#
# The limits are mostly small galaxies with small black holes. Dropping them keeps only those small
# galaxies whose black holes were heavy enough to detect, which lifts the low end and flattens the
# line. Treating them as detections flattens it further.

# %%
shortcuts = {
    "limits dropped": model_of(table[~is_limit], None),
    "limits as detections": model_of(table, None),
}
fits = {"limits modelled": fit} | {name: hb.sample(m, seed=1) for name, m in shortcuts.items()}
slopes = pd.DataFrame(
    {name: hb.summary(f).loc["slope", ["mean", "sd"]] for name, f in fits.items()}
)
print("published: 5.32 ± 0.23")
print(slopes.T.round(2))
assert abs(slopes.loc["mean", "limits modelled"] - 5.336) < 0.25 * 0.223
