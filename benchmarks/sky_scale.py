"""A large simulated sky on all cores: to convergence, or for a few steps.

python benchmarks/sky_scale.py 128        # to convergence
python benchmarks/sky_scale.py 512 3      # three draws a chain, after as many to warm up
"""

import resource
import sys
import threading
import time
import warnings

import ducc0
import numpy as np
from scripts.sky_data import simulate

import hierbayes as hb
from hierbayes.sampling.steps.sweep import Sweep

nside, draws = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
seconds, stepping = {"transforms": 0.0, "steps": 0.0}, threading.local()


def timed(function, key):
    def call(*arguments, **options):
        was_stepping = getattr(stepping, "now", False)
        stepping.now, start = was_stepping or key == "steps", time.perf_counter()
        result = function(*arguments, **options)
        seconds[key] += (time.perf_counter() - start) * stepping.now
        stepping.now = was_stepping
        return result

    return call


Sweep.step = timed(Sweep.step, "steps")
for name in ("synthesis", "adjoint_synthesis"):
    setattr(ducc0.sht, name, timed(getattr(ducc0.sht, name), "transforms"))

data, cl = simulate(nside)
start = time.perf_counter()
model = hb.sky(**data)
print(f"built in {time.perf_counter() - start:.0f} s", flush=True)
warnings.simplefilter("ignore", hb.ConvergenceWarning)
fit = hb.sample(model, draws=draws, tune=draws, seed=1)
wall, size = time.perf_counter() - start, fit.posterior.sizes["draw"]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
    1e9 if sys.platform == "darwin" else 1e6
)
print(f"{wall:.0f} s and {peak:.2f} GB for 4 × {size} draws; converged: {fit.attrs['converged']}")
share, steps = seconds["transforms"] / seconds["steps"], fit.sample_stats["n_steps"].mean()
print(f"{seconds['steps']:.0f} thread-seconds of steps, of which {share:.0%} is transforms")
print(f"{steps:.0f} gradients a draw, {fit.sample_stats['acceptance_rate'].mean():.0%} accepted")
if not draws:
    table = hb.summary(fit, ["cl"])
    held = np.mean((table["p16"] < cl[2:]) & (cl[2:] < table["p84"]))
    print(f"ESS {table['ess_bulk'].min():.0f} at worst; 68% intervals hold {held:.0%}")
