"""The evidence against closed forms and quadrature, over repeated seeds.

python benchmarks/evidence_accuracy.py [SEEDS [PROBLEM ...]]
"""

import timing  # noqa: F401, I001

import sys
import time
from pathlib import Path

import numpy as np

import hierbayes as hb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from known_evidences import PROBLEMS

seeds, everything = int(sys.argv[1]) if sys.argv[1:] else 40, []
for name in sys.argv[2:] or PROBLEMS:
    model, exact = PROBLEMS[name]()
    start = time.perf_counter()
    found = [hb.evidence(model, seed=seed) for seed in range(seeds)]
    misses, errors = np.transpose([(one.log_z - exact, one.error) for one in found])
    everything += list(z := np.abs(misses) / errors)
    print(
        f"| {name} | {', '.join(sorted({one.method for one in found}))} | {errors.mean():.4f} | "
        f"{np.sqrt(np.mean(misses**2)):.4f} | {np.abs(misses).max():.3f} | {np.mean(z < 2):.0%} | "
        f"{(time.perf_counter() - start) / seeds:.2f} |",
        flush=True,
    )
print(f"within 1, 2 and 3 errors: {np.less.outer(everything, (1, 2, 3)).mean(0).round(3)}")
