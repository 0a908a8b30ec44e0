"""The overhead crane of Kang and Bien. The load does not act back on the trolley."""

import numpy as np

from gym_lyapunov.errors import number, positive
from gym_lyapunov.plants.checks import continuous_method, symmetric
from gym_lyapunov.plants.plant import Plant


def dynamics(x: np.ndarray, u: np.ndarray, gravity: float, mass: float, length: float) -> np.ndarray:
    """Eq. 10 as a differential equation. x is (m, m/s, rad, rad/s); u is the force on the trolley (N)."""
    _, speed, theta, theta_dot = x
    push = u[0] / mass
    return np.array([speed, push, theta_dot, (-gravity * np.sin(theta) + push * np.cos(theta)) / length])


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
    """The paper's plant, in SI units. Its Euler steps add energy to the swing, so no state has a limit."""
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
