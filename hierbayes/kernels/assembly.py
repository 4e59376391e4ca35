"""Write a tape's steps as LLVM's instructions, and compile them, which takes milliseconds."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hierbayes.kernels.tape import Tape

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_BITWISE = {"add_bits": "add", "shl": "shl", "lshr": "lshr", "and": "and", "or": "or"}
_FUNCTIONS = {"sqrt": "sqrt", "abs": "fabs", "exp": "exp", "log": "log"}
_lock = threading.Lock()


@dataclass(frozen=True)
class Assembler:
    """Every value is a vector of ``lanes`` doubles, and step k's is called ``%vk``."""

    tape: Tape
    lanes: int

    @property
    def floats(self) -> str:
        return f"<{self.lanes} x double>"

    @property
    def declarations(self) -> str:
        f, i, n = self.floats, f"<{self.lanes} x i64>", self.lanes
        lines = [f"declare {f} @llvm.{name}.v{n}f64({f})" for name in _FUNCTIONS.values()]
        return "\n".join([*lines, f"declare {i} @llvm.umax.v{n}i64({i}, {i})"])

    def name(self, place: int) -> str:
        name, number, *_ = self.tape.steps[place]
        if name not in ("constant", "bits"):
            return f"%v{place}"
        pattern = number % 2**64 if name == "bits" else int(np.float64(number).view(np.uint64))
        return f"splat (double 0x{pattern:016X})"

    def load(self, place: int, base: str, offset: int) -> list[str]:
        """Read one double into every lane."""
        v, f = f"%v{place}", self.floats
        return [
            f"{v}.at = getelementptr double, ptr {base}, i64 {offset}",
            f"{v}.one = load double, ptr {v}.at",
            f"{v}.lane = insertelement {f} poison, double {v}.one, i64 0",
            f"{v} = shufflevector {f} {v}.lane, {f} poison, <{self.lanes} x i32> zeroinitializer",
        ]

    def compute(self, place: int) -> list[str]:
        """Return the instructions of a constant, or of a step on earlier values."""
        name, *operands = self.tape.steps[place]
        if name in ("constant", "bits"):
            return []
        v, f, n = f"%v{place}", self.floats, self.lanes
        a, b, c, *_ = *map(self.name, operands), "", ""
        if name in _ARITHMETIC:
            return [f"{v} = {_ARITHMETIC[name]} contract {f} {a}, {b}"]
        if name in _FUNCTIONS:
            return [f"{v} = call {f} @llvm.{_FUNCTIONS[name]}.v{n}f64({f} {a})"]
        if name in _COMPARISONS:
            test = f"{v}.is = fcmp {_COMPARISONS[name]} {f} {a}, {b}"
            return [test, f"{v} = uitofp <{n} x i1> {v}.is to {f}"]
        if name == "switch":
            select = f"{v} = select <{n} x i1> {{}}.is, {f} {b}, {f} {c}"
            if self.tape.steps[operands[0]][0] in _COMPARISONS:
                return [select.format(a)]
            return [f"{v}.is = fcmp une {f} {a}, zeroinitializer", select.format(v)]
        if name in _BITWISE or name == "umax":
            i = f"<{n} x i64>"
            call = f"call {i} @llvm.umax.v{n}i64({i} {v}.a, {i} {v}.b)"
            return [
                f"{v}.a = bitcast {f} {a} to {i}",
                f"{v}.b = bitcast {f} {b} to {i}",
                f"{v}.c = " + (call if name == "umax" else f"{_BITWISE[name]} {i} {v}.a, {v}.b"),
                f"{v} = bitcast {i} {v}.c to {f}",
            ]
        unary = {"neg": f"fneg {f} {a}", "reciprocal": f"fdiv {f} splat (double 1.0), {a}"}
        return [f"{v} = {unary.get(name, f'bitcast {f} {a} to {f}')}"]


def address_of(lines: Sequence[str]) -> int:
    """Compile a module, or find it compiled, and return the address of its function ``run``."""
    return _compile("\n".join(lines))[0]


@cache
def _compile(source: str) -> tuple[int, Any]:
    """Also return the engine, which must live for as long as the function is used."""
    from llvmlite import binding

    with _lock:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=2, jit=True
        )
        module = binding.parse_assembly(source)
        module.verify()
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine.get_function_address("run"), engine
