import os
import subprocess
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hierbayes.kernels.interpreter import Interpreter
from hierbayes.kernels.programs import program
from hierbayes.kernels.row_sum import COMPILED_ROWS, RowSum, fuse_row_sums
from hierbayes.kernels.signature import signature

a, b, u, v = pt.dscalar("a"), pt.dscalar("b"), pt.dvector("u"), pt.dvector("v")
ROWS = -0.5 * (pt.log(a + u) + (v - b) ** 2 / (a + u)) + 3 * pt.log(b * u)


def summed(values, first, second):
    return program([a, b], [ROWS.sum()], [u, v], batched=True).bind([first, second])(*values)[0]


def expected(values, first, second):
    a, b = values[..., None]
    with np.errstate(all="ignore"):
        rows = -0.5 * (np.log(a + first) + (second - b) ** 2 / (a + first)) + 3 * np.log(b * first)
    return rows.sum(axis=1)


@given(rows=st.sampled_from([1, 7, 300, COMPILED_ROWS, 7001]), power=st.integers(-140, 140))
def test_row_sums_match_numpy_in_any_units(rows, power):
    rng = np.random.default_rng(rows)
    values, columns = (
        10.0**power * rng.uniform(1, 2, (2, 45)),
        10.0**power * rng.uniform(1, 2, (2, rows)),
    )
    np.testing.assert_allclose(summed(values, *columns), expected(values, *columns), rtol=1e-11)


@pytest.mark.parametrize("odd", [0.0, -1.0, 1e-320, np.inf, np.nan])
def test_the_compiled_loop_treats_odd_factors_as_log_does(odd):
    values, columns = np.full((2, 3), 2.0), np.ones((2, COMPILED_ROWS))
    columns[0, [3, 4]] = odd
    np.testing.assert_allclose(summed(values, *columns), expected(values, *columns), rtol=1e-12)


def test_only_sums_over_data_columns_are_fused():
    assert isinstance(fuse_row_sums([ROWS.sum()], {u, v})[0].owner.op, RowSum)
    assert not isinstance(fuse_row_sums([ROWS.sum()], {u})[0].owner.op, RowSum)


def test_the_loop_reloads_from_the_disk_cache(tmp_path):
    script = (
        "import numpy as np, pytensor.tensor as pt; from hierbayes.kernels.programs import program;"
        "a, u = pt.dscalar(), pt.dvector();"
        "f = program([a], [(pt.log(a + u) + a * u).sum()], [u], batched=True)"
        ".bind([np.ones(6000)]);"
        "print(f(np.ones(1))[0][0])"
    )
    env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", script], env=env)
        assert float(printed) == pytest.approx(6000 * (np.log(2) + 1))
    assert list(tmp_path.rglob("*loop*.nbi"))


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
