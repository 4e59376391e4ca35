"""Text that changes when a model, a function or an array does, and is the same in every process."""

import dis
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from numbers import Number
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.backends.arviz import find_constants, find_observations

from hierbayes.sampling.dispersal import disperse
from hierbayes.sampling.outlines import outline
from hierbayes.sampling.target import Target


def of_array(values: Any) -> str:
    """Return a hash of its shape and numbers."""
    return f"{np.shape(values)} {sha256(np.asarray(values, float).tobytes()).hexdigest()}"


def of_function(function: Any, depth: int = 3) -> str:
    """Return its source, and the numbers, arrays and functions that it holds or reads by name."""
    if isinstance(function, np.ndarray | pd.Series | pd.DataFrame):
        with suppress(TypeError, ValueError):
            return of_array(function)
    if isinstance(function, Number | str | None):
        return repr(function)
    text, held = getattr(function, "__qualname__", type(function).__name__), []
    if isinstance(function, partial):
        held = [function.func, *function.args, *function.keywords.items()]
    elif isinstance(function, tuple | list | dict):
        held = list(function.items() if isinstance(function, dict) else function)
    elif inspect.ismethod(function):
        held = [function.__func__, function.__self__]
    elif inspect.isfunction(function):
        with suppress(OSError):
            text = inspect.getsource(function)
        read = inspect.getclosurevars(function)
        held = [*read.nonlocals.values(), *read.globals.values(), *(function.__defaults__ or ())]
        inner = sorted(_inner_names(function.__code__) - read.globals.keys())
        held += [function.__globals__[name] for name in inner if name in function.__globals__]
        held += (function.__kwdefaults__ or {}).values()
    elif not inspect.ismodule(function) and not inspect.isclass(function):
        held = [
            *getattr(function, "__dict__", {}).values(),
            *[type(function).__call__] * callable(function),
        ]
    is_plain = isinstance(function, tuple | partial)
    return f"{text} {[of_function(value, depth - (not is_plain)) for value in held if depth]}"


def _inner_names(code: CodeType) -> set[str]:
    """Return the globals that lambdas, generators and functions within some code read."""
    names = set()
    for inner in filter(inspect.iscode, code.co_consts):
        steps = dis.get_instructions(inner)
        names |= {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} | _inner_names(
            inner
        )
    return names


def of_model(model: pm.Model) -> str:
    """Return its variables, its data, and its density at a few points, which shows its priors."""
    logp = disperse(Target(outline(model), compiled=False), 32, np.random.default_rng(0))[1]
    # A matrix may be a factorisation, whose rounding differs between machines.
    columns = (values for values in find_constants(model).values() if np.ndim(values) < 2)
    data = [of_array(values) for values in (*find_observations(model).values(), *columns)]
    return f"{[*model.named_vars]} {data} {[f'{value:.6g}' for value in logp[:12]]}"


def of_items(build: Callable[[Any], pm.Model], items: list[Any], options: Any) -> str:
    """Return the identity of each item's model, or why it has none."""

    def one(item: Any) -> str:
        try:
            return of_model(build(item))
        except Exception as error:
            return repr(error)

    return f"{[*map(one, items)]} {of_function(tuple(sorted(options.items())))}"
