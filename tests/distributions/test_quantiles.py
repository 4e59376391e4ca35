import numpy as np
import pymc as pm
import pytest
from scipy import stats

from hierbayes.distributions.quantiles import quantiles


def shifted(rate, size):
    return 13 + pm.Exponential.dist(rate, size=size)


@pytest.mark.parametrize(
    ("make", "exact"),
    [
        (lambda k: pm.CustomDist.dist(k, dist=shifted), stats.expon(13, 0.5)),
        (lambda k: pm.Truncated.dist(pm.Exponential.dist(k), 1, 2), stats.truncexpon(2, 1, 0.5)),
        (lambda k: pm.TruncatedNormal.dist(k, 3, lower=0.5), stats.truncnorm(-0.5, np.inf, 2, 3)),
    ],
)
def test_they_follow_a_variable_of_the_model(make, exact):
    levels = np.array([0.01, 0.4, 0.999])
    with pm.Model():
        rate = pm.Uniform("rate", 1, 8)
    found = quantiles(make(rate), levels).eval({rate: 2.0}, mode="FAST_COMPILE")
    assert found == pytest.approx(exact.ppf(levels))
