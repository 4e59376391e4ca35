"""The samplers on plain PyMC models, the checks, and what is done with any fit."""

from importlib import import_module as load

import numpy as np

import hierbayes as hb
from jobs.files import line_table
from jobs.models import by_nutpie, columns
from jobs.registry import job


@job(30, "groups", "`pm.sample`")
def hierarchy(step, groups, rng):
    import pymc as pm

    group = np.repeat(np.arange(groups), 10)
    x = rng.normal(size=len(group))
    counts = rng.poisson(np.exp(rng.normal(1, 0.5, groups)[group] + rng.uniform(-1, 1) * x))

    def build():
        with pm.Model() as model:
            level = pm.Normal("level", pm.Normal("mean", 0, 3), pm.HalfNormal("sd"), shape=groups)
            rate = pm.math.exp(level[group] + pm.Normal("slope") * x)
            pm.Poisson("counts", rate, observed=counts)
        return model

    step("`sample`", lambda: hb.sample(build(), seed=1), lambda: by_nutpie(build))


@job(1000, peer="`pm.sample`")
def methods(step, rows, rng):
    """Each method makes 4 × 1,000 draws of a logistic regression, as does its PyMC namesake."""
    import pymc as pm

    x = rng.normal(size=(rows, 4))
    y = rng.logistic(x @ rng.normal(size=4)) > 0

    def build():
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=x @ pm.Normal("weights", 0, 3, shape=4), observed=y)
        return model

    def theirs(kind):
        with build():
            pm.sample(step=kind and kind(), chains=4, progressbar=False)

    peers = {"nuts": None, "hmc": pm.HamiltonianMC, "metropolis": pm.Metropolis, "gibbs": pm.Slice}
    for method, kind in peers.items():
        step(
            f"`{method}`",
            lambda method=method: hb.sample(build(), method=method, draws=1000, seed=1),
            lambda kind=kind: theirs(kind),
        )


@job(4, "latent values")
def estimated(step, count, rng):
    import pymc as pm

    data = rng.normal(1, 1.4, count)

    def log_estimate(noise, mean):
        return np.log(np.exp(-0.5 * (data - mean - noise) ** 2).mean(axis=0)).sum()

    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 3)
        hb.sampling.estimated("data", log_estimate, {"mean": mean}, noise=(max(count, 8), count))
    step("`estimated`, `sample`", lambda: hb.sample(model, seed=1))


@job(20, "fits", "nutpie, compiled once")
def batches(step, count, rng):
    import pymc as pm

    tables = [line_table(100, rng) for _ in range(count)]

    def build(table):
        return hb.regression(*columns(table))

    def by_hand():
        """Its model is ours, and one table stands for all, so that no data need be swapped."""
        nutpie = load("nutpie")
        compiled = nutpie.compile_pymc_model(build(tables[0]))
        for _ in tables:
            fit = nutpie.sample(compiled, chains=4, progress_bar=False)
            load("arviz").summary(fit, kind="diagnostics")

    step("`sample_many`", lambda: hb.sampling.sample_many(build, tables, seed=1), by_hand)
    priors = {"slope": pm.Normal.dist(), "intercept": pm.Normal.dist()}
    model = hb.regression(*columns(tables[0]), priors=priors)
    found = step("`calibrate`", lambda: hb.calibrate(model, replicates=count, seed=1))
    step("`plot_ranks`", lambda: hb.results.plot_ranks(found()).flat[0].figure.savefig("r.png"))


@job(1000, peer="PyMC and ArviZ")
def checks(step, rows, rng):
    import arviz as az
    import pymc as pm

    table = line_table(rows, rng)
    x, y = hb.Measured(table.x), hb.Measured(table.y, table.y_err)
    priors = {"intercept": hb.flat(-10, 10), "scatter": hb.jeffreys(0.01, 10)}
    priors["slope"] = pm.Normal.dist(0, 3)
    model = hb.regression(x, y, priors=priors)
    other = hb.regression(x, y, priors=priors | {"intercept": pm.Normal.dist(0, 3)})
    fit, other_fit = hb.sample(model, seed=1), hb.sample(other, seed=1)
    pairs, quiet = {"a": (model, fit), "b": (other, other_fit)}, {"progressbar": False}

    def with_terms(model, fit):
        fit = pm.compute_log_likelihood(fit.copy(), model=model, **quiet)
        return pm.stats.compute_log_prior(fit, model=model, **quiet)

    step("`evidence`", lambda: hb.evidence(model), lambda: pm.sample_smc(model=model, **quiet))
    step(
        "`compare`",
        lambda: hb.compare(pairs),
        lambda: az.compare({name: with_terms(*pair) for name, pair in pairs.items()}),
    )
    step(
        "`predictive_check`",
        lambda: hb.checks.predictive_check(model, fit),
        lambda: pm.sample_posterior_predictive(fit.isel(draw=slice(100)), model=model, **quiet),
    )
    step(
        "`prior_sensitivity`",
        lambda: hb.checks.prior_sensitivity(model, fit),
        lambda: az.psense_summary(with_terms(model, fit)),
    )
    step("`reweight`", lambda: hb.checks.reweight(model, fit, {"slope": pm.Normal.dist(1, 1)}))
    draws = {"mass": rng.normal(size=100 * rows)}
    step("`importance`", lambda: hb.checks.importance(draws, lambda d: -(d["mass"] ** 2)).summary())
    step("`describe_priors`", lambda: hb.results.describe_priors(model))
    step("`plot_fit`", lambda: hb.results.plot_fit(model, fit).figure.savefig("fit.png"))


@job(1000, "draws a chain", "ArviZ")
def results(step, draws, rng):
    import arviz as az

    fit = hb.sample(hb.regression(*columns(line_table(300, rng))), draws=draws, seed=1)
    slope = fit.posterior["slope"]
    step("`summary`", lambda: hb.summary(fit), lambda: az.summary(fit))
    step("`modes`", lambda: hb.results.modes(fit, "slope"), lambda: (az.mode(slope), az.hdi(slope)))
    plots = {
        hb.results.plot_corner: az.plot_pair,
        hb.results.plot_traces: az.plot_trace,
        hb.results.plot_autocorrelation: az.plot_autocorr,
    }
    for ours, theirs in plots.items():
        step(
            f"`{ours.__name__}`",
            lambda ours=ours: np.ravel(ours(fit))[0].figure.savefig("plot.png"),
            lambda theirs=theirs: theirs(fit).savefig("plot.png"),
        )
    step("`save`", lambda: hb.save(fit, "fit.nc"), lambda: fit.to_netcdf("fit.nc"))
    step("`load`", lambda: hb.load("fit.nc"), lambda: az.from_netcdf("fit.nc").load())
