"""A user's PyTensor function, traced once into a graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle

from hierbayes.distributions.typical import is_random
from hierbayes.kernels.calls import arguments_of
from hierbayes.kernels.interpreter import Interpreter
from hierbayes.kernels.signature import signature
from hierbayes.models.parts import Scope
from hierbayes.models.priors import shape_of

_TOTAL = (
    *(DimShuffle, ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Sqr, ps.Pow, ps.Abs, ps.Maximum, ps.Minimum),
    *(ps.Exp, ps.Sin, ps.Cos, ps.Tanh, ps.ArcTan, ps.Erf, ps.Sigmoid, ps.Softplus),
)


def argument_names(function: Callable[..., Any], priors: Mapping[str, Any]) -> list[str]:
    """Return the arguments that need values: those with no default, and those with a prior."""
    return [
        name
        for name, argument in arguments_of(function).parameters.items()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        and (argument.default is argument.empty or name in priors)
    ]


@dataclass(frozen=True)
class Traced:
    """A function of some columns and of named parameters. Equal graphs make equal objects."""

    parameters: tuple[str, ...]
    key: Hashable
    inputs: list[Variable] = field(compare=False)
    output: Variable = field(compare=False)

    def __call__(self, columns: Sequence[Any], scope: Scope) -> Variable:
        """Apply it to columns, which may have leading axes."""
        values = [*map(pt.atleast_1d, columns), *(scope[name] for name in self.parameters)]
        return vectorize_graph(self.output, dict(zip(self.inputs, values, strict=True)))

    @property
    def is_total(self) -> bool:
        """Whether it is surely defined and continuous at every value of its columns."""
        moving = set(self.inputs[: len(self.inputs) - len(self.parameters)])
        for node in toposort([self.output]):
            if not moving.intersection(node.inputs):
                continue
            moving.update(node.outputs)
            op, first, last = (
                getattr(node.op, "scalar_op", node.op),
                node.inputs[0],
                node.inputs[-1],
            )
            if isinstance(op, ps.Pow) and first in moving:
                power = pt.get_underlying_scalar_constant_value(last, raise_not_constant=False)
                is_total = not isinstance(power, Variable) and power in range(10)
            else:
                is_total = isinstance(op, _TOTAL) or (op == ps.true_div and last not in moving)
            if not is_total:
                return False
        return True


def trace(
    label: str,
    call: Callable[[list[Variable], dict[str, Variable]], Any],
    columns: int,
    parameters: Sequence[str],
    priors: Mapping[str, Any],
) -> Traced:
    """Trace ``call(columns, parameters)``, and refuse it unless it works row by row."""
    vectors = [pt.dvector() for _ in range(columns)]
    named = {n: pt.tensor(dtype="float64", shape=shape_of(priors.get(n, 0))) for n in parameters}
    try:
        output = pt.as_tensor(call(vectors, named)).astype("float64")
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise ValueError(
            f"{label}: the function could not be applied to PyTensor variables ({error}). Write it "
            "with pm.math or pytensor.tensor, and with pm.math.where in place of `if`."
        ) from error
    inputs = [*vectors, *named.values()]
    key, shared = signature([output], inputs)
    if shared or any(map(is_random, ancestors([output]))):
        raise ValueError(
            f"{label}: the function uses a variable of a model directly. Make it an argument, and "
            "pass the variable in priors=."
        )
    if output.ndim > 1:
        raise ValueError(f"{label}: the function must return one value for each row.")
    _check_by_row(label, Interpreter(inputs, [output]), columns, named)
    return Traced(tuple(parameters), key, inputs, output)


def _check_by_row(label: str, run: Interpreter, columns: int, named: dict[str, Variable]) -> None:
    values = np.linspace(0.5, 1.5, 7 * columns).reshape(columns, 7)
    parameters = [np.full(parameter.type.shape, 0.7) for parameter in named.values()]
    try:
        whole, part = (run(*values[:, :count], *parameters)[0] for count in (7, 3))
        is_by_row = np.allclose(np.broadcast_to(whole, 7)[:3], part, equal_nan=True)
    except ValueError, IndexError, AssertionError:
        is_by_row = False
    if not is_by_row:
        raise ValueError(
            f"{label}: the function must treat each row alone. Work out anything like x.mean() "
            "beforehand, and pass other columns as exact predictors."
        )
