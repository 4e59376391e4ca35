"""Poisson counts whose log mean is Gaussian, with that log mean integrated out."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI, ahead

# The grid ends where the integrand has fallen by at least this much, as a log.
_DROP = 16.0
_CELLS = 24


def count_grid(counts: Any, mean: Any, variance: Any, place: Any) -> tuple[Variable, Variable]:
    """Tabulate ``Normal(η | mean, variance) · Poisson(counts | exp η)`` along a new first axis.

    Return η at this ``place`` within each cell, from 0 to 1, and the log mass of each cell. Rows
    have their own grids, so the sum is good to 10⁻⁴ for any count, while the sd of η is
    below 2. At a uniformly random place, a cell chosen by its mass is therefore a draw of η.
    """
    # The peak is at ω − log(variance), where ω + exp ω = level. Newton's method starts above it.
    log_variance = pt.log(variance)
    level = log_variance + mean + counts * variance
    omega = pt.switch(level < 1, level, pt.log(pt.maximum(level, 1.0)))
    for _ in range(4):
        omega -= (omega + pt.exp(omega) - level) / (1 + pt.exp(omega))
    rate = pt.exp(omega) / variance + 1e-30
    right = pt.minimum(
        pt.sqrt(2 * _DROP / (1 / variance + rate)), pt.maximum(pt.log(2 * _DROP / rate), 1.7)
    )
    left = pt.minimum(
        pt.sqrt(2 * _DROP * variance), (_DROP + pt.sqrt(_DROP * (_DROP + 8 * rate))) / (2 * rate)
    )
    width = disconnected_grad((left + right) / _CELLS)
    start = disconnected_grad(omega - log_variance - left)
    eta = (start + width * place) + width * ahead(np.arange(float(_CELLS)), width.ndim)
    scale = pt.log(width) - 0.5 * (log_variance + LOG_2PI) - pt.gammaln(counts + 1)
    return eta, counts * eta - pt.exp(eta) - (0.5 / variance) * (eta - mean) ** 2 + scale
