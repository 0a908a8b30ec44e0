"""The overhead crane of Kang and Bien. The load does not act back on the trolley."""

import numpy as np

from gym_lyapunov.errors import number, positive
from gym_lyapunov.plants.checks import continuous_method, symmetric
from gym_lyapunov.plants.plant import Plant


def dynamics(x: np.ndarray, u: np.ndarray, gravity: float, mass: float, length: float) -> np.ndarray:
    """The crane's equations of motion: the paper's eq. 10 as a differential equation.

    Args:
        x: The trolley's position (m) and speed (m/s), and the rope's angle (rad) and its rate (rad/s).
        u: The force on the trolley (N), of shape (1,).
        gravity: The acceleration of gravity (m/s^2).
        mass: The trolley's mass (kg).
        length: The rope's length (m).

    Returns:
        dx/dt, of shape (4,).
    """
    _, speed, theta, theta_dot = x
    acceleration = u[0] / mass
    theta_ddot = (-gravity * np.sin(theta) + acceleration * np.cos(theta)) / length
    return np.array([speed, acceleration, theta_dot, theta_ddot])


def crane(
    *,
    gravity: float = 9.8,
    mass: float = 1.0,
    length: float = 1.0,
    max_force: float = 2.0,
    dt: float = 0.01,
    method: str = "euler",
    substeps: int | None = 1,
) -> Plant:
    """Make the paper's crane. Its Euler steps add energy to the swing, so no state has a limit.

    Args:
        gravity: The acceleration of gravity (m/s^2).
        mass: The trolley's mass (kg).
        length: The rope's length (m).
        max_force: The limit of the force, either way (N).
        dt: The sampling time (s).
        method: "euler", as in the paper, or "rk4".
        substeps: The steps of that method in a sample. With "rk4", None chooses an accurate integrator.

    Returns:
        The plant, with the states x, x_dot, theta and theta_dot, and the input force.
    """
    sizes = {"mass": positive("mass", mass), "length": positive("length", length)}
    return Plant(
        dynamics,
        dt=dt,
        states=dict.fromkeys(["x", "x_dot", "theta", "theta_dot"], (-np.inf, np.inf)),
        inputs={"force": symmetric("max_force", max_force)},
        params={"gravity": number("gravity", gravity, 0), **sizes},
        method=continuous_method(method),
        substeps=substeps,
    )
