"""A tape as an LLVM module.

Arithmetic is rounded just as the tape states it, so it agrees bit for bit with CasADi on every processor.
"""

import math
from collections.abc import Iterator, Sequence
from string import Template

import numpy as np

from gym_lyapunov.symbolic.native.elementary import Elementary
from gym_lyapunov.symbolic.native.plan import Roles, Schedule
from gym_lyapunov.symbolic.native.writer import Operand, VectorType, Writer
from gym_lyapunov.symbolic.tape import LOOP_OPS, Op, Tape

_ARITHMETIC = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
_COMPARISONS = {Op.LT: "olt", Op.LE: "ole", Op.EQ: "oeq", Op.NE: "une"}
_INTRINSICS = {Op.FABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.CEIL: "ceil"}
_INTRINSICS_OF_TWO = {Op.FMIN: "minnum", Op.FMAX: "maxnum", Op.COPYSIGN: "copysign"}
_LIBRARY_OF_TWO = (Op.POW, Op.ATAN2, Op.FMOD, Op.HYPOT)
_PARTS_PER_MODULE = 3
_ARRAYS = "ptr noalias %inputs, ptr noalias %space, ptr noalias %fed, ptr noalias %recorded"

# `run` takes blocks of lanes one after another. The inputs are laid out as (block, value, lane), and what is fed and
# recorded as (block, step, value, lane). The feed is read from its last step backwards, as an adjoint needs.
# `once` takes one step on one array, which holds the inputs, then room for the outputs, then the working space.
_ENTRIES = Template("""
define void @run(ptr %all.inputs, ptr %space, ptr %all.fed, ptr %all.recorded, i64 %blocks, i64 %steps) nounwind {
entry:
  br label %begin
begin:
  %block = phi i64 [0, %entry], [%next.block, %end]
  %inputs = getelementptr [$n_inputs x $real], ptr %all.inputs, i64 %block
  %first = mul i64 %block, %steps
  $before
  br label %advance
advance:
  %step = phi i64 [0, %begin], [%next.step, %advance]
  %next.step = add i64 %step, 1
  %forward = add i64 %first, %step
  %left = sub i64 %steps, %next.step
  %backward = add i64 %first, %left
  %fed = getelementptr [$n_fed x $real], ptr %all.fed, i64 %backward
  %recorded = getelementptr [$n_recorded x $real], ptr %all.recorded, i64 %forward
  $each_step
  %more.steps = icmp slt i64 %next.step, %steps
  br i1 %more.steps, label %advance, label %end
end:
  %next.block = add i64 %block, 1
  %more.blocks = icmp slt i64 %next.block, %blocks
  br i1 %more.blocks, label %begin, label %done
done:
  ret void
}

define void @once(ptr %inputs) nounwind {
  %recorded = getelementptr $real, ptr %inputs, i64 $n_inputs
  %space = getelementptr $real, ptr %recorded, i64 $n_recorded
  call void @run(ptr %inputs, ptr %space, ptr null, ptr %recorded, i64 1, i64 1)
  ret void
}
""")

# A loop works on an array that its body's `once` takes. It goes on while any lane does. A lane that has finished keeps
# its state, so no result depends on the other lanes.
_LOOP = Template("""
define void @loop$number(ptr %state) nounwind {
entry:
  br label %check
check:
  %count = phi i64 [0, %entry], [%next.count, %keep]
  %flag = load $real, ptr %state, align $align
  %going = fcmp ogt $real %flag, zeroinitializer
  %going.bits = bitcast $mask %going to i$width
  %any = icmp ne i$width %going.bits, 0
  %allowed = icmp slt i64 %count, $most
  %again = and i1 %any, %allowed
  br i1 %again, label %iterate, label %done
iterate:
  %body = inttoptr i64 $body to ptr
  call void %body(ptr %state)
  %next.count = add i64 %count, 1
  br label %keep
keep:
  %place = phi i64 [0, %iterate], [%next.place, %keep]
  %old.at = getelementptr $real, ptr %state, i64 %place
  %new.at = getelementptr $real, ptr %old.at, i64 $n_inputs
  %old = load $real, ptr %old.at, align $align
  %new = load $real, ptr %new.at, align $align
  %kept = select $mask %going, $real %new, $real %old
  store $real %kept, ptr %old.at, align $align
  %next.place = add i64 %place, 1
  %more = icmp slt i64 %next.place, $n_carried
  br i1 %more, label %keep, label %check
done:
  ret void
}
""")


