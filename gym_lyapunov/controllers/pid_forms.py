"""A PID loop's gains in the forms that drives and PLCs take."""

import math
from typing import NamedTuple

from gym_lyapunov.controllers.pid import Loop

FILTER_DIVISOR = 10
"""The derivative time over its filter's time constant, in a plain PID."""


class TimeForm(NamedTuple):
    """A gain with two times, in seconds.

    Attributes:
        kc: The controller's gain.
        ti: The integral time, or None without an integrator.
        td: The derivative time.
    """

    kc: float
    ti: float | None
    td: float


def isa_form(loop: Loop) -> TimeForm | None:
    """Write a loop as `Kc (1 + 1 / (Ti s) + Td s)`. There is no such form unless all its gains have kp's sign."""
    if not loop.kp or loop.ki / loop.kp < 0 or loop.kd / loop.kp < 0:
        return None
    return TimeForm(loop.kp, loop.kp / loop.ki if loop.ki else None, loop.kd / loop.kp)


def series_form(loop: Loop) -> TimeForm | None:
    """Write a loop as `Kc (1 + 1 / (Ti s)) (1 + Td s)`. There is no such form if its zeros are complex."""
    isa = isa_form(loop)
    if isa is None or isa.ti is None:
        return isa
    if 4 * isa.td > isa.ti:
        return None
    factor = (1 + math.sqrt(1 - 4 * isa.td / isa.ti)) / 2
    return TimeForm(isa.kc * factor, isa.ti * factor, isa.td / factor)
