"""Run a function of tensors on arrays, with NumPy, as a network's training and draws do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from cachetools import LRUCache
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.math import Sum

from hierbayes.kernels.interpreter import Interpreter

# These three search for cancellations, which takes longer than it saves.
_SLOW_REWRITES = ["local_greedy_distributor", "local_mul_canonizer", "local_add_canonizer"]
_COLUMNS = 1024
_traced: LRUCache = LRUCache(maxsize=64)


@node_rewriter([Sum])
def _add_in_single_precision(_: FunctionGraph, node: Apply) -> list[Variable] | None:
    if node.outputs[0].dtype == "float32" != node.op.acc_dtype:
        return [Sum(node.op.axis, "float32", "float32")(*node.inputs)]
    return None


def traced(
    function: Callable[..., Sequence[Variable]],
    settings: tuple[Any, ...],
    examples: Sequence[np.ndarray],
    *,
    varying: int = 0,
) -> Interpreter:
    """Return ``function(*settings, *tensors)`` for arrays of the examples' types and shapes.

    The first ``varying`` of them may have any length on their last axis. If none may, the graph is
    taken for one that will run very often, and is simplified.
    """
    shapes = [(*a.shape[:-1], None) if i < varying else a.shape for i, a in enumerate(examples)]
    key = function, settings, *shapes, *(example.dtype for example in examples)
    if (found := _traced.get(key)) is None:
        inputs = [pt.tensor(dtype=a.dtype, shape=s) for a, s in zip(examples, shapes, strict=True)]
        graph = FunctionGraph(inputs, function(*settings, *inputs), clone=False)
        if not varying:
            rewrite_graph(graph, include=["canonicalize", "ShapeOpt"], exclude=_SLOW_REWRITES)
        in2out(_add_in_single_precision).rewrite(graph)
        _traced[key] = found = Interpreter(graph.inputs, graph.outputs)
    return found


def by_columns(
    function: Callable[..., Sequence[Variable]],
    settings: tuple[Any, ...],
    columns: Sequence[np.ndarray],
    fixed: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """Evaluate a function of independent columns, a few at a time so that they stay in cache."""
    run = traced(function, settings, [*columns, *fixed], varying=len(columns))
    pieces = [
        run(*(np.ascontiguousarray(c[..., i : i + _COLUMNS]) for c in columns), *fixed)
        for i in range(0, max(columns[0].shape[-1], 1), _COLUMNS)
    ]
    return [np.concatenate(piece, axis=-1) for piece in zip(*pieces, strict=True)]
