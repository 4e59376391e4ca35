"""Compile a tape into a loop that sums it over rows, eight at a time.

It is written straight as LLVM's vector instructions, which compile in milliseconds.
"""

import ctypes
from math import log, nan
from typing import Any

from hierbayes.kernels.assembly import Assembler, address_of
from hierbayes.kernels.tape import LEAVES, Value, gradient
from hierbayes.kernels.vector_math import EXPANSIONS, log_

LANES = 8
# So many blocks of a few columns fit in L1 cache, where the whole batch then finds them.
SEGMENT_BLOCKS = 96
_F = f"<{LANES} x double>"
CALL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 4)

# Segments are (first block, last block + 1, group). A block holds each column's eight values.
_MODULE = """
{declarations}
declare double @llvm.vector.reduce.fadd.v{lanes}f64(double, {F})
define void @run(i64 %batch, i64 %count, ptr %segments, ptr %blocks, ptr %points, ptr %results) {{
entry:
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %segment, label %exit
segment:
  %s = phi i64 [0, %entry], [%s.next, %segment.end]
  %first.at = getelementptr [3 x i64], ptr %segments, i64 %s, i64 0
  %stop.at = getelementptr i64, ptr %first.at, i64 1
  %group.at = getelementptr i64, ptr %first.at, i64 2
  %first = load i64, ptr %first.at
  %stop = load i64, ptr %stop.at
  %group = load i64, ptr %group.at
  br label %point
point:
  %b = phi i64 [0, %segment], [%b.next, %point.end]
  %in.shared = getelementptr [{size} x double], ptr %points, i64 %b
  %in.grouped = getelementptr double, ptr %in.shared, i64 %group
  %out.shared = getelementptr [{outputs} x double], ptr %results, i64 %b
  %out.grouped = getelementptr double, ptr %out.shared, i64 %group
  {before}
  br label %rows
rows:
  %i = phi i64 [%first, %point], [%i.next, %rows]
  {carried}
  %block = getelementptr [{columns} x {F}], ptr %blocks, i64 %i
  {inside}
  %i.next = add i64 %i, 1
  %i.more = icmp slt i64 %i.next, %stop
  br i1 %i.more, label %rows, label %point.end
point.end:
  {after}
  %b.next = add i64 %b, 1
  %b.more = icmp slt i64 %b.next, %batch
  br i1 %b.more, label %point, label %segment.end
segment.end:
  %s.next = add i64 %s, 1
  %s.more = icmp slt i64 %s.next, %count
  br i1 %s.more, label %segment, label %exit
exit:
  ret void
}}
"""


class RowLoop:
    """``Σ_rows density``, and then its gradient if asked, for each of a batch of points.

    Parameter k of the tape is element k of a point, or k + group from ``grouped`` on. The last
    column is 1 for a row and 0 for padding.
    """

    def __init__(
        self, density: Value, size: int, grouped: int, columns: int, with_gradient: bool
    ) -> None:
        self.size, self.outputs = size, 1 + size * with_gradient
        plain, logged = _split(density)
        is_row = density.tape.record("column", columns)
        derivatives = gradient(is_row * density) if with_gradient else {}
        values = [is_row * plain, *(factor for _, factor in logged), *derivatives.values()]
        plain, *rest = density.tape.expanded(EXPANSIONS, values)
        writer = _Writer(plain, grouped, columns)
        total = writer.total(plain)
        for (weight, _), factor in zip(logged, rest, strict=False):
            total += weight * writer.sum_of_logs(factor)
        writer.store(total, 0, False)
        for k, derivative in zip(derivatives, rest[len(logged) :], strict=True):
            writer.store(writer.total(derivative), k + 1, k >= grouped)
        self.source = writer.module(size, self.outputs)

    @property
    def address(self) -> int:
        return address_of([self.source])


