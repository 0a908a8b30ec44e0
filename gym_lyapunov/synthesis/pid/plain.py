"""A plain PI or PID, for hardware that takes only gains."""

import numpy as np

from gym_lyapunov.controllers import PID, Loop
from gym_lyapunov.controllers.pid_forms import FILTER_DIVISOR
from gym_lyapunov.symbolic import TINY, Vector
from gym_lyapunov.synthesis.pid.pairing import Pair
from gym_lyapunov.synthesis.pid.parametrization import PIDGains
from gym_lyapunov.synthesis.schedule import GainSchedule, gain_schedules
from gym_lyapunov.tasks import Task


class PlainGains(PIDGains):
    """One loop for each input, with no feedforward, cascade, schedule or set-point weight.

    The derivative acts on the measurement through a filter of a tenth of its time, as is usual in drives and PLCs.

    Args:
        task: The task, whose `pid` is "PI" or "PID".
        pairs: The loops, from `pid_pairs`. Any that shares an input is left out.
    """

    def __init__(self, task: Task, pairs: list[Pair]) -> None:
        pairs = pairs[: task.plant.n_inputs]
        super().__init__(GainSchedule(task, gain_schedules(task)[0].models), pairs, len(pairs))
        self._searched = self._layout.places("kp", "ki", *["kd"] * (task.pid == "PID"))
        loops = [Loop(state=pair.state, input=pair.input, kp=1.0) for pair in pairs]
        self._textbook = PID(**task.frame, loops=tuple(loops)).without_feedforward()
        self.n_parameters = len(self._searched)

    def guesses(self) -> np.ndarray:
        """Those of the full PID's gains."""
        return super().guesses()[:, self._searched]

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """Each loop's kp, then each ki, and then any kd."""
        whole = np.zeros((len(points), self._layout.size))
        whole[:, self._searched] = points
        return super().parameters(whole)[:, self._searched]

    def controller(self, parameters: Vector) -> PID:
        """A `PID`."""
        loops = []
        for loop, (kp, ki, *derivative) in zip(
            self._textbook.loops, parameters.reshape(-1, len(self._pairs)).T, strict=True
        ):
            gains = {"kp": kp, "ki": ki}
            if derivative:
                gains |= {"kd": derivative[0], "filter": derivative[0] * kp / (kp**2 + TINY) / FILTER_DIVISOR}
            loops.append(loop.model_copy(update=gains))
        return self._textbook.model_copy(update={"loops": tuple(loops)})
