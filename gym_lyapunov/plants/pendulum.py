"""A damped pendulum driven at its pivot."""

from typing import Any

import numpy as np


def dynamics(x: Any, u: Any, mass: float, length: float, damping: float, gravity: float = 9.81) -> Any:
    """x is the angle from upright (rad) and its rate (rad/s); u is the torque (N m)."""
    angle, rate = x
    return np.array([rate, gravity / length * np.sin(angle) + (u[0] - damping * rate) / (mass * length**2)])
