"""A gain schedule on a set-point or a measured state: the true operating points along it, and the gains there."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers.feedforward import Feedforward, ScheduleAxis
from gym_lyapunov.linear import LinearModel
from gym_lyapunov.synthesis.design_model import design_models, models_at
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.feedforward import set_point_table

_POINTS = (9, 5, 3)  # on the new axis, by the number of axes that measured parameters already have
_WORTH_TRYING = 3.0  # the ratio of the highest gain to the lowest, from which a schedule is tried unasked
_CROSSOVER = 10.0  # radians in a tuning run: about the frequency of a loop that settles in a third of it
_MOVES = 1e-3  # of its scale: the least that a scheduling variable must move from point to point


@dataclass(frozen=True)
class GainSchedule:
    """The operating points for which local controllers are designed.

    Attributes:
        task: A copy of the task, whose frame has the schedule.
        models: The plant with its dead time at each point, in scaled units, with the last axis changing fastest.
        variable: The set-point or measured state of the last axis. None if there are only measured parameters, or
            there is no schedule.
    """

    task: Task
    models: list[LinearModel]
    variable: str | None = None

    @property
    def middle_model(self) -> LinearModel:
        """The model in the middle of the schedule."""
        return self.models[len(self.models) // 2]

    def gains(self, signal: str, input_name: str) -> np.ndarray:
        """Measure the plant's gain at about the frequency where a loop will cross over.

        Args:
            signal: The name of a state or an output.
            input_name: That of an input.

        Returns:
            The magnitude of the response at each point, in scaled units.
        """
        z = np.exp(1j * min(_CROSSOVER / self.task.tuning_steps, 1.0))
        place = list(self.task.plant.inputs).index(input_name)
        responses = [
            model.rows([signal])[0] @ np.linalg.solve(z * np.eye(len(model.A)) - model.A, model.B[:, place])
            for model in self.models
        ]
        return np.abs(responses)


class _Sweep(NamedTuple):
    """Operating conditions along which a scheduling variable rises."""

    axis: ScheduleAxis
    column: int  # of the conditions, which is the one that changes
    values: np.ndarray  # of that column


def gain_schedules(task: Task) -> list[GainSchedule]:
    """Choose the schedules to tune.

    Args:
        task: The task.

    Returns:
        The one that the spec's `schedule` asks for. Otherwise the plain one, which has at most axes on measured
        parameters; and then one on the set-point or measured state along which the plant's gain changes most, if that
        is threefold.
    """
    plain = GainSchedule(task, design_models(task))
    if task.feedforward is None or task.ideal:
        return [plain]
    names = [task.schedule] if task.schedule else list(dict.fromkeys([*task.case_layout.moved, *task.sensed]))
    sweeps = filter(None, (_sweep(task, name) for name in names))
    schedules = [_scheduled(task, task.feedforward, sweep) for sweep in sweeps]
    if task.schedule:
        return schedules or [plain]
    best = max(schedules, key=_gain_ratio, default=None)
    return [plain, best] if best is not None and _gain_ratio(best) > _WORTH_TRYING else [plain]


def _sweep(task: Task, name: str) -> _Sweep | None:
    """Sweep the set-point of this name, or else the condition that moves that measurement most. None if none does."""
    if name not in task.signals:
        return None
    varied = task.varied
    spans = {
        column: task.span_of_parameter(each)
        for column, each in enumerate(varied)
        if each not in task.measured_parameters and each in task.case_layout.stepped
    }
    moved = {each: len(varied) + place for place, each in enumerate(task.case_layout.moved)}
    is_a_set_point = name in moved and name in task.frame.targets
    if is_a_set_point:
        spans = {moved[name]: task.span_of_target(name, 0.0)}
    elif name not in task.sensed:
        return None
    sweeps = []
    for column, span in spans.items():
        values = np.linspace(*span, _POINTS[len(task.schedule_axes)])
        conditions = np.tile(task.trim.nominal_conditions, (len(values), 1))
        conditions[:, column] = values
        points = task.trim.at(conditions)
        holdable = points.found & task.plant.admits(points.x, points.u)
        levels = points.signals[holdable, task.signals.index(name)]
        steps = np.diff(levels) / task.scales[name]
        if len(steps) and ((steps > _MOVES).all() or (steps < -_MOVES).all()):
            rising = np.argsort(levels)
            axis = ScheduleAxis(parameter=name, points=levels[rising], set_point=is_a_set_point)
            sweeps.append(_Sweep(axis, column, values[holdable][rising]))
    return max(sweeps, key=lambda sweep: np.ptp(sweep.axis.points), default=None)


def _scheduled(task: Task, plain: Feedforward, sweep: _Sweep) -> GainSchedule:
    """A set-point also gets a table of its true equilibria. A measurement does not, since that would be feedback."""
    name = sweep.axis.parameter
    count = len(sweep.values)
    tables = {table.target: table for table in plain.bends}
    if sweep.axis.set_point and (table := set_point_table(task, task.trim, name, plain)) is not None:
        tables[name] = table
    feedforward = Feedforward(
        targets=plain.targets,
        parameters=plain.parameters,
        nominal=plain.nominal,
        schedule=(*plain.schedule, sweep.axis),
        rest=plain.rest.repeat(count, axis=0),
        slopes=plain.slopes.repeat(count, axis=0),
        bends=tuple(tables.values()),
    )
    grid = np.array(list(itertools.product(*(axis.points for axis in plain.schedule), sweep.values)))
    conditions = np.tile(task.trim.nominal_conditions, (len(grid), 1))
    conditions[:, [*(task.varied.index(axis.parameter) for axis in plain.schedule), sweep.column]] = grid
    return GainSchedule(task.with_feedforward(feedforward), models_at(task, task.trim.at(conditions)), name)


def _gain_ratio(schedule: GainSchedule) -> float:
    """The highest gain from the inputs to a held signal over the lowest, along the last axis."""
    task = schedule.task
    count = len(task.schedule_axes[-1].points)
    ratios = [1.0]
    for name in task.held:
        gains = np.linalg.norm([schedule.gains(name, each) for each in task.plant.inputs], axis=0).reshape(-1, count)
        ratios.append(float((gains.max(axis=1) / gains.min(axis=1)).max()))
    return max(ratios)
