"""Simulation-based calibration of each builder and its main options, on one core.

python benchmarks/calibration.py [REPLICATES [CASE ...]]

Set CHECKPOINTS to a folder to make the run resumable.
"""

import timing  # noqa: F401, I001

import os
import sys
import time

from scripts.calibration_cases import CASES

import hierbayes as hb

replicates, folder = int(sys.argv[1]) if sys.argv[1:] else 500, os.environ.get("CHECKPOINTS")
for name in sys.argv[2:] or CASES:
    model, simulate = CASES[name]()
    start, saved = time.perf_counter(), folder and f"{folder}/{name}_{replicates}"
    found = hb.calibrate(model, simulate=simulate, replicates=replicates, seed=1, checkpoint=saved)
    table, seconds = found.table, time.perf_counter() - start
    print(
        f"| {name} | {'own' if simulate else 'graph'} | {len(table)} | {table['68%'].mean():.0%} | "
        f"{table['95%'].mean():.0%} | {table['p'].min():.2g} | {len(found.failures)} | "
        f"{'passed' if found.passed else 'failed'} | {seconds:.0f} |",
        flush=True,
    )
    if not found.passed or found.failures:
        print(found.verdict, file=sys.stderr, flush=True)
