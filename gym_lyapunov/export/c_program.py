"""A tape as C statements."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gym_lyapunov.export.c_numbers import INDENT, NumberWriter
from gym_lyapunov.symbolic import HUGE, Op, Tape
from gym_lyapunov.symbolic.tape import LOOP_OPS

_NAME_DIGITS = 8  # of a digest, in the name of a function
_READING = "reading["
# Any other operation is the function of libm that has its name.
_EXPRESSIONS = {
    Op.ADD: "{a} + {b}",
    Op.SUB: "{a} - {b}",
    Op.MUL: "{a} * {b}",
    Op.DIV: "{a} / {b}",
    Op.SHIFT: "{a} + {c}",
    Op.SCALE: "{a} * {c}",
    Op.ADD_SCALED: "({a} * {c}) + {b}",
    Op.SQ: "{a} * {a}",
    Op.FMIN: "smaller({a}, {b})",
    Op.FMAX: "larger({a}, {b})",
    Op.TANH: "hyperbolic_tangent({a})",
    Op.FMOD: "fmod{f}({a}, {b})",
    Op.POW: "pow{f}({a}, {b})",
    Op.ATAN2: "atan2{f}({a}, {b})",
    Op.HYPOT: "hypot{f}({a}, {b})",
    Op.COPYSIGN: "copysign{f}({a}, {b})",
    Op.LT: "({a} < {b}) ? 1.0{f} : 0.0{f}",
    Op.LE: "({a} <= {b}) ? 1.0{f} : 0.0{f}",
    Op.EQ: "({a} == {b}) ? 1.0{f} : 0.0{f}",
    Op.NE: "({a} != {b}) ? 1.0{f} : 0.0{f}",
    Op.NOT: "({a} == 0.0{f}) ? 1.0{f} : 0.0{f}",
    Op.AND: "(({a} != 0.0{f}) && ({b} != 0.0{f})) ? 1.0{f} : 0.0{f}",
    Op.OR: "(({a} != 0.0{f}) || ({b} != 0.0{f})) ? 1.0{f} : 0.0{f}",
    Op.IF_ELSE_ZERO: "({a} != 0.0{f}) ? {b} : 0.0{f}",
    Op.INV: "1.0{f} / {a}",
    Op.SIGN: "({a} > 0.0{f}) ? 1.0{f} : (({a} < 0.0{f}) ? -1.0{f} : 0.0{f})",
}
_WITH_A_FACTOR_OF_ONE = {
    (Op.SCALE, 1): "{a}",
    (Op.SCALE, -1): "-{a}",
    (Op.ADD_SCALED, 1): "{b} + {a}",
    (Op.ADD_SCALED, -1): "{b} - {a}",
}

Operand = str | float
"""A C variable, or a constant."""


class Statement(NamedTuple):
    """An instruction of a tape that takes work.

    Attributes:
        op: What it computes.
        target: The variable that it sets.
        a: Its first operand.
        b: Its second. Of a minimum or a maximum, that is any constant.
        c: Its own constant.
    """

    op: Op
    target: str
    a: Operand
    b: Operand
    c: float


def entries(array: str, count: int) -> list[str]:
    """Name the first entries of a C array."""
    return [f"{array}[{index}]" for index in range(count)]


def statements(tape: Tape, inputs: Sequence[str]) -> tuple[list[Statement], list[Operand]]:
    """List a tape's instructions, with its constants in their places.

    Args:
        tape: The program.
        inputs: The C variables that hold its inputs. Those of the array `reading` are known to be within `HUGE`.

    Returns:
        The statements, which set entries of the array `w`; and the operands that are the tape's outputs.
    """
    held: dict[int, Operand] = dict(enumerate(inputs))
    found = []
    for (op, result, first, second), c in zip(tape.code.tolist(), tape.constants.tolist(), strict=True):
        if op == Op.CONST:
            held[result] = c
            continue
        a, b = held[first], held[second]
        if op in (Op.FMIN, Op.FMAX):
            if isinstance(a, float):
                a, b = b, a
            if str(a).startswith(_READING) and b == (HUGE if op == Op.FMIN else -HUGE):
                held[result] = a
                continue
        held[result] = target = f"w[{result - tape.n_in}]"
        found.append(Statement(Op(op), target, a, b, c))
    return found, [held[register] for register in tape.outputs.tolist()]


class ProgramWriter:
    """Writes tapes as the bodies of C functions. The templates call it `program`."""

    def __init__(self, write: NumberWriter) -> None:
        self._write = write
        self._bodies: set[str] = set()  # the names of those that are written

    def loop_bodies(self, tape: Tape) -> str:
        """Write the body of each of a program's loops as a C function, unless that has been done.

        Args:
            tape: The program, which must be written after this.

        Returns:
            The definitions, each followed by a blank line.
        """
        definitions = []
        for body, _ in tape.loops:
            if (name := _body_name(body)) not in self._bodies:
                self._bodies.add(name)
                header = f"/* One iteration of a solver. */\nstatic void {name}(real *iterate)"
                code = self(body, {"iterate": body.n_in}, {"iterate": len(body.outputs)})
                definitions.append(f"{self.loop_bodies(body)}{header}\n{{\n{code}\n}}\n\n")
        return "".join(definitions)

    def __call__(self, tape: Tape, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> str:
        """Write a program as the body of a C function.

        Args:
            tape: The program.
            inputs: The length of each array that holds its inputs, in order.
            outputs: Likewise. An array may be both. If the first is `features`, the function `network` is called on
                those as soon as they are known, and fills the array `action`.

        Returns:
            Indented statements.
        """
        sources = [name for array in inputs.items() for name in entries(*array)]
        targets = [name for array in outputs.items() for name in entries(*array)]
        found, results = statements(tape, sources)
        stores = {target: value for target, value in zip(targets, results, strict=True) if target != value}
        features = {name: stores.pop(name) for name in entries("features", outputs.get("features", 0))}
        last_setter = {each.target: place for place, each in enumerate(found)}
        cut = max((last_setter.get(str(value), -1) + 1 for value in features.values()), default=0)

        lines = [f"real w[{tape.n_registers - tape.n_in}];"] if found else []
        if tape.loops:
            lines.append(f"real state[{max(body.n_in for body, _ in tape.loops)}];")
        lines += self._lines(tape, found[:cut])
        if features:
            lines += [*self._assignments(features), "network(features, action);"]
        lines += [*self._lines(tape, found[cut:]), *self._assignments(stores)]
        arrays = dict.fromkeys([*inputs, *outputs])
        lines += [f"(void){name};" for name in arrays if not any(f"{name}[" in line for line in lines)]
        return textwrap.indent("\n".join(lines), INDENT)

    def _assignments(self, values: Mapping[str, Operand]) -> list[str]:
        """A value that is itself among the targets is saved first."""
        saved = {value: f"old{place}" for place, value in enumerate(values.values()) if value in values}
        return [
            *(f"const real {name} = {value};" for value, name in saved.items()),
            *(f"{target} = {self._text(saved.get(value, value))};" for target, value in values.items()),
        ]

    def _lines(self, tape: Tape, found: Sequence[Statement]) -> Iterator[str]:
        for op, target, a, b, c in found:
            if op not in LOOP_OPS:
                usual = _EXPRESSIONS.get(op, op.name.lower() + "{f}({a})")
                form = _WITH_A_FACTOR_OF_ONE.get((op, self._write.rounded(c)), usual)  # type: ignore[arg-type]
                value = form.format(a=self._text(a), b=self._text(b), c=self._text(c), f=self._write.suffix)
                yield f"{target} = {value};"
            elif op == Op.ARGUMENT:
                yield f"state[{int(c)}] = {self._text(a)};"
            elif op == Op.RESULT:
                yield f"{target} = state[{int(c)}];"
            else:
                body, most = tape.loops[int(c)]
                yield f"for (int iteration = 0; (iteration < {most}) && (state[0] > {self._text(0.0)}); ++iteration) {{"
                yield f"{INDENT}{_body_name(body)}(state);"
                yield "}"

    def _text(self, operand: Operand) -> str:
        return operand if isinstance(operand, str) else self._write.number(operand)


def _body_name(body: Tape) -> str:
    return f"iterate_{body.digest()[:_NAME_DIGITS]}"
