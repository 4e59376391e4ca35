"""Run a graph with NumPy, with no compilation.

PyTensor's own Python linker spends about 8 µs on each node, which is most of the cost of a
small model. This one calls the ufuncs directly, and frees each array after its last use.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Add, Cast, Composite, Identity, Mul, ScalarOp, Second, Softplus
from pytensor.tensor import TensorType
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Max, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables
from pytensor.tensor.utils import import_func_from_string

_REDUCTIONS = {Sum: np.add.reduce, All: np.logical_and.reduce, Max: np.maximum.reduce}


class Interpreter:
    """A callable from the values of ``inputs`` to a list of the values of ``outputs``.

    Random variables advance the generator that they are given, rather than a copy.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        slots = {variable: i for i, variable in enumerate(inputs)}
        self._blank: list[Any] = []

        def slot(variable: Variable) -> int:
            if variable not in slots:
                if variable.owner is None and not isinstance(variable, Constant):
                    raise ValueError(f"the graph needs a value for {variable}")
                slots[variable] = len(inputs) + len(self._blank)
                self._blank.append(variable.data if isinstance(variable, Constant) else None)
            return slots[variable]

        nodes = list(toposort(outputs, blockers=inputs))
        last_use = {variable: node for node in nodes for variable in node.inputs}
        self._steps = []
        for node in nodes:
            reads, writes = list(map(slot, node.inputs)), list(map(slot, node.outputs))
            spent = [slots[v] for v in node.inputs if last_use[v] is node and v not in outputs]
            self._steps.append((function_of(node), reads, writes, spent))
        self._outputs = list(map(slot, outputs))

    def __call__(self, *arguments: Any, watch: Callable[[Any], Any] | None = None) -> list[Any]:
        """Evaluate the graph, showing each intermediate value to ``watch``."""
        values = [*arguments, *self._blank]
        read = values.__getitem__
        with np.errstate(all="ignore"):
            for function, reads, writes, spent in self._steps:
                result = function(*map(read, reads))
                if len(writes) == 1:
                    values[writes[0]] = result
                else:
                    for i, value in zip(writes, result, strict=True):
                        values[i] = value
                if watch:
                    watch(values[writes[-1]])
                for i in spent:
                    values[i] = None
        return list(map(read, self._outputs))


def function_of(node: Apply) -> Callable[..., Any]:
    """Return the function that carries out one node."""
    op = getattr(node.op, "scalar_op", None) if isinstance(node.op, Elemwise) else node.op
    if isinstance(op, Composite | OpFromGraph):
        inner = Interpreter(op.fgraph.inputs, op.fgraph.outputs)
        return inner if len(node.outputs) > 1 else lambda *values: inner(*values)[0]
    if isinstance(op, RandomVariable):
        return partial(_draw, op)
    if isinstance(op, DimShuffle) and list(op.shuffle) == sorted(op.shuffle):
        index = (*(None if axis == "x" else slice(None) for axis in op.new_order), ...)
        if op.drop:
            return lambda value: np.squeeze(value, tuple(op.drop))[index]
        return lambda value: np.asarray(value)[index]
    if isinstance(op, DimShuffle) and not (op.drop or op.augment):
        return lambda value: value.transpose(op.shuffle)
    if type(op) in _REDUCTIONS and _keeps_dtype(node):
        return partial(_REDUCTIONS[type(op)], axis=node.op.axis)
    if getattr(node.op, "calls_python", False):
        return node.op.apply
    if isinstance(op, Dot):
        return np.dot
    if isinstance(getattr(op, "core_op", None), Dot):
        return _matmul
    if type(getattr(op, "core_op", None)).__name__ == "SolveTriangular" and _shares_matrix(node):
        return partial(_solve_triangular, node.op.core_op)
    if isinstance(op, AdvancedSubtensor) and _indexes_rows(node):
        return lambda value, index: value.take(index, axis=0)
    if isinstance(op, Reshape):
        return lambda value, shape: np.asarray(value).reshape(shape)
    if isinstance(op, MakeVector):
        return lambda *values: np.array(values, op.dtype)
    if isinstance(op, Subtensor):
        return lambda value, *indices: value[unflatten_index_variables(indices, op.idx_list)]
    return _array_function(op, node) or _perform(node)


