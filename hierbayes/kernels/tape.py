"""One row's arithmetic as a list of scalar operations, and its gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

# An operation's name, then the places of its operands. A leaf has one number in their stead.
type Step = tuple[Any, ...]
LEAVES = ("constant", "bits", "parameter", "column")


class Tape:
    """The steps taken so far. Asking for one again returns the first."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._places: dict[Step, int] = {}

    def record(self, *step: Any) -> Value:
        if step not in self._places:
            self._places[step] = len(self.steps)
            self.steps.append(step)
        return Value(self, self._places[step])

    def value(self, value: Value | float) -> Value:
        return value if isinstance(value, Value) else self.record("constant", float(value))

    def apply(self, name: str, *operands: Value | float) -> Value:
        return self.record(name, *(self.value(operand).place for operand in operands))

    def expanded(self, expansions: Mapping[str, Any], values: Sequence[Value]) -> list[Value]:
        """Copy the steps that lead to these values onto a new tape, opening out some kinds."""
        tape, copies = Tape(), dict[int, Value]()
        for place in self.needed(values):
            name, *operands = self.steps[place]
            if name in LEAVES:
                copies[place] = tape.record(name, *operands)
            else:
                expand = expansions.get(name) or partial(tape.apply, name)
                copies[place] = expand(*(copies[i] for i in operands))
        return [copies[value.place] for value in values]

    def needed(self, outputs: Sequence[Value]) -> list[int]:
        """Return the places of the steps that lead to these values, in order."""
        live = {output.place for output in outputs}
        for place in range(max(live), -1, -1):
            if place in live and self.steps[place][0] not in LEAVES:
                live.update(self.steps[place][1:])
        return sorted(live)


@dataclass(frozen=True, slots=True)
class Value:
    """The result of a step. Truth values are 0 and 1."""

    tape: Tape
    place: int

    def equals(self, number: float) -> bool:
        return self.tape.steps[self.place] == ("constant", number)

    def apply(self, name: str, *others: Value | float) -> Value:
        return self.tape.apply(name, self, *others)

    def __add__(self, other: Value | float) -> Value:
        other = self.tape.value(other)
        return self if other.equals(0) else other if self.equals(0) else self.apply("add", other)

    def __mul__(self, other: Value | float) -> Value:
        other = self.tape.value(other)
        if self.equals(2) or other.equals(2):
            # Processors have adders to spare.
            return other + other if self.equals(2) else self + self
        return self if other.equals(1) else other if self.equals(1) else self.apply("mul", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply("sub", other)

    def __neg__(self) -> Value:
        return self.apply("neg")

    def __truediv__(self, other: Value) -> Value:
        # One reciprocal then serves every division by the same value.
        return self * other.apply("reciprocal")

    def __lt__(self, other: Value | float) -> Value:
        return self.apply("lt", other)

    __radd__, __rmul__ = __add__, __mul__

    def choose(self, if_true: Value | float, if_false: Value | float) -> Value:
        return self.apply("switch", if_true, if_false)


# The gradient of each operand, from the result's gradient g, the result r and the operands.
_PULLBACKS: dict[str, Any] = {
    "add": lambda g, r, a, b: (g, g),
    "sub": lambda g, r, a, b: (g, -g),
    "mul": lambda g, r, a, b: (g * b, g * a),
    "neg": lambda g, r, a: (-g,),
    "abs": lambda g, r, a: ((a < 0).choose(-g, g),),
    "reciprocal": lambda g, r, a: (-(g * r * r),),
    "sqrt": lambda g, r, a: (0.5 * g / r,),
    "exp": lambda g, r, a: (g * r,),
    "log": lambda g, r, a: (g / a,),
    "erfcx": lambda g, r, a: (2 * g * (a * r - np.pi**-0.5),),
    "switch": lambda g, r, c, a, b: (None, c.choose(g, 0), c.choose(0, g)),
}
_LINEAR = ("add", "sub", "neg", "abs", "switch")
_FLAT = ("lt", "le", "eq", "hold", *LEAVES)


def _through_call(g: Value, result: Value, call: Value, _: Value) -> tuple[list[int], list[Value]]:
    """A call of a `RowLoop` has five operands before its point, and gives its own gradient."""
    point = list(call.tape.steps[call.place][6:])
    return point, [g * call.apply("result", k + 1) for k in range(len(point))]


def gradient(output: Value, *, is_guarded: bool = False) -> dict[int, Value]:
    """Return the derivative by each parameter that the output depends on, by its number.

    With ``is_guarded``, a NaN in a branch that was not taken does not spread.
    """
    tape, found = output.tape, {output.place: output.tape.value(1)}
    for place in reversed(tape.needed([output])):
        name, *operands = tape.steps[place]
        if place not in found or name in _FLAT:
            continue
        g, values = found[place], [Value(tape, i) for i in (place, *operands)]
        if name == "result":
            operands, parts = _through_call(g, *values)
        else:
            parts = _PULLBACKS[name](g, *values)
        for i, part in zip(operands, parts, strict=True):
            if part is None or tape.steps[i][0] == "constant":
                continue
            if is_guarded and name not in _LINEAR and tape.steps[g.place][0] != "constant":
                part = g.apply("eq", 0).choose(0, part)
            found[i] = found[i] + part if i in found else part
    return {tape.steps[i][1]: d for i, d in found.items() if tape.steps[i][0] == "parameter"}
