"""Your own control law with fixed gains: score it, check its margins, prove it, store it and write its C."""

from typing import Literal

import numpy as np

from gym_lyapunov import Controller, certify, check_margins, load_controller, load_task, score, to_c


class SlidingMode(Controller):
    """Drives `rate + slope * angle` to zero, with a smooth switch that is `boundary` wide."""

    kind: Literal["sliding_mode"] = "sliding_mode"
    slope: float
    boundary: float

    def _law(self, reading: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angle, rate = reading
        surface = rate + self.slope * angle
        return self.input_limits[1] * np.tanh(surface / self.boundary), memory


task = load_task("cartpole")
controller = SlidingMode(**task.frame, slope=6.0, boundary=6.0)

print("score:", score(task, controller).min_satisfaction)
print("has its margins:", check_margins(task, controller).met)
print(certify(task, controller, budget=10, region=False).summary)

controller.save("sliding_mode.json")
print("opens as the same law:", load_controller("sliding_mode.json") == controller)
print("Wrote", *to_c(controller, "sliding_mode"))
