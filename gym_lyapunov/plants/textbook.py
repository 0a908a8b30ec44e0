"""The textbook plants of the suite, in SI units unless a docstring says otherwise. Their specs name the sources."""

import numpy as np

from gym_lyapunov.symbolic import Value, Vector

GRAVITY = 9.81  # m/s^2
_CM_PER_M = 100


def motor(x: Vector, u: Vector, inertia: Value, load: Value) -> Vector:
    """A DC motor with its winding, whose time constant of under a microsecond makes it stiff.

    Args:
        x: The angle (rad), the speed (rad/s) and the current (A).
        u: The voltage (V).
        inertia: The rotor's moment of inertia (kg m^2).
        load: The load torque (N m).

    Returns:
        dx/dt, of shape (3,).
    """
    torque_constant = 0.0274  # N m/A, and also the back-EMF constant in V s/rad
    friction = 3.5077e-6  # N m s/rad
    resistance = 4.0  # ohm
    inductance = 2.75e-6  # H
    _, speed, current = x
    torque = torque_constant * current - friction * speed - load
    return np.array([speed, torque / inertia, (u[0] - resistance * current - torque_constant * speed) / inductance])


def loaded_lag(x: Vector, u: Vector, load: Value) -> Vector:
    """The first-order lag 1 / (s + 1), with a load disturbance at its input.

    Args:
        x: The output, without a unit.
        u: The input.
        load: The disturbance, which is added to the input.

    Returns:
        dx/dt, of shape (1,).
    """
    return u + load - x


def heater(x: Vector, u: Vector, gain: Value, room: Value) -> Vector:
    """A heater as a first-order lag.

    Args:
        x: The temperature (degrees Celsius).
        u: The power (percent).
        gain: The steady-state rise in temperature for each percent of power (K).
        room: The ambient temperature (degrees Celsius).

    Returns:
        dx/dt, of shape (1,).
    """
    time_constant = 175.0  # s
    return (room - x + gain * u) / time_constant


def two_masses(x: Vector, u: Vector, k: Value) -> Vector:
    """Two unit masses joined by a spring, with the force on the first.

    Args:
        x: The position (m) and speed (m/s) of the first mass, and then of the second.
        u: The force (N).
        k: The spring's stiffness (N/m).

    Returns:
        dx/dt, of shape (4,).
    """
    x1, v1, x2, v2 = x
    return np.array([v1, k * (x2 - x1) + u[0], v2, k * (x1 - x2)])


def buck(x: Vector, u: Vector, supply: Value, resistance: Value) -> Vector:
    """A buck converter, averaged over its switching period.

    Args:
        x: The inductor's current (A) and the output voltage (V).
        u: The duty cycle, from 0 to 1.
        supply: The supply voltage (V).
        resistance: The load's resistance (ohm).

    Returns:
        dx/dt, of shape (2,).
    """
    inductance = 50e-6  # H
    winding = 0.02  # the inductor's resistance in ohm
    capacitance = 500e-6  # F
    amps, volts = x
    amps_rate = (supply * u[0] - volts - winding * amps) / inductance
    volts_rate = (amps - volts / resistance) / capacitance
    return np.array([amps_rate, volts_rate])


def reactor(x: Vector, u: Vector, transfer: Value, feed: Value) -> Vector:
    """A continuous stirred-tank reactor with an exothermic reaction.

    Its volume is renewed once a minute, by a feed of 1 mol/L.

    Args:
        x: The reactant's concentration (mol/L) and the temperature (K).
        u: The coolant's temperature (K).
        transfer: The heat transfer coefficient times its area, in J/(min K).
        feed: The feed's temperature (K).

    Returns:
        dx/dt per second, of shape (2,).
    """
    frequency = 7.2e10  # the Arrhenius factor, per minute
    activation = 8750.0  # the activation energy over the gas constant, in K
    seconds_per_minute = 60.0
    heat_of_reaction = 5e4  # J/mol
    heat_capacity = 239.0  # J/(L K)
    volume = 100.0  # L
    concentration, temperature = x
    rate = frequency * np.exp(-activation / temperature) * concentration
    cooling = transfer / (heat_capacity * volume) * (u[0] - temperature)
    warming = feed - temperature + heat_of_reaction / heat_capacity * rate + cooling
    return np.array([1 - concentration - rate, warming]) / seconds_per_minute


