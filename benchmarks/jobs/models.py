"""Each builder and option: its fit, and what follows from that."""

from functools import partial
from importlib import import_module as load

import numpy as np

import hierbayes as hb
from jobs.files import line_table
from jobs.registry import job


def by_nutpie(build):
    """Sample as PyMC's users do, and compute the diagnostics that `sample` does."""
    fit = load("pymc").sample(model=build(), chains=4, progressbar=False)
    return load("arviz").summary(fit, kind="diagnostics")


def fit_and_use(step, build, peer=None, at=None, **where):
    def fitted():
        return (model := build()), hb.sample(model, seed=1)

    pair = step("build, `sample`", fitted, peer and partial(by_nutpie, peer))
    step("`latents`", lambda: hb.latents(*pair()))
    if at is not None:
        step("`predict`", lambda: hb.predict(*pair(), at, **where))
    step("`report`", lambda: hb.report(*pair(), "page.html"))


def columns(table, **options):
    return hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err, **options)


@job(1000, peer="PyMC, by hand")
def line(step, rows, rng):
    table = line_table(rows, rng)

    def peer():
        return load("scripts.by_hand").marginalised(*table.to_numpy().T, fused=True)

    fit_and_use(step, lambda: hb.regression(*columns(table)), peer, table.x[:100])


def option_with_peer(case, step, rows, rng):
    options = load("scripts.option_data")
    data = options.simulate(case, rows, rng)

    def peer():
        by_hand = load("scripts.by_hand")
        return by_hand.theirs(getattr(by_hand, case), data)

    where = {"groups": data.group[0]} if case == "groups" else {}
    fit_and_use(step, lambda: options.fit_options(case, data), peer, data.x.T[:100], **where)


for case in ("limits", "threshold", "mixture", "outliers", "three_predictors", "groups"):
    job(1000, peer="PyMC, by hand", name=case)(partial(option_with_peer, case))


def completeness(table, rng):
    edge = table.y.quantile(0.3)
    selection = hb.Completeness(lambda y: 1 / (1 + np.exp(4 * (edge - y))))
    seen = table[rng.random(len(table)) < selection(table.y.to_numpy())]
    return hb.regression(*columns(seen), selection=selection)


def flexible_threshold(table, rng):
    edge = table.y.quantile(0.2)
    return hb.regression(*columns(table[table.y > edge]), selection=hb.Threshold(lower=edge))


def curve(table, rng):
    priors = dict.fromkeys("abc", load("pymc").Normal.dist(0, 10))
    return hb.regression(
        *columns(table), relation=lambda x, a, b, c: a + b * x + c * x**2, priors=priors
    )


def asymmetric(table, rng):
    y = hb.Measured(table.y, err_minus=0.8 * table.y_err, err_plus=1.2 * table.y_err)
    return hb.regression(columns(table)[0], y)


def counts(table, rng):
    y = hb.data.Counts(rng.poisson(5 * np.exp(0.5 * (table.y - table.y.mean()))))
    return hb.regression(columns(table)[0], y)


def free_groups(table, rng):
    groups = hb.models.Groups(rng.integers(4, size=len(table)), intercepts="free", slopes="free")
    return hb.regression(*columns(table), groups=groups)


def own_population(table, rng):
    with load("pymc").Model():
        centre = load("pymc").Normal("centre", 0, 5)
        return hb.regression(*columns(table), true_x=load("pymc").Logistic.dist(centre, 0.55))


def with_scatter(make):
    return lambda table, rng: hb.regression(*columns(table), scatter=make())


def option(build, step, rows, rng):
    table = line_table(rows, rng)
    where = {"groups": 0} if build is free_groups else {}
    at = hb.Measured(table.x[:100], table.x_err[:100])
    fit_and_use(step, lambda: build(table, rng), at=at, **where)


OPTIONS = {f.__name__: f for f in (flexible_threshold, completeness, curve, asymmetric, counts)}
OPTIONS |= {
    "own_population": own_population,
    "free_groups": free_groups,
    "student_t": with_scatter(lambda: hb.models.StudentT()),
    "varying": with_scatter(lambda: hb.models.Varying()),
    "orthogonal": with_scatter(lambda: hb.models.Orthogonal(x_scale=1, y_scale=1)),
}
for name, build in OPTIONS.items():
    job(1000, name=name)(partial(option, build))


@job(1000, peer="PyMC, by hand")
def schechter(step, rows, rng):
    err, shape = rng.uniform(0.05, 0.15), rng.uniform(0.4, 0.9)
    mass = rng.normal(10 + np.log10(rng.gamma(shape, size=2 * rows)), err)
    mass = mass[mass > 8][:rows]

    def build():
        shape, cut = hb.models.Schechter("m", scale="log10"), hb.Threshold(lower=8, on="m")
        catalogue = {"m": hb.Measured(mass, err)}
        return hb.population(catalogue, shape=shape, bounds={"m": (7, 12)}, selection=cut)

    def peer():
        pm, (nodes, weights) = load("pymc"), np.polynomial.hermite_e.hermegauss(7)
        grid = np.linspace(7, 12, 200)
        with pm.Model() as model:
            power, knee = pm.Normal("power", 0.5, 2), pm.Normal("knee", 10, 1)

            def density(m):
                return pm.math.exp(np.log(10) * power * (m - knee) - 10 ** (m - knee))

            total = density(grid) @ load("scipy.special").ndtr((grid - 8) / err)
            each = density(mass[:, None] + err * nodes) @ weights
            pm.Potential("catalogue", pm.math.log(each / total).sum())
        return model

    fit_and_use(step, build, peer, np.linspace(8, 11, 100))


