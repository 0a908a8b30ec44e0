"""A traced function as plain arrays: the form that the compiler, the verifier and the C export read."""

import itertools
from collections.abc import Collection, Mapping
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic.lookup import entries_of
from gym_lyapunov.symbolic.loops import WhileLoop, called_functions


class Op(IntEnum):
    """What an instruction computes from its registers a and b and its constant c.

    The operations without a comment have CasADi's names and meanings.
    """

    CONST = 0  # c
    ADD = 1
    SUB = 2
    MUL = 3
    DIV = 4
    SHIFT = 5  # a + c
    SCALE = 6  # a * c
    ADD_SCALED = 7  # a * c + b, rounded twice
    SQ = 8
    FMIN = 9
    FMAX = 10
    FABS = 11
    LT = 12
    LE = 13
    EQ = 14
    NE = 15
    NOT = 16
    AND = 17
    OR = 18
    IF_ELSE_ZERO = 19  # b if a else 0
    SIN = 20
    COS = 21
    TANH = 22
    EXP = 23
    LOG = 24
    LOG1P = 25
    SQRT = 26
    INV = 27
    POW = 28
    SIGN = 29
    TAN = 30
    ASIN = 31
    ACOS = 32
    ATAN = 33
    ATAN2 = 34
    SINH = 35
    COSH = 36
    ASINH = 37
    ACOSH = 38
    ATANH = 39
    EXPM1 = 40
    FLOOR = 41
    CEIL = 42
    FMOD = 43
    HYPOT = 44
    COPYSIGN = 45
    LOOKUP = 46  # tables[c + a]
    # A loop is all its arguments, the loop itself, and then its results, with no other instruction between them.
    ARGUMENT = 47  # passes a as the argument number c; b is the argument before
    LOOP = 48  # runs loops[c]; a is its last argument
    RESULT = 49  # the entry c of the last state of the loop a


LOOP_OPS = (Op.ARGUMENT, Op.LOOP, Op.RESULT)


_FROM_CASADI = {getattr(ca, f"OP_{op.name}"): op for op in Op if hasattr(ca, f"OP_{op.name}")}
_FROM_CASADI[ca.OP_CONSTPOW] = Op.POW
_SCALINGS = {ca.OP_NEG: -1.0, ca.OP_TWICE: 2.0, ca.OP_ASSIGN: 1.0}
_JUMPS = {Op.LT, Op.LE, Op.EQ, Op.NE, Op.SIGN, Op.FLOOR, Op.CEIL, Op.FMOD, Op.COPYSIGN}

_NO_OPERAND = -1  # stands for each operand of a constant


class _Node(NamedTuple):
    """An instruction whose operands are the indices of earlier nodes. A unary one names its operand twice."""

    op: Op
    a: int
    b: int
    constant: float


class TapeLoop(NamedTuple):
    """A `WhileLoop` in a tape.

    Attributes:
        body: From the state, followed by any fixed values, to the next state.
        most: The largest number of iterations.
    """

    body: "Tape"
    most: int


