"""Your own plant, in Python alone: trim it, linearise it, design a controller, simulate that and write its C."""

import numpy as np

from gym_lyapunov import Plant, Task, design, linearize, simulate, to_c


def ball_in_a_tube(x: np.ndarray, u: np.ndarray, mass: float) -> np.ndarray:
    """A fan holds a ball aloft. The states are its height, its speed and the speed of the air."""
    gravity = 9.81  # m/s²
    drag = 0.0015  # N s²/m²
    fan_lag = 0.3  # s
    _, speed, air = x
    lift = drag * (air - speed) * np.abs(air - speed)
    return np.array([speed, lift / mass - gravity, (u[0] - air) / fan_lag])


plant = Plant(
    ball_in_a_tube,
    dt=0.02,
    states={"height": (0, 1), "speed": (-3, 3), "air": (0, 10)},
    inputs={"fan": {"limits": (0, 8), "delay": 0.04}},
    params={"mass": 0.0027},
)
task = Task(
    plant,
    target={"height": 0.4},
    sensors={"height": {"noise": 0.0005}},
    uncertain={"mass": (0.0025, 0.003)},
    scenarios={"lift": {"target": {"height": 0.7}}},
    horizon=8,
    objectives={
        "fast": {"settle": "height", "band": 0.01, "good": 1.5, "bad": 5},
        "calm": {"overshoot": "height", "good": 0.02, "bad": 0.1},
    },
)

print(f"The fan holds the ball at {task.operating_point.u[0]:.2f} m/s.")
model = linearize(task.plant, task.operating_point, outputs=["height"])
print("The sampled plant has the poles", np.sort(model.poles.real).round(3))

found = design(task, proof_budget=0)
run = simulate(task, found.controller, scenario="lift")
print(f"{found.recommended} settles in {run.metrics('height', band=0.01)['settle']:.2f} s.")
print("Wrote", *to_c(found.controller, "ball", prefix="ball"))