def _keeps_dtype(node: Apply) -> bool:
    """Whether a reduction starts, adds up and ends in one type."""
    dtype = node.inputs[0].dtype
    return dtype == node.outputs[0].dtype == (node.op.acc_dtype or dtype)


def _matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply a batch by one matrix in a single product, where NumPy would make one for each."""
    if left.ndim == right.ndim == 3 and len(right) == 1:
        return (left.reshape(-1, left.shape[2]) @ right[0]).reshape(*left.shape[:2], -1)
    if left.ndim == right.ndim == 3 and len(left) == 1 == right.shape[2]:
        return (right[..., 0] @ left[0].T)[..., None]
    return left @ right


def _shares_matrix(node: Apply) -> bool:
    return all(node.inputs[0].broadcastable[:-2]) and node.outputs[0].dtype == "float64"


def _solve_triangular(op: Any, matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Solve for a whole batch at once. A singular matrix gives NaN, as it does in PyTensor."""
    from scipy.linalg.lapack import dtrtrs

    moved = np.moveaxis(values, -op.b_ndim, 0)
    options = {"lower": op.lower, "unitdiag": op.unit_diagonal}
    solved, failed = dtrtrs(
        matrix.reshape(matrix.shape[-2:]), moved.reshape(len(moved), -1), **options
    )
    return np.moveaxis(solved.reshape(moved.shape) * (np.nan if failed else 1), 0, -op.b_ndim)


def _indexes_rows(node: Apply) -> bool:
    return node.op.idx_list == (0,) and node.inputs[1].dtype.startswith("int")


def _array_function(op: Any, node: Apply) -> Callable[..., Any] | None:
    """Return the NumPy function that applies a scalar Op to whole arrays, if there is one."""
    if not isinstance(op, ScalarOp) or len(node.outputs) > 1:
        return None
    dtype = node.outputs[0].type.dtype
    if isinstance(op, Cast | Identity):
        return lambda value: np.asarray(value).astype(dtype, copy=False)
    if isinstance(op, Second):
        return lambda shaped, value: np.full(np.broadcast(shaped, value).shape, value, dtype)
    if not (isinstance(op, Softplus) or getattr(op, "nfunc_spec", None)):
        return None
    function = (
        partial(np.logaddexp, 0.0)
        if isinstance(op, Softplus)
        else import_func_from_string(op.nfunc_spec[0])
    )
    if isinstance(op, Add | Mul) and len(node.inputs) != 2:
        function = partial(_fold, function)
    if dtype == "float64" and all(v.type.dtype == dtype for v in node.inputs[-2:]):
        return function
    if dtype == "float32" and all(v.type.dtype == dtype for v in node.inputs):
        return function
    is_real = not any(v.type.dtype.startswith("complex") for v in node.inputs)
    if is_real and (dtype.startswith("float") or isinstance(op, Add | Mul)):
        # NumPy would take the log of an int8 in half precision, and add booleans logically.
        return lambda *values: function(*(np.asarray(value, dtype) for value in values))
    return lambda *values: np.asarray(function(*values), dtype)


def _fold(function: Callable[..., Any], *values: Any) -> Any:
    return reduce(function, values)


def _draw(op: RandomVariable, rng: np.random.Generator, size: Any, *parameters: Any) -> Any:
    size = None if size is None else tuple(size)
    return rng, np.asarray(op.rng_fn(rng, *map(np.asarray, parameters), size), op.dtype)


def _perform(node: Apply) -> Callable[..., Any]:
    """Fall back on the Op's own Python implementation, one thread at a time."""
    variables = [v.type() for v in node.inputs]
    node = Apply(node.op, variables, [v.type() for v in node.outputs])
    cells: dict[Variable, list[Any]] = {v: [None] for v in [*node.inputs, *node.outputs]}
    reads = [(cells[v], isinstance(v.type, TensorType)) for v in node.inputs]
    writes = [cells[v] for v in node.outputs]
    thunk = node.op.make_thunk(node, cells, {v: [True] for v in cells}, [], impl="py")
    lock = threading.Lock()

    def run(*values: Any) -> Any:
        with lock:
            for (cell, is_tensor), value in zip(reads, values, strict=True):
                cell[0] = np.asarray(value) if is_tensor else value
            thunk()
            results = [cell[0] for cell in writes]
            for cell in cells.values():
                cell[0] = None
        return results if len(results) > 1 else results[0]

    return run
