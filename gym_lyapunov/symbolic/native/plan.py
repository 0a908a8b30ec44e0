"""The order in which a kernel computes a tape's values, in parts of bounded size.

LLVM's time grows faster than the size of a function, so a long tape becomes many short functions.
"""

from typing import NamedTuple

from gym_lyapunov.symbolic.tape import Op, Tape

_PART = 600  # instructions


class Roles(NamedTuple):
    """How a kernel repeats a tape.

    The inputs are the carried ones, then any that stay fixed, then those that are fed anew in each step. The outputs
    are the next carried values, and then any that are recorded.
    """

    carried: int
    fed: int = 0


class Node(NamedTuple):
    """An instruction whose operands are other nodes. Numbers below the tape's `n_in` stand for its inputs."""

    op: int
    a: int
    b: int
    constant: float


class Schedule(NamedTuple):
    nodes: dict[int, Node]
    outputs: list[int]
    before: list[list[int]]  # parts that depend only on fixed inputs, and so run once
    each_step: list[list[int]]
    slots: dict[int, int]  # where in the working space a value waits for a later part


def plan(tape: Tape, roles: Roles) -> Schedule:
    nodes = {}
    held = list(range(tape.n_registers))
    varying = {*range(roles.carried), *range(tape.n_in - roles.fed, tape.n_in)}
    rows = zip(tape.code.tolist(), tape.constants.tolist(), strict=True)
    for number, ((op, result, a, b), constant) in enumerate(rows, tape.n_in):
        nodes[number] = Node(op, held[a], held[b], constant)
        if op != Op.CONST and (held[a] in varying or held[b] in varying):
            varying.add(number)
        held[result] = number
    outputs = [held[register] for register in tape.outputs.tolist()]

    order = [number for number in nodes if nodes[number].op != Op.CONST]
    before = _parts([number for number in order if number not in varying])
    each_step = _parts([number for number in order if number in varying]) or [[]]

    parts = [*before, *each_step]
    slots = dict[int, int]()
    home = {number: index for index, part in enumerate(parts) for number in part}
    uses = [(operand, home[number]) for number in order for operand in (nodes[number].a, nodes[number].b)]
    for operand, part in [*uses, *((output, len(parts) - 1) for output in outputs)]:
        if home.get(operand, part) != part:
            slots.setdefault(operand, len(slots))
    return Schedule(nodes, outputs, before, each_step, slots)


def _parts(order: list[int]) -> list[list[int]]:
    return [order[start : start + _PART] for start in range(0, len(order), _PART)]
