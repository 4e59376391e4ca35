import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from types import FunctionType

import numpy as np
import pymc as pm
import pytest

import hierbayes as hb
from hierbayes.sampling import sample_many, simulate_many

COUNTS = {"north": [3, 5, 4], "south": [9, 8, 9], "impossible": [-1, 0, 0]}
ROWS = np.arange(40.0)


def functions():
    """Local functions, which travel by value: a worker cannot import this file."""

    def build(counts):
        with pm.Model() as model:
            pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=counts)
        return model

    return build, lambda mean, rng: rng.normal(mean, 1, 3)


BUILD, SIMULATOR = functions()


def everything(executor):
    with pytest.warns(hb.ConvergenceWarning, match="1 of 3 fits failed"):
        fits = sample_many(BUILD, COUNTS, seed=1, executor=executor)
    assert isinstance(fits["impossible"], ValueError)
    return [
        fits["south"].posterior["rate"],
        hb.sample(BUILD([1, 2]), seed=1, executor=executor).posterior["rate"],
        simulate_many(SIMULATOR, ROWS, seed=1, executor=executor),
        hb.calibrate(BUILD([1, 2]), replicates=12, seed=1, executor=executor).ranks,
    ]


def pool(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def here():
    return everything(None)


@pytest.mark.slow
def test_a_process_pool_gives_the_same_results(here):
    with pool(2) as executor:
        for found, expected in zip(everything(executor), here, strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_results_though_a_worker_dies(here, tmp_path):
    from distributed import Client, LocalCluster

    def fatal_once(mean, rng, mark=tmp_path / "died", simulator=SIMULATOR):
        if mean == 20 and not mark.exists():
            mark.touch()
            os._exit(1)
        return simulator(mean, rng)

    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        for found, expected in zip(everything(client.get_executor()), here, strict=True):
            np.testing.assert_array_equal(found, expected)
        found = simulate_many(fatal_once, ROWS, seed=1, executor=client.get_executor())
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(found, here[2])


def test_a_broken_pool_loses_nothing(here):
    def fatal(mean, rng, parent=os.getpid(), simulator=SIMULATOR):  # noqa: B008
        return os._exit(1) if mean == 20 and os.getpid() != parent else simulator(mean, rng)

    with pool(1) as executor:
        with pytest.warns(UserWarning, match="20 pieces will run here"):
            np.testing.assert_array_equal(
                simulate_many(fatal, ROWS, seed=1, executor=executor), here[2]
            )
        with pytest.warns(UserWarning, match="chains will run here"):
            fit = hb.sample(BUILD([1, 2]), seed=1, executor=executor)
    np.testing.assert_array_equal(fit.posterior["rate"], here[1])


SCRIPT = """
import sys, time, numpy as np
from hierbayes.sampling import simulate_many

def simulator(mean, rng):
    print(mean, flush=True)
    time.sleep(600 * (mean == int(sys.argv[1])))
    return rng.normal(mean, 1, 3)

np.save("found.npy", simulate_many(simulator, np.arange(40.0), seed=1, checkpoint="saved"))
"""


def test_a_killed_batch_resumes_where_it_stopped(here, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "job.py", "25"], cwd=tmp_path) as first:
        while first.poll() is None and not (tmp_path / "saved/24.nc").exists():
            time.sleep(0.05)
        first.kill()
    calls = subprocess.check_output([sys.executable, "job.py", "-1"], cwd=tmp_path).split()
    assert list(map(float, calls)) == ROWS[25:].tolist()
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy"), here[2])


def test_saved_fits_and_ranks_come_back_whole_and_only_for_their_own_job(tmp_path, monkeypatch):
    items, (fits, ranks) = [[1, 2], [7, 9]], (tmp_path / name for name in "ab")
    first = sample_many(BUILD, items, checkpoint=fits)
    calibration = hb.calibrate(BUILD([1, 2]), replicates=10, checkpoint=ranks)
    monkeypatch.delattr("hierbayes.sampling.running.Run.of")
    again = sample_many(BUILD, items, checkpoint=fits)
    assert again[1].posterior.equals(first[1].posterior) and again[1].attrs == first[1].attrs
    assert hb.calibrate(BUILD([1, 2]), replicates=10, checkpoint=ranks).ranks.equals(
        calibration.ranks
    )
    for other in (
        {"items": items[::-1]},
        {"items": items, "seed": 1},
        {"items": items, "draws": 9},
    ):
        with pytest.raises(ValueError, match="another batch"):
            sample_many(BUILD, **other, checkpoint=fits)


FACTOR = 1


def nested(row, rng):
    return (lambda value: value * FACTOR)(row)


def scaled(row, rng, factor):
    return row * factor


@pytest.mark.parametrize(
    "make",
    [
        lambda k: (partial(scaled, factor=k), [1.0]),
        lambda k: (lambda row, rng: row * k, [1.0]),
        lambda k: (lambda row, rng, *, factor=k: row * factor, [1.0]),
        lambda k: (FunctionType(nested.__code__, {"FACTOR": k}), [1.0]),
        lambda k: (SIMULATOR, [2459000 + k / 100]),
    ],
)
def test_a_checkpoint_is_not_reused_when_a_setting_changes(make, tmp_path):
    first = simulate_many(*make(1), checkpoint=tmp_path)
    np.testing.assert_array_equal(simulate_many(*make(1), checkpoint=tmp_path), first)
    with pytest.raises(ValueError, match="another batch"):
        simulate_many(*make(2), checkpoint=tmp_path)
