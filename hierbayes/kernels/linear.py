"""A linear map that is given by two functions, as an Op whose gradient is the exact adjoint."""

from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op


class LinearMap(Protocol):
    """A hashable stand-in for a matrix of this ``shape``."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def forward(self, values: np.ndarray, /) -> np.ndarray: ...

    def adjoint(self, values: np.ndarray, /) -> np.ndarray: ...


class Linear(Op):
    """Apply a `LinearMap`, or its adjoint, to a vector."""

    __props__ = ("matrix", "is_adjoint")
    gufunc_signature = "(m)->(n)"
    calls_python = True

    def __init__(self, matrix: LinearMap, is_adjoint: bool = False) -> None:
        # It must be registered before anyone compiles the Op.
        import hierbayes.kernels.linear_numba  # noqa: F401

        self.matrix, self.is_adjoint = matrix, is_adjoint
        self.apply = matrix.adjoint if is_adjoint else matrix.forward

    def make_node(self, values: Any) -> Apply:
        length = self.matrix.shape[self.is_adjoint]
        values = pt.specify_shape(pt.as_tensor(values), self.matrix.shape[not self.is_adjoint])
        return Apply(self, [values.astype("float64")], [pt.dvector(shape=(length,))])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.apply(inputs[0])

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[int]]:
        return [node.outputs[0].type.shape]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [Linear(self.matrix, not self.is_adjoint)(cotangents[0])]
