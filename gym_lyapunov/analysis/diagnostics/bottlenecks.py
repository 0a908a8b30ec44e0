"""What in the loop's structure holds a controller's tightest objective back. Retuning would mend none of these."""

from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.tasks import Task

_ON_A_LIMIT = 1e-3  # of an input's range or slew: this near to the limit counts as on it
_OFTEN = 0.2  # the fraction of the response's time from which a saturation or a dead time matters
_NOISE_PEAK = 3  # standard deviations
_COARSE = 0.5  # a sensor is too coarse if it errs by more than this fraction of what the objective allows
_CHATTER = 0.1  # of an input's range: a smaller swing at rest does not count
_SWINGS = 3  # how often an input must travel the width of its swing, which a drift does once
_LONG_SETTLED = 3  # settling times, after which the loop counts as at rest
_WORTH_NARROWING = 0.1  # the gain in satisfaction from which a parameter's range matters


@dataclass(frozen=True)
class Bottlenecks:
    """What holds one objective back. Each field is empty or 0 unless it matters in that objective's hardest case.

    Attributes:
        saturated: For each input that is often on a limit, the fraction of the response that it spends there.
        slewing: For each input that is often at its slew limit, the fraction of the response that it spends there.
        dead_time: The longest dead times of the inputs and the sensors plus one sample, in seconds.
        coarse_sensor: The name of the objective's signal, if its sensor errs by much of what is allowed.
        ranges: For each uncertain parameter that costs much, the satisfaction if that one were nominal.
        unmeasured: The names of the measurable signals that have no sensor.
        unmeasured_loads: The names of the parameters that step in that case and have no sensor.
        chatter: For each input that the sensors' errors keep moving at rest, its peak-to-peak swing.
    """

    saturated: dict[str, float]
    slewing: dict[str, float]
    dead_time: float
    coarse_sensor: str
    ranges: dict[str, float]
    unmeasured: list[str]
    unmeasured_loads: list[str]
    chatter: dict[str, float]


def find_bottlenecks(task: Task, controller: Controller, score: Score, name: str) -> Bottlenecks:
    """Find what in the loop's structure holds an objective back.

    Args:
        task: The task that has the objective.
        controller: The controller that closes the loop.
        score: That controller's score on the task, which gives the hardest case.
        name: The name of the objective.

    Returns:
        The bottlenecks in that case.
    """
    plant = task.plant
    objective = task.objectives[name]
    case = np.array(score.hardest[name])
    duration = task.run_duration(1, 1, [objective])
    if objective.settles:
        duration = float(task.case_layout.split(case).event.sum()) + min(score.measures[name], objective.bad)
    run = response(task, controller, case, max(round(duration / plant.dt), 2))
    event = round(float(run.event) / plant.dt)
    near = _ON_A_LIMIT * np.ptp(plant.input_limits, axis=0)
    on_a_limit = (run.u <= plant.input_limits[0] + near) | (run.u >= plant.input_limits[1] - near)
    on_a_limit = on_a_limit[min(event, len(run.u) - 1) :] & _is_continuous(task)
    moves = np.abs(np.diff(run.applied, axis=0))[min(event, len(run.u) - 2) :]
    largest_moves = plant.largest_moves
    lag = plant.dead_times.max() + max(sensor.delay for sensor in task.sensed.values()) + plant.dt
    sensor = task.sensed.get(objective.signal)
    sensor_error = 0.0 if sensor is None else sensor.resolution / 2 + _NOISE_PEAK * sensor.noise
    coarse = objective.tells_size and sensor_error > _COARSE * (objective.band or objective.good)
    # Wider limits would not help an objective that asks for less of that very input.
    wants_more = [objective.definition.is_a_time or each != objective.signal for each in plant.inputs]
    time_to_act = objective.good if objective.definition.is_a_time else np.inf
    if objective.kind == "peak":
        time_to_act = np.abs(run.errors(objective.signal)[event:]).argmax() * plant.dt or np.inf
    resolved = task.loop_setup.case_layout.resolve_all(case)
    loads = task.case_layout.changed(case)
    return Bottlenecks(
        saturated=_often(task, on_a_limit & wants_more),
        slewing=_often(task, (largest_moves > 0) & (moves >= (1 - _ON_A_LIMIT) * largest_moves) & wants_more),
        dead_time=float(lag) if lag > _OFTEN * time_to_act else 0.0,
        coarse_sensor=objective.signal if coarse else "",
        ranges=_costly_ranges(task, controller, case, name, score.satisfaction[name]),
        unmeasured=[state for state in plant.measurable if state not in task.sensed],
        unmeasured_loads=[each for each in loads if resolved.steady[0] and each not in task.sensed],
        chatter=_chatter(task, controller, case, score) if score.min_satisfaction > 0 else {},
    )


def _chatter(task: Task, controller: Controller, case: np.ndarray, score: Score) -> dict[str, float]:
    """The inputs' large swings over half a horizon, once the horizon has passed and every signal has long settled."""
    imperfect = any(sensor.noise or sensor.resolution for sensor in task.sensed.values())
    if not (imperfect and task.case_layout.scenario_of(case).rests):
        return {}
    settled = [score.measures[name] for name, objective in task.objectives.items() if objective.settles]
    at_rest = max(task.steps, round((task.latest_event + _LONG_SETTLED * max(settled, default=0.0)) / task.plant.dt))
    u = response(task, controller, case, at_rest + max(task.steps // 2, 1)).u[at_rest:]
    travel = np.abs(np.diff(u, axis=0)).sum(axis=0)
    peak_to_peak = np.ptp(u, axis=0)
    swings = np.where(travel > _SWINGS * peak_to_peak, peak_to_peak, 0.0)
    large = (swings > _CHATTER * np.ptp(task.plant.input_limits, axis=0)) & _is_continuous(task)
    return {name: float(swing) for name, swing, counts in zip(task.plant.inputs, swings, large, strict=True) if counts}


def _is_continuous(task: Task) -> np.ndarray:
    """Whether each input can take any value. A relay is always on a limit, and always switching."""
    return np.equal(task.plant.resolution or [0.0] * task.plant.n_inputs, 0)


def _often(task: Task, happens: np.ndarray) -> dict[str, float]:
    """The fraction of the samples in which something `happens` to each input, where that is large."""
    fractions = zip(task.plant.inputs, happens.mean(axis=0).tolist(), strict=True)
    return {name: fraction for name, fraction in fractions if fraction >= _OFTEN}


def _costly_ranges(task: Task, controller: Controller, case: np.ndarray, name: str, reached: float) -> dict[str, float]:
    """The satisfaction with each uncertain parameter nominal in turn, where that is well above `reached`."""
    if not task.uncertain or reached == 1:
        return {}
    cases = np.tile(case, (len(task.uncertain), 1))
    np.fill_diagonal(task.case_layout.split(cases).uncertain, task.plant.parameter_values(list(task.uncertain)))
    measures = Scorer.of(task, controller).run(cases).measures[0, :, list(task.objectives).index(name)]
    if_nominal = np.asarray(task.objectives[name].satisfaction(measures)).tolist()
    pairs = zip(task.uncertain, if_nominal, strict=True)
    return {parameter: satisfaction for parameter, satisfaction in pairs if satisfaction >= reached + _WORTH_NARROWING}
