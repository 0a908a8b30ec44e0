"""How a controller's score holds up when the plant or the loop is not as specified."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.cases import Cases
from gym_lyapunov.analysis.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring import satisfactions
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.loop import Disturbance
from gym_lyapunov.progress import Share, unwatched
from gym_lyapunov.tasks import Task

PARAMETER_CHANGE = 0.2
BIAS_SHARE = NOISE_SHARE = 0.01  # of each signal's scale
MOST_PARAMETERS = 8
_NO_OFFSET = 1e-9  # of the state's scale
_WATCHED_LENGTHS = 2  # many of these runs never come to rest, and to follow each for long would take seconds


@dataclass(frozen=True)
class Performance:
    min_satisfaction: float
    offset: float | None  # the worst final error of the watched state, or None if a limit was exceeded


@dataclass(frozen=True)
class Condition:
    """One departure from the spec, and how each controller fares under it."""

    condition: str
    signal: str  # the watched state
    controllers: dict[str, Performance]


def sweep(
    task: Task, controllers: Mapping[str, Controller], cases: Cases, progress: Share = unwatched
) -> list[Condition]:
    """The spec itself, each parameter moved beyond its range, and then each disturbance."""
    names = _varied_parameters(task)
    further = [float(task.plant.params[name]) for name in names[len(task.uncertain) :]]
    as_specified = np.hstack([cases.values, np.tile(further, (len(cases.values), 1))])
    groups = [(Disturbance(), {"as specified": as_specified, **_moved_parameters(task, names, as_specified)})]
    groups += [(disturbance, {label: as_specified}) for label, disturbance in _disturbances(task).items()]

    conditions = []
    for done, (disturbance, labelled_cases) in enumerate(groups):  # each group shares one traced loop
        progress(done / len(groups))
        runs = np.vstack(list(labelled_cases.values()))
        performances = {}
        for name, controller in controllers.items():
            outcomes = Scorer.of(task, controller, disturbance, names).run(
                runs, longest=_WATCHED_LENGTHS * task.scored_steps
            )
            performances[name] = _performances(task, cases, outcomes.regrouped(len(labelled_cases)))
        for index, label in enumerate(labelled_cases):
            row = {name: each[index] for name, each in performances.items()}
            conditions.append(Condition(label, task.watched_state, row))
    return conditions


def _varied_parameters(task: Task) -> list[str]:
    """The uncertain parameters, then the other non-zero numbers that can be traced as symbols."""
    names = list(task.uncertain)
    for name, value in task.plant.params.items():
        if name not in names and type(value) in (int, float) and value and len(names) < MOST_PARAMETERS:
            try:
                task.plant.physics.traced([name])
            except InputError:  # such as a count of loop passes
                continue
            names.append(name)
    return names


def _moved_parameters(task: Task, names: list[str], cases: np.ndarray) -> dict[str, np.ndarray]:
    """The cases with one parameter at a time beyond either end of its range."""
    moved = {}
    for place, name in enumerate(names, task.plant.n_states):
        nominal = task.plant.params[name]
        low, high = task.uncertain.get(name, (nominal, nominal))
        for end, outward in ((low, -1), (high, 1)):
            size = abs(end) if end else high - low
            value = end + outward * PARAMETER_CHANGE * size
            moved[f"{name} = {value:.4g}"] = changed = cases.copy()
            changed[:, place] = value
    return moved


def _disturbances(task: Task) -> dict[str, Disturbance]:
    bias = np.array([_round(BIAS_SHARE * size) for size in task.scaling.u])
    biases = ", ".join(f"{name} +{size:g}" for name, size in zip(task.plant.inputs, bias, strict=True))
    return {
        f"input bias {biases}": Disturbance(bias=bias),
        f"sensor noise, {NOISE_SHARE:.0%} of each state's scale": Disturbance(noise=NOISE_SHARE * task.scaling.x),
        "one sample of delay": Disturbance(delay=1),
    }


def _performances(task: Task, cases: Cases, outcomes: Outcomes) -> list[Performance]:
    place = list(task.plant.states).index(task.watched_state)
    errors = outcomes.final[..., place] - task.rest.x[place]
    performances = []
    for degrees, own, exceeded in zip(satisfactions(task, cases, outcomes), errors, outcomes.exceeded, strict=True):
        offset = float(max(own, key=abs))
        if abs(offset) < _NO_OFFSET * task.scaling.x[place]:
            offset = 0.0
        performances.append(Performance(float(degrees.min()), None if exceeded.any() else offset))
    return performances


def _round(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(value))
    return min((step * decade for step in (1, 2, 5, 10)), key=lambda option: abs(math.log(option / value)))
