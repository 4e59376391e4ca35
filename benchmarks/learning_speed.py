"""Time `learn_posterior` beside sbi's default NPE, on 10⁴ simulations.

python benchmarks/learning_speed.py PYTHON_WITH_SBI [FOLDER_FOR_ITS_DRAWS]
"""

import timing  # noqa: F401, I001

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scripts.references import observations
from scripts.simulators import TASKS

SCRIPTS = Path(__file__).resolve().parent / "scripts"


def seconds(*command, **environment):
    done = subprocess.run(
        [*map(str, command)], env=os.environ | environment, capture_output=True, check=True
    )
    return [*map(float, done.stdout.split())]


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(sys.argv[2] if len(sys.argv) > 2 else scratch).resolve()
    print("| task | sbi | hierbayes | ratio | empty caches, with imports | ratio |")
    for task in TASKS:
        np.save(observed := folder / "observed.npy", observations(task))
        runs = []
        for seed in (1, 2):
            draws = folder / f"{task}_{seed}.npy"
            (peer,) = seconds(sys.argv[1], SCRIPTS / "with_sbi.py", task, seed, observed, draws)
            empty = Path(scratch, f"{task}_{seed}")
            caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": str(empty)}
            command = sys.executable, SCRIPTS / "learn_once.py", task, seed
            runs.append([peer, seconds(*command)[0], seconds(*command, **caches)[1]])
        peer, warm, cold = np.mean(runs, axis=0)
        figures = f"{peer:.1f} | {warm:.1f} | {peer / warm:.1f} | {cold:.1f} | {peer / cold:.1f}"
        print(f"| {task} | {figures} |", flush=True)
