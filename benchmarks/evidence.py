"""CPU time and error of the evidence, against nautilus, dynesty and PyMC's SMC.

pip install nautilus-sampler dynesty
python benchmarks/evidence.py [[PROBLEM/]SAMPLER ...]

Each peer runs at its defaults, on a likelihood with the true values integrated out. On two peaks
dynesty uses slices, because its default stalls. Imports, making the model and compilation are left
out for all. The error is the rms over the seeds.
"""

import timing  # noqa: F401, I001

import sys
import time
from pathlib import Path

import dynesty
import nautilus
import numpy as np
import pymc as pm
from pymc.smc.kernels import IMH
from scipy import stats

import hierbayes as hb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from known_evidences import two_peaks

BOUNDS = {
    "intercept": (-10, 10),
    "slope": (-10, 10),
    "scatter": (0, 5),
    "x_mean": (-10, 10),
    "x_sd": (0, 5),
}
rng = np.random.default_rng(0)
x_err, y_err = rng.uniform(0.1, 0.5, (2, 1000))
true_x = rng.normal(1, 1, 1000)
x, y = rng.normal(true_x, x_err), rng.normal(1 + 2 * true_x, np.hypot(0.5, y_err))


def line_rows(intercept, slope, scatter, x_mean, x_sd):
    """It takes NumPy or PyTensor values."""
    x_var = x_sd**2 + x_err**2
    share = x_sd**2 / x_var
    y_var = slope**2 * share * x_err**2 + scatter**2 + y_err**2
    miss = y - intercept - slope * (x_mean + share * (x - x_mean))
    return -0.5 * (
        (x - x_mean) ** 2 / x_var + miss**2 / y_var + np.log(4 * np.pi**2 * x_var * y_var)
    )


def our_line():
    priors = {name: hb.flat(*ends) for name, ends in BOUNDS.items()}
    return hb.regression(hb.Measured(x, x_err), hb.Measured(y, y_err), priors=priors)


with pm.Model() as their_line:
    pm.Potential(
        "rows", line_rows(*(pm.Uniform(name, *ends) for name, ends in BOUNDS.items())).sum()
    )
near = stats.multivariate_normal(np.full(4, -3.0), 0.01 * (0.4 * np.eye(4) + 0.6))
far = stats.multivariate_normal([4.0, 2.0, 3.0, 1.0], 0.04 * np.eye(4))
PROBLEMS = {
    "line": (
        our_line,
        their_line,
        np.transpose([*BOUNDS.values()]),
        lambda p: line_rows(*np.moveaxis(p, -1, 0)[..., None]).sum(axis=-1),
        None,
    ),
    "two peaks": (
        lambda: two_peaks()[0],
        two_peaks()[0],
        np.outer([-10, 10], np.ones(4)),
        lambda p: np.logaddexp(near.logpdf(p), np.log(3) + far.logpdf(p)),
        two_peaks()[1],
    ),
}


def runners(build, model, bounds, log_likelihood):
    dim, kernel, ours = bounds.shape[1], IMH(model=model), build()

    def prior(unit):
        return bounds[0] + unit * (bounds[1] - bounds[0])

    def smc(seed):
        kernel.initialize(None, np.random.default_rng(seed))
        while kernel.beta < 1:
            kernel.update_beta_and_weights()
            kernel.step()
        return kernel.log_marginal_likelihood

    def by_nautilus(seed):
        sampler = nautilus.Sampler(prior, log_likelihood, n_dim=dim, vectorized=True, seed=seed)
        sampler.run()
        return sampler.log_z

    def by_dynesty(seed):
        sampler = dynesty.NestedSampler(
            log_likelihood,
            prior,
            dim,
            sample="rslice" if dim == 4 else "auto",
            rstate=np.random.default_rng(seed),
        )
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1]

    return {
        "hierbayes": (lambda seed: hb.evidence(ours, seed=seed).log_z, 20),
        "PyMC SMC": (smc, 10),
        "dynesty": (by_dynesty, 2),
        "nautilus": (by_nautilus, 1),
    }


for problem, (build, *rest, exact) in PROBLEMS.items():
    start = time.process_time()
    hb.evidence(build(), seed=99)
    print(f"{problem}: hierbayes's first call took {time.process_time() - start:.2f} s")
    exact = exact or hb.evidence(build(), error=0.0005, seed=99).log_z
    for name, (run, seeds) in runners(build, *rest).items():
        if sys.argv[1:] and f"{problem}/{name}" not in sys.argv and name not in sys.argv:
            continue
        if name == "PyMC SMC":
            run(99)
        found, seconds = [], []
        for seed in range(seeds):
            start = time.process_time()
            found.append(run(seed) - exact)
            seconds.append(time.process_time() - start)
        print(
            f"  {name:10} {np.median(seconds):7.3f} s ± {np.sqrt(np.mean(np.square(found))):.3f}",
            flush=True,
        )