class Tape(NamedTuple):
    """A program without branches. The inputs fill the first registers, which no instruction overwrites.

    Attributes:
        code: Of shape (instructions, 4), uint32: the `Op`, and the registers of the result, a and b. The result's
            register differs from both operands'.
        constants: Of shape (instructions,), float64: each instruction's c.
        outputs: Of shape (n_out,), uint32: the registers that hold the result.
        n_in: The number of inputs.
        n_registers: The number of registers, including those of the inputs.
        tables: The entries of all its lookup tables in turn, float64.
        loops: Its loops. The verifier and ONNX take only a tape that has none.
    """

    code: np.ndarray
    constants: np.ndarray
    outputs: np.ndarray
    n_in: int
    n_registers: int
    tables: np.ndarray
    loops: tuple[TapeLoop, ...] = ()

    @classmethod
    def of(cls, function: ca.Function) -> "Tape":
        """Read the instructions of a CasADi function.

        Args:
            function: An `SX` function with one input and one output.

        Returns:
            A program with the same values, bit for bit.

        Raises:
            InputError: If the function has an operation that is not among `Op`.
        """
        called = called_functions(function)
        loops = {k: loop for k, each in called.items() if (loop := WhileLoop.behind(each)) is not None}
        offsets, tables = _joined_tables({k: each for k, each in called.items() if k not in loops})
        nodes, outputs = _single_assignment(function, offsets, list(loops))
        tape = _allocate(nodes, outputs, function.nnz_in(0), tables)
        return tape._replace(loops=tuple(TapeLoop(cls.of(loop.body), loop.most) for loop in loops.values()))

    @property
    def usual_length(self) -> int:
        """About how many instructions it runs in most samples, with one iteration of each loop."""
        return len(self.code) + sum(loop.body.usual_length for loop in self.loops)

    @property
    def longest_length(self) -> int:
        """How many instructions it runs if every loop takes all its iterations."""
        return len(self.code) + sum(loop.most * loop.body.longest_length for loop in self.loops)

    def digest(self) -> str:
        """A SHA-256 hash of the expressions, which does not depend on their order on the tape or on their registers."""
        hashes = [f"input {i}" for i in range(self.n_registers)]
        for (op, result, a, b), constant in zip(self.code.tolist(), self.constants.tolist(), strict=True):
            operands = "" if op == Op.CONST else f"{hashes[a]} {hashes[b]}"
            detail = constant.hex()
            if op == Op.LOOP:
                body, most = self.loops[int(constant)]
                detail = f"{body.digest()} {most}"
            hashes[result] = sha256(f"{Op(op).name} {detail} {operands}".encode()).hexdigest()
        expressions = " ".join(hashes[register] for register in self.outputs)
        return sha256(expressions.encode() + self.tables.tobytes()).hexdigest()

    @property
    def jumps(self) -> bool:
        """Whether the program has a discontinuous operation, such as a comparison or rounding."""
        return not _JUMPS.isdisjoint(self.code[:, 0].tolist())

    def uses(self, place: int) -> bool:
        """Tell whether the result is computed from an input.

        Args:
            place: The index of the input.

        Returns:
            True if an instruction or an output reads it.
        """
        operands = self.code[self.code[:, 0] != Op.CONST, 2:]
        return bool((operands == place).any() or (self.outputs == place).any())

    def is_linear(self, unknowns: Collection[int], apart_from: Collection[int] = ()) -> bool:
        """Tell whether the result is a matrix times some inputs, plus terms without them.

        Args:
            unknowns: The indices of the inputs in which the result should be linear.
            apart_from: The indices of inputs on which the matrix must not depend. It may depend on any others.

        Returns:
            True if the form of the instructions shows it. Nonlinear terms that cancel still give False.
        """
        dependence = [_Dependence.NONE] * self.n_registers
        for place in apart_from:
            dependence[place] = _Dependence.APART
        for place in unknowns:
            dependence[place] = _Dependence.LINEAR
        for op, result, a, b in self.code.tolist():
            dependence[result] = _dependence(op, dependence[a], dependence[b])
        return all(dependence[register] != _Dependence.NONLINEAR for register in self.outputs)


class _Dependence(IntEnum):
    """What a value depends on: neither kind of input, only those set apart, or the unknowns, linearly or not."""

    NONE = 0
    APART = 1
    LINEAR = 2
    NONLINEAR = 3


def _dependence(op: int, a: _Dependence, b: _Dependence) -> _Dependence:
    if op == Op.CONST:
        return _Dependence.NONE
    adds = op in (Op.ADD, Op.SUB, Op.SHIFT, Op.SCALE, Op.ADD_SCALED)
    scales_a = op in (Op.MUL, Op.DIV) and b == _Dependence.NONE
    scales_b = op in (Op.MUL, Op.IF_ELSE_ZERO) and a == _Dependence.NONE
    if adds or scales_a or scales_b or max(a, b) < _Dependence.LINEAR:
        return max(a, b)
    return _Dependence.NONLINEAR


def _joined_tables(called: Mapping[int, ca.Function]) -> tuple[dict[int, int], np.ndarray]:
    """Where the table of each lookup begins, by the number of its instruction; and the entries of all tables."""
    by_name = {table.name(): table for table in called.values()}
    entries = {name: entries_of(by_name[name]) for name in sorted(by_name)}
    starts = dict(zip(entries, itertools.accumulate(map(len, entries.values()), initial=0), strict=False))
    return {k: starts[table.name()] for k, table in called.items()}, np.concatenate([np.zeros(0), *entries.values()])


