"""Prove from the graph that the elements of a vector are conditionally independent."""

import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import All
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor


def elementwise_logp(terms: list[Variable], value: Variable) -> Variable | None:
    """Return a vector whose i-th entry holds all of the density that involves ``value[i]``.

    None means that this could not be proved, not that it is false.
    """
    if value.ndim != 1:
        return None
    terms = _check_each_element(terms, value)
    # For each variable that depends on the vector: the axis that its elements lie along.
    axes = {value: 0}
    for node in toposort(terms):
        if any(v in axes for v in node.inputs) and not isinstance(node.op, Shape | Shape_i):
            if (axis := _follow(node, axes)) is None:
                return None
            axes.update(dict.fromkeys(node.outputs, axis))
    parts = [
        term.sum([axis for axis in range(term.ndim) if axis != axes[term]])
        for term in terms
        if term in axes
    ]
    return pt.add(*parts, 0.0)


def _follow(node: Apply, axes: dict[Variable, int]) -> int | None:
    op, first = node.op, node.inputs[0]
    found = {axes[v] for v in node.inputs if v in axes}
    axis = found.pop()
    if found:
        return None
    if isinstance(op, Elemwise):
        return axis
    if isinstance(op, AdvancedSubtensor) and first not in axes:
        # A look-up such as mean[z] or p[rows, z]: the indices' axes come first.
        indices = node.inputs[1:]
        if any(isinstance(i, slice) for i in op.idx_list) or any(
            v.dtype == "bool" for v in indices
        ):
            return None
        deepest = max(v.ndim for v in indices)
        return axis if all(v.ndim == deepest for v in indices if v in axes) else None
    if any(v in axes for v in node.inputs[1:]):
        return None
    if isinstance(op, SpecifyShape | CheckParameterValue):
        return axis
    if isinstance(op, Alloc):
        return axis + node.outputs[0].ndim - first.ndim
    if isinstance(op, DimShuffle) and axis in op.new_order:
        return op.new_order.index(axis)
    if isinstance(op, CAReduce) and op.axis is not None and axis not in op.axis:
        return axis - sum(other < axis for other in op.axis)
    return None


def _check_each_element(terms: list[Variable], value: Variable) -> list[Variable]:
    """PyMC fails a whole term if any parameter is invalid. Fail only the elements at fault."""

    def conditions(test: Variable) -> list[Variable]:
        op = getattr(test.owner, "op", None)
        is_all = isinstance(op, All | ScalarFromTensor) and test.ndim == 0
        is_list = isinstance(op, MakeVector | DimShuffle) and not test.owner.inputs[0].ndim
        if (is_all or is_list) and value in ancestors([test]):
            return [part for inner in test.owner.inputs for part in conditions(inner)]
        return [test]

    replaced = {}
    for node in toposort(terms):
        if isinstance(node.op, CheckParameterValue) and value in ancestors(node.inputs[1:]):
            logp, *tests = node.inputs
            parts = [part for test in tests for part in map(pt.as_tensor, conditions(test))]
            if all(part.ndim in (0, logp.ndim) or value not in ancestors([part]) for part in parts):
                for part in parts:
                    part = part if value in ancestors([part]) else part.all()
                    logp = pt.switch(part, logp, -float("inf"))
                replaced[node.outputs[0]] = node.outputs[0].type.filter_variable(logp)
    return graph_replace(terms, replaced, strict=False) if replaced else terms
