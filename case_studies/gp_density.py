# %% [markdown]
# # What shape is this distribution?
#
# A histogram or a kernel estimate gives one curve, and no idea of which bumps are real. Adams,
# Murray & MacKay (2009) put a prior on densities: take a smooth random function f, squash it with a
# sigmoid, and multiply it by a broad base density. The posterior then has a band at every point.
#
# ## The data
#
# They are simulated, so that we know the answer: a skewed peak, and a narrower one on its tail.

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy import special, stats

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60
rng = np.random.default_rng(1)
skewed, narrow = stats.skewnorm(6, -2, 1.5), stats.norm(2.5, 0.35)


def draw(count):
    return np.where(rng.random(count) < 0.7, skewed.rvs(count, rng), narrow.rvs(count, rng))


def truth(x):
    return 0.7 * skewed.pdf(x) + 0.3 * narrow.pdf(x)


values, held_out = draw(500), draw(5000)

# %% [markdown]
# ## The fit
#
# The function is a sum of cosines, and the density is normalised by quadrature. `sample` raises if
# either is too coarse for the data.

# %%
model = hb.models.gp_density(values)
fit = hb.sample(model, seed=1)
print(hb.summary(fit).round(2))

# %% [markdown]
# ## Checks
#
# The 95% band should hold the truth for about 95% of the probability. It does less well in the last
# of the tails, where a few points must stand for a density that falls very fast.

# %%
grid = np.linspace(values.min(), values.max(), 200)
density = hb.predict(model, fit, grid)["density"]
low, middle, high = density.quantile([0.025, 0.5, 0.975], ("chain", "draw"))
holds = ((low < truth(grid)) & (truth(grid) < high)).values
covered = np.average(holds, weights=truth(grid))
print(f"The band holds the truth for {covered:.0%} of the mass and {holds.mean():.0%} of the range")

plt.hist(values, 50, density=True, color="0.85")
plt.fill_between(grid, low, high, alpha=0.4, label="95% band")
plt.plot(grid, middle, label="median")
plt.plot(grid, truth(grid), "k--", label="truth")
plt.legend()
plt.show()

# %% [markdown]
# ## The result
#
# The test of a density is new data. The rival is a kernel estimate whose width was chosen by
# leave-one-out cross-validation.


# %%
def kernel_estimate(x, width, leave_out=0):
    logs = stats.norm.logpdf(x[:, None], values, width)
    weights = 1 - leave_out * np.eye(*logs.shape)
    return special.logsumexp(logs, 1, weights / (len(values) - leave_out)).mean()


width = max(np.geomspace(0.03, 1, 40), key=lambda width: kernel_estimate(values, width, 1))
predicted = hb.predict(model, fit, held_out, draws=250)["density"].mean(("chain", "draw"))
scores = {
    "truth": np.log(truth(held_out)).mean(),
    "Gaussian process": float(np.log(predicted).mean()),
    "kernel estimate": kernel_estimate(held_out, width),
}
for name, score in scores.items():
    print(f"{name}: mean log density {score:.4f}")
assert covered > 0.9 and scores["Gaussian process"] >= scores["kernel estimate"]
