"""The cart-pole of Chen, Lam, Shi and Xiao (2020). The cart's position is not part of the model."""

import numpy as np

from gym_lyapunov.errors import number, positive
from gym_lyapunov.plants.checks import continuous_method, symmetric
from gym_lyapunov.plants.plant import Plant


def dynamics(
    x: np.ndarray, u: np.ndarray, gravity: float, pole_mass: float, cart_mass: float, length: float
) -> np.ndarray:
    """The pole's equations of motion: the paper's eq. 3.

    Args:
        x: The angle from upright (rad) and its rate (rad/s).
        u: The force on the cart (N), of shape (1,).
        gravity: The acceleration of gravity (m/s^2).
        pole_mass: The pole's mass (kg).
        cart_mass: The cart's mass (kg).
        length: The distance from the pivot to the pole's centre of mass (m).

    Returns:
        dx/dt, of shape (2,).
    """
    angle, rate = x
    phi = 1 / (pole_mass + cart_mass)
    sin = np.sin(angle)
    cos = np.cos(angle)
    torque = gravity * sin - phi * pole_mass * length * rate**2 * sin * cos - phi * cos * u[0]
    return np.array([rate, torque / (4 * length / 3 - phi * pole_mass * length * cos**2)])


def cartpole(
    *,
    gravity: float = 9.8,
    pole_mass: float = 1.0,
    cart_mass: float = 18.0,
    length: float = 0.5,
    max_force: float = 850.0,
    max_angle: float = np.pi / 2,
    max_rate: float = 5.0,
    dt: float = 0.05,
    method: str = "rk4",
    substeps: int | None = 1,
) -> Plant:
    """Make the paper's cart-pole.

    Args:
        gravity: The acceleration of gravity (m/s^2).
        pole_mass: The pole's mass (kg).
        cart_mass: The cart's mass (kg).
        length: The distance from the pivot to the pole's centre of mass (m).
        max_force: The limit of the force, either way (N).
        max_angle: The limit of the angle from upright, either way (rad).
        max_rate: The limit of its rate, either way (rad/s).
        dt: The sampling time (s).
        method: "rk4" or "euler".
        substeps: The steps of that method in a sample. With "rk4", None chooses an accurate integrator.

    Returns:
        The plant, with the states angle and rate, and the input force.
    """
    sizes = {"pole_mass": pole_mass, "cart_mass": cart_mass, "length": length}
    return Plant(
        dynamics,
        dt=dt,
        states={"angle": symmetric("max_angle", max_angle), "rate": symmetric("max_rate", max_rate)},
        inputs={"force": symmetric("max_force", max_force)},
        params={"gravity": number("gravity", gravity, 0), **{key: positive(key, sizes[key]) for key in sizes}},
        method=continuous_method(method),
        substeps=substeps,
    )
