"""A damped pendulum driven at its pivot."""

import numpy as np


def dynamics(
    x: np.ndarray, u: np.ndarray, mass: float, length: float, damping: float, gravity: float = 9.81
) -> np.ndarray:
    """The pendulum's equations of motion.

    Args:
        x: The angle from upright (rad) and its rate (rad/s).
        u: The torque at the pivot (N m), of shape (1,).
        mass: The point mass at the end of the rod (kg).
        length: The rod's length (m).
        damping: The viscous friction at the pivot (N m s/rad).
        gravity: The acceleration of gravity (m/s^2).

    Returns:
        dx/dt, of shape (2,).
    """
    angle, rate = x
    return np.array([rate, gravity / length * np.sin(angle) + (u[0] - damping * rate) / (mass * length**2)])
