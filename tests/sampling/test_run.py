import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.graph.op import Op
from reference import assert_moments, simulate

import hierbayes as hb
from hierbayes.kernels import programs
from hierbayes.sampling.convergence import diagnose, judge
from hierbayes.sampling.hamiltonian import NutpieChain
from hierbayes.sampling.independent import IndependentChain
from hierbayes.sampling.steps.sweep import SweepChain

METHODS = ["auto", "metropolis", "gibbs", "nuts"]
short_runs = pytest.mark.filterwarnings("ignore::hierbayes.ConvergenceWarning")


def line(rows=40, seed=0, **options):
    data = simulate(rows, seed=seed)
    return hb.regression(data.x, data.y, **options)


@given(draws=st.integers(20, 301), memory=st.floats(0, 0.9), digits=st.integers(0, 9))
def test_the_diagnostics_are_arvizs(draws, memory, digits):
    values = np.random.default_rng(draws).normal(size=(4, draws))
    for i in range(1, draws):
        values[:, i] += memory * values[:, i - 1]
    values = values.round(digits)
    rhat, bulk, tail = diagnose(values)
    assert rhat == pytest.approx(az.rhat(values)) and bulk == pytest.approx(az.ess(values))
    tails = [az.ess(values, method="tail", prob=prob) for prob in (0.95, 0.89)]
    assert tail == pytest.approx(min(tails) if tails[0] < 1000 else tails[0])


def test_each_kind_of_failure_is_noticed():
    good = np.random.default_rng(0).normal(size=(4, 1000))
    assert not judge(pm.Model(), {"x": good, "constant": 0 * good}, ["x"], 0).problems
    assert "diverged" in judge(pm.Model(), {"x": good}, [], 1).problems[0]
    assert (
        "disagree about x"
        in judge(pm.Model(), {"x": good + np.arange(4)[:, None]}, [], 0).problems[0]
    )
    assert "effective draws" in judge(pm.Model(), {"x": good[:, :50]}, [], 0).problems[-1]
    assert "never moved" in judge(pm.Model(), {"x": 0 * good}, ["x"], 0).problems[0]


def test_by_default_it_runs_until_arviz_is_satisfied():
    fit = hb.sample(line(), method="metropolis", seed=1)
    table = az.summary(fit, round_to="none")
    assert fit.posterior.sizes["chain"] == 4 and fit.posterior.sizes["draw"] > 1000
    assert table["r_hat"].max() < 1.01 and table[["ess_bulk", "ess_tail"]].min().min() >= 400


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_fixed_length_is_kept_with_a_warning(method):
    with pytest.warns(hb.ConvergenceWarning, match="effective draws"):
        fit = hb.sample(
            line(), method=method, draws=30, chains=3, tune=100, keep_warmup=True, seed=1
        )
    assert fit.posterior["slope"].shape == (3, 30) and not fit.attrs["converged"]
    assert fit.warmup_posterior["slope"].shape == (3, 100)


def test_a_made_up_seed_is_recorded():
    first, other = hb.sample(line()), hb.sample(line())
    assert first.posterior.equals(hb.sample(line(), seed=first.attrs["seed"]).posterior)
    assert not first.posterior.equals(other.posterior)


@short_runs
@pytest.mark.slow
def test_executors_give_the_same_draws():
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, spawn) as processes:
        for method in METHODS:
            here, *others = (
                hb.sample(line(), method=method, draws=100, tune=100, seed=1, executor=executor)
                for executor in (None, threads, processes)
            )
            assert all(here.posterior.equals(other.posterior) for other in others), method


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's CPU affinity")
@pytest.mark.slow
def test_one_core_gives_the_same_draws():
    script = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import hierbayes as hb, numpy as np
x, y = np.random.default_rng(0).normal(size=(2, 12_000))
model = hb.regression(hb.Measured(x, 0.1), hb.Measured(x + y, 0.1))
for method in ("auto", "nuts"):
    fit = hb.sample(model, method=method, draws=50, tune=60, seed=1)
    print(fit.posterior["slope"].values.tolist())
