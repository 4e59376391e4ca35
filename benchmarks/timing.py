"""How every benchmark measures. Importing this first holds the process to one thread."""

import multiprocessing
import os
import subprocess
import sys
import time

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
if hasattr(os, "sched_setaffinity"):
    # Peers that start workers would otherwise import everything again in each.
    multiprocessing.set_start_method("fork", force=True)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def lowest_ess(fit, names):
    import arviz as az

    return min(float(values.min()) for values in az.ess(fit, var_names=names).data_vars.values())


def hierbayes_rate(build, names, draws, seed):
    """Return ESS per CPU second of building and sampling, and the fit. `sample` runs the checks."""
    import hierbayes as hb

    start = time.process_time()
    fit = hb.sample(build(), draws=draws, seed=seed)
    seconds = time.process_time() - start
    return lowest_ess(fit, names) / seconds, fit


def nutpie_rates(build, names, draws, seeds):
    """Yield the same for a PyMC model, once for each seed, with compilation left out."""
    import arviz as az
    import nutpie

    compiled = nutpie.compile_pymc_model(build())
    az.rhat(nutpie.sample(compiled, draws=10, tune=10, chains=2, cores=1, progress_bar=False))
    for seed in seeds:
        start = time.process_time()
        build()
        fit = nutpie.sample(compiled, draws=draws, chains=4, cores=1, seed=seed, progress_bar=False)
        az.rhat(fit), az.ess(fit), az.ess(fit, method="tail")
        seconds = time.process_time() - start
        yield lowest_ess(fit, names) / seconds, fit


def run_script(path, *arguments, **environment):
    """Run a Python file in a new process. Return its wall and CPU seconds, and its peak GB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, path, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{path} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak
