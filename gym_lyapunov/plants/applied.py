"""The suite's plants from industry and medicine, in SI units unless a docstring says otherwise."""

import numpy as np

from gym_lyapunov.plants.textbook import GRAVITY
from gym_lyapunov.symbolic import Value, Vector

_SECONDS_PER_MINUTE = 60
_SMOOTHING = 1e-9  # under a root, so that a magnitude has a derivative at zero


def oven(x: Vector, u: Vector, gain: Value, tau: Value, door: Value) -> Vector:
    """A curing oven, whose element heats the air.

    Args:
        x: The temperatures of the element and of the air (K above the room).
        u: The relay, 0 or 1.
        gain: The temperature that the element reaches with the relay on (K).
        tau: The air's time constant (s).
        door: The temperature that an open door costs (K).

    Returns:
        dx/dt, of shape (2,).
    """
    element_time_constant = 45.0  # s
    element, air = x
    return np.array([(gain * u[0] - element) / element_time_constant, (element - door - air) / tau])


def boost(x: Vector, u: Vector, vin: Value, load: Value, inductance: Value, capacitance: Value) -> Vector:
    """A synchronous boost converter, averaged over its switching period.

    Args:
        x: The inductor's current (A) and the output voltage (V).
        u: The duty cycle.
        vin: The supply's voltage (V).
        load: The load's resistance (ohm).
        inductance: In H.
        capacitance: In F.

    Returns:
        dx/dt, of shape (2,).
    """
    winding_resistance = 0.05  # ohm
    amps, volts = x
    conducting = 1 - u[0]  # the fraction of a period in which the inductor feeds the output
    across_the_inductor = vin - winding_resistance * amps - conducting * volts
    return np.array([across_the_inductor / inductance, (conducting * amps - volts / load) / capacitance])


def insulin(x: Vector, u: Vector, si: Value, eat: Value) -> Vector:
    """Bergman's minimal model of type 1 diabetes, with insulin under the skin and a gut. It is no basis for treatment.

    Args:
        x: The glucose (mg/dl); the insulin's action and its two depots (U/h); and the gut's two compartments (g).
        u: The pump's rate (U/h).
        si: The insulin sensitivity (per minute, for each U/h).
        eat: The carbohydrate that is being eaten (g/min).

    Returns:
        dx/dt, of shape (6,).
    """
    effectiveness = 0.002  # of glucose on its own uptake, per minute
    production = 1.2  # mg/dl in a minute
    rise_per_gram = 4.5  # mg/dl
    depot_time = 50.0  # minutes, as are the next two
    action_time = 40.0
    gut_time = 40.0
    glucose, action, s1, s2, gut1, gut2 = x
    absorbed = gut2 / gut_time
    per_minute = [
        production + rise_per_gram * absorbed - (effectiveness + si * action) * glucose,
        (s2 - action) / action_time,
        (u[0] - s1) / depot_time,
        (s1 - s2) / depot_time,
        eat - gut1 / gut_time,
        gut1 / gut_time - absorbed,
    ]
    return np.array(per_minute) / _SECONDS_PER_MINUTE


def wind_turbine(x: Vector, u: Vector, wind: Value) -> Vector:
    """A 5 MW turbine above rated wind, with a rigid drive train, a constant load torque and the tower's first mode.

    One blade element, at three quarters of the radius, stands for the rotor.

    Args:
        x: The rotor's speed (rad/s), the pitch (rad), and the tower top's position (m) and speed (m/s).
        u: The demanded pitch (rad).
        wind: The wind speed (m/s).

    Returns:
        dx/dt, of shape (4,).
    """
    radius = 0.75 * 63.0  # m
    lift_slope = 732.0  # kg/m for each radian; it gives rated torque at 12 m/s
    zero_lift_angle = -0.035  # rad
    inertia = 4.38e7  # kg m^2
    generator_torque = 4.18e6  # N m
    pitch_time_constant = 0.2  # s
    tower_mass = 4.0e5  # kg
    tower_frequency = 2 * np.pi * 0.32  # rad/s
    tower_damping = 0.02
    omega, pitch, sway, sway_rate = x
    axial = wind - sway_rate
    tangential = omega * radius
    angle_of_attack = np.arctan(axial / tangential) - pitch - zero_lift_angle
    lift_per_speed = lift_slope * np.sqrt(axial**2 + tangential**2) * angle_of_attack
    restoring = tower_frequency * (tower_frequency * sway + 2 * tower_damping * sway_rate)
    return np.array(
        [
            (lift_per_speed * axial * radius - generator_torque) / inertia,
            (u[0] - pitch) / pitch_time_constant,
            sway_rate,
            lift_per_speed * tangential / tower_mass - restoring,
        ]
    )