def _single_assignment(
    function: ca.Function, table_offsets: Mapping[int, int], loops: list[int]
) -> tuple[list[_Node], list[int]]:
    """One node for each value, the inputs first; and the nodes of the outputs. Constant operands are folded in.

    `loops` holds the numbers of the instructions that call one.
    """
    nodes = [_Node(Op.SCALE, i, i, 1.0) for i in range(function.nnz_in(0))]
    outputs = [0] * function.nnz_out(0)
    node_in = {}
    for k in range(function.n_instructions()):
        code = function.instruction_id(k)
        sources = function.instruction_input(k)
        targets = function.instruction_output(k)
        if code == ca.OP_INPUT:
            node_in[targets[0]] = sources[1]
            continue
        if code == ca.OP_OUTPUT:
            outputs[targets[1]] = node_in[sources[0]]
            continue
        if code == ca.OP_CALL and k in loops:
            for place, source in enumerate(sources):
                before = len(nodes) - 1 if place else node_in[source]
                nodes.append(_Node(Op.ARGUMENT, node_in[source], before, float(place)))
            loop = len(nodes)
            nodes.append(_Node(Op.LOOP, loop - 1, loop - 1, float(loops.index(k))))
            for place, target in enumerate(targets):
                node_in[target] = len(nodes)
                nodes.append(_Node(Op.RESULT, loop, loop, float(place)))
            continue
        if code == ca.OP_CONST:
            nodes.append(_Node(Op.CONST, _NO_OPERAND, _NO_OPERAND, function.instruction_constant(k)))
        elif code in _SCALINGS:
            nodes.append(_Node(Op.SCALE, node_in[sources[0]], node_in[sources[0]], _SCALINGS[code]))
        elif code == ca.OP_CALL:
            nodes.append(_Node(Op.LOOKUP, node_in[sources[0]], node_in[sources[0]], float(table_offsets[k])))
        elif code in _FROM_CASADI:
            nodes.append(_folded(_FROM_CASADI[code], node_in[sources[0]], node_in[sources[-1]], nodes))
        else:
            raise InputError(f"CasADi operation {code} is not supported. Use arithmetic and elementary functions.")
        node_in[targets[0]] = len(nodes) - 1
    return nodes, outputs


def _folded(op: Op, a: int, b: int, nodes: list[_Node]) -> _Node:
    """The node for an operation, with a constant or scaled operand folded in. Its value is the same, bit for bit."""
    if op == Op.SUB and nodes[b].op == Op.CONST:
        return _Node(Op.SHIFT, a, a, -nodes[b].constant)
    for first, second in ((a, b), (b, a)):
        if op in (Op.ADD, Op.MUL) and nodes[first].op == Op.CONST:
            return _Node(Op.SHIFT if op == Op.ADD else Op.SCALE, second, second, nodes[first].constant)
    for first, second in ((b, a), (a, b)):
        # An input's node is a scaling of itself, which must not be folded.
        if op == Op.ADD and nodes[first].op == Op.SCALE and nodes[first].a != first:
            return _Node(Op.ADD_SCALED, nodes[first].a, second, nodes[first].constant)
    return _Node(op, a, b, 0.0)


def _needed(nodes: list[_Node], outputs: list[int], n_in: int) -> list[int]:
    """The nodes that the outputs depend on, in CasADi's order, which keeps few values waiting at a time."""
    needed = set(outputs)
    for index in range(len(nodes) - 1, n_in - 1, -1):
        if index in needed:
            needed.update((nodes[index].a, nodes[index].b))
    return sorted(index for index in needed if index >= n_in)


def _allocate(nodes: list[_Node], outputs: list[int], n_in: int, tables: np.ndarray) -> Tape:
    """Share registers between values, so that the verifier's working space stays in the cache."""
    order = _needed(nodes, outputs, n_in)
    last_use = {operand: index for index in order for operand in (nodes[index].a, nodes[index].b)}
    last_use |= dict.fromkeys([_NO_OPERAND, *range(n_in), *outputs], -1)  # their registers are never freed
    register = {_NO_OPERAND: 0} | {i: i for i in range(n_in)}
    free: list[int] = []
    rows = []
    size = max(n_in, 1)
    for index in order:
        op, a, b, _ = nodes[index]
        if not free:
            free.append(size)
            size += 1
        register[index] = free.pop()
        rows.append((op, register[index], register[a], register[b]))
        free.extend(register[operand] for operand in sorted({a, b}) if last_use[operand] == index)
    code = np.array(rows, dtype=np.uint32).reshape(-1, 4)
    return Tape(
        code,
        np.array([nodes[index].constant for index in order], dtype=np.float64),
        np.array([register[node] for node in outputs], dtype=np.uint32),
        n_in,
        size,
        tables,
    )
