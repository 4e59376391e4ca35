"""The Ops that run a `RowLoop`. They never hold a (batch, row) array."""

from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node

from hierbayes.kernels.row_loop import CALL, LANES, SEGMENT_BLOCKS, RowLoop


class Arrange(Op):
    """``(group, *columns) -> (address, segments, blocks)``: the data as a loop reads them.

    Rows are sorted by group, and each group is padded to whole blocks with copies of its last row.
    """

    __props__ = ("source", "groups")

    def __init__(self, loop: RowLoop, groups: int) -> None:
        self.loop, self.source, self.groups = loop, loop.source, groups

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.lscalar(), pt.lmatrix(), pt.dtensor3()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        group, *columns = inputs
        lengths = {column.shape[-1] for column in columns} | {*np.shape(group)}
        if len(lengths) > 1:
            raise ValueError(f"data columns differ in length: {sorted(lengths)}")
        (length,) = lengths
        group = np.broadcast_to(group, length)
        if length and not 0 <= group.min() <= group.max() < self.groups:
            raise IndexError(f"a row's group is not one of the {self.groups} that the model has")
        sizes = np.bincount(group, minlength=self.groups)
        ends = np.cumsum(counts := -(-sizes // LANES))
        segments = [
            (start, min(start + SEGMENT_BLOCKS, end), g)
            for g, (end, count) in enumerate(zip(ends.tolist(), counts.tolist(), strict=True))
            for start in range(end - count, end, SEGMENT_BLOCKS)
        ]
        owner = np.repeat(np.arange(self.groups), counts * LANES)
        place = np.arange(len(owner)) - (ends - counts)[owner] * LANES
        rows = (sizes.cumsum() - sizes)[owner] + np.minimum(place, sizes[owner] - 1)
        rows = np.argsort(group, kind="stable")[rows] if self.groups > 1 else rows
        lines = [column[i] for column in columns for i in np.ndindex(column.shape[:-1])]
        blocks = np.empty((ends[-1], len(lines) + 1, LANES))
        for j, line in enumerate(lines):
            blocks[:, j] = line[rows].reshape(-1, LANES)
        blocks[:, -1] = (place < sizes[owner]).reshape(-1, LANES)
        outputs[0][0] = np.array(self.loop.address, np.int64)
        outputs[1][0], outputs[2][0] = np.array(segments, np.int64).reshape(-1, 3), blocks


class RowSum(Op):
    """``(address, segments, blocks, *parameters) -> [sum, *gradient]``.

    The parameters are vectors, which the loop reads end to end. They may have a batch axis first.
    """

    __props__ = ("sizes", "outputs")

    def __init__(self, sizes: tuple[int, ...], outputs: int) -> None:
        self.sizes, self.outputs = sizes, outputs

    def make_node(self, *inputs: Variable) -> Apply:
        batch = (None,) * (max(parameter.ndim for parameter in inputs[3:]) - 1)
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=(*batch, self.outputs))])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        address, segments, blocks, *parameters = inputs
        batch = max(parameter.shape[:-1] for parameter in parameters)
        points, start = np.empty((*batch, sum(self.sizes))), 0
        for size, parameter in zip(self.sizes, parameters, strict=True):
            points[..., start : (start := start + size)] = parameter
        results = outputs[0][0] = np.zeros((*batch, self.outputs))
        if results.size:
            arrays = [np.ascontiguousarray(a) for a in (segments, blocks, points, results)]
            count = results.size // self.outputs
            CALL(int(address))(count, len(segments), *(array.ctypes.data for array in arrays))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i >= 3] for i in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        """Pull back through the sum alone. The gradient beside it is not differentiated again."""
        scaled, ends = cotangents[0][0] * outputs[0], np.cumsum([1, *self.sizes]).tolist()
        pieces = (pt.specify_shape(scaled[a:b], b - a) for a, b in pairwise(ends))
        return [*(disconnected_type() for _ in range(3)), *pieces]


@_vectorize_node.register(RowSum)
def _vectorize(op: RowSum, node: Apply, *inputs: Variable) -> Apply:
    return op.make_node(*inputs)
