"""An isotropic Gaussian sky and its spectrum, each with coordinates that suit a sampler."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.distributions.laws import Noise
from hierbayes.kernels.harmonics import Degrees
from hierbayes.kernels.linear import Linear


@dataclass(frozen=True)
class Wiener(Transform):
    """Sample z, where ``a = V h pilot + √V z`` and ``V = 1 / (1 / C + h)``.

    On a whole sky with even noise, z is Normal(0, I) whatever the spectrum. That is the centred
    form where the signal is strong, and the non-centred one where it is weak.
    """

    degrees: Degrees
    name = "wiener"
    ndim_supp = 1

    def _moments(self, inputs: tuple[Variable, ...]) -> tuple[Variable, Variable]:
        cl, sensitivity, pilot = inputs[1:4]
        variance, spread = cl / (1 + cl * sensitivity), Linear(self.degrees)
        return spread(variance * sensitivity) * pilot, spread(pt.sqrt(variance))

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        mean, sd = self._moments(inputs)
        return (value - mean) / sd

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        mean, sd = self._moments(inputs)
        return mean + sd * value

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        cl, sensitivity = inputs[1:3]
        return (pt.log(cl / (1 + cl * sensitivity)) * (self.degrees.ell + 0.5)).sum()


class IsotropicNormal(NamedTuple):
    """Real harmonic coefficients, each Normal(0, √C_ℓ).

    ``sensitivity`` h is the data's mean precision on a coefficient, and ``pilot`` an estimate of
    each. They only set the sampler's coordinates. For its start, each ℓ is taken to have a number
    of independent ``modes``, of variance C + ``noise`` and mean square ``power``.
    """

    cl: Any
    sensitivity: Any
    pilot: Any
    modes: Any
    noise: Any
    power: Any
    degrees: Degrees

    @property
    def is_joint(self) -> bool:
        return True

    @property
    def shown(self) -> int:
        return 1

    @property
    def transform(self) -> Wiener:
        return Wiener(self.degrees)

    @property
    def length(self) -> int:
        return self.degrees.shape[0]

    @property
    def guess(self) -> Variable:
        return self.transform.backward(pt.zeros(self.length), None, *self[:3])

    def logp(self, value: Variable) -> Variable:
        power = Linear(self.degrees, is_adjoint=True)(pt.square(value))
        terms = power / self.cl + (2 * self.degrees.ell + 1) * (pt.log(self.cl) + LOG_2PI)
        return pt.switch((self.cl > 0).all(), -0.5 * terms.sum(), -np.inf)

    def draw(self, noise: Noise) -> Variable:
        return Linear(self.degrees)(pt.sqrt(self.cl)) * noise("normal")


@dataclass(frozen=True)
class SignalToNoise(Transform):
    """Sample u, where ``log(1 + C / noise) = error · u`` away from C's bounds.

    The likelihood of a power has much the same width in that at any ratio of signal to noise. In
    log C it has a long tail and a steep wall. Near each bound, a softplus takes over.
    """

    name = "snr"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        upper, noise, error, _ = inputs[-4:]
        w, top = pt.log1p(value / noise) / error, pt.log1p(upper / noise) / error
        return w + pt.log(pt.expm1(-w) / pt.expm1(w - top))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-3] * pt.expm1(self._level(value, inputs)[0])

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        (level, top), (noise, error) = self._level(value, inputs), inputs[-3:-1]
        constant = pt.log(-noise * error * pt.expm1(-top))
        return constant + level - pt.softplus(-value) - pt.softplus(value - top)

    def _level(self, value: Variable, inputs: tuple[Variable, ...]) -> tuple[Variable, Variable]:
        upper, noise, error, _ = inputs[-4:]
        top = pt.log1p(upper / noise) / error
        return error * (pt.softplus(value) - pt.softplus(value - top)), top


class Uniform(NamedTuple):
    """Powers that are uniform from zero. The last three only set the sampler's coordinates."""

    lower: Any
    upper: Any
    noise: Any
    error: Any
    guess: Any

    @property
    def shown(self) -> int:
        return 2

    @property
    def transform(self) -> SignalToNoise:
        return SignalToNoise()

    @property
    def length(self) -> Variable:
        return self.upper.shape[0]

    def logp(self, value: Variable) -> Variable:
        return pt.switch(
            (value >= self.lower) & (value <= self.upper), -pt.log(self.upper), -np.inf
        )

    def draw(self, noise: Noise) -> Variable:
        return self.upper * noise("uniform")
