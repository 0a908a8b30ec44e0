"""LQR, tuned to the same score, limits, starts and margins as every other controller."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import LQR, frame
from gym_lyapunov.controllers.lqr import Integral, riccati_gains
from gym_lyapunov.files import JsonObject
from gym_lyapunov.progress import Share, unwatched
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.tuning import Structure, Tuned, tune
from gym_lyapunov.tasks import Task

_DECADES = 12  # over which each weight is searched, in scaled units and centred on 1
_SLOWEST_INTEGRAL = 3  # runs; the fastest takes a sample
_INDEPENDENT = 1e-8


def tune_lqr(task: Task, seed: int = 0, progress: Share = unwatched) -> Tuned:
    """Search the diagonals of Q and R and, where the loop could rest off its target, integral action too."""
    structures = [_Regulators(task, [])]
    input_error_shifts = task.asked_margins is not None and task.rest.u.any()
    if input_error_shifts or task.moving_rest(list(task.uncertain)) is not None:
        structures.append(_Regulators(task, held_states(task)))
    return tune(task, structures, seed, progress)


def held_states(task: Task) -> list[int]:
    """Those that the inputs can hold at any values, of the states that the spec names. Its targets come first."""
    states, (n, m) = list(task.plant.states), task.scaling.b.shape
    settled = [objective.signal for objective in task.objectives.values() if objective.settles]
    equations = np.hstack([task.scaling.a - np.eye(n), task.scaling.b])
    held: list[int] = []
    equations /= np.abs(equations).max(axis=1, keepdims=True)
    for name in dict.fromkeys([*task.target, *settled, *task.named_states]):
        if name in states:
            with_this = np.vstack([equations, np.eye(n + m)[states.index(name)]])
            if np.linalg.matrix_rank(with_this, _INDEPENDENT) == len(with_this):
                equations, held = with_this, [*held, states.index(name)]
    return held


class _Point(NamedTuple):
    q: Vector
    r: Vector  # only the ratios matter, so the first input's weight stays 1
    integral_time: Vector


class _Gains(NamedTuple):
    gain: Vector
    integral_gain: Vector
    unwinding: Vector
    start: Vector


class _Regulators(Structure):
    """State feedback, with integrators on the states at `held`.

    Each integrator estimates the offset that a constant load would cause, and takes it out with its own time constant.
    Without a load, the loop is therefore the plain regulator, whatever the start and however the input saturates.
    """

    def __init__(self, task: Task, held: list[int]) -> None:
        (n, m), size = task.scaling.b.shape, len(held)
        self._task, self._held, self.complexity = task, held, size
        self._point = Layout(_Point, q=n, r=m - 1, integral_time=size)
        self._gains = Layout(_Gains, gain=m * n, integral_gain=m * size, unwinding=size * m, start=size * n)
        self._template, self.n_parameters = LQR(**frame(task.plant, task.rest), gain=np.zeros((m, n))), self._gains.size

    def guesses(self) -> np.ndarray:
        return np.full((1, self._point.size), 0.5)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        scaling, dt, held = self._task.scaling, self._task.plant.dt, self._held
        (n, m), (q, r) = scaling.b.shape, self._weights(points)
        gain = riccati_gains(scaling.a, scaling.b, q[:, None] * np.eye(n), r[:, None] * np.eye(m))

        offset_by_state = np.linalg.pinv(np.eye(n) - scaling.a + scaling.b @ gain)[:, held]  # for a load on each state
        offset_by_input = offset_by_state @ scaling.b
        share = (_SLOWEST_INTEGRAL * self._task.working_steps) ** -self._point.split(points).integral_time
        integral_gain = np.linalg.pinv(offset_by_input) * share[:, None]
        own_scale = dt * scaling.x[held]
        gains = _Gains(
            gain=scaling.physical(gain + integral_gain @ offset_by_state),
            integral_gain=scaling.u[:, None] * integral_gain / own_scale,
            unwinding=own_scale[:, None] * offset_by_input / scaling.u / dt,
            start=own_scale[:, None] * offset_by_state / scaling.x,
        )
        return np.hstack([part.reshape(len(points), part[0].size) for part in gains])

    def controller(self, parameters: Vector) -> LQR:
        gains, (n, m), size = self._gains.split(parameters), self._task.scaling.b.shape, len(self._held)
        integral = None
        if self._held:
            integral = Integral.model_construct(
                states=tuple(self._template.states[place] for place in self._held),
                gain=gains.integral_gain.reshape(m, size),
                unwinding=gains.unwinding.reshape(size, m),
                start=gains.start.reshape(size, n),
            )
        return self._template.model_copy(update={"gain": gains.gain.reshape(m, n), "integral": integral})

    def details(self, point: np.ndarray) -> JsonObject:
        scaling, ((q,), (r,)) = self._task.scaling, self._weights(point[None])
        return {"Q": (q / scaling.x**2).tolist(), "R": (r / scaling.u**2).tolist(), "integrators": len(self._held)}

    def _weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self._point.split(10.0 ** (_DECADES * points - _DECADES / 2))
        return weights.q, np.column_stack([np.ones(len(points)), weights.r])
