"""The models to calibrate. Each case gives one, and a simulator that shares no code with it.

Where the simulator is None, the graph simulates its own data.
"""

import healpy as hp
import numpy as np
import pymc as pm
from scipy.special import expit

import hierbayes as hb
from hierbayes.models import Bandpowers, Bins, Counts, Mixture, Orthogonal, PowerLaw, Schechter

ROWS = 60
RNG = np.random.default_rng(0)
X_ERR, Y_ERR = RNG.uniform(0.1, 0.4, (2, ROWS))
GRID = RNG.normal(size=ROWS)
LINE = {
    "slope": pm.Normal.dist(1, 0.5),
    "intercept": pm.Normal.dist(0, 0.5),
    "scatter": hb.flat(0.3, 1),
}
POPULATION = {"x_mean": pm.Normal.dist(0, 0.5), "x_sd": hb.flat(0.7, 1.5)}
X, EXACT, Y = hb.Measured(GRID, X_ERR), hb.Measured(GRID), hb.Measured(GRID[::-1], Y_ERR)


def from_graph(x=X, y=Y, priors=LINE | POPULATION, **options):
    return lambda: (hb.regression(x, y, priors=priors, **options), None)


def default_line():
    table = hb.data.example()[:100]
    return hb.regression(*(hb.Measured(table[c], table[f"{c}_err"]) for c in "xy")), None


def objects(truth, rng, tries=(), noise=None):
    """Return measured x and y, with leading axes of tries for each row."""
    x = rng.normal(truth["x_mean"], truth["x_sd"], (*tries, ROWS))
    scatter = truth["scatter"] * (rng.standard_normal(x.shape) if noise is None else noise)
    y = truth["intercept"] + truth["slope"] * x + scatter
    return rng.normal(x, X_ERR), rng.normal(y, Y_ERR)


def rebuilt(measure, priors=LINE | POPULATION, **options):
    """``measure(truth, rng)`` gives x and y as `Measured`."""

    def simulate(truth, rng):
        return hb.regression(*measure(truth, rng), priors=priors, **options)

    usual = {"slope": 1, "intercept": 0, "scatter": 0.5, "x_mean": 0, "x_sd": 1}
    return lambda: (simulate(usual, np.random.default_rng(0)), simulate)


def limits(truth, rng):
    x, y = objects(truth, rng)
    return hb.Measured(x, X_ERR), hb.Measured(np.maximum(y, -0.8), Y_ERR, upper_limit=y < -0.8)


def selected(chance):
    def measure(truth, rng):
        x, y = objects(truth, rng, (3000,))
        first = (rng.random(y.shape) < chance(y)).argmax(axis=0), np.arange(ROWS)
        return hb.Measured(x[first], X_ERR), hb.Measured(y[first], Y_ERR)

    return measure


def soft(y):
    return expit((y + 0.5) / 0.3)


def heavy_tails(truth, rng):
    x, y = objects(truth, rng, noise=rng.standard_t(2.5, ROWS))
    return hb.Measured(x, X_ERR), hb.Measured(y, Y_ERR)


def catalogue(shape, density, priors, usual):
    """A Poisson catalogue of noisy log masses from 0 to 2, with a cut on the measured value."""
    grid = (np.arange(4000) + 0.5) / 2000
    bounds = None if isinstance(shape, Bins) else {"m": (0, 2)}

    def simulate(truth, rng):
        rates = density(truth, grid) / 2000
        true = rng.choice(grid, rng.poisson(rates.sum()), p=rates / rates.sum())
        seen = (measured := rng.normal(true, 0.1))[measured > 0.3]
        options = {"bounds": bounds, "selection": hb.Threshold(lower=0.3, on="m"), "priors": priors}
        return hb.population({"m": hb.Measured(seen, 0.1)}, shape=shape, **options)

    return lambda: (simulate(usual, np.random.default_rng(0)), simulate)


def power_law(truth, m):
    shape = 10 ** ((truth["m_index"] + 1) * m)
    return truth["rate"] * shape / (2 * shape.mean())


def schechter(truth, m):
    ratio = 10 ** (m - truth["knee"])
    return truth["rate"] * np.log(10) * ratio ** (truth["alpha"] + 1) * np.exp(-ratio)


def steps(truth, m):
    return (truth["bin_rates"] / [0.7, 0.6, 0.7])[np.digitize(m, [0.7, 1.3])]


def sky(spectrum, priors):
    """An nside 4 map from healpy, with a mask, uneven noise, a monopole and a dipole."""
    x, _, z = hp.pix2vec(4, np.arange(192))
    options = {"noise": 2**x, "mask": abs(z) > 0.2, "beam": hp.gauss_beam(0.3, 8), "lmax": 8}
    ell, m = hp.Alm.getlm(8)

    def simulate(truth, rng):
        unit = np.where(
            m, rng.standard_normal((len(m), 2)) @ [1, 1j] / 2**0.5, rng.normal(size=len(m))
        )
        alm = unit * (np.sqrt(np.r_[0, 0, truth["cl"]]) * options["beam"])[ell]
        pixels = rng.normal(hp.alm2map(alm, 4) + 5 + 3 * x, options["noise"])
        return hb.sky(pixels, **options, spectrum=spectrum, priors=priors)

    return lambda: (simulate({"cl": np.full(7, 0.3)}, np.random.default_rng(0)), simulate)


