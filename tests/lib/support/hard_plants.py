"""Plants on which a design can look right and be wrong."""

import numpy as np

from gym_lyapunov import Plant, Task
from gym_lyapunov.plants import textbook

COLUMN_GAIN = np.array([[87.8, -86.4], [108.2, -109.6]])  # Skogestad's LV column


def settle(signal, band, good, bad, **more):
    return {"settle": signal, "band": band, "good": good, "bad": bad, **more}


def long_dead_time():
    plant = Plant(
        lambda x, u, load: (u + load - x) / 10,
        dt=0.25,
        params={"load": 0.0},
        states={"y": (-50, 50)},
        inputs={"u": {"limits": (-20, 20), "delay": 10}},
    )
    objectives = {"area": {"iae": "y", "good": 5, "bad": 30}}
    return Task(
        plant, target={"y": 0}, horizon=100, scenarios={"upset": {"params": {"load": 1}}}, objectives=objectives
    )


def column():
    valve = {"limits": (-50, 50), "delay": 1}
    plant = Plant(
        lambda x, u: (COLUMN_GAIN @ u - x) / 75,
        dt=0.5,
        states={"top": (-10, 10), "bottom": (-10, 10)},
        inputs={"reflux": valve, "boilup": valve},
    )
    objectives = {name: settle(name, 0.05, 10, 100) for name in plant.states}
    scenarios = {"step": {"target": {"top": 1}}}
    return Task(plant, target={"top": 0, "bottom": 0}, horizon=200, scenarios=scenarios, objectives=objectives)


def crank(dynamics=lambda x, u, angle: (np.sin(angle) * u - x) / 2):
    """Its gain is highest at 90 degrees."""
    plant = Plant(
        dynamics,
        dt=0.05,
        params={"angle": np.radians(35)},
        states={"speed": (-5, 5)},
        inputs={"drive": {"limits": (-20, 20), "delay": 0.3}},
    )
    return Task(
        plant,
        target={"speed": 0},
        uncertain={"angle": ("35 deg", "145 deg")},
        horizon=15,
        scenarios={"move": {"target": {"speed": 1}}},
        objectives={"fast": settle("speed", 0.05, 0.5, 5)},
    )


def titration(start, end):
    """Its gain is highest at pH 7."""
    plant = Plant(
        lambda x, u: (u - x) / 20,
        outputs=lambda x: {"ph": 7 + np.arcsinh(3 * x[0])},
        dt=0.5,
        states={"excess": (-5, 5)},
        inputs={"base": {"limits": (-4, 4), "delay": 2}},
    )
    scenarios = {"move": {"target": {"ph": end}}}
    objectives = {"fast": settle("ph", 0.05, 10, 60)}
    return Task(plant, sensors=["ph"], target={"ph": start}, horizon=200, scenarios=scenarios, objectives=objectives)


def heater_with_an_offset():
    plant = Plant(
        textbook.heater,
        dt=1,
        params={"gain": 0.9, "room": 23},
        states={"temperature": (0, 100)},
        inputs={"power": {"limits": (0, 100), "delay": 15}},
    )
    objectives = {
        "exact": {"offset": "temperature", "good": 0.05, "bad": 0.2},
        "quick": {"iae": "temperature", "good": 1500, "bad": 6000},
    }
    scenarios = {"warm": {"target": {"temperature": 70}}}
    return Task(plant, target={"temperature": 40}, horizon=900, scenarios=scenarios, objectives=objectives)


def pmsm(x, u, resistance, inertia, load):
    """An interior permanent-magnet motor in the dq frame, on an inverter that makes at most 27.7 V."""
    i_d, i_q, speed = x
    vd, vq = u * np.minimum(1.0, 27.7128 / np.sqrt(u[0] ** 2 + u[1] ** 2 + 1e-9))
    l_d = 0.4e-3
    l_q = 0.6e-3
    flux = 0.018
    electrical = 4 * speed
    return np.array(
        [
            (vd - resistance * i_d + electrical * l_q * i_q) / l_d,
            (vq - resistance * i_q - electrical * (l_d * i_d + flux)) / l_q,
            (6 * (flux + (l_d - l_q) * i_d) * i_q - 1e-4 * speed - load) / inertia,
        ]
    )


