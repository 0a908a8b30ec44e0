"""The order in which a kernel computes a tape's values, in parts of bounded size.

LLVM's time grows faster than the size of a function, so a long tape becomes many short functions.
"""

from typing import NamedTuple

from gym_lyapunov.symbolic.tape import LOOP_OPS, Op, Tape

_PART = 600  # the most instructions in one part


class Roles(NamedTuple):
    """How a kernel repeats a tape.

    The inputs are the carried ones, then any that stay fixed, then those that are fed anew in each step. The outputs
    are the next carried values, and then any that are recorded.

    Attributes:
        carried: How many of the first inputs are replaced by the first outputs after each step.
        fed: How many of the last inputs are read from an array in each step.
    """

    carried: int
    fed: int = 0


class Node(NamedTuple):
    """An instruction whose operands are other nodes. Numbers below the tape's `n_in` stand for its inputs.

    Attributes:
        op: The value of its `Op`.
        a: The number of the first operand.
        b: The number of the second operand. A unary operation repeats the first.
        constant: The instruction's constant c.
    """

    op: int
    a: int
    b: int
    constant: float


class Schedule(NamedTuple):
    """A tape cut into parts, each of which is a list of node numbers.

    Attributes:
        nodes: Every instruction, by its number.
        outputs: The numbers of the tape's outputs.
        before: The parts that depend only on fixed inputs, and so run once.
        each_step: The parts that run in every step. There is at least one, which may be empty.
        slots: For each value that a later part reads, its index in the working space.
    """

    nodes: dict[int, Node]
    outputs: list[int]
    before: list[list[int]]
    each_step: list[list[int]]
    slots: dict[int, int]


def plan(tape: Tape, roles: Roles) -> Schedule:
    """Cut a tape into parts, and move what is the same in every step out of the loop.

    Args:
        tape: The program.
        roles: Which of its inputs change from step to step.

    Returns:
        The parts, and the working space that they share.
    """
    nodes = {}
    node_in = list(range(tape.n_registers))
    varying = {*range(roles.carried), *range(tape.n_in - roles.fed, tape.n_in)}
    rows = zip(tape.code.tolist(), tape.constants.tolist(), strict=True)
    for number, ((op, result, a, b), constant) in enumerate(rows, tape.n_in):
        nodes[number] = Node(op, node_in[a], node_in[b], constant)
        # A loop overwrites its arguments, so they are passed anew in each step.
        if op in LOOP_OPS or (op != Op.CONST and (node_in[a] in varying or node_in[b] in varying)):
            varying.add(number)
        node_in[result] = number
    outputs = [node_in[register] for register in tape.outputs.tolist()]

    order = [number for number in nodes if nodes[number].op != Op.CONST]
    before = _parts([number for number in order if number not in varying])
    each_step = _parts([number for number in order if number in varying]) or [[]]

    parts = [*before, *each_step]
    slots = dict[int, int]()
    part_of = {number: index for index, part in enumerate(parts) for number in part}
    uses = [(operand, part_of[number]) for number in order for operand in _values_read(nodes[number])]
    for operand, part in [*uses, *((output, len(parts) - 1) for output in outputs)]:
        if part_of.get(operand, part) != part:
            slots.setdefault(operand, len(slots))
    return Schedule(nodes, outputs, before, each_step, slots)


def _values_read(node: Node) -> tuple[int, ...]:
    """The other operands of a loop's instructions only keep them in order."""
    if node.op in LOOP_OPS:
        return (node.a,) if node.op == Op.ARGUMENT else ()
    return node.a, node.b


def _parts(order: list[int]) -> list[list[int]]:
    return [order[start : start + _PART] for start in range(0, len(order), _PART)]