"""
    run = [sys.executable, "-W", "ignore", "-c", script]
    assert subprocess.check_output([*run, "1"]) == subprocess.check_output([*run, "64"])


@pytest.mark.parametrize(
    ("method", "chain", "rows"),
    [
        ("auto", IndependentChain, 40),
        ("gibbs", SweepChain, 40),
        ("nuts", NutpieChain, 40),
        ("nuts", NutpieChain, 5000),
    ],
)
def test_ctrl_c_keeps_the_finished_draws(method, chain, rows, monkeypatch):
    run, made = chain.run, [0]

    def run_until_ctrl_c(self, count, tick):
        def counting(step):
            if made[0] <= 2000 < made[0] + step:
                made[0] += step
                _thread.interrupt_main()
            made[0] += step
            tick(step)

        run(self, count, counting)

    monkeypatch.setattr(chain, "run", run_until_ctrl_c)
    with pytest.warns(hb.ConvergenceWarning, match="Interrupted"):
        fit = hb.sample(line(rows), method=method, draws=30_000, seed=1)
    slope = fit.posterior["slope"]
    assert 100 < slope.size < 4 * 30_000 and fit.attrs["interrupted"]
    assert np.isfinite(slope).all() and abs(slope.mean() - 2) < 4 * slope.std()


@short_runs
@pytest.mark.parametrize("latent", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_second_table_compiles_nothing(method, latent, monkeypatch):
    from numba.core import event

    hb.sample(line(30, latent=latent), method=method, draws=20, tune=20, seed=1)
    monkeypatch.setattr(pytensor, "function", None)
    monkeypatch.setattr(programs, "rewrite_pregrad", None)
    with event.install_recorder("numba:compile") as compiled:
        fit = hb.sample(line(45, seed=5, latent=latent), method=method, draws=20, tune=20, seed=1)
    assert not compiled.buffer and fit.observed_data["xy"].shape == (45, 2)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_models_of_one_structure_keep_their_own_data(method):
    def check(model, centre):
        assert_moments(hb.sample(model, method=method, seed=1).posterior["mu"], centre, 0.5)

    for centre in (1.0, 7.0):
        with pm.Model() as constant:
            pm.Normal("y", pm.Flat("mu"), 1, observed=np.full(4, centre))
        with pm.Model() as shared:
            pm.Normal("y", pm.Flat("mu"), 1, observed=pm.Data("data", np.full(4, centre)))
        check(constant, centre)
        check(shared, centre)
        pm.set_data({"data": np.full(4, -centre)}, shared)
        check(shared, -centre)
        with shared:
            pm.Potential("tilt", 4 * shared["mu"])
        check(shared, 1 - centre)


def test_black_boxes_that_compare_equal_keep_their_own_data():
    class Box(Op):
        __props__ = ()
        itypes = otypes = (pt.dscalar,)

        def __init__(self, centre):
            self.centre = centre

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.array(-0.5 * (inputs[0] - self.centre) ** 2)

    for centre in (1.0, 7.0):
        with pm.Model():
            pm.Potential("box", Box(centre)(pm.Flat("mu")))
            assert_moments(hb.sample(seed=1).posterior["mu"], centre, 1)


def test_dims_coords_and_deterministics_reach_the_fit():
    with pm.Model(coords={"band": ["g", "r"]}):
        pm.Deterministic("flux", pt.exp(pm.Normal("log_flux", [0, 1], dims="band")), dims="band")
        posterior = hb.sample(seed=1).posterior
    assert posterior["band"].values.tolist() == ["g", "r"]
    np.testing.assert_allclose(posterior["flux"], np.exp(posterior["log_flux"]))


def test_a_model_with_no_valid_point_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="zero or NaN at every starting point"):
        pm.Uniform("y", 0, pm.Beta("top", 1, 1), observed=2)
        hb.sample(seed=1)


def test_a_custom_density_is_derived_afresh():
    offset = [0.0]
    with pm.Model():
        pm.CustomDist(
            "y", pm.Flat("mu"), logp=lambda y, mu: -0.5 * (y - mu + offset[0]) ** 2, observed=0
        )
        for offset[0] in (0.0, 3.0):
            assert_moments(hb.sample(seed=1).posterior["mu"], offset[0], 1)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda: pm.Deterministic("noisy", pm.Normal("x") + pm.Normal.dist()), "itself random"),
        (lambda: pm.Censored("x", pm.Normal.dist(), lower=0, upper=None), "point mass"),
    ],
)
def test_models_that_would_give_wrong_draws_are_refused(add, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        add()
        hb.sample(seed=1)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("method", ["gibbs", "metropolis"])
def test_ctrl_c_inside_a_compiled_function(method, monkeypatch):
    run = SweepChain.run

    def run_on_a_timer(self, count, tick):
        if count > 10**6:
            # With no draws to keep, Ctrl-C rightly escapes, and that would stop pytest.
            run(self, 50, tick)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        run(self, count, tick)

    monkeypatch.setattr(SweepChain, "run", run_on_a_timer)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.warns(hb.ConvergenceWarning, match="Interrupted"):
            fit = hb.sample(line(), method=method, draws=10**6, tune=10, seed=1)
        assert fit.posterior["slope"].size >= 40
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 10**9}, "at most 10,000,000"),
        ({"chains": 10**6}, "at most 1,000"),
        ({"draws": 10**4}, "would take 32 GB"),
    ],
)
def test_too_many_draws_are_refused_before_they_are_made(options, message):
    with pm.Model():
        pm.Deterministic("wide", pm.Normal("x") * np.ones(10**5))
        with pytest.raises(ValueError, match=message):
            hb.sample(method="nuts", **options)
