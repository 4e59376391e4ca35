"""What is learned from simulations."""

from importlib import import_module as load

import numpy as np

import hierbayes as hb
from jobs.models import clumps
from jobs.registry import job

TIME = np.linspace(0.1, 3, 6)


def decay(theta):
    """A light curve, from the log of its height, its rate of decay and its floor."""
    height, rate, floor = np.moveaxis(theta[..., None], -2, 0)
    return np.exp(height - (1.2 + rate) * TIME) + 0.3 * floor


def simulator(theta, rng):
    return decay(theta) + 0.05 * rng.standard_t(5, (*theta.shape[:-1], len(TIME)))


def pairs(count, rng):
    return (theta := rng.uniform(-1, 1, (count, 3))), simulator(theta, rng)


@job(2000, "simulations", "sbi")
def learning(step, count, rng):
    (theta, x), observed = pairs(count, rng), simulator(rng.uniform(-0.5, 0.5, 3), rng)

    def by_sbi(kind):
        torch = load("torch")
        prior = load("sbi.utils").BoxUniform(-torch.ones(3), torch.ones(3))
        inference = getattr(load("sbi.inference"), kind)(prior, show_progress_bars=False)
        inference.append_simulations(torch.tensor(theta).float(), torch.tensor(x).float()).train()

    posterior = step(
        "`learn_posterior`",
        lambda: hb.learn_posterior(theta, x, bounds=(-1, 1)),
        lambda: by_sbi("NPE"),
    )
    step("`draw`", lambda: posterior().draw(observed, count))
    step("`coverage`", lambda: posterior().coverage())
    step("`save`, `load`", lambda: (posterior().save("p.npz"), hb.learned.load("p.npz")))
    likelihood = step(
        "`learn_likelihood`", lambda: hb.learn_likelihood(theta, x), lambda: by_sbi("NLE")
    )
    step("`logp`", lambda: likelihood().logp(x, theta))

    def fitted():
        with load("pymc").Model() as model:
            likelihood()("x", hb.flat(-1, 1, name="theta", shape=3), observed=observed)
        return model, hb.sample(model, seed=1)

    pair = step("`sample` with it", fitted)
    step("`report`", lambda: hb.report(*pair(), "page.html"))


@job(100, "objects")
def learned_catalogue(step, rows, rng):
    """A line seen through skewed noise, and only where that is above zero."""
    import pymc as pm

    def seen(mean):
        return np.where((value := rng.gumbel(mean, 0.3)) > 0, value, np.nan)

    means, x = rng.uniform(-3, 4, 10_000), rng.uniform(-1, 1, 3 * rows)
    likelihood = hb.learn_likelihood(means, seen(means), bounds=(0, None))
    y = seen(rng.uniform(0.3, 0.6) + rng.uniform(0.5, 1) * x)
    kept, parent = np.flatnonzero(y > 0)[:rows], np.linspace(-0.99, 0.99, 100)

    def fitted():
        with pm.Model() as model:
            a, b = pm.Uniform("a", -1, 2), pm.Uniform("b", -2, 2)
            likelihood("y", [a + b * x[kept]], observed=y[kept], parent=[a + b * parent])
        return model, hb.sample(model, seed=1)

    pair = step("`sample`", fitted)
    step("`report`", lambda: hb.report(*pair(), "page.html"))


@job(2000, "simulations")
def other_learning(step, count, rng):
    learned, prior = hb.learned, hb.flat(-1, 1, shape=3)
    (theta, x), observed = pairs(count, rng), simulator(rng.uniform(-0.5, 0.5, 3), rng)
    step("`simulate`", lambda: learned.simulate(simulator, prior, count))
    step("`simulate_many`", lambda: hb.sampling.simulate_many(simulator, theta))
    step("`learn_prior`", lambda: hb.learn_prior(x[:, :3]))
    for family in ("gaussian", "mixture", "mixture_network", "flow"):
        step(
            f"`learn_density`: {family}",
            lambda family=family: learned.learn_density(theta, x, density=family),
        )
    step("`learn_summary`", lambda: learned.learn_summary(theta, x)(x))
    step("`rejection_abc`", lambda: learned.rejection_abc(theta, x, observed))
    cov = 0.004 * np.eye(len(TIME))
    step("`moped`", lambda: learned.moped(decay, np.zeros(3), cov)(x))
    step("`score_compression`", lambda: learned.score_compression(decay, np.zeros(3), cov)(x))
    step(
        "`sequential_posterior`",
        lambda: learned.sequential_posterior(simulator, prior, observed, simulations=count),
    )


@job(5000, peer="pygmmis")
def deconvolve(step, rows, rng):
    values, err = clumps(rows, rng)

    def theirs():
        # It starts a worker for each core of the machine, but this process is held to one.
        load("multiprocessing").cpu_count = lambda: 1
        pygmmis = load("pygmmis")
        pygmmis.fit(pygmmis.GMM(K=3, D=2), values, covar=err[..., None] ** 2 * np.eye(2))

    step("`deconvolve`", lambda: hb.learned.deconvolve(values, err=err, components=3), theirs)
