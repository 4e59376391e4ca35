"""Find the sums over rows in a graph, and replace each by one compiled loop.

Rows lie along the last axis. Any other axes, such as a mixture's components, must have known
lengths, and are unrolled. What does not vary from row to row becomes a parameter of the loop, and
so does a parameter indexed by each row's group.
"""

from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.subtensor import AdvancedSubtensor

from hierbayes.kernels.row_loop import RowLoop
from hierbayes.kernels.row_sum import Arrange, RowSum
from hierbayes.kernels.tape import Tape, Value
from hierbayes.kernels.unrolling import reduced_axes, unroll

# Beyond this many steps a row, compiling the loop would take longer than most fits.
_LONGEST = 12_000


def as_written(rows: Variable) -> Variable:
    """Mark a density as numerically stable, so that it is fused before PyTensor rewrites it."""
    rows.tag.as_written = True
    return rows


def fuse_row_sums(
    outputs: list[Variable], data: set[Variable], *, marked: bool, with_gradient: bool
) -> list[Variable]:
    """Fuse the sums, or only the ``marked`` ones, whose rows come from ``data`` alone."""
    fused: dict[Variable, Variable] = {}
    for variable in ancestors(outputs):
        if variable.owner and isinstance(variable.owner.op, Sum) and variable.ndim == 0:
            (rows,) = variable.owner.inputs
            if rows.type.dtype == "float64" and rows.ndim == 1 and rows.type.shape != (1,):
                total = _fuse(rows, data, with_gradient, not marked)
                fused |= {} if total is None else {variable: total}
    return graph_replace(outputs, fused) if fused else outputs


def _scalar_op(variable: Variable) -> Any:
    return getattr(variable.owner.op, "scalar_op", None) if variable.owner else None


def _number(variable: Variable) -> float | None:
    """Return the value of a constant that holds one number."""
    if variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return (
        variable.data.item() if isinstance(variable, Constant) and variable.data.size == 1 else None
    )


def _fuse(rows: Variable, data: set[Variable], with_gradient: bool, may: bool) -> Variable | None:
    op, may = _scalar_op(rows), may or getattr(rows.tag, "as_written", False)
    inputs = rows.owner.inputs if op else []
    is_by_row = [operand.type.shape != (1,) for operand in inputs]
    if (
        isinstance(op, ps.Switch)
        and is_by_row == [False, True, False]
        and _number(inputs[2]) == -np.inf
    ):
        # A failed parameter check makes every row -inf, and so their sum.
        total = _fuse(inputs[1], data, with_gradient, may)
        return None if total is None else pt.switch(inputs[0][0], total, -np.inf)
    if may:
        try:
            return _Unrolling(rows, data).total(with_gradient)
        except NotImplementedError:
            pass
    if isinstance(op, ps.Add | ps.Sub) and all(is_by_row):
        totals = [_fuse(operand, data, with_gradient, False) for operand in inputs]
        if any(total is not None for total in totals):
            pairs = zip(inputs, totals, strict=True)
            return rows.owner.op(*(o.sum() if total is None else total for o, total in pairs))
    return None


class _Unrolling:
    """One row of a graph, as arrays of tape values whose last axis has length 1."""

    def __init__(self, rows: Variable, data: set[Variable]) -> None:
        self.tape, self.values = Tape(), dict[Variable, np.ndarray]()
        self.shared: list[Variable] = []
        self.grouped: list[Variable] = []
        self.columns: list[Variable] = []
        self._sort_leaves(rows, data)
        if not self.columns or not (self.shared or self.grouped):
            raise NotImplementedError
        self.sources = [*self.shared, *(v.owner.inputs[0] for v in self.grouped)]
        self.sizes = [prod(source.type.shape) for source in self.sources]
        self.groups = self.sources[-1].type.shape[-1]
        self.width = self._number("column", self.columns, 0, 1)
        self.first_grouped = self._number("parameter", self.shared, 0, 1)
        self._number("parameter", self.grouped, self.first_grouped, self.groups)
        for node in toposort([rows], blockers=self.values):
            self.values[node.outputs[0]] = self._unroll(node)
            if len(self.tape.steps) > _LONGEST:
                raise NotImplementedError
        self.density: Value = self.values[rows].item()

    def _sort_leaves(self, rows: Variable, data: set[Variable]) -> None:
        seen, pending = set(), [rows]
        while pending:
            if (v := pending.pop()) in seen:
                continue
            seen.add(v)
            shape = getattr(v.type, "shape", None)
            if not shape or None in shape[:-1] or v.dtype.startswith("complex"):
                raise NotImplementedError
            source = v.owner.inputs[0] if v.owner and isinstance(v.owner.op, DimShuffle) else v
            if (number := _number(v)) is not None:
                self.values[v] = np.full(shape, self.tape.value(number))
            elif shape[-1] == 1 and (source.ndim != 1 or source.type.shape[0] is not None):
                self.shared.append(v)
            elif v in data:
                self.columns.append(v)
            elif v.owner and self._is_by_group(v.owner, data):
                self.grouped.append(v)
            elif v.owner:
                pending += v.owner.inputs
            else:
                raise NotImplementedError

    def _is_by_group(self, node: Any, data: set[Variable]) -> bool:
        if not isinstance(node.op, AdvancedSubtensor) or len(node.inputs) != 2:
            return False
        source, index = node.inputs
        first = self.grouped[0].owner if self.grouped else node
        return (
            getattr(node.outputs[0].tag, "as_written", False)
            and index in data
            and index is first.inputs[1]
            and None not in source.type.shape
            and source.type.shape[-1] == first.inputs[0].type.shape[-1]
        )

    def _number(self, kind: str, variables: list[Variable], start: int, stride: int) -> int:
        for variable in variables:
            shape = variable.type.shape[:-1]
            leaves = [self.tape.record(kind, start + stride * i) for i in range(prod(shape))]
            self.values[variable] = np.array(leaves, object).reshape(*shape, 1)
            start += stride * len(leaves)
        return start

    def _unroll(self, node: Any) -> np.ndarray:
        op, last = node.op, node.inputs[0].ndim - 1
        keeps_rows = (
            isinstance(op, Elemwise | DisconnectedGrad)
            or (isinstance(op, DimShuffle) and op.new_order[-1] == last)
            or (isinstance(op, Join) and op.axis != last)
            or last not in (reduced_axes(node) or [last])
        )
        if not keeps_rows:
            raise NotImplementedError
        return unroll(self.tape, node, [self.values[v] for v in node.inputs])

    def total(self, with_gradient: bool) -> Variable:
        loop = RowLoop(self.density, sum(self.sizes), self.first_grouped, self.width, with_gradient)
        group = self.grouped[0].owner.inputs[1] if self.grouped else pt.constant(0)
        arranged = Arrange(loop, self.groups)(group, *self.columns)
        vectors = [_flat(source).astype("float64") for source in self.sources]
        return RowSum(tuple(self.sizes), loop.outputs)(*arranged, *vectors)[0]


def _flat(variable: Variable) -> Variable:
    """Flatten, by dropping axes where that will do, because reshaping is slow to run in batches."""
    long = [axis for axis, length in enumerate(variable.type.shape) if length != 1]
    if len(long) > 1:
        return variable.reshape((prod(variable.type.shape),))
    return variable if variable.ndim == 1 else variable.dimshuffle(long or [0])
