"""Your own kind of controller, and a method that tunes it, compared with PID on equal terms.

The controller is linear active disturbance rejection (ADRC). It takes the plant for a double integrator with an
unknown disturbance, estimates that, and cancels it. `design` then gives it a score, margins, a proof and C.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from gym_lyapunov import Candidate, Controller, DesignContext, Method, Parametrization, Task, design, tune


class ADRC(Controller):
    """For one measurement, its set-point and one input. The memory is the estimated position, speed and disturbance.

    Attributes:
        input_gain: The acceleration that one unit of the input is taken to give.
        bandwidth: Of the position loop, in rad/s.
        damping: Its damping ratio.
        observer_bandwidth: In rad/s.
    """

    kind: Literal["adrc"] = "adrc"
    input_gain: float
    bandwidth: float
    damping: float
    observer_bandwidth: float

    def _initial(self, reading: np.ndarray) -> np.ndarray:
        return self._take_over(reading, self.rest_input)

    def _take_over(self, reading: np.ndarray, u: np.ndarray) -> np.ndarray:
        """At rest, the disturbance is what cancels the input that has acted so far."""
        return np.array([reading[0], 0.0, -self.input_gain * u[0]])

    def _law(self, reading: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        measured, set_point = reading
        dt = self.dt
        pole = np.exp(-self.observer_bandwidth * dt)  # these gains put all three of the observer's poles here
        gains = np.array([1 - pole**3, 1.5 * (1 - pole) ** 2 * (1 + pole) / dt, (1 - pole) ** 3 / dt**2])
        position, speed, disturbance = memory + gains * (measured - memory[0])
        wanted = self.bandwidth**2 * (set_point - position) - 2 * self.damping * self.bandwidth * speed
        u = self.limit(np.array([(wanted - disturbance) / self.input_gain]))  # the observer must know the limits
        acceleration = disturbance + self.input_gain * u[0]
        return u, np.array([position + dt * speed + dt**2 / 2 * acceleration, speed + dt * acceleration, disturbance])


class ADRCGains(Parametrization):
    """Each of the four gains on a logarithmic scale."""

    n_parameters = 4

    def __init__(self, task: Task) -> None:
        self._interface = task.frame
        sampling_rate = 1 / task.plant.dt
        self._lowest = np.array([10, 0.01 * sampling_rate, 0.3, 0.01 * sampling_rate])
        self._highest = np.array([100_000, sampling_rate, 3, 5 * sampling_rate])

    def guesses(self) -> np.ndarray:
        return np.full((1, self.n_parameters), 0.5)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return self._lowest * (self._highest / self._lowest) ** points

    def controller(self, parameters: np.ndarray) -> ADRC:
        names = ("input_gain", "bandwidth", "damping", "observer_bandwidth")
        return ADRC.model_construct(**self._interface, **dict(zip(names, parameters, strict=True)))


class TunedADRC(Method):
    name = "adrc"
    title = "tuned ADRC"
    rank = 15  # more complex than PID, and simpler than LQR

    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        return Candidate(tune(task, [ADRCGains(task)], context.seed).controller)


if __name__ == "__main__":
    found = design("motor", out="motor", methods=[TunedADRC()], only="pid,adrc", proof_budget=2)
    for name, figures in found.result["controllers"].items():
        print(f"{name} scores {figures['min_satisfaction']:.3f}; has its margins: {figures['has_margins']}")
    print(found.result["verdict"][0])
    print("The report is motor/report.html, and the C is motor/export/adrc.c.")
