"""The two usual priors for knowing nothing: flat, and flat in the logarithm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import HalfFlatRV
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from hierbayes.kernels.python_draws import PythonRV


def flat(low: Any = None, high: Any = None, *, name: str | None = None, **options: Any) -> Variable:
    """Return a flat prior: Uniform(low, high), or with no bounds an improper one.

    It is a ``.dist()``, for ``priors=``. With ``name`` it is a variable of the enclosing model.
    ``options`` are PyMC's, such as ``shape``. `evidence` needs the bounds.

    Examples
    --------
    >>> priors = {"slope": flat(-5, 5)}
    """
    return _made(pm.Flat, pm.Uniform, low, high, -np.inf, name, options)


def jeffreys(
    low: Any = None, high: Any = None, *, name: str | None = None, **options: Any
) -> Variable:
    """Return the prior ``1 / θ`` for a scale, which gives every decade the same weight.

    With no bounds it is improper, and so is the posterior unless the data rule out zero. The
    arguments are as for `flat`.

    Examples
    --------
    >>> prior = jeffreys(0.01, 100)
    >>> round(float(pm.logcdf(prior, 0.1).exp().eval(mode="FAST_COMPILE")), 2)
    0.25
    """
    return _made(_Reciprocal, _LogUniform, low, high, 0.0, name, options)


def _made(
    improper: Any, proper: Any, low: Any, high: Any, floor: float, name: str | None, options: Any
) -> Variable:
    if low is None and high is None:
        return improper(name, **options) if name else improper.dist(**options)
    bounds = np.array(np.broadcast_arrays(low, high), float)
    if not np.all((floor < bounds[0]) & (bounds[0] < bounds[1]) & (bounds[1] < np.inf)):
        raise ValueError(
            f"Give no bounds, or two with {floor:g} < low < high < inf, not {low} and {high}."
        )
    return proper(name, *bounds, **options) if name else proper.dist(*bounds, **options)


class _ReciprocalRV(HalfFlatRV):
    name = "reciprocal"
    _print_name = ("Jeffreys", "\\operatorname{Jeffreys}")


class _Reciprocal(pm.HalfFlat):
    rv_op = _ReciprocalRV()

    def logp(value: Any) -> Variable:
        return pt.switch(value > 0, -pt.log(value), -np.inf)


class _LogUniformRV(PythonRV):
    name = "log_uniform"
    signature = "(),()->()"
    dtype = "floatX"
    _print_name = ("Jeffreys", "\\operatorname{Jeffreys}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, low: Any, high: Any, size: Any) -> Any:
        return np.exp(rng.uniform(np.log(low), np.log(high), size))


class _LogUniform(Continuous):
    rv_op = _LogUniformRV()

    @classmethod
    def dist(cls, low: Any, high: Any, **options: Any) -> Variable:
        return super().dist([pt.as_tensor(low), pt.as_tensor(high)], **options)

    def support_point(rv: Any, size: Any, low: Any, high: Any) -> Variable:
        middle = pt.sqrt(low) * pt.sqrt(high)
        return middle if rv_size_is_none(size) else pt.full(size, middle)

    def logp(value: Any, low: Any, high: Any) -> Variable:
        logp = -pt.log(value) - pt.log(pt.log(high / low))
        return check_parameters(pt.switch((value >= low) & (value <= high), logp, -np.inf), low > 0)

    def logcdf(value: Any, low: Any, high: Any) -> Variable:
        return pt.log(pt.log(pt.clip(value, low, high) / low) / pt.log(high / low))


@dataclass(frozen=True)
class _LogInterval(Transform):
    """The logit of the share of the range, in the logarithm."""

    # PyMC finds a variable's own name by cutting at the last underscore.
    name = "loginterval"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.log(pt.log(value / inputs[-2]) / pt.log(inputs[-1] / value))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return inputs[-2] * pt.exp(pt.log(inputs[-1] / inputs[-2]) * pt.sigmoid(value))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        stretch = self.backward(value, *inputs) * pt.log(inputs[-1] / inputs[-2])
        return pt.log(stretch) - pt.softplus(value) - pt.softplus(-value)


@_default_transform.register(_LogUniformRV)
def _transform(op: Any, rv: Variable) -> Transform:
    return _LogInterval()