def pmsm(x: Vector, u: Vector, rs: Value, inertia: Value, load: Value) -> Vector:
    """An interior permanent-magnet synchronous motor on a 48 V inverter, in the rotor's frame.

    Args:
        x: The currents on the d and q axes (A), and the shaft's speed (rad/s).
        u: The demanded voltages on those axes (V). The inverter shortens a vector that it cannot make.
        rs: The stator's resistance (ohm).
        inertia: In kg m^2.
        load: The load torque (N m).

    Returns:
        dx/dt, of shape (3,).
    """
    d_inductance = 0.4e-3  # H
    q_inductance = 0.6e-3
    magnet_flux = 0.018  # Wb
    pole_pairs = 4
    friction = 1e-4  # N m s/rad
    largest_voltage = 48 / np.sqrt(3)
    i_d, i_q, speed = x
    vd, vq = u * np.minimum(1.0, largest_voltage / _magnitude(u))
    d_flux = d_inductance * i_d + magnet_flux
    q_flux = q_inductance * i_q
    torque = 1.5 * pole_pairs * (d_flux * i_q - q_flux * i_d)
    return np.array(
        [
            (vd - rs * i_d + pole_pairs * speed * q_flux) / d_inductance,
            (vq - rs * i_q - pole_pairs * speed * d_flux) / q_inductance,
            (torque - friction * speed - load) / inertia,
        ]
    )


def pmsm_circles(x: Vector, u: Vector) -> dict[str, Value]:
    """The outputs on which that motor has limits.

    Args:
        x: Its state.
        u: Its input.

    Returns:
        The magnitudes of the current (A) and of the demanded voltage (V).
    """
    return {"amps": _magnitude(x[:2]), "volts": _magnitude(u)}


def _magnitude(pair: Vector) -> Value:
    return np.sqrt(pair[0] ** 2 + pair[1] ** 2 + _SMOOTHING)


def neutralisation(x: Vector, u: Vector, acid: Value, buffer: Value) -> Vector:
    """A stirred tank in which a base neutralises an acid, beside a carbonate buffer.

    The charge balance gives the pH only implicitly. It is differentiated here, so that the pH is a state.

    Args:
        x: The pH, the total carbonate (mmol/l), and the probe's reading.
        u: The flow of base (ml/s).
        acid: The flow of acid (ml/s).
        buffer: The flow of buffer (ml/s).

    Returns:
        dx/dt, of shape (3,).
    """
    volume = 2900.0  # ml
    probe_time_constant = 8.0  # s
    first_pk = 6.35
    second_pk = 10.25
    water_pk = 14.0
    charges = np.array([3.0, -30.0, -3.05])  # the invariants of the acid, the buffer and the base, in mmol/l
    carbonates = np.array([0.0, 30.0, 0.05])
    mmol_per_mol = 1e3
    ph, carbonate, probe = x
    flows = np.array([acid, buffer, u[0]])
    uncharged = 10 ** (first_pk - ph)  # relative to the bicarbonate
    doubly_charged = 10 ** (ph - second_pk)
    species = 1 + uncharged + doubly_charged
    mean_charge = (1 + 2 * doubly_charged) / species
    hydrogen = mmol_per_mol * 10 ** (-ph)
    hydroxide = mmol_per_mol * 10 ** (ph - water_pk)
    charge = hydrogen - hydroxide - carbonate * mean_charge
    charge_rate = flows @ (charges - charge) / volume
    carbonate_rate = flows @ (carbonates - carbonate) / volume
    buffering = carbonate * (uncharged + doubly_charged + 4 * uncharged * doubly_charged) / species**2
    capacity = np.log(10) * (hydrogen + hydroxide + buffering)
    ph_rate = -(charge_rate + mean_charge * carbonate_rate) / capacity
    return np.array([ph_rate, carbonate_rate, (ph - probe) / probe_time_constant])


ARM_LENGTHS = (0.45, 0.35)
"""Those of the arm's two links, in m."""


def arm(x: Vector, u: Vector, payload: Value) -> Vector:
    """An arm of two uniform links in a vertical plane, with a point mass at its tip.

    Args:
        x: The shoulder's angle above the horizontal and the elbow's angle (rad), and then their rates (rad/s).
        u: The two torques (N m).
        payload: The mass at the tip (kg).

    Returns:
        dx/dt, of shape (4,).
    """
    upper, lower = ARM_LENGTHS
    upper_mass = 6.0  # kg
    lower_mass = 3.0
    drive_inertias = (0.3, 0.1)  # kg m^2
    frictions = (1.0, 0.5)  # N m s/rad
    q1, q2, w1, w2 = x
    upper_inertia = (upper_mass / 3 + lower_mass + payload) * upper**2
    lower_inertia = (lower_mass / 3 + payload) * lower**2
    lower_moment = (lower_mass / 2 + payload) * lower
    coupling = lower_moment * upper
    m12 = lower_inertia + coupling * np.cos(q2)
    m11 = upper_inertia + 2 * m12 - lower_inertia + drive_inertias[0]
    m22 = lower_inertia + drive_inertias[1]
    elbow_weight = GRAVITY * lower_moment * np.cos(q1 + q2)
    shoulder_weight = GRAVITY * (upper_mass / 2 + lower_mass + payload) * upper * np.cos(q1) + elbow_weight
    shoulder = u[0] - shoulder_weight - frictions[0] * w1 + coupling * np.sin(q2) * w2 * (2 * w1 + w2)
    elbow = u[1] - elbow_weight - frictions[1] * w2 - coupling * np.sin(q2) * w1**2
    determinant = m11 * m22 - m12**2
    return np.array(
        [w1, w2, (m22 * shoulder - m12 * elbow) / determinant, (m11 * elbow - m12 * shoulder) / determinant]
    )
