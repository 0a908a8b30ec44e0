"""Writing LLVM instructions on a vector of lanes, each lane one independent run.

The instructions are written as text, which is several times as fast as building llvmlite's objects.
"""

import struct
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class VectorType:
    """`width` numbers of `bits` bits each."""

    width: int
    bits: int

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return np.dtype(f"float{self.bits}")

    @property
    def element(self) -> str:
        return "double" if self.bits == 64 else "float"

    @property
    def real(self) -> str:
        return f"<{self.width} x {self.element}>"

    @property
    def whole(self) -> str:
        return f"<{self.width} x i{self.bits}>"

    @property
    def mask(self) -> str:
        return f"<{self.width} x i1>"


Operand = str | float
"""The name of a value, or a constant for every lane."""


class Writer:
    """The body of one function. Each method adds instructions, and gives the name of the result."""

    def __init__(self, lanes: VectorType, declarations: set[str]) -> None:
        self.lanes = lanes
        self.declarations = declarations
        self.lines: list[str] = []

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def text(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        with np.errstate(over="ignore"):
            rounded = float(self.lanes.dtype.type(operand))
        return f"splat ({self.lanes.element} 0x{struct.pack('>d', rounded).hex()})"  # floats are written as doubles

    def arithmetic(self, instruction: str, a: Operand, b: Operand) -> str:
        return self.emit(f"{instruction} {self.lanes.real} {self.text(a)}, {self.text(b)}")

    def add(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fadd", a, b)

    def subtract(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fsub", a, b)

    def multiply(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fmul", a, b)

    def divide(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fdiv", a, b)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> str:
        """a b + c, rounded once where the processor can."""
        return self.intrinsic("fmuladd", a, b, c)

    def compare(self, condition: str, a: Operand, b: Operand) -> str:
        """A mask. Conditions that begin with o are false for NaN, and those with u are true."""
        return self.arithmetic(f"fcmp {condition}", a, b)

    def select(self, mask: str, yes: Operand, no: Operand) -> str:
        real = self.lanes.real
        return self.emit(f"select {self.lanes.mask} {mask}, {real} {self.text(yes)}, {real} {self.text(no)}")

    def intrinsic(self, name: str, *operands: Operand) -> str:
        lanes = self.lanes
        function = f"llvm.{name}.v{lanes.width}f{lanes.bits}"
        self.declarations.add(f"declare {lanes.real} @{function}({', '.join([lanes.real] * len(operands))})")
        return self.call(lanes.real, f"@{function}", *operands)

    def call(self, result_type: str, symbol: str, *operands: Operand) -> str:
        arguments = ", ".join(f"{self.lanes.real} {self.text(operand)}" for operand in operands)
        return self.emit(f"call {result_type} {symbol}({arguments})")

    def bits_of(self, value: str) -> str:
        return self.emit(f"bitcast {self.lanes.real} {value} to {self.lanes.whole}")

    def from_bits(self, bits: str) -> str:
        return self.emit(f"bitcast {self.lanes.whole} {bits} to {self.lanes.real}")

    def on_bits(self, instruction: str, a: str, b: str | int) -> str:
        second = b if isinstance(b, str) else f"splat (i{self.lanes.bits} {b})"
        return self.emit(f"{instruction} {self.lanes.whole} {a}, {second}")

    def load(self, array: str, index: int) -> str:
        return self.emit(f"load {self.lanes.real}, ptr {self._address(array, index)}, align {self.lanes.bits // 8}")

    def store(self, value: Operand, array: str, index: int) -> None:
        address = self._address(array, index)
        self.lines.append(f"store {self.lanes.real} {self.text(value)}, ptr {address}, align {self.lanes.bits // 8}")

    def _address(self, array: str, index: int) -> str:
        return self.emit(f"getelementptr {self.lanes.real}, ptr {array}, i64 {index}")
