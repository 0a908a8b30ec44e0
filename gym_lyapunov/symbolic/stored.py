"""A traced function as plain data, so that a file can hold a user's equations and still run no code."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Self

import casadi as ca
import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.schema import Number, Strict
from gym_lyapunov.symbolic.tape import LOOP_OPS, Op
from gym_lyapunov.symbolic.tracing import Traced

MAX_INSTRUCTIONS = 50_000
_MAX_ARGUMENTS = 10_000
_OPS = {op.name.lower(): op for op in Op if op not in (Op.LOOKUP, *LOOP_OPS)}
_WITH_A_CONSTANT: dict[Op, Callable[[ca.SX, ca.SX, float], ca.SX]] = {
    Op.CONST: lambda a, b, c: ca.SX(c),
    Op.SHIFT: lambda a, b, c: a + c,
    Op.SCALE: lambda a, b, c: a * c,
    Op.ADD_SCALED: lambda a, b, c: a * c + b,
}
_BINARY = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FMIN, Op.FMAX, Op.LT, Op.LE, Op.EQ, Op.NE, Op.AND, Op.OR}
_BINARY |= {Op.IF_ELSE_ZERO, Op.POW, Op.ATAN2, Op.FMOD, Op.HYPOT, Op.COPYSIGN}
_PIECEWISE_CONSTANT = {Op.LT, Op.LE, Op.EQ, Op.NE, Op.NOT, Op.SIGN, Op.FLOOR, Op.CEIL}

_Instruction = tuple[str, NonNegativeInt, NonNegativeInt, Number]


class Formulas(Strict):
    """The formulas of a function from one vector to another. Its values are numbered, the arguments first.

    Attributes:
        n_arguments: The length of the vector that it takes.
        instructions: Each gives the next value, from the name of an `Op`, the numbers of two earlier values, and a
            constant.
        results: The numbers of the values that it returns.
    """

    n_arguments: Annotated[int, Field(ge=1, le=_MAX_ARGUMENTS)]
    instructions: Annotated[tuple[_Instruction, ...], Field(max_length=MAX_INSTRUCTIONS)]
    results: Annotated[tuple[NonNegativeInt, ...], Field(max_length=_MAX_ARGUMENTS)]

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        require_known("operation", {name for name, *_ in self.instructions}, _OPS)
        numbered = enumerate(self.instructions, self.n_arguments)
        reads_ahead = any(max(a, b) >= number for number, (_, a, b, _) in numbered)
        if reads_ahead or max(self.results, default=0) >= self.n_arguments + len(self.instructions):
            raise InputError("the formulas use a value before it is computed")
        return self

    @classmethod
    def of(cls, function: Traced) -> Self:
        """Write down a traced function.

        Args:
            function: It must have no loop and no lookup table.

        Returns:
            Its formulas. The largest finite number stands for an infinite constant.

        Raises:
            InputError: If it has more than `MAX_INSTRUCTIONS`.
        """
        tape = function.tape
        if len(tape.code) > MAX_INSTRUCTIONS:
            raise InputError(f"it has {len(tape.code):,} operations, and a controller can store {MAX_INSTRUCTIONS:,}")
        number_in = list(range(tape.n_registers))
        instructions = []
        constants = np.clip(tape.constants, -sys.float_info.max, sys.float_info.max).tolist()
        for number, ((op, result, a, b), constant) in enumerate(
            zip(tape.code.tolist(), constants, strict=True), tape.n_in
        ):
            instructions.append((Op(op).name.lower(), number_in[a], number_in[b], constant))
            number_in[result] = number
        results = [number_in[register] for register in tape.outputs.tolist()]
        return cls(n_arguments=tape.n_in, instructions=tuple(instructions), results=tuple(results))

    @cached_property
    def traced(self) -> Traced:
        """The function, to call on numbers or inside another trace."""
        point = ca.SX.sym("point", self.n_arguments)
        values = ca.vertsplit(point)
        for name, a, b, constant in self.instructions:
            values.append(_value(_OPS[name], values[a], values[b], constant))
        return Traced.of(point, ca.vertcat(ca.SX(0, 1), *(values[number] for number in self.results)))

    def sources(self) -> list[frozenset[int]]:
        """For each value, the numbers of the arguments from which it is computed."""
        found = [frozenset([number]) for number in range(self.n_arguments)]
        for name, a, b, _ in self.instructions:
            found.append(frozenset() if _OPS[name] == Op.CONST else found[a] | found[b])
        return found

    def with_fixed_switches(self, point: np.ndarray, n_unknowns: int) -> Self:
        """Fix each limit, comparison and rounding that depends on the first arguments, as it stands at a point.

        Newton's method for those arguments then cannot get stuck on a saturation.

        Args:
            point: All the arguments.
            n_unknowns: How many of them count.

        Returns:
            Formulas that agree with these near the point, and wherever none of those switches changes.
        """
        every_value = tuple(range(self.n_arguments + len(self.instructions)))
        values = (
            self.model_construct(n_arguments=self.n_arguments, instructions=self.instructions, results=every_value)
            .traced(point)
            .tolist()
        )
        is_unknown = [min(sources, default=n_unknowns) < n_unknowns for sources in self.sources()]
        instructions = list(self.instructions)
        for place, (name, a, b, _) in enumerate(self.instructions):
            number = self.n_arguments + place
            op = _OPS[name]
            if is_unknown[number] and op in (Op.FMIN, Op.FMAX):
                passed = max((a, b), key=lambda each: (values[each] == values[number], is_unknown[each]))
                instructions[place] = ("scale", passed, passed, 1.0)
            elif is_unknown[number] and op == Op.FABS:
                instructions[place] = ("scale", a, a, -1.0 if values[a] < 0 else 1.0)
            elif is_unknown[number] and op in _PIECEWISE_CONSTANT:
                instructions[place] = ("const", 0, 0, values[number])
        return self.model_construct(
            n_arguments=self.n_arguments, instructions=tuple(instructions), results=self.results
        )

    def require_sizes(self, name: str, n_arguments: int, n_results: int) -> None:
        """Refuse formulas that do not fit their place in a controller.

        Args:
            name: The field that holds them.
            n_arguments: How many values they must take.
            n_results: How many they must give.
        """
        if (self.n_arguments, len(self.results)) != (n_arguments, n_results):
            raise InputError(f"{name} must take {n_arguments} values and give {n_results}")


def _value(op: Op, a: ca.SX, b: ca.SX, constant: float) -> ca.SX:
    if op in _WITH_A_CONSTANT:
        return _WITH_A_CONSTANT[op](a, b, constant)
    code = getattr(ca, f"OP_{op.name}")
    return ca.SX.binary(code, a, b) if op in _BINARY else ca.SX.unary(code, a)
