"""What in the loop's structure holds a controller's tightest objective back. Retuning would mend none of these."""

from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.tasks import Task

_ON_A_LIMIT = 1e-3  # of an input's range, or of its slew
_OFTEN = 0.2  # of the time that the response takes
_NOISE_PEAK = 3  # standard deviations
_COARSE = 0.5  # of what the objective allows
_CHATTER, _SWINGS = 0.1, 3  # of an input's range; and how often it must cover that, which a drift does once
_LONG_SETTLED = 3  # settling times
_WORTH_NARROWING = 0.1  # in satisfaction


@dataclass(frozen=True)
class Bottlenecks:
    """Each is empty or 0 unless it matters in the objective's hardest case."""

    saturated: dict[str, float]  # inputs, with the share of the response that they spend on a limit
    slewing: dict[str, float]  # the same for their slew
    dead_time: float  # with the sampling, in seconds
    coarse_sensor: str
    ranges: dict[str, float]  # uncertain parameters, with the satisfaction if that one were nominal
    unmeasured: list[str]
    unmeasured_loads: list[str]  # that step in that case
    chatter: dict[str, float]  # inputs that the sensors' errors keep moving at rest, with their swing


def find_bottlenecks(task: Task, controller: Controller, score: Score, name: str) -> Bottlenecks:
    """For the objective of this name."""
    plant = task.plant
    objective = task.objectives[name]
    case = np.array(score.hardest[name])
    duration = task.run_duration(1, 1, [objective])
    if objective.settles:
        duration = min(score.measures[name], objective.bad)
    run = response(task, controller, case, max(round(duration / plant.dt), 2))
    near = _ON_A_LIMIT * np.ptp(plant.input_limits, axis=0)
    on_a_limit = (run.u <= plant.input_limits[0] + near) | (run.u >= plant.input_limits[1] - near)
    moves = np.abs(np.diff(run.applied, axis=0))
    most = plant.largest_moves
    lag = plant.dead_times.max() + max(sensor.delay for sensor in task.sensed.values()) + plant.dt
    sensor = task.sensed.get(objective.signal)
    error = 0.0 if sensor is None else sensor.resolution / 2 + _NOISE_PEAK * sensor.noise
    coarse = objective.definition.tells_size and error > _COARSE * (objective.band or objective.good)
    wants_more = [objective.settles or each != objective.signal for each in plant.inputs]  # not what it would spare
    time_to_act = objective.good if objective.settles else np.inf
    if objective.kind == "peak":
        time_to_act = np.abs(run.errors(objective.signal)).argmax() * plant.dt or np.inf
    resolved = task.loop_setup.case_layout.resolve_all(case)
    loads = task.case_layout.changed(resolved)
    return Bottlenecks(
        saturated=_often(task, on_a_limit & wants_more),
        slewing=_often(task, (most > 0) & (moves >= (1 - _ON_A_LIMIT) * most) & wants_more),
        dead_time=float(lag) if lag > _OFTEN * time_to_act else 0.0,
        coarse_sensor=objective.signal if coarse else "",
        ranges=_costly_ranges(task, controller, case, name, score.satisfaction[name]),
        unmeasured=[state for state in plant.measurable if state not in task.sensed],
        unmeasured_loads=[each for each in loads if resolved.steady[0] and each not in task.sensed],
        chatter=_chatter(task, controller, case, score) if score.min_satisfaction > 0 else {},
    )


def _chatter(task: Task, controller: Controller, case: np.ndarray, score: Score) -> dict[str, float]:
    """Over half a horizon, once the horizon has passed and the slowest signal has long settled."""
    if not any(sensor.noise or sensor.resolution for sensor in task.sensed.values()):
        return {}
    settled = [score.measures[name] for name, objective in task.objectives.items() if objective.settles]
    at_rest = max(task.steps, round(_LONG_SETTLED * max(settled, default=0.0) / task.plant.dt))
    u = response(task, controller, case, at_rest + max(task.steps // 2, 1)).u[at_rest:]
    travel = np.abs(np.diff(u, axis=0)).sum(axis=0)
    swings = np.where(travel > _SWINGS * np.ptp(u, axis=0), np.ptp(u, axis=0), 0.0)
    large = swings > _CHATTER * np.ptp(task.plant.input_limits, axis=0)
    return {name: float(swing) for name, swing, counts in zip(task.plant.inputs, swings, large, strict=True) if counts}


def _often(task: Task, happens: np.ndarray) -> dict[str, float]:
    fractions = zip(task.plant.inputs, happens.mean(axis=0).tolist(), strict=True)
    return {name: fraction for name, fraction in fractions if fraction >= _OFTEN}


def _costly_ranges(task: Task, controller: Controller, case: np.ndarray, name: str, reached: float) -> dict[str, float]:
    if not task.uncertain or reached == 1:
        return {}
    cases = np.tile(case, (len(task.uncertain), 1))
    np.fill_diagonal(task.case_layout.split(cases).uncertain, task.plant.parameter_values(list(task.uncertain)))
    measures = Scorer.of(task, controller).run(cases).measures[0, :, list(task.objectives).index(name)]
    degrees = zip(task.uncertain, np.asarray(task.objectives[name].satisfaction(measures)).tolist(), strict=True)
    return {parameter: degree for parameter, degree in degrees if degree >= reached + _WORTH_NARROWING}