class _Writer:
    """Adds the sums to a tape, and places each step before, in or after the loop."""

    def __init__(self, value: Value, grouped: int, columns: int) -> None:
        self.tape, self.assembler = value.tape, Assembler(value.tape, LANES)
        self.grouped, self.columns = grouped, columns + 1
        self.is_row = self.tape.record("column", columns)
        self._carried: list[tuple[Value, Value, Value]] = []
        self._stores: list[tuple[Value, int, bool]] = []

    def fold(self, start: float, step: Any) -> Value:
        """Carry a value round the loop, and return what it ends as."""
        running = self.tape.apply("running", len(self._carried))
        self._carried.append((running, self.tape.value(start), step(running)))
        return self._carried[-1][2].apply("final")

    def total(self, value: Value) -> Value:
        return self.fold(0, lambda total: total + value)

    def sum_of_logs(self, factor: Value) -> Value:
        """Take one log of a product. Mantissas are multiplied and exponents added, so that no
        choice of units overflows. The sum is NaN unless every factor is a positive normal float."""
        factor = self.is_row.choose(factor, 1)

        def bits(pattern: int) -> Value:
            return self.tape.record("bits", pattern)

        mantissa = factor.apply("and", bits(2**52 - 1)).apply("or", 1.0)
        exponent = factor.apply("lshr", bits(52)).apply("add_bits", bits(-1023))
        product = self.fold(1, lambda product: product * mantissa)
        power = self.fold(1.5 * 2**52, lambda power: power.apply("add_bits", exponent))
        offset = factor.apply("add_bits", bits(-(1 << 52)))
        worst = self.fold(0, lambda worst: worst.apply("umax", offset))
        is_normal = worst.apply("lshr", bits(52)).apply("or", 2.0**52) < 2.0**52 + 2046
        return is_normal.choose(log_(product) + log(2) * (power - 1.5 * 2**52), nan)

    def store(self, value: Value, place: int, is_grouped: bool) -> None:
        self._stores.append((value, place, is_grouped))

    def module(self, size: int, outputs: int) -> str:
        stages: dict[int, int] = {}
        code: list[list[str]] = [[], [], []]
        for place in self.tape.needed([value for value, *_ in self._stores]):
            name, *operands = self.tape.steps[place]
            own = {"column": 1, "running": 1, "final": 2}.get(name, 0)
            stages[place] = max([own, *(stages[i] for i in operands if name not in LEAVES)])
            code[stages[place]] += self._instructions(place)
        for k, (value, place, is_grouped) in enumerate(self._stores):
            base = "%out.grouped" if is_grouped else "%out.shared"
            code[2] += [
                f"%o{k} = getelementptr double, ptr {base}, i64 {place}",
                f"%o{k}.old = load double, ptr %o{k}",
                f"%o{k}.new = call reassoc double @llvm.vector.reduce.fadd.v{LANES}f64"
                f"(double %o{k}.old, {_F} {self.assembler.name(value.place)})",
                f"store double %o{k}.new, ptr %o{k}",
            ]
        carried = [
            f"%v{now.place} = phi {_F} [{self.assembler.name(start.place)}, %point], "
            f"[%v{then.place}, %rows]"
            for now, start, then in self._carried
        ]
        parts = zip(("before", "inside", "after", "carried"), (*code, carried), strict=True)
        text = {name: "\n".join(lines) for name, lines in parts}
        sizes = {"lanes": LANES, "size": size, "outputs": outputs, "columns": self.columns}
        return _MODULE.format(F=_F, declarations=self.assembler.declarations, **sizes, **text)

    def _instructions(self, place: int) -> list[str]:
        name, number, *_ = self.tape.steps[place]
        if name == "column":
            at = f"%v{place}.at = getelementptr {_F}, ptr %block, i64 {number}"
            return [at, f"%v{place} = load {_F}, ptr %v{place}.at, align 8"]
        if name == "parameter":
            base = "%in.grouped" if number >= self.grouped else "%in.shared"
            return self.assembler.load(place, base, number)
        return [] if name == "running" else self.assembler.compute(place)


def _split(density: Value) -> tuple[Value, list[tuple[float, Value]]]:
    """Return the density as a plain part, and weighted logs of factors that vary by row."""
    plain, logged = density.tape.value(0), []
    for weight, term in _terms(density, 1.0):
        name, operand, *_ = density.tape.steps[term.place]
        if name == "log" and _varies(Value(density.tape, operand)):
            logged.append((weight, Value(density.tape, operand)))
        else:
            plain += weight * term
    return plain, logged


def _varies(value: Value) -> bool:
    return any(value.tape.steps[i][0] == "column" for i in value.tape.needed([value]))


def _terms(value: Value, weight: float) -> list[tuple[float, Value]]:
    """Open out sums and constant factors, to expose the logarithms."""
    name, *operands = value.tape.steps[value.place]
    signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}.get(name)
    if signs:
        parts = zip(signs, operands, strict=True)
        return [term for s, i in parts for term in _terms(Value(value.tape, i), s * weight)]
    for factor, other in (operands, operands[::-1]) if name == "mul" else ():
        if value.tape.steps[factor][0] == "constant":
            return _terms(Value(value.tape, other), weight * value.tape.steps[factor][1])
    return [(weight, value)]
