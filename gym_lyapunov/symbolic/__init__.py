"""Tracing of plain NumPy functions into programs that the simulator, the verifier and the C export read."""

import numpy as np

from gym_lyapunov.symbolic.layout import Layout
from gym_lyapunov.symbolic.scalars import Value, Vector, array
from gym_lyapunov.symbolic.tape import Op, Tape
from gym_lyapunov.symbolic.tracing import Traced, trace

HUGE = 1e15
"""Stands for infinity wherever a value must stay finite, in float32 too, after a few multiplications."""

TINY = 1e-300
"""Keeps a quotient or a logarithm defined at zero, and changes no other float64."""


def all_finite(values: Vector) -> Value:
    """Test a vector for NaN and infinity, in a way that can be traced."""
    return np.abs(np.sum(values)) < HUGE**2


__all__ = ["HUGE", "TINY", "Layout", "Op", "Tape", "Traced", "Value", "Vector", "all_finite", "array", "trace"]
