"""Run one side of one job twice, on different data. Arguments: JOB SIZE ours|peer SEED"""

import timing  # noqa: F401, I001

import contextlib
import json
import re
import resource
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np

from jobs import JOBS

name, size, side, seed = sys.argv[1:]
found = {}
# A job with a slower step is not run again: compiling is then a small part of its time.
PATIENCE = 45


def peak_gb():
    own = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024e-9


def step(label, ours, peer=None):
    ours = cache(ours)
    chosen, times = ours if side == "ours" else peer, found.get(label)
    if chosen:
        Path("/proc/self/clear_refs").write_text("5")
        start = time.perf_counter()
        chosen()
        seconds = time.perf_counter() - start
        cold, _, gb = times or (seconds, None, 0)
        found[label] = cold, seconds if times else None, max(gb, peak_gb())
    return ours


for turn in range(2):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        JOBS[name].run(step, int(size), np.random.default_rng([int(seed), turn]))
    if max(times[0] for times in found.values()) > PATIENCE:
        break
Path("times.json").write_text(json.dumps(found))
