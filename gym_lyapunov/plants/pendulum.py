"""A damped pendulum driven at its pivot."""

import numpy as np


def dynamics(
    x: np.ndarray, u: np.ndarray, mass: float, length: float, damping: float, gravity: float = 9.81
) -> np.ndarray:
    """x is the angle from upright (rad) and its rate (rad/s); u is the torque (N m)."""
    angle, rate = x
    return np.array([rate, gravity / length * np.sin(angle) + (u[0] - damping * rate) / (mass * length**2)])
