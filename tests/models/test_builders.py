"""What all the builders have in common."""

import subprocess
import sys
import tracemalloc

import astropy.units as u
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import hierbayes as hb
from hierbayes.distributions import likelihoods
from hierbayes.distributions.typical import typical
from hierbayes.models import Bins, Counts, Detection, PowerLaw, Schechter, deconvolution, gp_density

A, B = np.random.default_rng(1).uniform(1, 2, (2, 48))
POWER_LAW = {"shape": PowerLaw("a", scale="linear"), "bounds": {"a": (0.5, 3)}}
# Each builder, with the name of one of its parameters.
BUILDERS = {
    "slope": lambda **options: hb.regression(hb.Measured(A, 0.1), hb.Measured(B, 0.1), **options),
    "a_index": lambda **options: hb.population({"a": hb.Measured(A)}, **POWER_LAW, **options),
    "offset": lambda **options: hb.gaussian(A, err=1, linear={"offset": 1}, **options),
    "cl": lambda **options: hb.sky(A, noise=0.1, lmax=3, **options),
    "means": lambda **options: deconvolution(A, err=0.1, **options),
    "height": lambda **options: gp_density(A, basis=4, **options),
}


def test_all_link_in_one_model_and_share_its_variable():
    with pm.Model("outer") as model:
        shared = pm.HalfNormal("shared")
        for name, build in BUILDERS.items():
            assert build(priors={name: shared}, name=f"{name}_part") is model
    assert [*likelihoods(model)] == [f"outer::{name}_part" for name in BUILDERS]
    for name in BUILDERS:
        value = model[f"outer::{name}_part::{name}"].eval({shared: 0.7}, mode="FAST_COMPILE")
        np.testing.assert_array_equal(value, 0.7)


@pytest.mark.parametrize("name", ["", "same"])
def test_a_second_part_of_one_name_is_refused(name):
    with pm.Model() as model:
        BUILDERS["cl"](name=name)
        before = set(model.named_vars)
        with pytest.raises(ValueError, match="already has a part"):
            BUILDERS["offset"](name=name)
    assert set(model.named_vars) == before


FORWARD, BACKWARD = pd.Series(A), pd.Series(B)[::-1]
MATRIX = pd.DataFrame(np.diag(BACKWARD), BACKWARD.index, BACKWARD.index)
PAIR = {"a": hb.Measured(FORWARD, 0.1), "b": hb.Measured(BACKWARD, 0.1)}


@pytest.mark.parametrize(
    "build",
    [
        lambda: hb.regression(*PAIR.values()),
        lambda: hb.regression(PAIR["a"], hb.Measured(B, 0.1), row_cov=MATRIX),
        lambda: hb.population(PAIR, **POWER_LAW),
        lambda: deconvolution([*PAIR.values()]),
        lambda: hb.gaussian(FORWARD, err=BACKWARD, linear={"offset": 1}),
        lambda: hb.gaussian(FORWARD, cov=MATRIX, linear={"offset": 1}),
        lambda: hb.gaussian(PAIR["a"], linear={"drift": BACKWARD}),
    ],
)
def test_rows_in_different_orders_are_refused(build):
    with pytest.raises(ValueError, match="same index in different orders"):
        build()


@pytest.mark.parametrize("build", [hb.gaussian, deconvolution])
def test_errors_that_are_not_gaussian_are_refused(build):
    with pytest.raises(TypeError, match="got Counts"):
        build(Counts(np.arange(48)))
    with pytest.raises(ValueError, match="row 0 has a limit"):
        build(hb.Measured(A, 0.1, upper_limit=np.arange(48) == 0))


def at_centre(model):
    """Return a fit of one draw, at the centre of the priors."""
    draws = {rv.name: typical(rv) for rv in model.free_RVs}
    posterior = {
        name: (("chain", "draw", *model.named_vars_to_dims.get(name, ())), values[None, None])
        for name, values in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior, {"chain": [0], "draw": [0]})})


@pytest.mark.parametrize(
    "build",
    [
        lambda: deconvolution(hb.Measured(A * u.m, 0.1)),
        lambda: gp_density({"a": A * u.m}, basis=4),
        lambda: hb.population({"a": hb.Measured(A * u.m)}, **POWER_LAW),
    ],
)
def test_a_density_is_predicted_in_the_unit_of_its_data(build):
    fit = at_centre(model := build())
    plain, other = (hb.predict(model, fit, x).to_dataarray() for x in ([1.5], [150] * u.cm))
    assert plain.item() > 0 and other.item() == pytest.approx(plain.item())
    with pytest.raises(ValueError, match="groups: this model has none"):
        hb.predict(model, fit, [1.5], groups="a")


