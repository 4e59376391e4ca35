"""The sum of a per-row log density, for a whole batch of parameter values at once.

A likelihood is written per row. `fuse_row_sums` finds each sum of an elementwise expression of
scalar parameters and data columns, and replaces it by a `RowSum`, which works through the rows
in cache-sized pieces and never holds a (batch, row) array.
"""

from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node, graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from hierbayes.kernels.interpreter import Interpreter, array_function

# From this many rows, one fit repays loading numba. The choice never depends on a clock or on
# what ran before, because the two forms round differently and a seed must fix the draws.
COMPILED_ROWS = 5_000
_PIECE = 12_000


class RowSum(Op):
    """``Σ_rows [ f₀ + Σ_k weights[k] log f_{k+1} ]``, with ``f = row(*parameters, *columns)``.

    The parameters are scalars, or arrays that broadcast to a batch.
    """

    __props__ = ("row", "weights", "parameters")

    def __init__(self, row: ps.Composite, weights: tuple[float, ...], parameters: int) -> None:
        self.row, self.weights, self.parameters = row, weights, parameters

    def make_node(self, *inputs: Variable) -> Apply:
        depth = max(parameter.ndim for parameter in inputs[: self.parameters])
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=(None,) * depth)])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        parameters, columns = inputs[: self.parameters], inputs[self.parameters :]
        if len({len(column) for column in columns}) > 1:
            raise ValueError(f"data columns differ in length: {[len(c) for c in columns]}")
        shape = np.broadcast(*parameters).shape
        batch = np.empty((*shape, self.parameters))
        for j, parameter in enumerate(parameters):
            batch[..., j] = parameter
        batch = batch.reshape(-1, self.parameters)
        if len(columns[0]) >= COMPILED_ROWS:
            from hierbayes.kernels.row_loop import row_loop

            loop = row_loop(self.row, self.weights, self.parameters)
            total = loop(batch, *map(np.ascontiguousarray, columns))
        else:
            total = self._with_numpy(batch, columns)
        outputs[0][0] = total.reshape(shape)

    def _with_numpy(self, batch: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
        rows = len(columns[0])
        step = max(1, _PIECE // max(rows, 1))
        # NumPy is quick along the last axis only, so the longer of the two goes there.
        axis = int(rows > step)
        columns = [np.expand_dims(column, 1 - axis) for column in columns]
        parameters = np.expand_dims(batch.T.copy(), 1 + axis)
        row, total = _interpreted(self.row), np.empty(len(batch))
        for start in range(0, len(batch), step):
            piece = slice(start, start + step)
            plain, *logged = row(
                *(parameters[:, piece] if axis else parameters[..., piece]), *columns
            )
            total[piece] = plain.sum(axis) + sum(
                weight * np.log(term).sum(axis)
                for weight, term in zip(self.weights, logged, strict=True)
            )
        return total


@cache
def _interpreted(row: ps.Composite) -> Interpreter:
    return Interpreter(row.fgraph.inputs, row.fgraph.outputs)


@_vectorize_node.register(RowSum)
def _vectorize(op: RowSum, node: Apply, *inputs: Variable) -> Apply:
    return op.make_node(*inputs)


def fuse_row_sums(outputs: list[Variable], columns: set[Variable]) -> list[Variable]:
    """Rewrite the sums whose only vector inputs are among the data ``columns``."""
    fused = {}
    for variable in ancestors(outputs):
        if variable.owner and isinstance(variable.owner.op, Sum) and variable.ndim == 0:
            (rows,) = variable.owner.inputs
            if rows.type.dtype == "float64" and rows.ndim == 1:
                fused[variable] = _fuse(rows, columns)
    fused = {old: new for old, new in fused.items() if new is not None}
    return graph_replace(outputs, fused) if fused else outputs


def _is_scalar(variable: Variable) -> bool:
    return variable.type.shape == (1,)


def _scalar_op(variable: Variable) -> Any:
    is_elementwise = variable.owner and isinstance(variable.owner.op, Elemwise)
    return variable.owner.op.scalar_op if is_elementwise and not _is_scalar(variable) else None


def _fuse(rows: Variable, columns: set[Variable]) -> Variable | None:
    if isinstance(_scalar_op(rows), ps.Switch):
        # A failed parameter check makes every row -inf, and so their sum.
        valid, density, otherwise = rows.owner.inputs
        if (
            _is_scalar(valid)
            and isinstance(otherwise, Constant)
            and (otherwise.data == -np.inf).all()
        ):
            total = _fuse(density, columns)
            return None if total is None else pt.switch(valid[0], total, -np.inf)

    parameters: dict[Variable, Variable] = {}
    data: dict[Variable, Variable] = {}

    @cache
    def as_scalar(variable: Variable) -> Variable:
        if isinstance(variable, Constant) and _is_scalar(variable):
            return ps.constant(variable.data[0], dtype=variable.dtype)
        if _is_scalar(variable):
            return ps.cast(parameters.setdefault(variable, ps.float64()), variable.dtype)
        if variable in columns:
            return data.setdefault(variable, ps.get_scalar_type(variable.dtype)())
        op = _scalar_op(variable)
        if op is None or array_function(op, variable.owner) is None:
            raise NotImplementedError
        return op(*map(as_scalar, variable.owner.inputs))

    plain, logged = [], []
    try:
        for weight, term in _terms(rows, 1.0):
            if isinstance(_scalar_op(term), ps.Log) and term.owner.inputs[0].dtype == "float64":
                logged.append((weight, ps.identity(as_scalar(term.owner.inputs[0]))))
            else:
                plain.append(np.float64(weight) * as_scalar(term))
    except NotImplementedError:
        return None
    by_row = set(data.values())
    results = [ps.add(*plain), *(term for _, term in logged)] if plain else []
    if not (
        0 < len(parameters) < 64 and results and all(by_row & set(ancestors([r])) for r in results)
    ):
        return None
    row = ps.Composite([*parameters.values(), *data.values()], results)
    op = RowSum(row, tuple(weight for weight, _ in logged), len(parameters))
    return op(*(parameter.squeeze(0) for parameter in parameters), *data)


def _terms(variable: Variable, weight: float) -> list[tuple[float, Variable]]:
    """Open out sums and constant factors, to expose the logarithms."""
    op = _scalar_op(variable)
    if isinstance(op, ps.Add | ps.Sub | ps.Neg):
        inputs = variable.owner.inputs
        signs = [1] * (len(inputs) - 1) + [1 if isinstance(op, ps.Add) else -1]
        return [t for s, v in zip(signs, inputs, strict=True) for t in _terms(v, s * weight)]
    if isinstance(op, ps.Mul) and len(variable.owner.inputs) == 2:
        factor, other = variable.owner.inputs
        if isinstance(factor, Constant) and _is_scalar(factor):
            return _terms(other, weight * float(factor.data[0]))
    return [(weight, variable)]
