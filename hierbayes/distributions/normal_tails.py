"""The unit normal between two bounds, accurate however far out they are.

A missing bound is None. Bounds that are present must be finite: use `FAR` for infinity.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

FAR = 1e6
_ROOT_HALF = np.sqrt(0.5)


def _mostly_negative(low: Any, high: Any) -> tuple[Any, Any, Any]:
    """Reflect the interval, if need be, to where the CDF is small. Also return the sign used."""
    if low is None or high is None:
        return None, -low if high is None else high, -1.0 if high is None else 1.0
    flip = low + high > 0
    return pt.switch(flip, -high, low), pt.switch(flip, -low, high), pt.switch(flip, -1.0, 1.0)


def log_between(low: Any, high: Any) -> Variable:
    """Return log(Φ(high) − Φ(low)), from Φ(−|z|) = ½ exp(−z²/2) erfcx(|z|/√2)."""
    low, high, _ = _mostly_negative(low, high)
    tail, exponent = 0.5 * pt.erfcx(abs(high * _ROOT_HALF)), -0.5 * high**2
    in_tail = high < 0
    scale = pt.switch(in_tail, exponent, 0.0)
    mass = pt.switch(in_tail, tail, 1 - tail * pt.exp(exponent))
    if low is not None:
        below = 0.5 * pt.erfcx(abs(low * _ROOT_HALF)) * pt.exp(-0.5 * low**2 - scale)
        mass = pt.maximum(mass - below, 1e-300)
    return scale + pt.log(mass)


def draw_between(low: Any, high: Any, uniform: Variable) -> Variable:
    """Turn uniform draws into normal ones that lie between the bounds."""
    low, high, sign = _mostly_negative(low, high)
    level = pt.log1p(-uniform) + log_between(low, high)
    if low is None:
        return sign * pt.minimum(pt.math.ndtri_exp(level), high)
    level = pt.minimum(pt.logaddexp(level, log_between(None, low)), 0.0)
    return sign * pt.clip(pt.math.ndtri_exp(level), low, high)


def _quantile(log_below: Variable, log_above: Variable) -> Variable:
    """Return the point with these masses on its two sides, from whichever is more exact."""
    is_low = log_below < log_above
    return pt.switch(is_low, 1.0, -1.0) * pt.math.ndtri_exp(pt.switch(is_low, log_below, log_above))


def released(low: Variable, high: Variable, z: Variable) -> Variable:
    """Map a normal that is held between bounds onto a free one, at the same quantile."""
    below, above = log_between(low, z), log_between(z, high)
    total = pt.logaddexp(below, above)
    return _quantile(below - total, above - total)


def confined(low: Variable, high: Variable, free: Variable) -> Variable:
    """Undo `released`."""
    total = log_between(low, high)
    return _quantile(
        pt.logaddexp(log_between(None, low), total + log_between(None, free)),
        pt.logaddexp(log_between(high, None), total + log_between(free, None)),
    )
