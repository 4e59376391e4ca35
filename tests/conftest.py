import gc
import os
import signal

import matplotlib
import pytest
from hypothesis import settings
from reference import simulate

import hierbayes as hb

# A shell makes its background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Graphs are many small objects, and the default spends a sixth of the time looking through them.
gc.set_threshold(100_000)
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fitted():
    """A 60-row line with correlated errors, and its fit."""
    data = simulate(60, corr=0.5)
    model = hb.regression(data.x, data.y, corr=data.corr)
    return data, model, hb.sample(model, seed=1)


@pytest.fixture
def public():
    """`fetch`, for tests that need real data. They never download it."""
    if not os.environ.get("HIERBAYES_DATA"):
        pytest.skip("needs public data: set HIERBAYES_DATA to the folder that holds it")
    return hb.data.fetch
