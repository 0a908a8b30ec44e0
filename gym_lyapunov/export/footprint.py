"""What a controller's C takes on a microcontroller, estimated without a cross-compiler.

The costs were fitted to GCC 12 at -O2 with newlib, under QEMU. `scripts/benchmark_chip.py` compares them anew.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from gym_lyapunov.controllers import Controller
from gym_lyapunov.export.operations import Work, operations
from gym_lyapunov.tasks.chip import Core


class Footprint(NamedTuple):
    """The estimates for one controller.

    Attributes:
        instructions: Those of its longest step, which is the first after a reset, with any solver run to its limit.
        flash: The bytes of its code and tables, and of the library's functions that it calls.
        ram: The bytes of its state and its stack.
        single: Whether they are for its form in `float`, and not that in `double`.
    """

    instructions: int
    flash: int
    ram: int
    single: bool


class _Arithmetic(NamedTuple):
    """The instructions for each kind of work, the bytes of code for each operation, and those of its library."""

    instructions: Mapping[Work, float]
    bytes_per_operation: float
    library_bytes: int


def _in_software(add: float, multiply: float, divide: float, choose: float, function: float) -> dict[Work, float]:
    costs = {Work.ADD: add, Work.MULTIPLY: multiply, Work.DIVIDE: divide, Work.CHOOSE: choose, Work.ROUND: choose}
    return costs | {Work.FUSED: 0, Work.TANH: function, Work.FUNCTION: function, Work.MOVE: 3}


_IN_AN_FPU = {
    Work.ADD: 0.75,
    Work.MULTIPLY: 1.8,
    Work.FUSED: -1.15,
    Work.DIVIDE: 1.7,
    Work.CHOOSE: 3.2,
    Work.ROUND: 19,
    Work.TANH: 31,
    Work.FUNCTION: 70,
    Work.MOVE: 1.13,
}
_HARD_FLOAT = _Arithmetic(_IN_AN_FPU, 4.6, 450)
_ARITHMETIC: dict[tuple[Core, bool], _Arithmetic] = {  # by the core, and whether it computes in float
    ("cortex-m4f", True): _HARD_FLOAT,
    ("cortex-m7", True): _HARD_FLOAT,
    ("cortex-m7", False): _Arithmetic(_IN_AN_FPU | {Work.ROUND: 2, Work.TANH: 100, Work.FUNCTION: 90}, 5.4, 700),
    ("cortex-m0", True): _Arithmetic(_in_software(45, 135, 300, 60, 2350), 6, 4200),
    ("cortex-m4f", False): _Arithmetic(_in_software(35, 70, 250, 80, 3500), 10, 3000),
    ("cortex-m0", False): _Arithmetic(_in_software(75, 300, 500, 105, 8900), 10, 7800),
}
_LIBM_BYTES = 5000  # once any function of it is called
_FRAME_BYTES = 130  # of saved registers on the stack


def footprint(controller: Controller, core: Core, single: bool) -> Footprint:
    """Estimate the instructions, flash and RAM of a controller's C.

    Args:
        controller: The controller.
        core: The processor.
        single: Whether it computes in `float`.

    Returns:
        The estimates.
    """
    counted = operations(controller, single)
    arithmetic = _ARITHMETIC[core, single]
    number_bytes = 4 if single else 8
    code = arithmetic.bytes_per_operation * counted.written.total() + arithmetic.library_bytes
    calls_libm = counted.written[Work.FUNCTION] or (counted.written[Work.TANH] and not single)
    return Footprint(
        instructions=round(_weighted(counted.longest, arithmetic.instructions)),
        flash=round(code + number_bytes * counted.constants + _LIBM_BYTES * bool(calls_libm)),
        ram=number_bytes * (counted.state + counted.working) + _FRAME_BYTES,
        single=single,
    )


def _weighted(counts: Counter[Work], costs: Mapping[Work, float]) -> float:
    return sum(costs[work] * count for work, count in counts.items())
