"""Text that changes when a model, a function or an array does, and is the same in every process."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np
import pymc as pm
from pymc.backends.arviz import find_constants, find_observations

from hierbayes.sampling.dispersal import disperse
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.target import Target


def of_array(values: Any) -> str:
    """Single precision hides the rounding that differs between machines."""
    mantissas, exponents = np.frexp(np.asarray(values, float))
    return sha256(mantissas.astype(np.float32).tobytes() + exponents.tobytes()).hexdigest()


def of_function(function: Callable[..., Any] | None) -> str:
    """Return its source, which does not show the values that it reads from elsewhere."""
    with suppress(OSError, TypeError):
        return inspect.getsource(function)  # type: ignore[arg-type]
    return getattr(function, "__qualname__", type(function).__name__)


def of_model(model: pm.Model) -> str:
    """Return its variables, its data, and its density at a few points, which shows its priors."""
    logp = disperse(Target(outline(model), compiled=False), 32, np.random.default_rng(0))[1]
    arrays = {**find_observations(model), **find_constants(model)}
    data = [of_array(values) for values in arrays.values() if np.ndim(values) < 2]
    return f"{[*model.named_vars]} {data} {[f'{value:.6g}' for value in logp[:12]]}"


def of_items(build: Callable[[Any], pm.Model], items: list[Any], options: Any) -> str:
    """Return the identity of each item's model, or why it has none."""

    def one(item: Any) -> str:
        try:
            return of_model(build(item))
        except ValueError as error:
            return str(error)

    plain = {name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in options.items()}
    return f"{[*map(one, items)]} {sorted(plain.items())}"