def test_a_limit_in_another_unit_is_no_new_object():
    model = hb.regression(hb.Measured(A * u.m, 0.1), hb.Measured(B, 0.1))
    with pytest.raises(ValueError, match="no limits"):
        hb.predict(model, at_centre(model), hb.Measured([150] * u.cm, 10, upper_limit=[True]))


@pytest.mark.parametrize("name", BUILDERS)
def test_a_fixed_value_cannot_lose_its_unit(name):
    with pytest.raises(ValueError, match=rf"priors\['{name}'\]: give plain numbers"):
        BUILDERS[name](priors={name: 1 * u.km})


def test_a_learned_prior_serves_as_it_is():
    prior = hb.learn_prior(np.r_[A, B], density="gaussian", seed=1)
    bare, dist = (BUILDERS["slope"](priors={"slope": p})["slope"] for p in (prior, prior.dist()))
    assert typical(pm.logp(bare, 1.2)) == typical(pm.logp(dist, 1.2))


def test_a_linear_knee_is_positive():
    options = POWER_LAW | {"shape": Schechter("a", scale="linear"), "priors": {"knee": -1}}
    with pytest.raises(ValueError, match="not negative"):
        hb.population({"a": hb.Measured(A)}, **options)


def test_the_builders_load_without_the_learned_parts():
    code = "import sys, hierbayes.models; sys.exit('hierbayes.learned' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


MANY = np.linspace(1, 2, 120_000)
FINE = np.linspace(0.5, 3, 2001)


def finely_tabled():
    """Return a population whose selection has 2,001 points along its first property."""
    names, axes = "abc", [FINE, FINE[::60], FINE[::60]]
    return hb.population(
        dict.fromkeys(names, hb.Measured(A)),
        shape=[PowerLaw(name, scale="linear") for name in names],
        bounds=dict.fromkeys(names, (0.5, 3)),
        selection=Detection((*axes, np.ones([*map(len, axes)])), on=[*names]),
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: hb.regression([hb.Measured(MANY)] * 50, hb.Measured(MANY, 1), corr=np.eye(51)),
        lambda: hb.population({"a": hb.Measured(MANY)}, shape=Bins({"a": FINE})),
        lambda: hb.population({"a": hb.Measured(MANY, 0.1)}, shape=Bins({"a": FINE})),
        finely_tabled,
        lambda: gp_density(MANY, basis=2000),
    ],
)
def test_too_large_a_model_is_refused_before_it_is_made(build):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit"):
            build()
        assert tracemalloc.get_traced_memory()[1] < 2e8
    finally:
        tracemalloc.stop()


def test_a_named_part_takes_true_x_from_the_outer_model():
    x, y = hb.Measured(A, 0.3), hb.Measured(B, 0.3)
    with pm.Model() as model:
        hb.regression(x, y, true_x=pm.Normal("true", shape=len(A)), name="part")
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point(0)))


def test_a_prior_on_a_labelled_dim_is_matched_to_the_groups_by_label():
    hosts = ["c", "a", "b"]
    x, y = hb.Measured(A), hb.Measured(B, 0.1)
    groups = hb.models.Groups(hosts * 16, intercepts="free")
    with pm.Model(coords={"host": hosts}) as model:
        distance = pm.Normal("distance", dims="host")
        with pytest.raises(ValueError, match=r"the order \['a', 'b', 'c'\]"):
            hb.regression(x, y, groups=groups, priors={"intercept": pm.Normal.dist(distance)})
        hb.regression(x, y, groups=groups, priors={"intercept": distance + 10}, name="labelled")
        by_hand = {"intercept": distance[[1, 2, 0]] + 10}
        hb.regression(x, y, groups=groups, priors=by_hand, name="ordered")
    for name in ("labelled", "ordered"):
        found = model[f"{name}::intercept"].eval({distance: [3.0, 1, 2]}, mode="FAST_COMPILE")
        assert found.tolist() == [11, 12, 13]


def test_a_functions_annotations_are_never_evaluated():
    def mean(level: Unimported):  # noqa: F821
        return level * A

    for function in (mean, hb.learned.Emulator(mean)):
        model = hb.gaussian(B, mean=function, err=1, priors={"level": pm.Normal.dist()})
        assert [rv.name for rv in model.free_RVs] == ["level"]