def four_tanks(x: Vector, u: Vector, k1: Value, k2: Value) -> Vector:
    """The quadruple tank, in which most of each pump's flow goes to the upper tank of the other side.

    Args:
        x: The levels (cm) of the left and right lower tanks, and then of the tanks above them.
        u: The voltages of the left and right pumps (V).
        k1: The left pump's gain, in cm^3/(V s).
        k2: The right pump's gain, in cm^3/(V s).

    Returns:
        dx/dt, of shape (4,).
    """
    holes = (0.071, 0.057, 0.071, 0.057)  # the outlets' areas in cm^2
    areas = (28.0, 32.0, 28.0, 32.0)  # the tanks' cross-sections in cm^2
    left_valve = 0.43  # the fraction of the left pump's flow that goes straight to its lower tank
    right_valve = 0.34  # the same for the right pump
    outflow = [hole * np.sqrt(2 * _CM_PER_M * GRAVITY * level) for hole, level in zip(holes, x, strict=True)]
    left = k1 * u[0]
    right = k2 * u[1]
    lower = [outflow[2] + left_valve * left, outflow[3] + right_valve * right]
    inflow = [*lower, (1 - right_valve) * right, (1 - left_valve) * left]
    return np.array([(inflow[tank] - outflow[tank]) / areas[tank] for tank in range(4)])


def cart_pendulum(x: Vector, u: Vector, cart: Value) -> Vector:
    """An inverted pendulum on a cart.

    Args:
        x: The cart's position (m) and speed (m/s), and the angle from upright (rad) and its rate (rad/s).
        u: The force on the cart (N).
        cart: The cart's mass (kg).

    Returns:
        dx/dt, of shape (4,).
    """
    mass = 0.2  # of the pendulum, in kg
    length = 0.3  # from the pivot to its centre of mass, in m
    own_inertia = 0.006  # about its centre of mass, in kg m^2
    friction = 0.1  # of the cart, in N s/m
    gravity = 9.8  # m/s^2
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
    """The bicycle model of a car, in its errors from the middle of a lane.

    Args:
        x: The lateral offset (m) and its rate (m/s), and the heading error (rad) and its rate (rad/s).
        u: The steering angle of the front wheels (rad).
        speed: The forward speed (m/s).
        curvature: The road's curvature (1/m).

    Returns:
        dx/dt, of shape (4,).
    """
    mass = 1573.0  # kg
    inertia = 2873.0  # in yaw, in kg m^2
    front = 1.1  # from the centre of mass to the front axle, in m
    rear = 1.58  # from the centre of mass to the rear axle, in m
    tyres = 160_000.0  # each axle's cornering stiffness, in N/rad
    _, drift, heading, turn = x
    stiffness = 2 * tyres
    first_moment = tyres * (front - rear)
    second_moment = tyres * (front**2 + rear**2)
    side_force = stiffness * heading - (stiffness * drift + first_moment * turn) / speed + tyres * u[0]
    torque = first_moment * heading - (first_moment * drift + second_moment * turn) / speed + tyres * front * u[0]
    sideways = (side_force - first_moment * curvature) / mass - speed**2 * curvature
    return np.array([drift, sideways, turn, (torque - second_moment * curvature) / inertia])


def quadrotor(x: Vector, u: Vector, mass: Value) -> Vector:
    """A quadrotor in a vertical plane.

    Args:
        x: The horizontal position (m), the height (m) and the pitch (rad), and then their rates.
        u: The thrust of each side (N). The first raises the pitch.
        mass: The vehicle's mass (kg).

    Returns:
        dx/dt, of shape (6,).
    """
    arm = 0.25  # from the centre to each rotor, in m
    inertia = 0.00383  # in pitch, in kg m^2
    _, _, pitch, vx, vz, rate = x
    lift = (u[0] + u[1]) / mass
    ax = -lift * np.sin(pitch)
    az = lift * np.cos(pitch) - GRAVITY
    pitch_acceleration = arm * (u[0] - u[1]) / inertia
    return np.array([vx, vz, rate, ax, az, pitch_acceleration])
