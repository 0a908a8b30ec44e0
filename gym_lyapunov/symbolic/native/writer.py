"""Writing LLVM instructions on a vector of lanes, each lane one independent run.

The instructions are written as text, which is several times as fast as building llvmlite's objects.
"""

import struct
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class VectorType:
    """A SIMD vector of floating-point numbers.

    Attributes:
        width: The number of lanes.
        bits: The size of each number, 32 or 64.
    """

    width: int
    bits: int

    @property
    def dtype(self) -> np.dtype[np.floating]:
        """The NumPy type of one lane."""
        return np.dtype(f"float{self.bits}")

    @property
    def element(self) -> str:
        """The LLVM type of one lane."""
        return "double" if self.bits == 64 else "float"

    @property
    def real(self) -> str:
        """The LLVM type of the vector."""
        return f"<{self.width} x {self.element}>"

    @property
    def integer(self) -> str:
        """The LLVM type of a vector of integers of the same size."""
        return f"<{self.width} x i{self.bits}>"

    @property
    def mask(self) -> str:
        """The LLVM type of a vector with one truth value for each lane."""
        return f"<{self.width} x i1>"


Operand = str | float
"""The name of a value, or a constant for every lane."""


class Writer:
    """The body of one LLVM function, to which the methods add instructions.

    Args:
        lanes: The vector type that the instructions work on.
        declarations: The module's declarations, to which each intrinsic is added when it is used.

    Attributes:
        lines: The assembly so far.
    """

    def __init__(self, lanes: VectorType, declarations: set[str]) -> None:
        self.lanes = lanes
        self.declarations = declarations
        self.lines: list[str] = []

    def emit(self, instruction: str) -> str:
        """Add an instruction that has a result.

        Args:
            instruction: Its assembly, without the assignment.

        Returns:
            The name of the result.
        """
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def text(self, operand: Operand) -> str:
        """Write an operand as assembly.

        Args:
            operand: The name of a value, or a constant.

        Returns:
            The name, or the constant in every lane, rounded to the vector's precision.
        """
        if isinstance(operand, str):
            return operand
        with np.errstate(over="ignore"):
            rounded = float(self.lanes.dtype.type(operand))
        return f"splat ({self.lanes.element} 0x{struct.pack('>d', rounded).hex()})"  # floats are written as doubles

    def arithmetic(self, instruction: str, a: Operand, b: Operand) -> str:
        """Add a floating-point instruction with two operands.

        Args:
            instruction: Its LLVM name, such as `fadd`.
            a: The left operand.
            b: The right operand.

        Returns:
            The name of the result.
        """
        return self.emit(f"{instruction} {self.lanes.real} {self.text(a)}, {self.text(b)}")

    def add(self, a: Operand, b: Operand) -> str:
        """Write `a + b`.

        Args:
            a: The first term.
            b: The second term.

        Returns:
            The name of the sum.
        """
        return self.arithmetic("fadd", a, b)

    def subtract(self, a: Operand, b: Operand) -> str:
        """Write `a - b`.

        Args:
            a: The value to subtract from.
            b: The value to subtract.

        Returns:
            The name of the difference.
        """
        return self.arithmetic("fsub", a, b)

    def multiply(self, a: Operand, b: Operand) -> str:
        """Write `a * b`.

        Args:
            a: The first factor.
            b: The second factor.

        Returns:
            The name of the product.
        """
        return self.arithmetic("fmul", a, b)

    def divide(self, a: Operand, b: Operand) -> str:
        """Write `a / b`.

        Args:
            a: The numerator.
            b: The denominator.

        Returns:
            The name of the quotient.
        """
        return self.arithmetic("fdiv", a, b)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> str:
        """Write `a * b + c`, which is rounded only once where the processor can do that.

        Args:
            a: The first factor.
            b: The second factor.
            c: The term to add.

        Returns:
            The name of the result.
        """
        return self.intrinsic("fmuladd", a, b, c)

    def compare(self, condition: str, a: Operand, b: Operand) -> str:
        """Compare two operands in each lane.

        Args:
            condition: LLVM's, such as `olt`. Those that begin with o are false for NaN, and those with u are true.
            a: The left operand.
            b: The right operand.

        Returns:
            The name of the mask.
        """
        return self.arithmetic(f"fcmp {condition}", a, b)

    def select(self, mask: str, yes: Operand, no: Operand) -> str:
        """Choose between two operands in each lane.

        Args:
            mask: The name of the condition.
            yes: The value where it is true.
            no: The value where it is false.

        Returns:
            The name of the result.
        """
        real = self.lanes.real
        return self.emit(f"select {self.lanes.mask} {mask}, {real} {self.text(yes)}, {real} {self.text(no)}")

    def intrinsic(self, name: str, *operands: Operand) -> str:
        """Declare and call one of LLVM's built-in functions.

        Args:
            name: Its name without prefix or type, such as `sqrt`.
            *operands: Its arguments.

        Returns:
            The name of the result.
        """
        lanes = self.lanes
        function = f"llvm.{name}.v{lanes.width}f{lanes.bits}"
        self.declarations.add(f"declare {lanes.real} @{function}({', '.join([lanes.real] * len(operands))})")
        return self.call(lanes.real, f"@{function}", *operands)

    def call(self, result_type: str, symbol: str, *operands: Operand) -> str:
        """Call a function whose arguments are floating-point vectors.

        Args:
            result_type: The LLVM type that it returns.
            symbol: Its name, with the `@`.
            *operands: Its arguments.

        Returns:
            The name of the result.
        """
        arguments = ", ".join(f"{self.lanes.real} {self.text(operand)}" for operand in operands)
        return self.emit(f"call {result_type} {symbol}({arguments})")

    def bits_of(self, value: str) -> str:
        """Reinterpret floating-point numbers as integers.

        Args:
            value: The name of a floating-point vector.

        Returns:
            The name of the integer vector with the same bits.
        """
        return self.emit(f"bitcast {self.lanes.real} {value} to {self.lanes.integer}")

    def from_bits(self, bits: str) -> str:
        """Reinterpret integers as floating-point numbers.

        Args:
            bits: The name of an integer vector.

        Returns:
            The name of the floating-point vector with the same bits.
        """
        return self.emit(f"bitcast {self.lanes.integer} {bits} to {self.lanes.real}")

    def on_bits(self, instruction: str, a: str, b: str | int) -> str:
        """Add an integer instruction with two operands.

        Args:
            instruction: Its LLVM name, such as `shl`.
            a: The name of an integer vector.
            b: The name of another, or a constant for every lane.

        Returns:
            The name of the result.
        """
        second = b if isinstance(b, str) else f"splat (i{self.lanes.bits} {b})"
        return self.emit(f"{instruction} {self.lanes.integer} {a}, {second}")

    def load(self, array: str, index: int) -> str:
        """Read one vector from memory.

        Args:
            array: The name of a pointer.
            index: The offset from it, in vectors.

        Returns:
            The name of the value.
        """
        return self.emit(f"load {self.lanes.real}, ptr {self.address(array, index)}, align {self.lanes.bits // 8}")

    def gather(self, address: int, index: Operand) -> str:
        """Read one entry of a table for each lane.

        Args:
            address: That of the table's first entry. The entries are float64.
            index: The index for each lane, as a whole floating-point number within the table.

        Returns:
            The name of the entries, in the vector's precision.
        """
        lanes = self.lanes
        table = self.emit(f"inttoptr i64 {address} to ptr")
        indices = self.emit(f"fptosi {lanes.real} {self.text(index)} to <{lanes.width} x i32>")
        entries = "poison"
        for lane in range(lanes.width):
            own = self.emit(f"extractelement <{lanes.width} x i32> {indices}, i32 {lane}")
            entry = self.emit(f"load double, ptr {self.emit(f'getelementptr double, ptr {table}, i32 {own}')}")
            if lanes.bits == 32:
                entry = self.emit(f"fptrunc double {entry} to float")
            entries = self.emit(f"insertelement {lanes.real} {entries}, {lanes.element} {entry}, i32 {lane}")
        return entries

    def store(self, value: Operand, array: str, index: int) -> None:
        """Write one vector to memory.

        Args:
            value: What to write.
            array: The name of a pointer.
            index: The offset from it, in vectors.
        """
        address = self.address(array, index)
        self.lines.append(f"store {self.lanes.real} {self.text(value)}, ptr {address}, align {self.lanes.bits // 8}")

    def address(self, array: str, index: int) -> str:
        """Locate one vector in memory.

        Args:
            array: The name of a pointer.
            index: The offset from it, in vectors.

        Returns:
            The name of the pointer to that vector.
        """
        return self.emit(f"getelementptr {self.lanes.real}, ptr {array}, i64 {index}")
