import os
import subprocess
import sys
from subprocess import PIPE, Popen

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from hierbayes.kernels.fusion import as_written, fuse_row_sums
from hierbayes.kernels.interpreter import Interpreter
from hierbayes.kernels.programs import program
from hierbayes.kernels.signature import signature
from hierbayes.kernels.small_graphs import SmallFunction

a, b, u, v = pt.dscalar("a"), pt.dscalar("b"), pt.dvector("u"), pt.dvector("v")
ROWS = -0.5 * (pt.log(a + u) + (v - b) ** 2 / (a + u)) + 3 * pt.log(b * u)


def summed(values, first, second):
    return program([a, b], [ROWS.sum()], [u, v], batched=True).bind([first, second])(*values)[0]


def expected(values, first, second):
    a, b = values[..., None]
    with np.errstate(all="ignore"):
        rows = -0.5 * (np.log(a + first) + (second - b) ** 2 / (a + first)) + 3 * np.log(b * first)
    return rows.sum(axis=1)


@given(rows=st.sampled_from([1, 7, 768, 769, 7001]), power=st.integers(-140, 140))
def test_row_sums_match_numpy_in_any_units(rows, power):
    rng = np.random.default_rng(rows)
    values, columns = (
        10.0**power * rng.uniform(1, 2, (2, 45)),
        10.0**power * rng.uniform(1, 2, (2, rows)),
    )
    np.testing.assert_allclose(summed(values, *columns), expected(values, *columns), rtol=1e-11)


@pytest.mark.parametrize("odd", [0.0, -1.0, np.inf, np.nan])
def test_a_factor_with_no_finite_log_gives_no_finite_sum(odd):
    values, columns = np.full((2, 3), 2.0), np.ones((2, 50))
    columns[0, [3, 4]] = odd
    assert not np.isfinite(summed(values, *columns)).any()


def test_only_sums_over_data_columns_are_fused():
    total, options = ROWS.sum(), {"marked": False, "with_gradient": False}
    assert fuse_row_sums([total], {u, v}, **options) != [total]
    assert fuse_row_sums([total], set(), **options) == [total]


WIDE = np.concatenate([-np.geomspace(700, 1e-12, 300), np.geomspace(1e-12, 700, 300)])


@pytest.mark.parametrize(
    ("ours", "right", "values"),
    [
        (pt.exp, np.exp, [*WIDE, -800, 800, -np.inf]),
        (pt.log, np.log, [*np.geomspace(1e-300, 1e300, 999), 0, -1, np.inf]),
        (pt.log1p, np.log1p, WIDE[WIDE > -1]),
        (pt.expm1, np.expm1, WIDE),
        (pt.erfcx, special.erfcx, [*WIDE[WIDE > -20], 1e9]),
        (pt.sigmoid, special.expit, WIDE),
        (pt.softplus, lambda x: np.logaddexp(0, x), WIDE),
    ],
)
def test_the_loops_own_functions_are_accurate(ours, right, values):
    total = as_written(ours(a * u) * u).sum()
    assert fuse_row_sums([total], {u}, marked=True, with_gradient=False) != [total]
    (found,) = program([a], [total], [u], batched=True).bind([np.ones(1)])(np.array(values))
    with np.errstate(all="ignore"):
        expected = right(np.array(values))
    finite = np.isfinite(expected)
    np.testing.assert_allclose(found[finite], expected[finite], rtol=2e-13)
    assert not np.isfinite(found[~finite]).any()


@pytest.mark.parametrize("size", [7, None])
@pytest.mark.slow
def test_fused_gradients_with_components_and_groups_match_pytensor(size):
    """A point of known size is compiled from a tape, and any other by numba."""
    x, group, rng = pt.dvector(shape=(size,)), pt.lvector(), np.random.default_rng(0)
    means, offsets = pt.specify_shape(x[:3], 3), pt.specify_shape(pt.exp(x[3:]), 4)
    terms = -((means[:, None] - u - as_written(offsets[group])) ** 2)
    rows = pt.logsumexp(terms, axis=0) + pt.log(pt.erfcx(abs(u * x[0])))
    total = as_written(rows).sum() - pt.softplus(x).sum()
    # Group 1 is empty, and group 3 fills several segments.
    data = rng.normal(size=2000), rng.choice([0, 2, 3, 3, 3], 2000)
    right = pytensor.function([x, u, group], [total, pt.grad(total, x)], mode="FAST_COMPILE")
    ours, point = program([x], [total], [u, group], order=1), rng.normal(size=7)
    np.testing.assert_allclose(
        np.hstack(ours.bind(data)(point)), np.hstack(right(point, *data)), 1e-10
    )
    with pytest.raises(IndexError):
        ours.bind([data[0], data[1] + 1])


