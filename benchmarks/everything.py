"""Time every public function and the command: small and large, cold and warm, beside its peers.

python benchmarks/everything.py [--seed N] [--sbi PYTHON] [JOB ...]

It needs Linux. Each job in jobs/ runs twice in a new process, on one core and with empty caches.
"""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from jobs import JOBS

import hierbayes as hb

HERE = Path(__file__).parent
PACKAGES = "data", "models", "sampling", "results", "checks", "learned"


def untimed():
    """Return the public functions, and the option objects of models, that no job calls."""
    paths = [*HERE.glob("jobs/*.py"), HERE / "scripts" / "option_data.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    names = [(p, n) for p in PACKAGES for n in getattr(hb, p).__all__]
    wanted = [name for package, name in names if name.islower() or package in ("data", "models")]
    return sorted({name for name in wanted if not re.search(rf"\.{name}\b", source)})


def measure(name, size, side):
    """Return each step's cold seconds, warm seconds and peak GB."""
    python = options.sbi if side == "peer" and JOBS[name].peer == "sbi" else sys.executable
    if not python or (side == "peer" and not JOBS[name].peer):
        return {}
    core = cores.get()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"PYTHONPATH": f"{HERE}:{HERE.parent}", "MPLBACKEND": "agg"}
        settings["PYTENSOR_FLAGS"] = f"base_compiledir={folder}/cache"
        command = [python, "-m", "jobs.worker", name, str(size), side, str(options.seed)]
        ended = subprocess.run(
            ["taskset", "-c", str(core), *command],
            cwd=folder,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        cores.put(core)
        if ended.returncode:
            failures.append(name)
            print(f"{name}, {size}, {side} failed:\n{ended.stderr[-1500:]}", file=sys.stderr)
            return {}
        return json.loads(Path(folder, "times.json").read_text())


def short(value):
    if value is None:
        return "–"
    return f"{value:.0f}" if value > 9.95 else f"{value:.2g}" if value > 0.001 else "0.001"


def cells(ours, peer):
    if not ours:
        return ["", ""]
    ratios = (short(p / o) for p, o in zip(peer[:2], ours, strict=False) if p and o) if peer else ()
    return [f"{short(ours[0])} / {short(ours[1])} / {ours[2]:.1f}", " / ".join(ratios)]


def growth(small, large):
    turn = 1 if small[1] and large[1] else 0
    return short(large[turn] / small[turn])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
parser.add_argument("--sbi", metavar="PYTHON", help="the Python of an environment that has sbi")
options, cores, failures = parser.parse_args(), SimpleQueue(), []
if missing := untimed():
    sys.exit(f"No job calls {missing}.")
for number in os.sched_getaffinity(0):
    cores.put(number)

print(f"Seed {options.seed}\n")
print("| job | step | small | peer's time ÷ ours | large | peer's time ÷ ours | growth | peer |")
print("|" + " --- |" * 8)
with ThreadPoolExecutor(cores.qsize()) as pool:
    runs = {
        name: [pool.submit(measure, name, n, s) for n in JOBS[name].sizes for s in ("ours", "peer")]
        for name in options.jobs or JOBS
    }
    for name, futures in runs.items():
        small, small_peer, large, large_peer = (future.result() for future in futures)
        job = JOBS[name]
        title = f"**{name}**, {job.sizes[0]:,} and {job.sizes[1]:,} {job.unit}"
        for step in small:
            row = [title, step, *cells(small[step], small_peer.get(step))]
            row += cells(large.get(step), large_peer.get(step))
            row += [growth(small[step], large[step]) if step in large else ""]
            print("|", " | ".join([*row, job.peer * (step in small_peer)]), "|", flush=True)
            title = ""
sys.exit(bool(failures))
