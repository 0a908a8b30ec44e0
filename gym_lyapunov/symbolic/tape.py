"""A traced function as plain arrays: the form that the compiler, the verifier and the C export read."""

from collections.abc import Collection
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.errors import InputError


class Op(IntEnum):
    """What an instruction computes from its registers a and b and its constant c. Other names are CasADi's."""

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


_FROM_CASADI = {getattr(ca, f"OP_{op.name}"): op for op in Op if hasattr(ca, f"OP_{op.name}")}
_FROM_CASADI[ca.OP_CONSTPOW] = Op.POW
_SCALINGS = {ca.OP_NEG: -1.0, ca.OP_TWICE: 2.0, ca.OP_ASSIGN: 1.0}
_JUMPS = {Op.LT, Op.LE, Op.EQ, Op.NE, Op.SIGN, Op.FLOOR, Op.CEIL, Op.FMOD, Op.COPYSIGN}

_Node = tuple[Op, int, int, float]


class Tape(NamedTuple):
    """A straight-line program. The inputs fill the first registers, which no instruction overwrites."""

    code: np.ndarray  # (instructions, 4) uint32: op, result, a, b; the result differs from both operands
    constants: np.ndarray  # (instructions,) float64
    outputs: np.ndarray  # (n_out,) uint32: the registers that hold the result
    n_in: int
    n_registers: int

    @classmethod
    def of(cls, function: ca.Function) -> "Tape":
        """Read the instructions of a CasADi function with one input and one output."""
        nodes, outputs = _single_assignment(function)
        return _allocate(nodes, outputs, function.nnz_in(0))

    def digest(self) -> str:
        """Identifies the expressions, whatever their order on the tape and their registers."""
        held = [f"input {i}" for i in range(self.n_registers)]
        for (op, result, a, b), constant in zip(self.code.tolist(), self.constants.tolist(), strict=True):
            operands = "" if op == Op.CONST else f"{held[a]} {held[b]}"
            held[result] = sha256(f"{Op(op).name} {constant.hex()} {operands}".encode()).hexdigest()
        return sha256(" ".join(held[register] for register in self.outputs).encode()).hexdigest()

    @property
    def jumps(self) -> bool:
        """Whether it has an operation that is not continuous."""
        return not _JUMPS.isdisjoint(self.code[:, 0].tolist())

    def uses(self, place: int) -> bool:
        """Whether the result is computed from this input."""
        operands = self.code[self.code[:, 0] != Op.CONST, 2:]
        return bool((operands == place).any() or (self.outputs == place).any())

    def is_linear(self, unknowns: Collection[int], apart_from: Collection[int] = ()) -> bool:
        """Whether the result is a matrix times the inputs at `unknowns`, plus terms without them.

        The matrix may depend on any other input, except those in `apart_from`.
        """
        held = [_Dependence.NONE] * self.n_registers
        for place in apart_from:
            held[place] = _Dependence.APART
        for place in unknowns:
            held[place] = _Dependence.LINEAR
        for op, result, a, b in self.code.tolist():
            held[result] = _dependence(op, held[a], held[b])
        return all(held[register] != _Dependence.NONLINEAR for register in self.outputs)


class _Dependence(IntEnum):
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


def _single_assignment(function: ca.Function) -> tuple[list[_Node], list[int]]:
    """One node per value, the inputs first. Constant operands move into the instruction."""
    nodes: list[_Node] = [(Op.SCALE, i, i, 1.0) for i in range(function.nnz_in(0))]
    outputs = [0] * function.nnz_out(0)
    held = {}
    for k in range(function.n_instructions()):
        code = function.instruction_id(k)
        sources = function.instruction_input(k)
        targets = function.instruction_output(k)
        if code == ca.OP_INPUT:
            held[targets[0]] = sources[1]
            continue
        if code == ca.OP_OUTPUT:
            outputs[targets[1]] = held[sources[0]]
            continue
        if code == ca.OP_CONST:
            nodes.append((Op.CONST, -1, -1, function.instruction_constant(k)))
        elif code in _SCALINGS:
            nodes.append((Op.SCALE, held[sources[0]], held[sources[0]], _SCALINGS[code]))
        elif code in _FROM_CASADI:
            nodes.append(_folded(_FROM_CASADI[code], held[sources[0]], held[sources[-1]], nodes))
        else:
            raise InputError(f"CasADi operation {code} is not supported. Use arithmetic and elementary functions.")
        held[targets[0]] = len(nodes) - 1
    return nodes, outputs


def _folded(op: Op, a: int, b: int, nodes: list[_Node]) -> _Node:
    """The same value, bit for bit, from fewer instructions."""
    if op == Op.SUB and nodes[b][0] == Op.CONST:
        return Op.SHIFT, a, a, -nodes[b][3]
    for first, second in ((a, b), (b, a)):
        if op in (Op.ADD, Op.MUL) and nodes[first][0] == Op.CONST:
            return Op.SHIFT if op == Op.ADD else Op.SCALE, second, second, nodes[first][3]
    for first, second in ((b, a), (a, b)):
        if op == Op.ADD and nodes[first][0] == Op.SCALE and nodes[first][1] != first:
            return Op.ADD_SCALED, nodes[first][1], second, nodes[first][3]
    return op, a, b, 0.0


def _needed(nodes: list[_Node], outputs: list[int], n_in: int) -> list[int]:
    """The nodes that the outputs depend on, in CasADi's order, which keeps few values waiting at a time."""
    needed = set(outputs)
    for index in range(len(nodes) - 1, n_in - 1, -1):
        if index in needed:
            needed.update(nodes[index][1:3])
    return sorted(index for index in needed if index >= n_in)


def _allocate(nodes: list[_Node], outputs: list[int], n_in: int) -> Tape:
    """Share registers between values, so that the verifier's working space stays in the cache."""
    order = _needed(nodes, outputs, n_in)
    last_use = {operand: index for index in order for operand in nodes[index][1:3]}
    last_use |= dict.fromkeys([-1, *range(n_in), *outputs], -1)
    register = {-1: 0} | {i: i for i in range(n_in)}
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
        np.array([nodes[index][3] for index in order], dtype=np.float64),
        np.array([register[node] for node in outputs], dtype=np.uint32),
        n_in,
        size,
    )
