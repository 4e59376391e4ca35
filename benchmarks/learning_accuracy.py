"""Score the learned posteriors by C2ST, from 10⁴ simulations and with every default.

python benchmarks/learning_accuracy.py METHOD [TASK ...]

The method is posterior, likelihood, sequential, or the folder where learning_speed.py left sbi's.
"""

import timing  # noqa: F401, I001

import sys
import time

import numpy as np
import pymc as pm
from scripts.references import observations, references
from scripts.simulators import TASKS
from scripts.two_sample import c2st

import hierbayes as hb

SEED = 1


def prior(task):
    if task.edge:
        return pm.Uniform.dist(*task.bounds, shape=task.dim)
    return pm.Normal.dist(0, 0.1**0.5, shape=task.dim)


def flat(fit):
    return np.vstack(fit.posterior["theta"].values)


def posterior(task, observed):
    learned = hb.learn_posterior(*task.pairs(10_000, SEED), bounds=task.bounds, seed=SEED)
    return learned.draw(observed, 10_000, seed=SEED)


def likelihood(task, observed):
    learned = hb.learn_likelihood(*task.pairs(10_000, SEED), seed=SEED)
    for row in observed:
        with pm.Model() as model:
            learned("x", model.register_rv(prior(task), "theta"), observed=row)
        yield flat(hb.sample(model, draws=10_000, seed=SEED))[::4]


def sequential(task, observed):
    for row in observed:
        yield flat(
            hb.learned.sequential_posterior(task.simulate, prior(task), row, draws=2500, seed=SEED)
        )


METHODS = {method.__name__: method for method in (posterior, likelihood, sequential)}
for name in sys.argv[2:] or TASKS:
    start = time.process_time()
    if sys.argv[1] in METHODS:
        draws = list(METHODS[sys.argv[1]](TASKS[name], observations(name)))
    else:
        draws = np.load(f"{sys.argv[1]}/{name}_{SEED}.npy")
    spent = time.process_time() - start
    scores = [*map(c2st, references(name), draws, strict=False)]
    print(f"{name}: {np.mean(scores):.3f} {np.round(scores, 3)}, in {spent:.0f} s", flush=True)
