"""A likelihood that can only be estimated, with the estimator's random numbers as a variable."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import NormalRV

from hierbayes.distributions.typical import typical
from hierbayes.kernels.calls import call

_MOST_NOISE = 10**7


class EstimatorNoiseRV(NormalRV):
    """Unit normals, which a sampler need neither survey nor store."""


def estimator_noises(model: pm.Model) -> list[Variable]:
    """Return the free variables that are estimators' random numbers."""
    return [rv for rv in model.free_RVs if isinstance(rv.owner.op, EstimatorNoiseRV)]


def _estimate(function: Callable[..., Any], noise: np.ndarray, **parameters: Any) -> Any:
    if not (found := function(noise, **parameters)) < np.inf:
        raise ValueError(f"The log estimate is {found}. For an estimate of zero, return -inf.")
    return found


def estimated(
    name: str,
    estimator: Callable[..., float],
    parameters: Mapping[str, Any],
    *,
    noise: int | tuple[int, ...],
) -> Variable:
    """Add to the enclosing model a likelihood that can only be estimated, without bias.

    The model gains the unit normals ``<name>_noise``, and a Potential of the estimate. With those
    normals integrated out, the posterior is exact however noisy the estimate is. `sample` moves
    them by elliptical slices, and the parameters by slices (Murray & Graham 2016).

    Parameters
    ----------
    estimator
        ``estimator(noise, **parameters)`` is any Python that returns the log of the estimate. It
        must take all its randomness from ``noise``.
    parameters
        Variables of the model, or expressions of them, by name.
    noise
        The shape of the array of unit normals.

    Examples
    --------
    >>> import hierbayes as hb
    >>> def log_estimate(noise, mean):
    ...     return np.log(np.exp(-0.5 * (2.0 - (mean + noise)) ** 2).mean())
    >>> with pm.Model():
    ...     y = estimated("y", log_estimate, {"mean": pm.Normal("mean", 0, 2**0.5)}, noise=5)
    ...     fit = hb.sample(seed=1)
    >>> round(float(fit.posterior["mean"].mean()))
    1
    """
    model, shape = pm.modelcontext(None), tuple(np.ravel(noise).tolist())
    if not all(isinstance(n, int) and n > 0 for n in shape) or np.prod(shape) > _MOST_NOISE:
        raise ValueError(
            f"noise: expected a shape of at most {_MOST_NOISE:.0e} numbers, not {noise}."
        )
    if not isinstance(parameters, Mapping) or "noise" in parameters:
        raise ValueError('parameters: give a dict by name, in which none is called "noise".')
    usual = {key: typical(value) for key, value in parameters.items()}
    trial = np.random.default_rng(0).standard_normal(shape)
    first, second = (
        estimator(trial.copy(), **{k: v.copy()[()] for k, v in usual.items()}) for _ in range(2)
    )
    if np.ndim(first) or first is None:
        raise ValueError(f"estimator: must return one number, but gave {first!r}.")
    if not np.isclose(first, second, rtol=1e-10, atol=1e-10, equal_nan=True):
        raise ValueError(
            "estimator: gave two values for the same noise. It must take all its random numbers "
            "from that array. scipy.special.ndtr turns them into uniform ones."
        )
    rng = pt.random.shared_rng(seed=None)
    rv = EstimatorNoiseRV()(0.0, 1.0, size=shape, rng=rng, return_next_rng=True)[1]
    arguments = {"noise": model.register_rv(rv, f"{name}_noise")}
    for key, value in parameters.items():
        arguments[key] = pt.specify_shape(pt.as_tensor(value).astype("float64"), usual[key].shape)
    return pm.Potential(name, call(partial(_estimate, estimator), arguments, ()))