def module_texts(
    tape: Tape, roles: Roles, planned: Schedule, lanes: VectorType, bodies: Sequence[int] = ()
) -> Iterator[str]:
    """Write a tape as LLVM modules. Each compiles in a fraction of a second, which is how long Ctrl-C must wait.

    Args:
        tape: The program.
        roles: Which of its inputs are carried from step to step, and which are fed anew.
        planned: The result of `plan` for that tape and those roles.
        lanes: The vector type to compute in.
        bodies: For each of the tape's loops, the address of its body's `once`.

    Yields:
        The assembly of each module, to compile in turn. The last defines the entry points `run` and `once`.
    """
    if bodies:
        yield "".join(_loop(number, tape, body, lanes) for number, body in enumerate(bodies))
    parts = [*planned.before, *planned.each_step]
    for first in range(0, len(parts), _PARTS_PER_MODULE):
        declarations: set[str] = set()
        library: set[Elementary] = set()
        functions = []
        for index, numbers in enumerate(parts[first : first + _PARTS_PER_MODULE], first):
            part = _Part(Writer(lanes, declarations), tape.n_in - roles.fed, planned, library, tape.tables)
            part.compute(numbers)
            if index == len(parts) - 1:
                part.deliver(roles.carried)
            functions += [f"define void @part{index}({_ARRAYS}) nounwind {{", *part.out.lines, "ret void", "}"]
        functions += [function.definition(lanes, declarations) for function in sorted(library)]
        if index == len(parts) - 1:
            declarations |= {f"declare void @part{earlier}({_ARRAYS})" for earlier in range(first)}
            functions.append(_entries(tape, roles, planned, lanes))
        yield "\n".join([*sorted(declarations), *functions])


def _loop(number: int, tape: Tape, body: int, lanes: VectorType) -> str:
    loop = tape.loops[number]
    return _LOOP.substitute(
        number=number,
        real=lanes.real,
        mask=lanes.mask,
        width=lanes.width,
        align=lanes.bits // 8,
        most=loop.most,
        body=body,
        n_inputs=loop.body.n_in,
        n_carried=len(loop.body.outputs),
    )


def _entries(tape: Tape, roles: Roles, planned: Schedule, lanes: VectorType) -> str:
    def calls(indices: range, arrays: str) -> str:
        return "\n".join(f"call void @part{index}(ptr %inputs, ptr %space, {arrays})" for index in indices)

    n_before = len(planned.before)
    n_parts = n_before + len(planned.each_step)
    return _ENTRIES.substitute(
        real=lanes.real,
        n_inputs=tape.n_in - roles.fed,
        n_fed=roles.fed,
        n_recorded=len(planned.outputs) - roles.carried,
        before=calls(range(n_before), "ptr null, ptr null"),
        each_step=calls(range(n_before, n_parts), "ptr %fed, ptr %recorded"),
    )


