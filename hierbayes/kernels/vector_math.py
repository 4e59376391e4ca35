"""exp, log and erfcx from arithmetic and bit operations, which run on eight rows at once.

The system's own take one number at a time, and would cost ten times the rest of a row.
"""

from collections.abc import Sequence
from functools import cache
from math import factorial, inf, log, nan

import numpy as np

from hierbayes.kernels.tape import Value

_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06
# Adding this rounds a float to a whole number, and leaves that number in its lowest bits.
_ROUNDER = 1.5 * 2**52
_ERFCX_PIVOT = 3.5


def _bits(value: Value, pattern: int) -> Value:
    return value.tape.record("bits", pattern)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate the even and odd powers apart, so that neither waits for the other."""
    halves = []
    for half in (coefficients[::2], coefficients[1::2]):
        total = x.tape.value(half[-1])
        for coefficient in half[-2::-1]:
            total = total * (x * x) + coefficient
        halves.append(total)
    return halves[0] + x * halves[1]


def exp(x: Value) -> Value:
    """Results below 10⁻³⁰⁷ are zero."""
    shifted = x * (1 / log(2)) + _ROUNDER
    whole = shifted - _ROUNDER
    rest = x - whole * _LOG2_HIGH - whole * _LOG2_LOW
    power = shifted.apply("add_bits", _bits(x, 1023)).apply("shl", _bits(x, 52))
    result = _polynomial(rest, [1 / factorial(k) for k in range(13)]) * power
    return (x < -708).choose(0, (x.tape.value(709) < x).choose(inf, result))


def log_(x: Value) -> Value:
    """With x = 2ᵏ m and m near 1, log m is 2 artanh((m − 1) / (m + 1))."""
    root_half = int(np.float64(0.5**0.5).view(np.int64))
    moved = x.apply("add_bits", _bits(x, (1023 << 52) - root_half))
    power = moved.apply("lshr", _bits(x, 52)).apply("or", 2.0**52) - (2.0**52 + 1023)
    m = moved.apply("and", _bits(x, 2**52 - 1)).apply("add_bits", _bits(x, root_half))
    s = (m - 1) / (m + 1)
    result = power * log(2) + s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(10)])
    return (x.tape.value(0) < x).choose(
        (x < inf).choose(result, inf), x.apply("eq", 0).choose(-inf, nan)
    )


@cache
def _erfcx_coefficients() -> list[float]:
    from scipy.special import erfcx

    def smooth(t: np.ndarray) -> np.ndarray:
        x = _ERFCX_PIVOT * (1 + t) / (1 - t)
        return erfcx(x) * (x + _ERFCX_PIVOT)

    series = np.polynomial.Chebyshev.interpolate(smooth, 19)
    return series.convert(kind=np.polynomial.Polynomial).coef.tolist()


def erfcx(x: Value) -> Value:
    """exp(x²) erfc(x), for x ≥ 0 only."""
    inverse = (x + _ERFCX_PIVOT).apply("reciprocal")
    return _polynomial(inverse * (-2 * _ERFCX_PIVOT) + 1, _erfcx_coefficients()) * inverse


EXPANSIONS = {"exp": exp, "log": log_, "erfcx": erfcx, "hold": lambda x: x}
