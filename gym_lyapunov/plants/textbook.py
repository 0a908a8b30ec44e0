"""The plants of the ten built-in jobs, in SI units unless a docstring says otherwise. Their specs name the sources."""

import numpy as np

from gym_lyapunov.symbolic import Value, Vector

_GRAVITY = 9.81


def motor(x: Vector, u: Vector, inertia: Value, load: Value) -> Vector:
    """A DC motor with its winding, whose time constant of under a microsecond makes it stiff."""
    torque_constant = 0.0274
    friction = 3.5077e-6
    resistance = 4.0
    inductance = 2.75e-6
    _, speed, current = x
    torque = torque_constant * current - friction * speed - load
    return np.array([speed, torque / inertia, (u[0] - resistance * current - torque_constant * speed) / inductance])


def loaded_lag(x: Vector, u: Vector, load: Value) -> Vector:
    """1 / (s + 1), with a load at its input."""
    return u + load - x


def heater(x: Vector, u: Vector, gain: Value, room: Value) -> Vector:
    """In degrees Celsius, and percent of the power."""
    time_constant = 175.0
    return (room - x + gain * u) / time_constant


def two_masses(x: Vector, u: Vector, k: Value) -> Vector:
    """Unit masses on a spring, with the force on the first."""
    x1, v1, x2, v2 = x
    return np.array([v1, k * (x2 - x1) + u[0], v2, k * (x1 - x2)])


def buck(x: Vector, u: Vector, supply: Value, resistance: Value) -> Vector:
    """A buck converter, averaged over its switching period."""
    inductance = 50e-6
    winding = 0.02
    capacitance = 500e-6
    amps, volts = x
    return np.array([(supply * u[0] - volts - winding * amps) / inductance, (amps - volts / resistance) / capacitance])


def reactor(x: Vector, u: Vector, transfer: Value, feed: Value) -> Vector:
    """A stirred tank with an exothermic reaction, in mol/L and K. Its volume is renewed once a minute."""
    frequency, activation, seconds_per_minute = 7.2e10, 8750.0, 60.0  # per minute, and in K
    heat_of_reaction, heat_capacity, volume = 5e4, 239.0, 100.0  # J/mol, J/(L K) and L
    concentration, temperature = x
    rate = frequency * np.exp(-activation / temperature) * concentration
    cooling = transfer / (heat_capacity * volume) * (u[0] - temperature)
    warming = feed - temperature + heat_of_reaction / heat_capacity * rate + cooling
    return np.array([1 - concentration - rate, warming]) / seconds_per_minute


def four_tanks(x: Vector, u: Vector, k1: Value, k2: Value) -> Vector:
    """In cm and volts. Most of each pump's flow goes to the upper tank of the other side."""
    holes = (0.071, 0.057, 0.071, 0.057)
    areas = (28.0, 32.0, 28.0, 32.0)
    left_valve, right_valve = 0.43, 0.34  # the shares that go straight to the lower tanks
    outflow = [hole * np.sqrt(2 * 100 * _GRAVITY * level) for hole, level in zip(holes, x, strict=True)]
    left = k1 * u[0]
    right = k2 * u[1]
    lower = [outflow[2] + left_valve * left, outflow[3] + right_valve * right]
    inflow = [*lower, (1 - right_valve) * right, (1 - left_valve) * left]
    return np.array([(inflow[tank] - outflow[tank]) / areas[tank] for tank in range(4)])


def cart_pendulum(x: Vector, u: Vector, cart: Value) -> Vector:
    """The angle is measured from upright."""
    mass = 0.2
    length = 0.3
    own_inertia = 0.006
    friction = 0.1
    gravity = 9.8
    _, speed, angle, rate = x
    inertia = own_inertia + mass * length**2
    moment = mass * length
    sin = np.sin(angle)
    cos = np.cos(angle)
    force = u[0] - friction * speed + moment * rate**2 * sin
    determinant = (cart + mass) * inertia - (moment * cos) ** 2
    push = inertia * force - moment**2 * gravity * sin * cos
    turn = (cart + mass) * moment * gravity * sin - moment * cos * force
    return np.array([speed, push / determinant, rate, turn / determinant])


def lane(x: Vector, u: Vector, speed: Value, curvature: Value) -> Vector:
    """The bicycle model of a car, in its errors from the middle of a lane."""
    mass, inertia, front, rear, tyres = 1573.0, 2873.0, 1.1, 1.58, 160_000.0  # the last is each axle's stiffness
    _, drift, heading, turn = x
    stiffness = 2 * tyres
    first_moment = tyres * (front - rear)
    second_moment = tyres * (front**2 + rear**2)
    side_force = stiffness * heading - (stiffness * drift + first_moment * turn) / speed + tyres * u[0]
    torque = first_moment * heading - (first_moment * drift + second_moment * turn) / speed + tyres * front * u[0]
    sideways = (side_force - first_moment * curvature) / mass - speed**2 * curvature
    return np.array([drift, sideways, turn, (torque - second_moment * curvature) / inertia])


def quadrotor(x: Vector, u: Vector, mass: Value) -> Vector:
    """In a vertical plane, with the thrust of each side as the inputs."""
    arm = 0.25
    inertia = 0.00383
    _, _, pitch, vx, vz, rate = x
    lift = (u[0] + u[1]) / mass
    return np.array(
        [vx, vz, rate, -lift * np.sin(pitch), lift * np.cos(pitch) - _GRAVITY, arm * (u[0] - u[1]) / inertia]
    )
