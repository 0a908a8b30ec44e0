"""What a policy sees of a task, and where its correction fades out."""

import numpy as np

from gym_lyapunov.controllers import PID, Controller, Features
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.steady import operating_points

_GATE_SIZE, _UNMOVED = 0.05, 1e-6  # scaled errors: at the first, half of a correction acts
_NOTHING = 1e-9  # a value that never exceeds this is rounding, and gets a scale of 1


def features_of(task: Task, base: Controller | None, card: Scorecard | None) -> Features:
    if task.ideal:
        return Features(center=task.rest.x, scale=task.scaling.x, scorecard=card)
    if base is not None:
        sizes = _sizes_of_the_estimate(task, base)
        return Features(center=np.zeros(len(sizes)), scale=sizes, scorecard=card, sees="estimate")
    shell = PID.model_construct(**task.frame)
    scales = task.scales
    spans = np.abs(operating_points(task).params - task.agenda.nominal(task.varied)).max(axis=0)
    scales |= {name: span for name, span in zip(task.varied, spans, strict=True) if span}
    scale = [scales.get(name, 1.0) for name in (*shell.measured, *shell.targets)]
    return Features(center=shell.rest_reading, scale=np.array(scale), scorecard=card, sees="sensors")


def gate_of(task: Task, base: Controller, features: Features) -> tuple[float, ...]:
    """A feature that is not zero at every operating point cannot tell that the loop is at rest."""
    loop = ClosedLoop(Process(task.plant, task.rig._replace(agenda=task.agenda), peaks=False), base)

    def at_rest(*point: Vector) -> Vector:
        state = loop.layout.split(loop.resting(*point))
        return features.scaled(loop.process.reading(state.process, base), [base], state.memory)

    points = operating_points(task)
    arguments = points.x, points.u, points.params, points.targets
    moves = np.abs(trace(at_rest, *(each.shape[1] for each in arguments))(*arguments)).max(axis=0) > _UNMOVED
    return tuple(np.where(moves, 0.0, 1 / _GATE_SIZE))


def _sizes_of_the_estimate(task: Task, base: Controller) -> np.ndarray:
    """How far each entry strays under the base, from both ends of each box of cases."""
    loop = ClosedLoop(Process(task.plant, task.rig, peaks=False), base)

    def step(state: Vector) -> tuple[Vector, ...]:
        now = loop.layout.split(state)
        inside = task.plant.inside(loop.true_state(state))
        return loop.step(state)[0], np.where(
            inside, base.estimate(loop.process.reading(now.process, base), now.memory), 0
        )

    traced = trace(step, loop.layout.size)
    starts = trace(loop.initial, task.boxes.shape[2])(np.vstack(list(task.boxes)))
    seen = record(traced, starts, task.working_steps, traced.n_out - traced.n_in)
    sizes = np.abs(np.nan_to_num(seen, posinf=0, neginf=0)).max(axis=(0, 1))
    return np.where(sizes > _NOTHING, sizes, 1.0)
