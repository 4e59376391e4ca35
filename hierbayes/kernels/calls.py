"""A call of any Python function, as part of a graph."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node

type Layout = tuple[tuple[str, tuple[int, ...]], ...]


def arguments_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a user's signature, whose annotations may name types that were never imported."""
    return inspect.signature(function, annotation_format=Format.STRING)


class Call(Op):
    """Apply a function of named arrays to each flat vector of them. It has no gradient.

    ``stand_in`` is what can approximate it, if anything can.
    """

    calls_python = True

    def __init__(
        self, function: Callable[..., Any], layout: Layout, shape: tuple[int, ...], stand_in: Any
    ) -> None:
        self.function, self.layout, self.shape, self.stand_in = function, layout, shape, stand_in

    def make_node(self, values: Variable) -> Apply:
        shape = *values.type.shape[:-1], *self.shape
        return Apply(self, [values], [pt.tensor(dtype="float64", shape=shape)])

    def apply(self, values: np.ndarray) -> np.ndarray:
        if values.ndim > 1:
            return np.array([*map(self.apply, values)]).reshape(*values.shape[:-1], *self.shape)
        named = unpacked(values, self.layout)
        try:
            result = np.array(self.function(**named), float)
        except Exception as error:
            # A search at wild values takes this kind of error for a density of zero.
            raise ValueError(f"Your function failed at {named}: {error!r}") from error
        if result.shape != self.shape:
            raise TypeError(f"A function gave shape {self.shape}, and later {result.shape}.")
        return result

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.apply(inputs[0])

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[int, ...]]:
        return [(*shapes[0][:-1], *self.shape)]


@_vectorize_node.register(Call)
def _vectorize(op: Call, node: Apply, batch: Variable) -> Apply:
    """Loop over the function alone, so that the rest of a graph still runs on whole batches."""
    return (op if batch.ndim == 1 else Call(op.function, op.layout, op.shape, None)).make_node(
        batch
    )


def call(
    function: Callable[..., Any],
    arguments: Mapping[str, Variable],
    shape: tuple[int, ...],
    stand_in: Any = None,
) -> Variable:
    """Return ``function(**arguments)``, for tensors whose shapes are known."""
    layout = tuple((name, value.type.shape) for name, value in arguments.items())
    return Call(function, layout, shape, stand_in)(packed(arguments))


def packed(arguments: Mapping[str, Variable]) -> Variable:
    """Join tensors into one vector."""
    return pt.concatenate([pt.zeros(0), *(value.ravel() for value in arguments.values())])


def unpacked(values: np.ndarray, layout: Layout) -> dict[str, Any]:
    """Split a vector into copies of its arrays, and floats."""
    named, start = {}, 0
    for name, shape in layout:
        piece = values[start : (start := start + prod(shape))]
        named[name] = piece.reshape(shape).copy() if shape else float(piece[0])
    return named
