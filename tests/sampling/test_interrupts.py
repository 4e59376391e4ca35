import numpy as np
import pymc as pm
import pytest

import hierbayes as hb
from hierbayes.sampling import run, running, sample_many
from hierbayes.sampling.independent import IndependentChain
from hierbayes.sampling.stand_ins import StandIns


def counted(counts=(3, 5, 4)):
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=counts)
    return model


def emulated():
    curve = hb.learned.Emulator(lambda slope: np.exp(0.1 * slope * np.arange(5)))
    with pm.Model() as model:
        pm.Normal("y", curve(pm.Normal("slope")), 0.1, observed=np.exp(0.1 * np.arange(5)))
    return model


@pytest.fixture(params=[False, True], ids=["in Python", "in compiled code"])
def ctrl_c(request, monkeypatch):
    """Arrange for one interrupt, at the first call of a function whose arguments pass a test."""

    def arrange(owner, name, when=lambda *_: True):
        original = getattr(owner, name)

        def interrupted(*args):
            if not when(*args):
                return original(*args)
            monkeypatch.setattr(owner, name, original)
            if request.param:
                raise SystemError from KeyboardInterrupt()
            raise KeyboardInterrupt

        monkeypatch.setattr(owner, name, interrupted)

    return arrange


@pytest.mark.parametrize("place", [(running, "judge"), (run, "as_tree")], ids=lambda p: p[1])
def test_draws_survive_while_they_are_checked_or_packed(place, ctrl_c):
    whole = hb.sample(counted(), seed=1)
    ctrl_c(*place)
    with pytest.warns(hb.ConvergenceWarning, match="Interrupted"):
        fit = hb.sample(counted(), seed=1)
    assert fit.posterior.equals(whole.posterior) and fit.attrs["interrupted"]


def test_draws_survive_while_an_emulator_is_checked(ctrl_c):
    ctrl_c(StandIns, "review", lambda stand_ins, _: not stand_ins.are_rough)
    with pytest.warns(hb.ConvergenceWarning, match="(?s)Interrupted.*emulator has not passed"):
        fit = hb.sample(emulated(), seed=1)
    assert fit.posterior["slope"].size >= 4000 and not fit.attrs["converged"]


def test_draws_that_only_guide_an_emulator_are_not_returned(ctrl_c):
    ctrl_c(StandIns, "review")
    with pytest.raises(KeyboardInterrupt):
        hb.sample(emulated(), seed=1)


def test_with_no_draws_the_interrupt_is_raised(ctrl_c):
    ctrl_c(IndependentChain, "_batch")
    with pytest.raises(KeyboardInterrupt):
        hb.sample(counted(), seed=1)


@pytest.mark.filterwarnings("ignore:Interrupted")
def test_a_batch_stops_and_saves_no_cut_fit(ctrl_c, tmp_path):
    items = [[1, 2], [7, 9]]
    ctrl_c(IndependentChain, "_batch", lambda chain, _: chain.length)
    with pytest.raises(KeyboardInterrupt):
        sample_many(counted, items, seed=1, draws=5000, checkpoint=tmp_path)
    fits = sample_many(counted, items, seed=1, draws=5000, checkpoint=tmp_path)
    assert [fit.posterior["rate"].shape for fit in fits] == [(4, 5000)] * 2


@pytest.mark.filterwarnings("ignore:Interrupted")
@pytest.mark.parametrize(
    "call",
    [
        lambda: hb.evidence(emulated(), seed=1),
        lambda: hb.calibrate(counted(), replicates=10, seed=1),
        lambda: hb.compare({"one": counted(), "other": counted()}, seed=1),
    ],
    ids=["evidence", "calibrate", "compare"],
)
def test_no_number_is_made_from_a_cut_fit(call, ctrl_c):
    # Shorter runs only guide the emulator.
    ctrl_c(running, "judge", lambda model, draws, *_: any(v.size >= 4000 for v in draws.values()))
    with pytest.raises(KeyboardInterrupt):
        call()
