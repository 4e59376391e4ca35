"""Train sbi's default posterior estimator on a task, and print the CPU seconds that it took.

It needs an environment of its own. Usage: with_sbi.py TASK SEED FILE_OF_OBSERVATIONS FILE_FOR_DRAWS
"""

import contextlib
import sys
import tempfile
import time

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform
from simulators import TASKS

task, seed = TASKS[sys.argv[1]], int(sys.argv[2])
torch.set_num_threads(1)
torch.manual_seed(seed)
theta, x = (torch.tensor(values, dtype=torch.float32) for values in task.pairs(10_000, seed))
ones = torch.ones(task.dim)
if task.edge:
    prior = BoxUniform(-task.edge * ones, task.edge * ones)
else:
    prior = torch.distributions.MultivariateNormal(0 * ones, 0.1 * torch.diag(ones))

# sbi writes its logs to the working folder, and its progress to standard output.
with tempfile.TemporaryDirectory() as logs, contextlib.chdir(logs):
    with contextlib.redirect_stdout(sys.stderr):
        start = time.process_time()
        inference = NPE(prior, show_progress_bars=False)
        inference.append_simulations(theta, x).train()
        seconds = time.process_time() - start
    posterior = inference.build_posterior()
observations = torch.tensor(np.load(sys.argv[3]), dtype=torch.float32)
draws = [posterior.sample((10_000,), x=row, show_progress_bars=False) for row in observations]
np.save(sys.argv[4], np.array(draws))
print(seconds)
