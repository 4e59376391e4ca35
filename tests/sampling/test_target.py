"""The compiled density and gradient of users' own models are PyMC's."""

import numpy as np
import pymc as pm
import pytest

from hierbayes.sampling.target import Target

Y = np.array([0.2, 0.9, 0.5, 0.7])
COUNTS = np.array([0, 3, 1, 4])
LIKELIHOODS = {
    "StudentT": lambda a, s, p: pm.StudentT("y", 4, mu=a, sigma=s, observed=Y),
    "Laplace": lambda a, s, p: pm.Laplace("y", a, s, observed=Y),
    "Cauchy": lambda a, s, p: pm.Cauchy("y", a, s, observed=Y),
    "Logistic": lambda a, s, p: pm.Logistic("y", a, s, observed=Y),
    "Gumbel": lambda a, s, p: pm.Gumbel("y", a, s, observed=Y),
    "LogNormal": lambda a, s, p: pm.LogNormal("y", a, s, observed=Y),
    "Gamma": lambda a, s, p: pm.Gamma("y", 2, s, observed=Y),
    "Uniform": lambda a, s, p: pm.Uniform("y", -s, 1 + p, observed=Y),
    "Poisson": lambda a, s, p: pm.Poisson("y", s, observed=COUNTS),
    "Binomial": lambda a, s, p: pm.Binomial("y", 4, p, observed=COUNTS),
    "Bernoulli": lambda a, s, p: pm.Bernoulli("y", logit_p=a * Y, observed=COUNTS > 1),
    "Geometric": lambda a, s, p: pm.Geometric("y", p, observed=COUNTS + 1),
    "ZeroInflated": lambda a, s, p: pm.ZeroInflatedPoisson("y", p, s, observed=COUNTS),
    "Mixture": lambda a, s, p: pm.NormalMixture("y", [p, 1 - p], [a, 1], s, observed=Y),
    "Truncated": lambda a, s, p: pm.TruncatedNormal("y", a, s, lower=0, observed=Y),
    "Censored": lambda a, s, p: pm.Censored("y", pm.Normal.dist(a, s), 0.2, None, observed=Y),
    "indexed": lambda a, s, p: pm.Normal(
        "y", pm.Normal("g", a, s, shape=5)[pm.Data("i", COUNTS)], p, observed=Y
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.slow
def test_density_and_gradient_match_pymc(name):
    with pm.Model() as model:
        LIKELIHOODS[name](pm.Normal("a", 0, 2), pm.HalfCauchy("s", 1), pm.Beta("p", 2, 3))
    target = Target(model)
    right = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")
    for x in 2 * np.random.default_rng(0).normal(size=(4, target.dim)):
        point = {
            model.rvs_to_values[model[n]].name: x[piece].reshape(target.shapes[n])
            for n, piece in target.slices.items()
        }
        expected = np.hstack(right(point))
        np.testing.assert_allclose(np.hstack(target.gradient(x)), expected, rtol=1e-6, atol=1e-8)
        assert target.logp(x) == pytest.approx(expected[0], rel=1e-6)
