"""What is to be proved of each group of a task's cases."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.tasks import Task

_REST_SHARE = 0.02  # of its scale: how far from the target a state that the spec names may rest, if it has no band


class Claim(NamedTuple):
    box: np.ndarray  # of cases
    judged: np.ndarray  # whether each objective counts
    tolerance: np.ndarray  # how far from its rest value each state, output and input may end
    along_a_profile: bool = False


class Counterexample(NamedTuple):
    case: np.ndarray
    how: str


def is_quantised(task: Task) -> bool:
    return any(sensor.resolution for sensor in task.sensed.values())


def has_one_rest(task: Task) -> bool:
    """Whether every run should end at the very same point."""
    return not (task.varied or task.case_layout.moved or is_quantised(task))


def bad_in_time(task: Task, measures: np.ndarray) -> np.ndarray:
    """Which of these measures are `bad` by the horizon. A settling time whose deadline is later cannot be."""
    objectives = task.objectives.values()
    decided = np.array([not (each.settles and each.bad > task.horizon) for each in objectives])
    return np.asarray(decided & (measures >= np.array([each.bad for each in objectives])))


def nominal_tolerance(task: Task) -> np.ndarray:
    """With nothing to push the loop off its target, a signal that the spec names must rest near that, band or not."""
    scales = task.scales
    named = [*task.named_states, *(name for name in task.outputs if name in task.set_points)]
    unbanded = {name: _REST_SHARE * scales[name] for name in named or task.plant.states}
    return np.array([{**unbanded, **task.bands}.get(name, np.inf) for name in task.signals])


def claims_of(task: Task) -> list[Claim]:
    """One for each box of cases. If all of those set an uncertain parameter, the loop must also rest over its range."""
    claims = []
    for box, judged in zip(task.case_set.boxes, task.case_set.judged, strict=True):
        tolerance = nominal_tolerance(task) if has_one_rest(task) else np.full(len(task.signals), np.inf)
        for objective in itertools.compress(task.objectives.values(), judged):
            place = task.signals.index(objective.signal)
            tolerance[place] = min(tolerance[place], objective.band or np.inf)
        claims.append(Claim(box, judged, tolerance, task.case_layout.follows_a_profile(box[0])))
    only_scenarios = len(task.case_set.groups) == len(task.scenarios) and not task.start
    if only_scenarios and any(all(name in each.params for each in task.scenarios.values()) for name in task.uncertain):
        claims.append(
            Claim(
                task.case_set.box_from(np.tile(task.operating_point.x, (2, 1))),
                np.zeros(len(task.objectives), dtype=bool),
                np.full(len(task.signals), np.inf),
            )
        )
    return claims
