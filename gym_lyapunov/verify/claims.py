"""What is to be proved of each group of a task's cases."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.tasks import Task

_UNBANDED_TOLERANCE = 0.02  # of its scale: the steady-state error allowed to a named signal that has no band


class Claim(NamedTuple):
    """What is to be proved of one box of cases.

    Attributes:
        box: The rows (low, high) of the cases.
        judged: Whether each objective counts in them.
        tolerance: The largest final error of each state, output and input, in its own units. It may be infinite.
        along_a_profile: Whether a set-point still moves after time 0.
    """

    box: np.ndarray
    judged: np.ndarray
    tolerance: np.ndarray
    along_a_profile: bool = False


class Counterexample(NamedTuple):
    """A case that fails in simulation.

    Attributes:
        case: The vector that defines the run.
        how: The failure in words, as a clause for the certificate's summary.
    """

    case: np.ndarray
    how: str


def is_quantised(task: Task) -> bool:
    """Tell whether the loop has a quantiser.

    Args:
        task: The task, which gives the sensors.

    Returns:
        Whether any sensor has a resolution.
    """
    return any(sensor.resolution for sensor in task.sensed.values())


def has_one_equilibrium(task: Task) -> bool:
    """Tell whether every run should converge to the same point.

    Args:
        task: The task, which gives the cases and the sensors.

    Returns:
        True if no parameter varies, no set-point moves and no sensor has a resolution.
    """
    return not (task.varied or task.case_layout.moved or is_quantised(task))


def bad_in_time(task: Task, measures: np.ndarray) -> np.ndarray:
    """Tell which objectives are known to be `bad` by the horizon.

    Args:
        task: The task, which gives the objectives.
        measures: Their measures, of shape (..., objectives).

    Returns:
        Whether each is `bad` or worse. It is False for a settling time whose `bad` lies beyond the horizon.
    """
    objectives = task.objectives.values()
    decided = np.array([not (each.settles and each.bad > task.horizon) for each in objectives])
    return np.asarray(decided & (measures >= np.array([each.bad for each in objectives])))


def nominal_tolerance(task: Task) -> np.ndarray:
    """Give the steady-state error that the nominal loop may have.

    Nothing pushes that loop off its set-points, so a signal that the spec names must end near its own, band or not.

    Args:
        task: The task, which gives the bands and the scales.

    Returns:
        For each signal its band, or else 2% of its scale if it is a named state or an output with a set-point, or else
        infinity. If there are no such states or outputs, all states count as named.
    """
    scales = task.scales
    named = [*task.named_states, *(name for name in task.outputs if name in task.set_points)]
    unbanded = {name: _UNBANDED_TOLERANCE * scales[name] for name in named or task.plant.states}
    return np.array([{**unbanded, **task.bands}.get(name, np.inf) for name in task.signals])


def claims_of(task: Task) -> list[Claim]:
    """List what must be proved of a task.

    Args:
        task: The task, which gives the cases and the objectives.

    Returns:
        One claim for each box of cases. If all boxes are scenarios that set the same uncertain parameter, a last claim
        covers that parameter's own range, from the operating point and with no objectives.
    """
    claims = []
    for box, judged in zip(task.case_set.boxes, task.case_set.judged, strict=True):
        tolerance = nominal_tolerance(task) if has_one_equilibrium(task) else np.full(len(task.signals), np.inf)
        for objective in itertools.compress(task.objectives.values(), judged):
            place = task.signals.index(objective.signal)
            tolerance[place] = min(tolerance[place], objective.band or np.inf)
        claims.append(Claim(box, judged, tolerance, task.case_layout.follows_a_profile(box[0])))
    only_scenarios = len(task.case_set.groups) == len(task.scenarios) and not task.start
    if only_scenarios and any(all(name in each.params for each in task.scenarios.values()) for name in task.uncertain):
        box = task.case_set.box_from(np.tile(task.operating_point.x, (2, 1)))
        none_judged = np.zeros(len(task.objectives), dtype=bool)
        claims.append(Claim(box, none_judged, np.full(len(task.signals), np.inf)))
    return claims
