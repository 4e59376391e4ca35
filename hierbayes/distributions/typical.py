"""A typical value of an expression, before there is any fit."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pymc.distributions.truncated import TruncatedRV
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from hierbayes.kernels.programs import interpret


def is_random(value: Any) -> bool:
    """Whether a value comes straight from a PyMC distribution."""
    op = getattr(getattr(value, "owner", None), "op", None)
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def is_truncated(rv: Variable) -> bool:
    """Whether PyMC may start a variable one unit from its bound, whatever its scale."""
    return isinstance(rv.owner.op, pm.TruncatedNormal | TruncatedRV)


def typical(value: Any) -> np.ndarray:
    """Evaluate a number or an expression, with each distribution in it at its centre."""
    value = pt.as_tensor(value)
    while rvs := [v for v in ancestors([value]) if is_random(v) and hasattr(v, "dtype")]:
        value = substituted(value, {rvs[0]: _centre(rvs[0])})
    return np.asarray(interpret([], [value], []).bind([])()[0], float)


def _centre(rv: Variable) -> Variable:
    if not is_truncated(rv):
        # It may take its shape from the variable itself, which would then never be replaced.
        if rv in ancestors([point := support_point(rv)]):
            return substituted(point, {rv: pt.zeros(rv.shape.eval(mode="FAST_COMPILE"))})
        return point
    return pt.as_tensor(np.median(drawn(rv, 51, np.random.default_rng(0)), axis=0))


def drawn(value: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return draws of an expression. If it has an improper part, they only scatter about it."""
    generators = find_rng_nodes([value := pt.as_tensor(value)])
    try:
        draw = interpret(generators, [value], []).bind([])
        return np.array([draw(*[rng] * len(generators))[0] for _ in range(count)], float)
    except NotImplementedError:
        return np.add.outer(rng.random(count), typical(value) if not is_truncated(value) else 0)


def substituted(value: Variable, changes: dict[Variable, Variable]) -> Variable:
    """Return an expression with some of its variables replaced, by any of the same shape."""
    fitting = {old: old.type.filter_variable(new.astype(old.dtype)) for old, new in changes.items()}
    return fitting[value] if value in fitting else graph_replace(value, fitting, strict=False)
