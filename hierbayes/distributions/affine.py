"""Shifts and rescalings that let a sampler work on numbers near 1, and remove funnels."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

LOCATION_SCALE = pm.Normal | pm.StudentT | pm.Cauchy | pm.Laplace | pm.Logistic | pm.Gumbel


@dataclass(frozen=True)
class Standardised(Transform):
    """Sample ``z = stretch · (x − location) / scale`` in place of ``x``.

    The location and scale are the distribution's last two parameters. When the scale is itself
    a variable, this is the non-centred parameterisation.
    """

    stretch: float = 1.0
    name = "standardised"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return self.stretch * (value - inputs[-2]) / inputs[-1]

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-2] + value * (inputs[-1] / self.stretch)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.zeros_like(value) + pt.log(inputs[-1] / self.stretch)


@dataclass(frozen=True)
class Whitened(Transform):
    """Sample ``z = L⁻¹ (x − mean)`` in place of a multivariate normal with covariance ``L Lᵀ``."""

    name = "whitened"
    ndim_supp = 1

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        root = pt.linalg.cholesky(inputs[-1])
        return pt.linalg.solve_triangular(root, value - inputs[-2], lower=True, b_ndim=1)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-2] + pt.matvec(pt.linalg.cholesky(inputs[-1]), value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        diagonal = pt.diagonal(pt.linalg.cholesky(inputs[-1]), axis1=-2, axis2=-1)
        return (pt.zeros_like(value) + pt.log(diagonal)).sum(axis=-1)


class GuidedNormalRV(SymbolicRandomVariable):
    """A vector of Normal(mu, sigma), with a guess of where the data will put each element.

    The guess does not enter the density. It only sets the sampler's coordinates, so when it is
    the exact conditional mean and sd, the sampler sees independent unit Gaussians.
    """

    name = "guided_normal"
    extended_signature = "[rng],(),(),(),()->[rng],()"
    _print_name = ("Normal", "\\operatorname{Normal}")
    # How many of the parameters describe the prior.
    shown = 2


def blend(mean: Any, sd: Any, value: Any, err: Any) -> tuple[Variable, Variable]:
    """Return the mean and sd of a Gaussian, given one noisy measurement of it."""
    share = 1 / (1 + (err / sd) ** 2)
    return mean + share * (value - mean), err * pt.sqrt(share)


def guided_normal(mu: Variable, sigma: Variable, guess: Variable, width: Variable) -> Variable:
    """Return an unregistered `GuidedNormalRV`, as long as ``guess``."""
    inputs = [pt.as_tensor(value) for value in (mu, sigma, guess, width)]
    op = _guided_op(tuple(value.type for value in inputs))
    return op(pt.random.shared_rng(seed=None), *inputs)


@cache
def _guided_op(types: tuple[pt.TensorType, ...]) -> GuidedNormalRV:
    mu, sigma, guess, _ = inputs = [kind() for kind in types]
    rng = pt.random.rng()
    outputs = pt.random.normal(mu, sigma, size=guess.shape, rng=rng, return_next_rng=True)
    return GuidedNormalRV([rng, *inputs], list(outputs))


@_logprob.register(GuidedNormalRV)
def _logp(op: GuidedNormalRV, values: list[Variable], *inputs: Variable, **_: object) -> Variable:
    return pm.Normal.logp(values[0], *inputs[1:3])


@_support_point.register(GuidedNormalRV)
def _start(op: GuidedNormalRV, rv: Variable, *inputs: Variable) -> Variable:
    return inputs[-2]


@_default_transform.register(GuidedNormalRV)
def _transform(op: GuidedNormalRV, rv: Variable) -> Standardised:
    return Standardised()


@dataclass(frozen=True)
class Turned(Transform):
    """Sample z in ``value = sd · axes @ (widths · z)``, for a `TurnedNormal`."""

    name = "turned"
    ndim_supp = 1

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return (value / inputs[-3]) @ inputs[-2] / inputs[-1]

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-3] * (inputs[-2] @ (inputs[-1] * value))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.log(inputs[-3] * inputs[-1]).sum()


class TurnedNormal(NamedTuple):
    """The `Law` of independent Normal(0, sd), with a guess of the posterior's axes and widths.

    The guess only sets the sampler's coordinates. It is in units of the sd, and ``axes`` is a
    rotation.
    """

    sd: Any
    axes: Any
    widths: Any

    @property
    def is_joint(self) -> bool:
        return True

    @property
    def shown(self) -> int:
        return 1

    @property
    def transform(self) -> Turned:
        return Turned()

    @property
    def length(self) -> Variable:
        return self.sd.shape[0]

    @property
    def guess(self) -> Variable:
        return pt.zeros_like(self.sd)

    def logp(self, value: Variable) -> Variable:
        return pm.logp(pm.Normal.dist(0, self.sd), value).sum()

    def draw(self, noise: Any) -> Variable:
        return self.sd * noise("normal")
