"""What is to be proved of each group of a task's cases."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.tasks import Task

_UNBANDED_TOLERANCE = 0.02  # of its scale: the steady-state error allowed to a named signal that has no band


class Claim(NamedTuple):
    """What is to be proved of one box of cases.

    Attributes:
        box: The rows (low, high) of the cases.
        judged: Whether each objective counts in them.
        tolerance: The largest final value of each of the errors that `error_places` describes. It may be infinite.
        scenario: What happens in them.
        events: The samples at which that may begin. They are either 0 alone, or all later than that.
    """

    box: np.ndarray
    judged: np.ndarray
    tolerance: np.ndarray
    scenario: Scenario = Scenario()
    events: range = range(1)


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
        True if no parameter varies, no set-point moves, no sensor has a resolution, and each objective is plain.
    """
    plain = all(objective.is_plain for objective in task.objectives.values())
    return plain and not (task.varied or task.case_layout.moved or is_quantised(task))


def error_places(task: Task) -> list[int]:
    """Locate each objective's error among those that a proof follows.

    These are the error of each signal, and then that of each objective which is not plain, as that objective takes it.

    Args:
        task: The task, which gives the objectives.

    Returns:
        An index for each objective.
    """
    further = itertools.count(len(task.signals))
    return [task.signals.index(each.signal) if each.is_plain else next(further) for each in task.objectives.values()]


def error_scales(task: Task) -> np.ndarray:
    """Give the natural size of each error that a proof follows.

    Args:
        task: The task, which gives the objectives and the scales.

    Returns:
        The sizes, in the order that `error_places` describes.
    """
    further = [
        1.0 if each.relative else task.scales[each.signal] for each in task.objectives.values() if not each.is_plain
    ]
    return np.concatenate([task.scaling.signals, further])


def left_out(task: Task) -> list[str]:
    """Name what no proof for a task covers, besides the sensors' noise.

    Args:
        task: The task.

    Returns:
        A phrase for each input that has levels, and for each scenario that never comes to rest.
    """
    steps = zip(task.plant.inputs, task.plant.resolution or (), strict=False)
    levels = [f"the levels of {name}" for name, step in steps if step]
    return levels + [f"the scenario {name}" for name, scenario in task.scenarios.items() if not scenario.rests]


def is_covered(task: Task, cases: np.ndarray) -> np.ndarray:
    """Tell which cases a proof is about.

    Args:
        task: The task.
        cases: Rows of its cases.

    Returns:
        Whether each one's scenario comes to rest.
    """
    return task.case_layout.holds_in(cases, lambda scenario: scenario.rests)


def bad_in_time(task: Task, measures: np.ndarray) -> np.ndarray:
    """Tell which objectives are known to be `bad` by the horizon.

    Args:
        task: The task, which gives the objectives.
        measures: Their measures, of shape (..., objectives).

    Returns:
        Whether each is `bad` or worse. It is False for a settling time whose `bad` lies beyond the horizon.
    """
    objectives = task.objectives.values()
    decided = np.array([not (each.settles and each.bad > task.horizon - task.latest_event) for each in objectives])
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
        One claim for each box of cases that come to rest, or two if its event may come both later and at time 0. If all
        those boxes are scenarios that set the same uncertain parameter, a last claim covers that parameter's own range,
        from the operating point and with no objectives.
    """
    claims = []
    unbounded = np.full(len(error_scales(task)), np.inf)
    covered = is_covered(task, task.case_set.boxes[:, 0])
    for box, judged in zip(task.case_set.boxes[covered], task.case_set.judged[covered], strict=True):
        tolerance = nominal_tolerance(task) if has_one_equilibrium(task) else unbounded.copy()
        for objective, place in itertools.compress(
            zip(task.objectives.values(), error_places(task), strict=True), judged
        ):
            if objective.settles and objective.band is not None:
                tolerance[place] = min(tolerance[place], objective.band)
        first, last = (int(task.case_layout.resolve_all(end).event.sum()) for end in box)
        for events in filter(None, [range(max(first, 1), last + 1), range(first, 1)]):
            claims.append(Claim(box, judged, tolerance, task.case_layout.scenario_of(box[0]), events))
    only_scenarios = len(task.case_set.groups) == len(task.scenarios) and not task.start
    always_set = any(all(name in claim.scenario.params for claim in claims) for name in task.uncertain)
    if claims and only_scenarios and always_set:
        box = task.case_set.box_from(np.tile(task.operating_point.x, (2, 1)))
        claims.append(Claim(box, np.zeros(len(task.objectives), dtype=bool), unbounded))
    return claims
