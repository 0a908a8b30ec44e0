"""Angles that wrap: two that differ by whole turns are the same."""

import math

import numpy as np

from gym_lyapunov.symbolic.scalars import Value

TURN = 2 * math.pi
"""A whole turn, in radians."""


def nearest_angle(angle: Value, reference: Value) -> Value:
    """Add whole turns to an angle, so that it comes within half a turn of another. This can be traced.

    Args:
        angle: In radians.
        reference: The other angle, in radians.

    Returns:
        The equivalent angle, whose difference from `reference` is the short way round.
    """
    return angle - TURN * np.floor((angle - reference) / TURN + 0.5)
