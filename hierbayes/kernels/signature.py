"""Recognise a graph that has been seen before, whatever data it holds."""

from collections.abc import Hashable, Sequence
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

_TRUSTED = ("pytensor.", "pymc.", "hierbayes.")


def is_foreign(op: Any) -> bool:
    """Whether an Op runs a user's own Python, which nothing here can look into."""
    op = getattr(op, "core_op", op)
    return not type(op).__module__.startswith(_TRUSTED) or type(op).__name__ == "FromFunctionOp"


def calls_python(op: Any) -> bool:
    """Whether an Op runs as Python however its graph is compiled."""
    return is_foreign(op) or getattr(getattr(op, "core_op", op), "calls_python", False)


def signature(
    outputs: Sequence[Variable], inputs: Sequence[Variable] = ()
) -> tuple[Hashable, list[SharedVariable]]:
    """Return a key for the graph's structure, and its data.

    Graphs with equal keys compute the same function of ``inputs`` and of their shared
    variables, which are listed in matching order. Constants count by value.
    """
    index = {variable: i for i, variable in enumerate(inputs)}
    parts: list[Hashable] = [tuple(variable.type for variable in inputs)]
    data = []

    def place(variable: Variable) -> int:
        if variable not in index:
            index[variable] = len(index)
            parts.append(variable.signature() if isinstance(variable, Constant) else variable.type)
            if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
                data.append(variable)
        return index[variable]

    for node in toposort(outputs, blockers=inputs):
        # Users' Ops often hold data that their equality ignores.
        identity = id(getattr(node.op, "core_op", node.op)) if is_foreign(node.op) else None
        parts.append((node.op, identity, *map(place, node.inputs)))
        for output in node.outputs:
            place(output)
    parts.append(tuple(map(place, outputs)))
    return tuple(parts), data
