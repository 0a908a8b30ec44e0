"""Which state or output exceeds its limit in a run, when, and how far."""

from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.controllers import Law
from gym_lyapunov.plants.output_limits import can_be_passed
from gym_lyapunov.symbolic import HUGE
from gym_lyapunov.tasks import Task

_LONGEST_RUN = 1_000_000  # samples
DIGITS = 12  # enough to be exact, and few enough that 7 samples of 0.05 s read 0.35


@dataclass(frozen=True)
class Breach:
    """The first state or output that exceeds a limit in a run, and how far it goes before it is back within the limit.

    Attributes:
        state: The name of that signal.
        limit: The limit that it exceeds. None if it overflows or becomes NaN.
        reaches: Its furthest value in that excursion. None if it runs away, overflows or becomes NaN.
        time: The end of the sample in which it first exceeds the limit, in seconds.
        case: The case of the run.
    """

    state: str
    limit: float | None
    reaches: float | None
    time: float
    case: list[float]


def significant(value: float) -> float:
    """Round away the error of floating-point arithmetic.

    Args:
        value: Any number, finite or not.

    Returns:
        The value to `DIGITS` significant digits.
    """
    return float(f"{value:.{DIGITS}g}")


def excess(task: Task, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Measure how far the states and outputs go beyond their limits.

    Args:
        task: The task, which gives the limits and the scales.
        lowest: The least value of each of the plant's `limited_signals`, along the last axis.
        highest: The greatest value of each, in the same shape.

    Returns:
        The distance in each signal's scale, in that shape. It is negative within the limits.
    """
    least, most = task.plant.signal_limits
    sides = [least - lowest, highest - most]
    if task.plant.limits:  # to come near a limit that cannot be passed is no risk
        sides = [
            np.where(passed | (side > 0), side, -np.inf)
            for side, passed in zip(sides, can_be_passed(task.plant), strict=True)
        ]
    return np.asarray(np.maximum(*sides) / task.scaling.signals[task.limited_places])


@np.errstate(all="ignore")
def find_breach(task: Task, controller: Law, case: np.ndarray) -> Breach:
    """Record a run until it exceeds a limit, and describe how it does.

    Args:
        task: The task, which gives the plant and its limits.
        controller: The controller that closes the loop.
        case: A case whose run is known to exceed a limit, though perhaps only beyond the horizon.

    Returns:
        The breach. If none shows within a million samples, it names the task's watched state, with no limit.
    """
    plant = task.plant
    steps = task.scored_steps
    while (run := response(task, controller, case, steps)).within_limits:
        steps *= 2
        if steps > _LONGEST_RUN:  # the score watched it without its noise
            return Breach(task.watched_state, None, None, significant(steps * plant.dt), case.tolist())
    sample = int(run.inside.argmin())
    ends = run.states_and_outputs[sample:, task.limited_places]
    lowest, highest = np.split(run.extremes[sample - 1 :], 2, axis=1)
    beyond = np.where(np.isnan(ends), 0.0, excess(task, lowest, highest))
    place = int(beyond[0].argmax())
    name = plant.limited_signals[place]
    time = significant(sample * plant.dt)
    low, high = {**plant.states, **plant.limits}[name]
    above = highest[0, place] > min(high, HUGE)
    limit = high if above else low
    if not beyond[0, place] > 0 or np.isinf(limit):
        return Breach(name, None, None, time, case.tolist())
    extremes = highest[:, place] if above else lowest[:, place]
    outside = extremes > high if above else extremes < low
    excursion = extremes[np.logical_and.accumulate(outside)]  # until it is first back within the limit
    furthest = excursion.max() if above else excursion.min()
    return Breach(name, limit, significant(furthest) if abs(furthest) < HUGE else None, time, case.tolist())
