"""The same job as PyMC's users write it, with true x sampled and true y integrated out."""

import sys

import arviz as az
import pymc as pm
from line_data import simulate

x, x_err, y, y_err = simulate(int(sys.argv[1]))
with pm.Model():
    intercept, slope, x_mean = (pm.Normal(n, 0, 10) for n in ("intercept", "slope", "x_mean"))
    scatter, x_sd = pm.HalfNormal("scatter", 5), pm.HalfNormal("x_sd", 5)
    true_x = pm.Normal("true_x", x_mean, x_sd, shape=len(x))
    pm.Normal("x", true_x, x_err, observed=x)
    pm.Normal("y", intercept + slope * true_x, pm.math.sqrt(scatter**2 + y_err**2), observed=y)
    fit = pm.sample(chains=4, cores=1, random_seed=1, progressbar=False, quiet=True)
print(az.summary(fit, var_names=["~true_x"]))
