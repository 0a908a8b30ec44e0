"""LQR, tuned to the same score, limits, starts and margins as every other controller."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import LQR
from gym_lyapunov.controllers.state_feedback import Integral
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear.riccati import riccati_gains
from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.design_model import design_models
from gym_lyapunov.synthesis.disturbance_model import load_directions, needs_an_integrator
from gym_lyapunov.synthesis.lqr.lqg import LQGWeights
from gym_lyapunov.synthesis.optimizer.merit import UNSTABLE
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, Tuned, UnsuitedError, tune, weights_at
from gym_lyapunov.tasks import Task

_SLOWEST_INTEGRAL = 3  # runs; the fastest takes a sample


def tune_lqr(task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Search the weights and, where the loop could rest off its target, try integral action too.

    A loop that is not ideal gets an estimator, whose noise levels are searched along with the weights.
    """
    structures: list[Parametrization]
    if task.ideal:
        structures = [_Regulators(task, [])]
        input_error_shifts = task.asked_margins is not None and task.operating_point.u.any()
        if task.held and (input_error_shifts or task.loop_setup.case_layout.equilibria is not None):
            structures += [_Regulators(task, [task.signals.index(name) for name in held]) for held in _holds(task)]
    else:
        linear = design_models(task)
        loads = load_directions(task, linear[len(linear) // 2])
        structures = [LQGWeights(task, linear, loads, held) for held in _holds(task)[: 2 if loads.size else 1]]
        if loads.size and not needs_an_integrator(task):
            structures.insert(0, LQGWeights(task, linear, loads[:, :0], task.held))
    best = tune(task, structures, seed, progress)
    if best.merit <= UNSTABLE:
        raise UnsuitedError("no weights make it stable at every corner. Narrow the uncertain ranges, or shorten dt.")
    return best


def _holds(task: Task) -> list[list[str]]:
    """All the signals that the inputs can hold; and, if they are fewer, those that have to end on their targets.

    Holding a further one takes up a spare input, and can be impossible to do stably over the uncertain ranges.
    """
    exact = {each.signal for each in task.objectives.values() if each.settles or each.offset}
    needed = [name for name in task.held if name in {*task.set_points, *exact}]
    return [task.held, needed] if 0 < len(needed) < len(task.held) else [task.held]


class _Point(NamedTuple):
    q: Vector
    r: Vector  # only the ratios matter, so the first input's weight stays 1
    integral_time: Vector


class _Gains(NamedTuple):
    gain: Vector
    integral_gain: Vector
    unwinding: Vector
    start: Vector


class _Regulators(Parametrization):
    """State feedback, with integrators on the states at `held`.

    Each integrator estimates the offset that a constant load would cause, and takes it out with its own time constant.
    Without a load, the loop is therefore the plain regulator, whatever the start and however the input saturates.
    """

    def __init__(self, task: Task, held: list[int]) -> None:
        (n, m) = task.scaling.model.B.shape
        size = len(held)
        self._task = task
        self._held = held
        self.complexity = size
        self._point = Layout(_Point, q=n, r=m - 1, integral_time=size)
        self._gains = Layout(_Gains, gain=m * n, integral_gain=m * size, unwinding=size * m, start=size * n)
        self._template, self.n_parameters = LQR(**task.frame, gain=np.zeros((m, n))), self._gains.size

    def guesses(self) -> np.ndarray:
        return np.full((1, self._point.size), 0.5)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        scaling = self._task.scaling
        dt = self._task.plant.dt
        held = self._held
        (n, m) = scaling.model.B.shape
        (q, r) = self._weights(points)
        gain = riccati_gains(scaling.model.A, scaling.model.B, q[:, None] * np.eye(n), r[:, None] * np.eye(m))

        offset_by_state = np.linalg.pinv(np.eye(n) - scaling.model.A + scaling.model.B @ gain)[
            :, held
        ]  # for a load on each state
        offset_by_input = offset_by_state @ scaling.model.B
        fraction = (_SLOWEST_INTEGRAL * self._task.tuning_steps) ** -self._point.split(points).integral_time
        integral_gain = np.linalg.pinv(offset_by_input) * fraction[:, None]
        own_scale = dt * scaling.x[held]
        gains = _Gains(
            gain=scaling.physical(gain + integral_gain @ offset_by_state),
            integral_gain=scaling.u[:, None] * integral_gain / own_scale,
            unwinding=own_scale[:, None] * offset_by_input / scaling.u / dt,
            start=own_scale[:, None] * offset_by_state / scaling.x,
        )
        return np.hstack([part.reshape(len(points), part[0].size) for part in gains])

    def controller(self, parameters: Vector) -> LQR:
        gains = self._gains.split(parameters)
        (n, m) = self._task.scaling.model.B.shape
        size = len(self._held)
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
        scaling = self._task.scaling
        ((q,), (r,)) = self._weights(point[None])
        return {"Q": (q / scaling.x**2).tolist(), "R": (r / scaling.u**2).tolist(), "integrators": len(self._held)}

    def _weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self._point.split(weights_at(points))
        return weights.q, np.column_stack([np.ones(len(points)), weights.r])