@job(1000)
def binned_rates(step, rows, rng):
    size = rng.normal(rng.beta(3, 2, rows), 0.03)

    def build():
        shape = hb.models.Bins({"size": np.linspace(-0.2, 1.2, 15)})
        seen = hb.models.Detection(lambda size: 1.5 + size, on="size")
        return hb.population({"size": hb.Measured(size, 0.03)}, shape=shape, selection=seen)

    fit_and_use(step, build, at=np.linspace(0, 1, 100))


@job(100, "objects")
def samples_and_injections(step, rows, rng):
    true, injected = rng.normal(2, 0.5, rows), rng.uniform(-1, 5, 400 * rows)
    samples = rng.normal(rng.normal(true, 0.15)[:, None], 0.15, (rows, 500))

    def build():
        pm = load("pymc")
        return hb.population(
            hb.models.Samples({"m": samples}, interim="flat"),
            shape=hb.models.LogDensity(lambda m, mean, sd: pm.logp(pm.Normal.dist(mean, sd), m)),
            bounds={"m": (-1, 5)},
            selection=hb.models.Injections({"m": injected}, density=1 / 6, total=len(injected)),
            priors={"mean": hb.flat(0, 4), "sd": hb.jeffreys(0.1, 2)},
        )

    fit_and_use(step, build, at=np.linspace(0, 4, 100))


@job(1000)
def power_law(step, rows, rng):
    flux = (1 + rng.pareto(rng.uniform(1, 2), rows)).clip(max=9999)

    def build():
        shape = hb.models.PowerLaw("flux", scale="linear")
        return hb.population({"flux": hb.Measured(flux)}, shape=shape, bounds={"flux": (1, 1e4)})

    fit_and_use(step, build, at=np.linspace(1, 100, 100))


def pulse(time, height, place, width):
    return height * np.exp(-0.5 * ((time - place) / width) ** 2)


PULSE = {"height": (0, 5), "place": (0.3, 0.7), "width": (0.02, 0.3)}


def pulse_priors():
    return {name: hb.flat(*ends) for name, ends in PULSE.items()}


@job(100, peer="PyMC, by hand")
def data_vector(step, rows, rng):
    time = np.linspace(0, 1, rows)
    cov = 0.04 * (np.eye(rows) + 0.5 * np.exp(-30 * abs(time - time[:, None])))
    data = rng.multivariate_normal(pulse(time, *rng.uniform([1, 0.4, 0.05], [2, 0.6, 0.1])), cov)

    def peer():
        pm = load("pymc")
        with pm.Model() as model:
            mean = pulse(time, *(pm.Uniform(name, *ends) for name, ends in PULSE.items()))
            white = pm.Data("whitening", np.linalg.inv(np.linalg.cholesky(cov))) @ (data - mean)
            pm.Potential("data", -0.5 * white @ white)
        return model

    mean = partial(pulse, time)
    fit_and_use(step, lambda: hb.gaussian(data, mean=mean, cov=cov, priors=pulse_priors()), peer)


@job(100, peer="emcee")
def black_box(step, rows, rng):
    time, truth = np.linspace(0, 1, rows), rng.uniform([1, 0.4, 0.05], [2, 0.6, 0.1])
    data, (low, high) = rng.normal(pulse(time, *truth), 0.2), np.transpose([*PULSE.values()])

    def mean(height, place, width):
        return pulse(time, float(height), float(place), float(width))

    def fit(mean):
        return hb.sample(hb.gaussian(data, mean=mean, err=0.2, priors=pulse_priors()), seed=1)

    def by_emcee():
        """It starts at the truth, and runs for the 50 autocorrelation times that it asks for."""

        def log_prob(theta):
            is_inside = (low < theta).all() and (theta < high).all()
            return -0.5 * np.sum(((data - mean(*theta)) / 0.2) ** 2) if is_inside else -np.inf

        sampler = load("emcee").EnsembleSampler(16, 3, log_prob)
        sampler.run_mcmc(rng.normal(truth, 1e-3, (16, 3)), 1000)
        while sampler.iteration < 50 * sampler.get_autocorr_time(tol=0).max():
            sampler.run_mcmc(None, 500)

    step("`gaussian`, `sample`", lambda: fit(mean), by_emcee)
    step("with an `Emulator`", lambda: fit(hb.learned.Emulator(mean)))


@job(8, "nside", large=32)
def sky(step, nside, rng):
    arguments, _ = load("scripts.sky_data").simulate(nside, int(rng.integers(10**6)))
    fit_and_use(step, lambda: hb.sky(**arguments))
    bands = hb.models.Bandpowers([2, nside // 2, nside])
    step("with `Bandpowers`", lambda: hb.sample(hb.sky(**arguments, spectrum=bands), seed=1))


def clumps(rows, rng):
    true = rng.normal(5 * np.eye(3, 2)[rng.integers(3, size=rows)], rng.uniform(0.5, 1, 2))
    err = rng.uniform(0.2, 0.7, true.shape)
    return rng.normal(true, err), err


@job(1000)
def deconvolution(step, rows, rng):
    values, err = clumps(rows, rng)
    fit_and_use(
        step, lambda: hb.models.deconvolution(values, err=err, components=3), at=values[:100]
    )


@job(1000)
def gp_density(step, rows, rng):
    values = rng.gamma(rng.uniform(3, 6), 1, rows)
    fit_and_use(step, lambda: hb.models.gp_density(values, bounds=(0, None)), at=values[:100])
