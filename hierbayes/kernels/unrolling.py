"""Carry out a PyTensor node on arrays of tape values, one element at a time."""

import operator
from collections.abc import Callable
from functools import reduce
from math import inf, log, prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Max, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import LogSumExp
from pytensor.tensor.subtensor import Subtensor, unflatten_index_variables

from hierbayes.kernels.tape import Tape, Value


def _power(base: Value, exponent: Value) -> Value:
    if exponent.equals(2):
        return base * base
    for number, name in ((-1, "reciprocal"), (0.5, "sqrt")):
        if exponent.equals(number):
            return base.apply(name)
    name, number = base.tape.steps[base.place][:2]
    if name == "constant" and number > 0:
        return (exponent * log(number)).apply("exp")
    raise NotImplementedError


def _erfcx(x: Value) -> Value:
    size = x if x.tape.steps[x.place][0] == "abs" else x.apply("abs")
    result = size.apply("erfcx")
    return result if size is x else (x < 0).choose(2 * (x * x).apply("exp") - result, result)


def _log1p(x: Value) -> Value:
    rounded = x + 1
    return rounded.apply("log") + (x.apply("abs") < 0.5).choose((x - (rounded - 1)) / rounded, 0)


def _expm1(x: Value) -> Value:
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return (x.apply("abs") < 4e-3).choose(series, x.apply("exp") - 1)


def _decay(x: Value) -> Value:
    return (-x.apply("abs")).apply("exp")


def _larger(a: Value, b: Value) -> Value:
    # A NaN in either gives NaN.
    return (a < b).choose(b, b.apply("le", a).choose(a, a + b))


def _log_sum_exp(terms: list[Value]) -> Value:
    top = reduce(lambda a, b: (a < b).choose(b, a), terms, terms[0].tape.value(-1e300)).apply(
        "hold"
    )
    return top + reduce(operator.add, [(term - top).apply("exp") for term in terms]).apply("log")


def _is_zero(a: Value) -> Value:
    return a.apply("eq", 0)


_ARITHMETIC: dict[type, Any] = {
    ps.Add: lambda *values: reduce(operator.add, values),
    ps.Mul: lambda *values: reduce(operator.mul, values),
    ps.Sub: operator.sub,
    ps.Neg: operator.neg,
    ps.TrueDiv: operator.truediv,
    ps.Sqr: lambda a: a * a,
    ps.Pow: _power,
    ps.Erfcx: _erfcx,
    ps.Log1p: _log1p,
    ps.Expm1: _expm1,
    ps.Softplus: lambda a: (a < 0).choose(0, a) + _log1p(_decay(a)),
    ps.Sigmoid: lambda a: (a < 0).choose(_decay(a), 1) / (_decay(a) + 1),
    ps.Switch: Value.choose,
    ps.Maximum: _larger,
    ps.Minimum: lambda a, b: -_larger(-a, -b),
    ps.Second: lambda a, b: b,
    ps.Identity: lambda a: a,
    ps.Cast: lambda a: a,
} | {
    kind: operator.methodcaller("apply", kind.__name__.lower())
    for kind in (ps.Abs, ps.Sqrt, ps.Exp, ps.Log, ps.Reciprocal)
}
_LOGIC: dict[type, Callable[..., Value]] = {
    ps.LT: operator.lt,
    ps.GT: lambda a, b: b < a,
    ps.LE: lambda a, b: a.apply("le", b),
    ps.GE: lambda a, b: b.apply("le", a),
    ps.EQ: lambda a, b: a.apply("eq", b),
    ps.NEQ: lambda a, b: _is_zero(a.apply("eq", b)),
    ps.IsNan: lambda a: _is_zero(a.apply("eq", a)),
    ps.IsInf: lambda a: a.apply("abs").apply("eq", inf),
    ps.AND: operator.mul,
    ps.OR: lambda a, b: a.choose(1, b),
    ps.Invert: _is_zero,
    ps.Cast: lambda a: _is_zero(_is_zero(a)),
}
_REDUCTIONS: dict[type, Callable[[list[Value]], Value]] = {
    Sum: lambda terms: reduce(operator.add, terms),
    Max: lambda terms: reduce(_larger, terms),
    All: lambda terms: reduce(operator.mul, (_is_zero(_is_zero(term)) for term in terms)),
    LogSumExp: _log_sum_exp,
}


def reduced_axes(node: Apply) -> tuple[int, ...] | None:
    """Return the axes that a node reduces, or None if it is no reduction."""
    if type(node.op) not in _REDUCTIONS:
        return None
    return tuple(range(node.inputs[0].ndim)) if node.op.axis is None else tuple(node.op.axis)


def lifted(tape: Tape, array: Any) -> np.ndarray:
    """Return an array of tape values, turning any plain numbers into constants."""
    array = np.asarray(array)
    return array if array.dtype == object else np.asarray(np.frompyfunc(tape.value, 1, 1)(array))


def unroll(tape: Tape, node: Apply, operands: list[Any]) -> np.ndarray:
    """Return a node's result. Shapes and indices among the operands must be plain numbers."""
    op, first, rest = node.op, lifted(tape, operands[0]), operands[1:]
    if isinstance(op, Elemwise):
        dtype = node.outputs[0].dtype
        # Arithmetic on integers follows other rules.
        table = _LOGIC if dtype == "bool" else _ARITHMETIC if dtype.startswith("float") else {}
        if function := table.get(type(op.scalar_op)):
            arrays = [first, *(lifted(tape, operand) for operand in rest)]
            shapes = zip(*(array.shape for array in arrays), strict=True)
            statics = zip(*(variable.type.shape for variable in node.inputs), strict=True)
            # PyTensor broadcasts only the axes that are known to have length 1.
            if all(
                len({n for n, s in zip(*pair, strict=True) if s != 1}) < 2
                for pair in zip(shapes, statics, strict=True)
            ):
                return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays))
    elif (axes := reduced_axes(node)) is not None and first.size:
        terms = np.moveaxis(first, axes, range(len(axes)))
        shape = terms.shape[len(axes) :]
        results = [_REDUCTIONS[type(op)](list(c)) for c in terms.reshape(-1, prod(shape)).T]
        return np.array(results, object).reshape(shape)
    elif isinstance(op, DimShuffle):
        shape = tuple(1 if axis == "x" else first.shape[axis] for axis in op.new_order)
        return first.transpose([*op.shuffle, *op.drop]).reshape(shape)
    elif isinstance(op, Join | MakeVector):
        arrays = [lifted(tape, operand) for operand in operands]
        return np.concatenate(arrays, op.axis) if isinstance(op, Join) else np.stack(arrays)
    elif isinstance(op, DisconnectedGrad):
        return np.asarray(np.frompyfunc(lambda value: value.apply("hold"), 1, 1)(first))
    elif isinstance(getattr(op, "core_op", op), Dot) and first.size:
        return np.asarray(np.matmul(first, lifted(tape, rest[0])))
    elif not any(np.asarray(operand).dtype == object and operand is not None for operand in rest):
        if isinstance(op, Subtensor):
            return np.asarray(first[unflatten_index_variables(rest, op.idx_list)])
        if isinstance(op, Reshape):
            return first.reshape(rest[0])
        if isinstance(op, Alloc):
            return np.broadcast_to(first, list(map(int, rest)))
        if isinstance(op, SpecifyShape):
            if all(n is None or n == size for n, size in zip(rest, first.shape, strict=True)):
                return first
        elif isinstance(op, ViewOp) and type(op) is ViewOp:
            return first
    raise NotImplementedError
