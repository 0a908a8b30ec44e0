"""A task's steady operation: the points at which its loop can come to rest, and the feedforward that leads there."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gym_lyapunov.arrays import unbounded
from gym_lyapunov.controllers.feedforward import Feedforward, FeedforwardTable, ScheduleAxis
from gym_lyapunov.plants.adapters.fidelity import window
from gym_lyapunov.trim.newton import find_zero

if TYPE_CHECKING:
    from gym_lyapunov.tasks.task import Task

MOST_ENDS = 4096  # of the scenarios' corners; of more, a sample stands for all
_INDEPENDENT, _ROUNDING = 1e-8, 1e-12  # in scaled units
_WORTH_SCHEDULING = 0.05  # the relative change of any of the linearisation's slopes
_BEND_POINTS, _STRAIGHT = 17, 1e-6  # the second in scaled units
_SCHEDULE_POINTS = {1: 5, 2: 3}  # on each axis, by the number of axes


class OperatingPoints(NamedTuple):
    """Rows of the plant at rest on its targets."""

    params: np.ndarray  # the varied ones
    targets: np.ndarray  # the moved ones
    x: np.ndarray
    outputs: np.ndarray
    u: np.ndarray
    at_rest: np.ndarray  # whether an equilibrium was found

    def rows(self, indices: np.ndarray) -> "OperatingPoints":
        return OperatingPoints(*(part[indices] for part in self))


def points_at(task: "Task", causes: np.ndarray) -> OperatingPoints:
    """For rows of (varied parameters, moved targets)."""
    rests, plant = task.loop_setup.case_layout.equilibria, task.plant
    solved = np.tile([*task.nominal_signals, 1.0], (len(causes), 1)) if rests is None else rests.solve(causes)
    params, targets = np.split(causes, [len(task.varied)], axis=1)
    x, outputs, u = np.split(solved[:, :-1], [plant.n_states, plant.n_states + len(task.outputs)], axis=1)
    return OperatingPoints(params, targets, x, outputs, u, solved[:, -1] != 0)


def nominal_causes(task: "Task") -> np.ndarray:
    return np.concatenate([task.case_layout.nominal(task.varied), task.case_layout.nominal_targets])


def ends_of(task: "Task", scenario: str | None = None) -> np.ndarray:
    """Rows of (varied parameters, moved targets) at the corners on which a scenario ends. Without one, it is none."""
    spans = dict(zip(task.varied, np.tile(task.case_layout.nominal(task.varied)[:, None], 2).tolist(), strict=True))
    spans |= {name: list(ends) for name, ends in task.uncertain.items()}
    targets = {name: [task.set_points[name]] * 2 for name in task.case_layout.moved}
    if scenario is not None:
        spans |= {name: list(ends) for name, ends in task.scenarios[scenario].params.items()}
        targets |= {name: list(profile.values[-1]) for name, profile in task.scenarios[scenario].target.items()}
    values = [sorted(set(ends)) for ends in (*spans.values(), *targets.values())]
    if np.prod([float(len(each)) for each in values]) <= MOST_ENDS:
        return np.array(list(itertools.product(*values)))
    rng = np.random.default_rng(0)
    return np.column_stack([rng.choice(each, MOST_ENDS) for each in values])


def operating_points(task: "Task") -> OperatingPoints:
    """The nominal one, every corner of `uncertain`, and every corner on which a scenario ends."""
    rows = np.vstack([nominal_causes(task), *(ends_of(task, name) for name in (None, *task.scenarios))])
    return points_at(task, np.array(list(dict.fromkeys(map(tuple, rows)))))


def visited(task: "Task") -> np.ndarray:
    """Rows of (x, varied parameters) at which the scenarios would rest, at either end of all their values.

    These give the states their scales, so they are found without any.
    """
    plant, case_layout, rows = task.plant, task.case_layout, []
    limits = np.hstack([plant.state_limits, unbounded(len(task.outputs)), plant.input_limits])
    width = np.r_[np.ptp(window(limits), axis=0), np.ones(len(task.varied))]
    free = np.array([name not in task.set_points for name in task.signals] + [False] * len(task.varied))
    drift = plant.drift(task.varied, task.outputs) if task.scenarios else None
    for scenario, (side, extreme) in itertools.product(task.scenarios.values(), enumerate((np.min, np.max))):
        signals = dict(zip(task.signals, task.nominal_signals, strict=True))
        signals |= {name: extreme(profile.values) for name, profile in scenario.target.items()}
        params = dict(zip(task.varied, case_layout.nominal(task.varied), strict=True))
        params |= {name: ends[side] for name, ends in scenario.params.items()}
        assert drift is not None
        point = find_zero(drift, np.array([*signals.values(), *params.values()]), free, width)
        if point is not None and plant.inside(point[: plant.n_states]):
            rows.append([*point[: plant.n_states], *params.values()])
    return np.reshape(rows, (-1, plant.n_states + len(task.varied)))


def held_signals(task: "Task") -> list[str]:
    """The states and outputs that the spec names and the inputs can hold at any values. Targets come first."""
    settled = [objective.signal for objective in task.objectives.values() if objective.settles]
    named = [*task.case_layout.moved, *task.set_points, *settled, *(each.signal for each in task.objectives.values())]
    equations, _ = _equations(task, task.nominal_signals, task.case_layout.nominal(task.varied), ())
    held: list[str] = []
    for name in dict.fromkeys(named):
        with_this = np.vstack([equations, np.eye(len(task.signals))[task.signals.index(name)]])
        gained = np.linalg.matrix_rank(with_this, _INDEPENDENT) > np.linalg.matrix_rank(equations, _INDEPENDENT)
        if gained and name not in task.plant.inputs:
            equations, held = with_this, [*held, name]
    return held


def schedule_of(task: "Task") -> tuple[ScheduleAxis, ...]:
    """Up to two measured parameters whose ranges change the linearised plant most."""
    ends, changes = operating_points(task).params, {}
    nominal, _ = _equations(task, task.nominal_signals, task.case_layout.nominal(task.varied), (), balanced=False)
    for name in set(task.measured_parameters) & set(task.varied):
        values = ends[:, task.varied.index(name)]
        points = points_at(task, with_parameters(task, [name], np.array([[values.min()], [values.max()]])))
        each = [
            _equations(task, *row, (), balanced=False)[0] for row in zip(_signals(points), points.params, strict=True)
        ]
        floor = _WORTH_SCHEDULING * np.abs(nominal).max(axis=1, keepdims=True) + _ROUNDING
        changes[name] = (np.abs(np.array(each) - nominal) / (np.abs(nominal) + floor)).max()
    names = sorted(
        (name for name in changes if changes[name] > _WORTH_SCHEDULING), key=lambda name: (-changes[name], name)
    )
    names = names[: max(_SCHEDULE_POINTS)]
    spans = [(ends[:, task.varied.index(name)].min(), ends[:, task.varied.index(name)].max()) for name in names]
    return tuple(
        ScheduleAxis(parameter=name, points=np.linspace(*span, _SCHEDULE_POINTS[len(names)]))
        for name, span in zip(names, spans, strict=True)
    )


def schedule_points(task: "Task", schedule: Sequence[ScheduleAxis]) -> OperatingPoints:
    """The other parameters and the targets are nominal."""
    values = np.array(list(itertools.product(*(axis.points for axis in schedule))))
    return points_at(task, with_parameters(task, [axis.parameter for axis in schedule], values))


def with_parameters(task: "Task", names: Sequence[str], values: np.ndarray) -> np.ndarray:
    """Nominal rows of (varied parameters, moved targets), but for these."""
    rows = np.tile(nominal_causes(task), (len(values), 1))
    rows[:, [task.varied.index(name) for name in names]] = values
    return rows


def feedforward_of(task: "Task") -> Feedforward | None:
    """Linear in the targets and the measured parameters at each point of the schedule. None if nothing needs it."""
    targets, parameters = [name for name in task.set_points if name in task.held], task.measured_parameters
    if not targets and list(task.sensed) == list(task.plant.states):
        return None
    schedule = schedule_of(task) if parameters else ()
    points, scale, nominal = schedule_points(task, schedule), task.scaling.signals, task.case_layout.nominal(parameters)
    picks = np.eye(len(scale))[[task.signals.index(name) for name in task.held]]
    names = [*task.signals, *parameters]
    wanted = [names.index(name) for name in (*task.plant.states, *task.sensed, *task.plant.inputs)]
    by_table = np.array([name in [axis.parameter for axis in schedule] for name in parameters], dtype=bool)
    rests, slopes = [], []
    for signals, params in zip(_signals(points), points.params, strict=True):
        equations, by_parameter = _equations(task, signals, params, parameters)
        by_target = picks[:, [task.signals.index(name) for name in targets]]
        right = np.block(
            [
                [np.zeros((len(equations), len(targets))), -by_parameter * ~by_table],
                [by_target, np.zeros((len(picks), len(parameters)))],
            ]
        )
        moves = np.linalg.lstsq(np.vstack([equations, picks]), right, _INDEPENDENT)[0]
        moves[np.abs(moves) < _ROUNDING * np.abs(moves).max(axis=0)] = 0
        moves = moves * scale[:, None] / np.r_[by_target.T @ picks @ scale, np.ones(len(parameters))]
        moves[picks.argmax(axis=1)] = right[len(equations) :]  # exactly
        rests.append(np.r_[signals, nominal][wanted])
        slopes.append(np.vstack([moves, np.eye(len(parameters), right.shape[1], len(targets))])[wanted])
    straight = Feedforward(
        targets=tuple(targets),
        parameters=tuple(parameters),
        nominal=np.r_[[task.set_points[name] for name in targets], nominal],
        schedule=schedule,
        rest=np.array(rests),
        slopes=np.array(slopes),
    )
    unmeasured = [name for name in targets if name in task.case_layout.moved and name not in task.sensed]
    bends = (_bend(task, name, straight, wanted) for name in unmeasured)
    return straight.model_copy(update={"bends": tuple(filter(None, bends))})


def _bend(task: "Task", target: str, straight: Feedforward, wanted: list[int]) -> FeedforwardTable | None:
    """No integrator can make up for a straight line to a target that has no sensor. None if that line is right.

    `wanted` gives the places of (x, y, u) among the signals and the measured parameters.
    """
    profiles = [scenario.target[target] for scenario in task.scenarios.values() if target in scenario.target]
    asked = np.concatenate([[task.set_points[target]], *(np.ravel(profile.values) for profile in profiles)])
    values = np.union1d(asked, np.linspace(asked.min(), asked.max(), _BEND_POINTS))
    values = values[np.r_[True, np.diff(values) > _INDEPENDENT * np.ptp(values)]]
    causes = np.tile(nominal_causes(task), (len(values), 1))
    causes[:, len(task.varied) + task.case_layout.moved.index(target)] = values
    points, parameters = points_at(task, causes), task.case_layout.nominal(task.measured_parameters)
    moves = np.pad(_signals(points) - task.nominal_signals, [(0, 0), (0, len(parameters))])[:, wanted]
    reading = [*(task.plant.params.get(name, 0.0) for name in task.sensed), *straight.nominal[: len(straight.targets)]]
    here = straight.steady(task.plant.n_states, list(task.sensed), np.array(reading, dtype=np.float64))
    slopes = here.at(straight.slopes)[:, straight.targets.index(target)]
    excess = (moves - np.outer(values - task.set_points[target], slopes))[points.at_rest]
    scale = np.r_[task.scaling.signals, np.ones(len(parameters))][wanted]
    if len(excess) < 2 or np.abs(excess / scale).max() < _STRAIGHT:
        return None
    return FeedforwardTable(target=target, points=values[points.at_rest], excess=excess)


def _signals(points: OperatingPoints) -> np.ndarray:
    return np.hstack([points.x, points.outputs, points.u])


def _equations(
    task: "Task", signals: np.ndarray, params: np.ndarray, by: Sequence[str], balanced: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of the conditions for rest: by the scaled signals, and by these parameters."""
    names = list(dict.fromkeys([*task.varied, *by]))
    values = np.r_[params, task.case_layout.nominal(names[len(params) :])]
    jacobian = np.nan_to_num(task.plant.drift(names, task.outputs).jacobian(signals, values))
    by_signal = jacobian[:, : len(signals)] * task.scaling.signals
    sizes = np.abs(by_signal).max(axis=1, keepdims=True) if balanced else np.ones((len(by_signal), 1))
    sizes[sizes == 0] = 1
    return by_signal / sizes, jacobian[:, [len(signals) + names.index(name) for name in by]] / sizes
