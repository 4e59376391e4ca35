import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from dense_sky import harmonics
from hypothesis import given
from hypothesis import strategies as st

from hierbayes.kernels.harmonics import Degrees, Synthesis
from hierbayes.kernels.linear import Linear
from hierbayes.kernels.threads import sharing

MATRIX, SYNTHESIS = harmonics(4, 9), Synthesis(4, Degrees(2, 9))


def test_synthesis_and_its_gram_matrix_match_scipys_harmonics():
    rng = np.random.default_rng(0)
    alm, weights = rng.normal(size=96), rng.random(192)
    np.testing.assert_allclose(SYNTHESIS.forward(alm), MATRIX @ alm, atol=1e-12)
    np.testing.assert_allclose(SYNTHESIS.gram(weights), MATRIX.T * weights @ MATRIX, atol=1e-12)


@given(st.integers(1, 20), st.integers(0, 2), st.integers(0, 60))
def test_the_adjoint_is_exact(nside, lmin, span):
    rng, degrees = np.random.default_rng(span), Degrees(lmin, lmin + span)
    for matrix in (Synthesis(nside, degrees), degrees):
        left, right = (rng.normal(size=size) for size in matrix.shape)
        assert left @ matrix.forward(right) == pytest.approx(matrix.adjoint(left) @ right, rel=1e-9)


@pytest.mark.filterwarnings("error:Numba will use object mode")
def test_the_op_and_its_gradient_run_in_compiled_code():
    alm, value = pt.dvector(), np.random.default_rng(0).normal(size=192)[::2]
    cost = (Linear(SYNTHESIS)(alm) ** 2).sum() / 2
    gradient = pytensor.function([alm], pt.grad(cost, alm), mode="NUMBA")
    np.testing.assert_allclose(gradient(value), MATRIX.T @ MATRIX @ value, atol=1e-10)


def test_threads_do_not_change_a_digit():
    big, pixels = Synthesis(64, Degrees(2, 128)), np.random.default_rng(0).normal(size=49152)
    with sharing(1000):
        alone = big.forward(big.adjoint(pixels))
    np.testing.assert_array_equal(big.forward(big.adjoint(pixels)), alone)