def test_a_small_graph_matches_pytensor_and_ignores_the_branch_not_taken():
    x, matrix = pt.dvector(shape=(4,)), pt.dmatrix()
    smooth = (matrix @ x).max() + pt.special.log_softmax(x, axis=0)[1] + 10 ** x[[0, 0, 2]].sum()
    smooth += (x.reshape((2, 2)).T[0] * pt.minimum(x[:2], 0.1)).sum() + pt.logaddexp(x[0], x[1])
    rough = pt.switch((x[0] > 0) & ~pt.isnan(x[1]), pt.sqrt(x[0]), x[3])
    point, values = np.array([-0.5, 0.3, 0.2, 1.0]), np.arange(8.0).reshape(2, 4) - 3
    function = SmallFunction(x, smooth + rough, {matrix: 0 * values}, True)
    assert function.fits({matrix: values}) and not function.fits({matrix: values[:1]})
    found = function.bind({matrix: values})(point)
    right = [smooth + x[3], pt.grad(smooth + x[3], x)]
    expected = pytensor.function([x, matrix], right, mode="FAST_COMPILE")(point, values)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


@pytest.mark.slow
def test_code_from_the_disk_cache_rounds_as_fresh_code_does(tmp_path):
    script = """
import numpy as np, pytensor.tensor as pt
from hierbayes.kernels.programs import program
x, u, rng = pt.dvector(), pt.dvector(), np.random.default_rng(0)
total = (pt.log(x[0] ** 2 + u**2) + (u - x[1]) ** 2 / (x[0] ** 2 + u**2) / 3).sum()
f = program([x], [total], [u], order=1).bind([rng.normal(size=999)])
print([np.hstack(f(point)).tolist() for point in rng.normal(size=(20, 2))])
"""
    env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    fresh, cached = (subprocess.check_output([sys.executable, "-c", script], env=env) for _ in "ab")
    assert fresh == cached and list(tmp_path.rglob("*.nbi"))


def test_the_interpreter_matches_pytensor():
    counts = pt.bvector()
    outputs = [
        pt.softplus(u) + pt.erfc(u) * pt.gammaln(u + 2),
        pt.log(counts),
        (u > 0) + (u > 1),
        pt.switch(u > 1, counts, a),
        pt.special.softmax(u, axis=0)[::-1],
        pt.linalg.solve(pt.diag(u) + a, u),
        pt.zeros_like(u)[counts - 1].inc(a).cumsum(),
        counts // 2 + pt.clip(u, 1, 2).astype("int64"),
        pt.abs(u + 4j),
    ]
    values = np.array(0.3), np.array([0.5, 1.5, 2.5]), np.array([1, 2, 3], "int8")
    theirs = pytensor.function([a, u, counts], outputs, mode="FAST_COMPILE")(*values)
    for ours, right in zip(Interpreter([a, u, counts], outputs)(*values), theirs, strict=True):
        assert ours.dtype == right.dtype
        np.testing.assert_allclose(ours, right, rtol=1e-6)


def test_signatures_ignore_data_but_not_constants_or_wiring():
    def key(data, constant=2.0, flip=False):
        shared = pytensor.shared(np.array(data))
        return signature([constant * (shared - a if flip else a - shared)], [a])[0]

    assert key([1.0, 2.0]) == key([3.0, 4.0, 5.0])
    assert key([1.0]) != key([1.0], constant=3.0)
    assert key([1.0]) != key([1.0], flip=True)


@pytest.mark.slow
def test_batches_of_sums_of_exponentials_and_of_solves_match_single_points():
    x, rng = pt.dvector(shape=(3,)), np.random.default_rng(0)
    root, points = np.tril(rng.random((3, 3))) + np.eye(3), rng.normal(size=(5, 3))
    outputs = [
        pt.logaddexp(x[0], pt.outer(x, x), x),
        pt.special.xlogy(np.arange(3.0), x[0] ** 2) + pt.special.xlog1py(x, 2.0),
        pt.linalg.solve_triangular(root, x, lower=True),
        pt.linalg.solve_triangular(root.T, pt.outer(x, x[:2]), lower=False),
    ]
    for output, found in zip(
        outputs, program([x], outputs, [], batched=True).bind([])(points), strict=True
    ):
        np.testing.assert_allclose(
            found, [output.eval({x: p}, mode="FAST_COMPILE") for p in points]
        )


COMPILING = """
import numpy as np, pytensor.tensor as pt
from hierbayes.kernels.programs import program
x = pt.dvector()
print(program([x], [pt.cumsum(x), x.sum()], []).bind([])(np.arange(4.0))[0])
"""


def test_processes_can_share_the_compile_cache(tmp_path):
    flags = {**os.environ, "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    for together in (2, 1):
        command = [sys.executable, "-c", COMPILING]
        runs = [Popen(command, env=flags, stdout=PIPE, text=True) for _ in range(together)]
        assert [run.communicate()[0] for run in runs] == ["[0. 1. 3. 6.]\n"] * together
        assert any(tmp_path.rglob("*.nbc"))