class _Part:
    """The writer of one part's function.

    Args:
        out: Takes the instructions.
        first_fed: The index of the first input that is fed anew in each step.
        planned: The schedule of the whole tape.
        library: Gathers the elementary functions that the part calls.
        tables: The tape's lookup tables. The code holds their address, so they must outlive it.
    """

    def __init__(
        self, out: Writer, first_fed: int, planned: Schedule, library: set[Elementary], tables: np.ndarray
    ) -> None:
        self.out = out
        self._tables = tables
        self._first_fed = first_fed
        self._plan = planned
        self._library = library
        self._values: dict[int, Operand] = {}
        self._masks: dict[int, str] = {}
        self._calls: dict[tuple[object, ...], str] = {}

    def compute(self, numbers: list[int]) -> None:
        """Write the instructions of the nodes with these numbers, and store the values that later parts need."""
        for number in numbers:
            if self._plan.nodes[number].op in LOOP_OPS:
                self._loop_instruction(number)
            elif (mask := self._test(number)) is None:
                self._values[number] = self._calculate(number)
            else:
                self._masks[number] = mask
                self._values[number] = self.out.select(mask, 1.0, 0.0)
            if number in self._plan.slots:
                self.out.store(self._values[number], "%space", self._plan.slots[number])

    def deliver(self, carried: int) -> None:
        """Store the outputs. All are read before any is written, since one may be another's input."""
        values = [self._value(number) for number in self._plan.outputs]
        for index, value in enumerate(values[:carried]):
            self.out.store(value, "%inputs", index)
        for index, value in enumerate(values[carried:]):
            self.out.store(value, "%recorded", index)

    def _loop_instruction(self, number: int) -> None:
        """Loops work in the space behind the slots."""
        out = self.out
        node = self._plan.nodes[number]
        first = len(self._plan.slots)
        index = int(node.constant)
        if node.op == Op.ARGUMENT:
            out.store(self._value(node.a), "%space", first + index)
        elif node.op == Op.LOOP:
            out.declarations.add(f"declare void @loop{index}(ptr)")
            out.lines.append(f"call void @loop{index}(ptr {out.address('%space', first)})")
        else:
            self._values[number] = out.load("%space", first + index)

    def _value(self, number: int) -> Operand:
        if number not in self._values:
            self._values[number] = self._fetch(number)
        return self._values[number]

    def _fetch(self, number: int) -> Operand:
        if number in self._plan.slots:
            return self.out.load("%space", self._plan.slots[number])
        if number in self._plan.nodes:
            return self._plan.nodes[number].constant
        if number < self._first_fed:
            return self.out.load("%inputs", number)
        return self.out.load("%fed", number - self._first_fed)

    def _truth(self, number: int) -> str:
        if number not in self._masks:
            self._masks[number] = self.out.compare("une", self._value(number), 0.0)
        return self._masks[number]

    def _test(self, number: int) -> str | None:
        """The mask of an operation that gives 1 or 0. None for any other operation."""
        out = self.out
        node = self._plan.nodes[number]
        op = Op(node.op)
        if op in _COMPARISONS:
            return out.compare(_COMPARISONS[op], self._value(node.a), self._value(node.b))
        if op in (Op.AND, Op.OR):
            return out.emit(f"{op.name.lower()} {out.lanes.mask} {self._truth(node.a)}, {self._truth(node.b)}")
        if op == Op.NOT:
            return out.emit(f"xor {out.lanes.mask} {self._truth(node.a)}, splat (i1 true)")
        return None

    def _calculate(self, number: int) -> str:
        out = self.out
        node = self._plan.nodes[number]
        op = Op(node.op)
        a = self._value(node.a)
        b = self._value(node.b)
        if op in _ARITHMETIC:
            return out.arithmetic(_ARITHMETIC[op], a, b)
        if op == Op.SHIFT:
            return out.add(a, node.constant)
        if op == Op.SCALE:
            return out.multiply(a, node.constant)
        if op == Op.ADD_SCALED:
            return out.add(out.multiply(a, node.constant), b)
        if op == Op.SQ:
            return out.multiply(a, a)
        if op == Op.INV:
            return out.divide(1.0, a)
        if op == Op.IF_ELSE_ZERO:
            return out.select(self._truth(node.a), b, 0.0)
        if op == Op.SIGN:  # zero and NaN stay
            return out.select(out.compare("one", a, 0.0), out.intrinsic("copysign", 1.0, a), a)
        if op == Op.LOOKUP:
            return out.gather(self._tables[int(node.constant) :].ctypes.data, a)
        if op == Op.POW and isinstance(a, float) and 0 < a < math.inf and a != 1 and out.lanes.width > 1:
            return self._elementary("exp", (out.multiply(b, math.log(a)),))  # the C library takes a lane at a time
        if op == Op.POW and isinstance(b, float) and not b.is_integer() and math.isfinite(b) and out.lanes.width > 1:
            return self._elementary("exp", (out.multiply(self._elementary("log", (a,)), b),))
        if op in _INTRINSICS:
            return out.intrinsic(_INTRINSICS[op], a)
        if op in _INTRINSICS_OF_TWO:
            return out.intrinsic(_INTRINSICS_OF_TWO[op], a, b)
        return self._elementary(op.name.lower(), (a, b) if op in _LIBRARY_OF_TWO else (a,))

    def _elementary(self, name: str, operands: tuple[Operand, ...]) -> str:
        out = self.out
        function = Elementary.giving(name, len(operands), self.out.lanes)
        kind = function.result_type(out.lanes)
        key = (function, *map(out.text, operands))
        if key not in self._calls:
            self._library.add(function)
            self._calls[key] = out.call(kind, function.symbol, *operands)
        return out.emit(f"extractvalue {kind} {self._calls[key]}, {function.names.index(name)}")
