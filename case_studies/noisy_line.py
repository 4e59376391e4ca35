# %% [markdown]
# # A line through one noisy point
#
# A line $y = mx$ passes through the origin. One point on it is measured as $\hat x = 10$,
# $\hat y = 15$, each with a Gaussian error of 1. What is the slope? The problem is from Alan
# Heavens's lectures on Bayesian hierarchical models. It is small enough to solve by quadrature, so
# every sampler can be held to the right answer.
#
# ## The model
#
# The true $x$ is unknown, so it is a parameter too:
#
# $$p(m, x \mid \hat x, \hat y) \propto
#   e^{-(\hat x - x)^2/2}\, e^{-(\hat y - mx)^2/2}\, p(x)\, p(m).$$
#
# Both priors are flat, and they must be bounded. Integrating over $x$ gives
#
# $$p(m \mid \hat x, \hat y) \propto
#   \frac{1}{\sqrt{1 + m^2}} \exp\left[-\frac{(\hat y - m \hat x)^2}{2 (1 + m^2)}\right],$$
#
# which falls only as $1/|m|$ far out, so that with no bound it has no finite integral.

# %%
import os

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import hierbayes as hb

plt.rcParams["figure.dpi"] = 60

model = hb.regression(
    hb.Measured(10, 1),
    hb.Measured(15, 1),
    true_x=pm.Uniform.dist(-50, 50),
    priors={"intercept": 0, "scatter": 0, "slope": pm.Uniform.dist(-10, 10)},
)

m = np.linspace(-10, 10, 200_001)
exact = np.exp(-((15 - 10 * m) ** 2) / (2 * (1 + m**2))) / np.sqrt(1 + m**2)
exact /= np.trapezoid(exact, m)
mean = np.average(m, weights=exact)
sd = np.sqrt(np.average((m - mean) ** 2, weights=exact))
print(f"quadrature: mean {mean:.3f}, sd {sd:.3f}, mode {m[exact.argmax()]:.3f}")

# %% [markdown]
# ## Four samplers, one answer
#
# A random walk is given more draws, because each is worth less. Over runs this long, Hamiltonian
# trajectories reach the narrow end of the posterior, so they are given short steps. The mode comes
# from a quartic fitted to the log of the histogram around its peak.

# %%
runs = {
    "metropolis": ("metropolis", 100_000),
    "gibbs": ("gibbs", 40_000),
    "hmc": (hb.sampling.HMC(target_accept=0.98), 10_000),
    "nuts": (hb.sampling.NUTS(target_accept=0.98), 20_000),
}
shrink = 5 if os.environ.get("QUICK") else 1
fits = {
    name: hb.sample(model, method=how, draws=n // shrink, seed=1) for name, (how, n) in runs.items()
}


def describe(fit):
    slope = fit.posterior["slope"]
    counts, edges = np.histogram(slope, 40, (1.2, 1.85))
    curve = np.polynomial.Polynomial.fit(edges[1:] / 2 + edges[:-1] / 2, np.log(counts), 4)
    grid, height = curve.linspace(2000)
    error = az.mcse(fit, var_names="slope")["slope"]
    found = slope.mean(), error, slope.std(), grid[height.argmax()]
    return dict(zip(["mean", "its error", "sd", "mode"], map(float, found), strict=True))


results = pd.DataFrame({name: describe(fit) for name, fit in fits.items()}).T
print(results.round(4))
assert (abs(results["mean"] - mean) < 4 * results["its error"]).all()

# %% [markdown]
# ## Burn-in
#
# A chain that starts far away spends its first steps looking for the posterior, and those steps
# are not draws from it. `sample` normally starts near the peak and drops its warm-up. Here the
# chains start badly on purpose, and the warm-up is kept.

# %%
start = {"slope": 6.0, "true_x": 30.0}
lost = hb.sample(model, method="metropolis", start=start, keep_warmup=True, seed=1)
_, ax = plt.subplots(figsize=(7, 3), layout="constrained")
ax.plot(lost.warmup_posterior["slope"].values.T[:1500], lw=0.8)
ax.set(xlabel="warm-up step", ylabel="slope")
plt.show()

# %% [markdown]
# ## Gelman-Rubin
#
# $\hat R$ compares the spread between chains with the spread within each. It is well above 1
# while they are still travelling. By default `sample` returns only once it is below 1.01.

# %%
for steps in (50, 200, 1000):
    early = lost.warmup_posterior["slope"].values[:, :steps]
    print(f"first {steps} warm-up steps: R-hat {az.rhat(early):.2f}")
print(f"after warm-up: R-hat {hb.summary(lost).loc['slope', 'r_hat']:.3f}")

# %% [markdown]
# ## Marginalising
#
# The draws are of the slope and the true $x$ together. To marginalise over $x$, ignore its column.

# %%
draws = fits["nuts"].posterior
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
left.plot(draws["slope"][0, :2000], draws["true_x"][0, :2000, 0], ".", ms=2)
left.set(xlabel="slope", ylabel="true x")
right.hist(draws["slope"].values.ravel(), 80, range=(0.9, 2.5), density=True, label="draws")
right.plot(m, exact, label="quadrature")
right.set(xlabel="slope", xlim=(0.9, 2.5))
right.legend()
plt.show()

# %% [markdown]
# ## Autocorrelation
#
# Successive draws resemble each other, so a chain holds fewer independent draws than its length.
# The random walk remembers for longest. Gibbs moves one axis at a time, which is slow along the
# ridge above.

# %%
_, ax = plt.subplots(figsize=(7, 3), layout="constrained")
for name, fit in fits.items():
    slope = fit.posterior["slope"]
    ax.plot(slope.azstats.autocorr("draw").mean("chain")[:30], label=name)
    print(f"{name}: {hb.summary(fit).loc['slope', 'ess_bulk'] / slope.size:.2f} effective per draw")
ax.set(xlabel="lag", ylabel="autocorrelation")
ax.legend()
plt.show()

# %% [markdown]
# ## Why the answer is not 1.5
#
# The best single pair is $x = 10$, $m = 1.5$. But the posterior of $m$ adds up all values of $x$,
# and a steeper line leaves less room for them: given $m$, the true $x$ has a width of
# $1/\sqrt{1 + m^2}$. That is the factor in front of the exponential, and it pulls the mode down to
# 1.485. The mean is higher, 1.532, because dividing by a noisy $x$ gives a long upper tail.
#
# The factor comes from the prior. Flat in $x$ is not flat in $y = mx$: a prior that is flat in the
# true $y$ multiplies the posterior by $|m|$, and one that is flat along the line removes the factor
# and puts the mode back at 1.5.

# %%
for label, weight in {"in x": 1, "along the line": np.hypot(1, m), "in y": abs(m)}.items():
    print(f"flat {label}: mode {m[(exact * weight).argmax()]:.3f}")

# %% [markdown]
# With one point the shift is a twelfth of the error. With many points it stays while the error
# shrinks, so `regression` learns the population of true $x$ from the data unless told otherwise.
# `cluster_masses` shows what is at stake.
