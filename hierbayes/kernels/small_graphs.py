"""Compile a whole log density, and its gradient, straight from a tape.

Once its row sums are fused, what is left of most models is a few thousand scalar operations. numba
takes ten seconds or more over those, and this takes a fraction of one.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor

from hierbayes.kernels.assembly import Assembler, address_of
from hierbayes.kernels.interpreter import function_of
from hierbayes.kernels.row_sum import RowSum
from hierbayes.kernels.signature import is_foreign
from hierbayes.kernels.tape import Tape, Value, gradient
from hierbayes.kernels.unrolling import lifted, reduced_axes, unroll
from hierbayes.kernels.vector_math import erfcx

_LONGEST, _LARGEST = 8_000, 2_000
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class SmallFunction:
    """A scalar function of a vector, for any data that `fits`. The point and the data are read from
    memory. It raises NotImplementedError if the graph does not suit."""

    def __init__(
        self, point: Variable, output: Variable, data: dict[Variable, Any], with_gradient: bool
    ) -> None:
        size, *others = point.type.shape or [None]
        if size is None or others or output.ndim or size > _LARGEST:
            raise NotImplementedError
        if any(is_foreign(node.op) for node in toposort([output])):
            raise NotImplementedError
        trace = _Trace(point, data)
        results = [trace.value(output).item()]
        if with_gradient:
            found = gradient(results[0], is_guarded=True)
            results += [found.get(k, trace.tape.value(0)) for k in range(size)]
        results = trace.tape.expanded({"erfcx": erfcx}, results)
        self._run = _CALL(address_of(_module(results, trace.size)))
        self._sources, self._shapes, self._indices = trace.sources, trace.shapes, trace.indices
        self._sizes = size, trace.size, len(results)

    def fits(self, data: dict[Variable, Any]) -> bool:
        return all(np.shape(data[v]) == shape for v, shape in self._shapes.items()) and all(
            np.array_equal(data[v], index) for v, index in self._indices.items()
        )

    def bind(self, data: dict[Variable, Any]) -> Callable[[np.ndarray], tuple[Any, ...]]:
        (size, start, outputs), run = self._sizes, self._run
        pieces = [np.zeros(size), *(source(data) for source in self._sources), np.zeros(outputs)]
        blank = np.concatenate(pieces, axis=None, dtype=float)

        # The loops hold the addresses of the data, which the default argument keeps alive.
        def function(x: np.ndarray, _: Any = data) -> tuple[Any, ...]:
            memory = blank.copy()
            memory[:size] = x
            run(ctypes.byref(ctypes.c_char.from_buffer(memory)))
            return (memory[start], memory[start + 1 :]) if outputs > 1 else (memory[start],)

        return function


def _addresses(variables: Sequence[Variable], data: dict[Variable, Any]) -> np.ndarray:
    """Return where a loop and its data are, as integers in the guise of floats."""
    address, segments, blocks = (data[variable] for variable in variables)
    numbers = [int(address), len(segments), segments.ctypes.data, blocks.ctypes.data]
    return np.array(numbers, np.int64).view(float)


class _Trace:
    def __init__(self, point: Variable, data: dict[Variable, Any]) -> None:
        self.tape, self.data, self.size = Tape(), data, 0
        self.sources: list[Callable[[dict[Variable, Any]], np.ndarray]] = []
        self.shapes: dict[Variable, tuple[int, ...]] = {}
        self.indices: dict[Variable, np.ndarray] = {}
        self.values: dict[Variable, Any] = {point: self._leaves(point.type.shape)}

    def _leaves(self, shape: tuple[int, ...]) -> np.ndarray:
        start, self.size = self.size, self.size + prod(shape)
        leaves = [self.tape.record("parameter", i) for i in range(start, self.size)]
        return np.array(leaves, object).reshape(shape)

    def _operand(self, variable: Variable, is_number: bool = True) -> Any:
        """Integer data are read from memory too, unless they are shapes or indices."""
        if variable in self.values:
            return self.values[variable]
        value = variable.data if isinstance(variable, Constant) else self.data[variable]
        if hasattr(value, "nnz") or np.size(value) > _LARGEST or np.iscomplexobj(value):
            raise NotImplementedError
        if variable not in self.data:
            return value
        if not (is_number or variable.dtype.startswith("float")):
            return self.indices.setdefault(variable, np.array(value))
        self.sources.append(itemgetter(variable))
        self.shapes[variable] = np.shape(value)
        return self.values.setdefault(variable, self._leaves(np.shape(value)))

    def value(self, output: Variable) -> np.ndarray:
        for node in toposort([output], blockers=[*self.data, *self.values]):
            self.values[node.outputs[0]] = self._result(node)
            if len(self.tape.steps) > _LONGEST:
                raise NotImplementedError
        return lifted(self.tape, self._operand(output))

    def _result(self, node: Any) -> Any:
        op = node.op
        if isinstance(op, RowSum):
            return self._row_sum(node)
        if len(node.outputs) > 1 or "complex" in str(getattr(node.outputs[0].type, "dtype", "")):
            raise NotImplementedError
        operands = [self._operand(v, isinstance(op, Elemwise)) for v in node.inputs]
        is_symbolic = [isinstance(o, np.ndarray) and o.dtype == object for o in operands]
        is_gather = isinstance(op, AdvancedSubtensor) and not any(is_symbolic[1:])
        if not any(is_symbolic) or is_gather or isinstance(op, Shape | Shape_i):
            with np.errstate(all="ignore"):
                return function_of(node)(*operands)
        if isinstance(op, OpFromGraph) and reduced_axes(node) is None:
            outer, self.values = self.values, dict(zip(op.fgraph.inputs, operands, strict=True))
            result, self.values = self.value(op.fgraph.outputs[0]), outer
            return result
        return unroll(self.tape, node, operands)

    def _row_sum(self, node: Any) -> np.ndarray:
        self.sources.append(partial(_addresses, node.inputs[:3]))
        where = self._leaves((4,))
        point = np.concatenate([lifted(self.tape, self._operand(v)) for v in node.inputs[3:]])
        call = self.tape.apply("call", node.op.outputs, *where, *point)
        return np.array([call.apply("result", k) for k in range(node.op.outputs)], object)


def _module(results: Sequence[Value], start: int) -> list[str]:
    tape = results[0].tape
    writer, body, room = Assembler(tape, 1), [], []
    one = writer.floats

    def store(label: str, place: int, base: str, offset: int) -> list[str]:
        at = f"{label} = getelementptr double, ptr {base}, i64 {offset}"
        return [at, f"store {one} {writer.name(place)}, ptr {label}, align 8"]

    for place in tape.needed(results):
        name, *operands = tape.steps[place]
        v = f"%v{place}"
        if name == "parameter":
            body += writer.load(place, "%memory", operands[0])
        elif name == "result":
            body += writer.load(place, f"%v{operands[0]}", int(tape.steps[operands[1]][1]))
        elif name == "call":
            outputs, point = int(tape.steps[operands[0]][1]), operands[5:]
            room += [
                f"{v} = alloca [{outputs} x double]",
                f"{v}.in = alloca [{len(point)} x double]",
            ]
            body += [f"store [{outputs} x double] zeroinitializer, ptr {v}"]
            for k, operand in enumerate(point):
                body += store(f"{v}.p{k}", operand, f"{v}.in", k)
            body += [f"{v}.{k} = bitcast {one} %v{operands[k]} to i64" for k in range(1, 5)]
            body += [f"{v}.a{k} = inttoptr i64 {v}.{k} to ptr" for k in (1, 3, 4)]
            body += [
                f"call void {v}.a1(i64 1, i64 {v}.2, ptr {v}.a3, ptr {v}.a4, ptr {v}.in, ptr {v})"
            ]
        else:
            body += writer.compute(place)
        # LLVM's time on a block grows faster than its length.
        body += [f"br label %b{place}", f"b{place}:"] * (place % 200 == 0)
    for k, result in enumerate(results):
        body += store(f"%r{k}", result.place, "%memory", start + k)
    return [writer.declarations, "define void @run(ptr %memory) {", *room, *body, "ret void", "}"]
