"""ESS per CPU second on a data vector, against PyMC with the covariance factorised by hand.

python benchmarks/vector.py
"""

import timing  # noqa: I001

import numpy as np
import pymc as pm

import hierbayes as hb

PRIORS = {"height": (0, 10), "rate": (0.1, 5), "frequency": (2, 4), "phase": (-1, 1)}

for rows in (30, 600, 2000):
    t = np.linspace(0, 4, rows)
    root = np.linalg.cholesky(cov := 0.01 * (np.eye(rows) + np.exp(-5 * abs(t - t[:, None]))))

    def mean(height, rate, frequency, phase, t=t):
        return height * np.exp(-rate * t) * np.cos(frequency * t + phase)

    data = 5 + mean(3, 0.7, 3, 0.2) + root @ np.random.default_rng(0).standard_normal(rows)

    def ours(data=data, cov=cov):
        priors = {name: pm.Uniform.dist(*ends) for name, ends in PRIORS.items()}
        return hb.gaussian(data, mean=mean, cov=cov, linear={"offset": 1}, priors=priors)

    def theirs(data=data, cov=cov):
        whitening = np.linalg.inv(np.linalg.cholesky(cov))
        flat = whitening.sum(axis=1) / np.linalg.norm(whitening.sum(axis=1))
        with pm.Model() as model:
            misses = data - mean(*(pm.Uniform(name, *ends) for name, ends in PRIORS.items()))
            white = pm.Data("whitening", whitening - np.outer(flat, flat @ whitening)) @ misses
            pm.Potential("data", -0.5 * white @ white)
        return model

    timing.hierbayes_rate(ours, [*PRIORS], 1000, 0)
    fast = np.median([timing.hierbayes_rate(ours, [*PRIORS], 1000, seed)[0] for seed in (1, 2, 3)])
    seeds = (1, 2, 3) if rows < 1000 else (1,)
    slow = np.median([rate for rate, _ in timing.nutpie_rates(theirs, [*PRIORS], 1000, seeds)])
    print(
        f"{rows} rows: hierbayes {fast:,.0f}, PyMC {slow:,.0f}, ratio {fast / slow:.1f}", flush=True
    )