T = np.linspace(0, 2, 10)
COV = 0.01 * (np.eye(10) + np.exp(-abs(T - T[:, None])))
DECAY = {"height": hb.flat(2, 4), "rate": hb.flat(0.5, 2)}


def decay(height, rate):
    return height * np.exp(-rate * T)


def vector(mean=decay, priors=DECAY, **options):
    return lambda: (hb.gaussian(decay(3, 1), mean=mean, priors=priors, **options), None)


def estimated_covariance():
    """The data and 20 simulations come from one true covariance, where the t has a prior on it."""

    def simulate(truth, rng):
        *runs, noise = rng.multivariate_normal(np.zeros(10), COV, 21)
        data = decay(truth["height"], truth["rate"]) + noise
        return hb.gaussian(data, mean=decay, simulations=np.array(runs), priors=DECAY)

    return simulate({"height": 3, "rate": 1}, np.random.default_rng(0)), simulate


CASES = {
    "line": default_line,
    "wrong_model": rebuilt(heavy_tails),
    "exact_x": from_graph(EXACT, priors=LINE),
    "correlated_errors": from_graph(corr=0.6),
    "three_predictors": from_graph(
        [X, *map(hb.Measured, RNG.normal(size=(2, ROWS)))],
        priors=LINE | POPULATION | {"x_trend": pm.Normal.dist(0, 0.3)},
    ),
    "limits": rebuilt(limits),
    "threshold": rebuilt(
        selected(lambda y: y > -0.5), selection=hb.Threshold(lower=-0.5), true_x="gaussian"
    ),
    "completeness": rebuilt(selected(soft), selection=hb.Completeness(soft), true_x="gaussian"),
    "flexible_x": from_graph(
        y=hb.Measured(abs(GRID) - 0.5, Y_ERR), selection=hb.Threshold(lower=-0.5)
    ),
    "mixture_x": from_graph(
        true_x=Mixture(2),
        priors=LINE | {"x_means": pm.Normal.dist(0, 1), "x_sds": hb.flat(0.6, 1.2)},
    ),
    "student_t": from_graph(scatter="student_t"),
    "outliers": from_graph(scatter="outliers"),
    "varying_scatter": from_graph(
        EXACT, priors=LINE | {"scatter_slope": pm.Normal.dist(0, 0.3)}, scatter="varying"
    ),
    "orthogonal": from_graph(
        scatter=Orthogonal(x_scale=1, y_scale=1),
        priors=LINE | POPULATION | {"scatter": hb.flat(0.2, 0.5)},
    ),
    "asymmetric_errors": from_graph(y=hb.Measured(GRID, err_minus=Y_ERR, err_plus=2 * Y_ERR)),
    "counts": from_graph(EXACT, Counts(np.arange(ROWS), 20), priors=LINE),
    "curve": from_graph(
        EXACT,
        relation=lambda x, a, b: a * pm.math.exp(b * x),
        priors={"a": hb.flat(1, 2), "b": hb.flat(0.2, 0.8), "scatter": hb.flat(0.3, 1)},
    ),
    "groups": from_graph(
        EXACT,
        groups=np.arange(ROWS) % 4,
        priors={
            "slope": LINE["slope"],
            "scatter": LINE["scatter"],
            "intercept_mean": pm.Normal.dist(),
            "intercept_sd": hb.flat(0.3, 1),
        },
    ),
    "row_cov": from_graph(
        EXACT, priors=LINE, row_cov=0.04 * np.equal.outer(*[np.arange(ROWS) % 2] * 2)
    ),
    "power_law": catalogue(
        PowerLaw("m", scale="log10"),
        power_law,
        {"rate": hb.jeffreys(100, 300), "m_index": hb.flat(-2, -1.2)},
        {"rate": 200, "m_index": -1.5},
    ),
    "schechter": catalogue(
        Schechter("m", scale="log10"),
        schechter,
        {"rate": hb.jeffreys(40, 120), "alpha": hb.flat(-1.3, -0.7), "knee": hb.flat(1, 1.5)},
        {"rate": 60, "alpha": -1, "knee": 1.2},
    ),
    "bins": catalogue(
        Bins({"m": [0, 0.7, 1.3, 2]}),
        steps,
        {"rate": hb.jeffreys(50, 100), "roughness": hb.flat(0.3, 1)},
        {"bin_rates": np.full(3, 40)},
    ),
    "sky": sky(None, {"cl": hb.flat(0, 1)}),
    "sky_bandpowers": sky(Bandpowers([2, 5]), {"bandpower": hb.flat(0, 3)}),
    "sky_parameters": sky(
        lambda ell, a, n: a * (ell / 4) ** n, {"a": hb.flat(0.1, 1), "n": hb.flat(-2, 0)}
    ),
    "vector": vector(cov=COV, linear={"offset": 1}, priors=DECAY | {"offset": pm.Normal.dist()}),
    "vector_simulations": vector(cov=COV, simulations=20),
    "one_true_covariance": estimated_covariance,
    "vector_covariance": vector(
        cov=lambda extra: COV + extra**2 * np.eye(10), priors=DECAY | {"extra": hb.flat(0.1, 0.5)}
    ),
    "vector_emulator": vector(hb.learned.Emulator(decay), cov=COV),
}
