"""Batch forms of the Ops that PyTensor would loop over. Importing this registers them."""

from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import vectorize_node_fallback
from pytensor.tensor.special import LogAddExp, LogSumExp, XLog1PY, XLogY, logaddexp, xlog1py, xlogy


@_vectorize_node.register(LogSumExp)
def _vectorize_log_sum_exp(op: LogSumExp, node: Apply, batch: Variable) -> list[Variable]:
    added = batch.ndim - node.inputs[0].ndim
    return [pt.logsumexp(batch, axis=tuple(axis + added for axis in op.axis))]


@_vectorize_node.register(DisconnectedGrad)
def _vectorize_disconnected(op: DisconnectedGrad, node: Apply, batch: Variable) -> list[Variable]:
    return [op(batch)]


@_vectorize_node.register(Split)
def _vectorize_split(op: Split, node: Apply, batch: Variable, sizes: Variable) -> Any:
    if sizes.ndim > 1:
        return vectorize_node_fallback(op, node, batch, sizes)
    return Split(op.len_splits, op.axis + batch.ndim - node.inputs[0].ndim).make_node(batch, sizes)


@_vectorize_node.register(LogAddExp | XLogY | XLog1PY)
def _vectorize_elementwise(op: Any, node: Apply, *batches: Variable) -> list[Variable]:
    """The inputs must still broadcast as they did without a batch."""
    aligned = []
    for old, new in zip(node.inputs, batches, strict=True):
        lead = new.ndim - old.ndim
        aligned.append(pt.expand_dims(new, [*range(lead, lead + node.outputs[0].ndim - old.ndim)]))
    return [{LogAddExp: logaddexp, XLogY: xlogy, XLog1PY: xlog1py}[type(op)](*aligned)]
