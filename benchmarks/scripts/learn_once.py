"""Train a posterior in a fresh process. Print the CPU seconds of that, with and without imports."""

import sys
import time

from simulators import TASKS

from hierbayes import learn_posterior

task, seed = TASKS[sys.argv[1]], int(sys.argv[2])
theta, x = task.pairs(10_000, seed)
start = time.process_time()
learn_posterior(theta, x, bounds=task.bounds, seed=seed)
print(time.process_time() - start, time.process_time())
