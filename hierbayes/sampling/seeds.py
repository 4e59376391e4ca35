"""Check the counts and seeds that users give."""

import secrets
from math import inf
from numbers import Integral
from typing import Any

import numpy as np


def check_count(name: str, value: Any, least: int, most: float = inf) -> None:
    """Refuse anything but None, or a whole number from ``least`` to ``most``."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if value is not None and int(value) > most:
        raise ValueError(f"{name} may be at most {most:,}, not {value:,}.")


def chosen_seed(seed: Any) -> int:
    """Return the user's seed, or make one up so that it can be recorded."""
    check_count("seed", seed, 0)
    return secrets.randbits(32) if seed is None else int(seed)


def own_stream(seed: int, purpose: str) -> np.random.Generator:
    """Return a generator unlike ``default_rng(seed)``, with which the data may have been made."""
    return np.random.default_rng([seed, *purpose.encode()])
