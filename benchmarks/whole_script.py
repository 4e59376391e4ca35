"""CPU time of a whole 1,000-row script, imports included, and time and memory at 10⁶ rows.

Usage: python benchmarks/whole_script.py
"""

import tempfile
from pathlib import Path
from statistics import median

from timing import run_script

SCRIPTS = Path(__file__).with_name("scripts")


def cold_and_warm(script, rows):
    """Run once with empty compile caches, and again with what that run left in them."""
    with tempfile.TemporaryDirectory() as cache:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        return [run_script(SCRIPTS / script, rows, **caches) for _ in range(2)]


ours, theirs = (
    [cold_and_warm(script, 1000) for _ in range(3)]
    for script in ("with_hierbayes.py", "textbook.py")
)
print("| caches | hierbayes, CPU s | textbook, CPU s | share |")
for i, label in enumerate(("cold", "warm")):
    a, b = (median(run[i][1] for run in runs) for runs in (ours, theirs))
    print(f"| {label} | {a:.2f} | {b:.2f} | {a / b:.2f} |")

for label, (wall, _, peak) in zip(
    ("cold", "warm"), cold_and_warm("with_hierbayes.py", 10**6), strict=True
):
    print(f"10⁶ rows, {label}: {wall:.1f} s, {peak:.2f} GB")
