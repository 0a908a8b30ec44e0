"""LQR, tuned to the same score, limits and starts as every other controller."""

import numpy as np

from gym_lyapunov.controllers import LQR, frame
from gym_lyapunov.controllers.lqr import riccati_gains
from gym_lyapunov.progress import Share, unwatched
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.evolution import Tuned, evolve
from gym_lyapunov.synthesis.search import Search
from gym_lyapunov.tasks import Task

_DECADES = 12  # over which each weight is searched, in scaled units and centred on 1


def tune_lqr(task: Task, seed: int = 0, progress: Share = unwatched) -> Tuned:
    """Search the diagonals of Q and R. Only their ratios matter, so the first input's weight stays 1."""
    scaling, n, m = task.scaling, task.plant.n_states, task.plant.n_inputs
    template = LQR(**frame(task.plant, task.rest), gain=np.zeros((m, n)))

    def weights(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = 10.0 ** (_DECADES * points - _DECADES / 2)
        return values[:, :n], np.column_stack([np.ones(len(points)), values[:, n:]])

    def gains(points: np.ndarray) -> np.ndarray:
        q, r = weights(points)
        scaled = riccati_gains(scaling.a, scaling.b, q[:, None] * np.eye(n), r[:, None] * np.eye(m))
        return scaling.physical(scaled).reshape(len(points), m * n)

    def with_gain(gain: Vector) -> LQR:
        return template.model_copy(update={"gain": gain.reshape(m, n)})

    equal_weights = np.full(n + m - 1, 0.5)
    point, merit = evolve(Search(task, seed, with_gain, m * n), gains, equal_weights, seed, progress)
    (q,), (r,) = weights(point[None])
    controller = LQR(**frame(task.plant, task.rest), gain=gains(point[None]).reshape(m, n))
    return Tuned(controller, merit, {"Q": (q / scaling.x**2).tolist(), "R": (r / scaling.u**2).tolist()})