def drive(**fields):
    voltage = {"limits": (-27.7, 27.7), "delay": 1e-4}
    plant = Plant(
        pmsm,
        dt=1e-4,
        params={"resistance": 0.2, "inertia": 2e-4, "load": 0.2},
        states={"i_d": (-20, 20), "i_q": (-20, 20), "speed": (-600, 600)},
        inputs={"vd": voltage, "vq": voltage},
    )
    usual = {
        "horizon": 0.1,
        "scenarios": {"run_up": {"target": {"speed": 330}}},
        "objectives": {"up": settle("speed", 4, 0.03, 0.08)},
    }
    return Task(plant, target={"speed": 200, "i_d": 0}, **{**usual, **fields})


def boost(**duty):
    plant = Plant(
        lambda x, u, supply, load: np.array(
            [(supply - 0.05 * x[0] - (1 - u[0]) * x[1]) / 47e-6, ((1 - u[0]) * x[0] - x[1] / load) / 220e-6]
        ),
        dt=1e-5,
        params={"supply": 12.0, "load": 24.0},
        states={"amps": (-3, 10), "volts": (0, 28)},
        inputs={"duty": {"limits": (0, 0.85), "delay": 1e-5, **duty}},
    )
    scenarios = {"heavy": {"params": {"load": 12}}, "power_on": {"start": {"amps": 0.5, "volts": 12}}}
    objectives = {"recover": settle("volts", 0.12, 0.0025, 0.005)}
    return Task(plant, target={"volts": 24}, horizon=0.005, scenarios=scenarios, objectives=objectives)


def rotor(x, u, wind):
    """A 5 MW turbine with Heier's fit of the power coefficient. u is the pitch in degrees."""
    ratio = x[0] * 63 / wind
    pitch = u[0]
    k = 1 / (ratio + 0.08 * pitch) - 0.035 / (pitch**3 + 1)
    coefficient = 0.5176 * (116 * k - 0.4 * pitch - 5) * np.exp(-21 * k) + 0.0068 * ratio
    return np.array([(7637 * wind**3 * coefficient / x[0] - 4.18e6) / 4.38e7])


FRACTIONATOR = """
plant:
  transfer:     # Prett and Morari's heavy-oil fractionator
    top: {draw: 4.05 exp(-27 s) / (50 s + 1), side: 1.77 exp(-28 s) / (60 s + 1),
          duty: 5.88 exp(-27 s) / (50 s + 1), d: 1.44 / (40 s + 1)}
    middle: {draw: 5.39 exp(-18 s) / (50 s + 1), side: 5.72 exp(-14 s) / (60 s + 1),
             duty: 6.90 exp(-15 s) / (40 s + 1), d: 1.83 / (20 s + 1)}
    bottom: {draw: 4.38 exp(-20 s) / (33 s + 1), side: 4.42 exp(-22 s) / (44 s + 1),
             duty: 7.20 / (19 s + 1), d: 1.26 / (32 s + 1)}
  time_unit: min
  params: {d: 0}
  dt: 4 min
  inputs:
    draw: {limits: [-0.5, 0.5], slew: 0.000833}
    side: {limits: [-0.5, 0.5], slew: 0.000833}
    duty: {limits: [-0.5, 0.5], slew: 0.000833}
target: {top: 0, middle: 0}
horizon: 600 min
scenarios: {upset: {params: {d: 0.5}}}
objectives:
  top: {settle: top, band: 0.02, good: 200 min, bad: 600 min}
  middle: {settle: middle, band: 0.02, good: 200 min, bad: 600 min}
  floor: {peak: bottom, good: 0.5, bad: 1}
"""
