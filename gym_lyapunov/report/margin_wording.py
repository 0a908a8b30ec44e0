"""The phrases and cells on margins, which the terminal and the page share."""

import math
from collections.abc import Mapping

from gym_lyapunov.analysis.margins.check import Failure, MarginCheck
from gym_lyapunov.plants.mismatch import dead_times
from gym_lyapunov.report.wording import FEWEST_DIGITS, Titles, duration, subject, unit_of_time
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.naming import case, point
from gym_lyapunov.tasks.units import number_text

_ROUNDING = 1e-9  # of the last digit: a margin this little below a round figure reads as that
MARGIN_HEADS = ("gain margin", "phase margin", "delay margin", "peak sensitivity", "disk margin", "has its margins")


def asked(task: Task) -> str:
    """Say which margins a spec asks for.

    Args:
        task: The task of that spec.

    Returns:
        A sentence.
    """
    margins = task.asked_margins
    if margins is None:
        return "The spec asks for no margins, so a controller has them if it is stable over all ranges."
    peak = "" if margins.sensitivity is None else f", a peak sensitivity of at most {margins.sensitivity:g}"
    disk = f"a disk margin of {margins.gain:g} dB and {math.degrees(margins.phase):g} deg"
    errors = f"with each input off by {100 * margins.input_error:g}%"
    if any(each.parameter not in task.uncertain for each in dead_times(task.plant, task.sensed)):
        errors += f", or each dead time by {100 * margins.delay_error:g}%"
    runs = f"runs that keep their limits and bands {errors}"
    return f"The spec asks for {disk}{peak}, and {runs}."


def margin_cells(task: Task, check: MarginCheck, in_runs: str = " in its runs") -> list[str]:
    """Format a controller's row in a table of margins.

    Args:
        task: The task, which gives the unit of time.
        check: The controller's margins.
        in_runs: Appended to the gain and delay margins if they come from runs, and not from the linearised loop.

    Returns:
        A cell for each of `MARGIN_HEADS`.
    """
    linear = check.linear
    has = "yes" if check.met else "no"
    if linear is None or not linear.stable:
        why_none = "undefined" if linear is None else "unstable"
        return [*[why_none] * (len(MARGIN_HEADS) - 1), has]
    disk = f"{_margin(linear.disk_gain_db, 'dB')}, {_margin(linear.disk_phase_deg, 'deg')}"
    mark = in_runs if linear.in_runs else ""
    gain = _margin(linear.gain_db, "dB") + mark
    time_unit = unit_of_time(task, linear.delay_s)
    delay = _margin(time_unit.factor * linear.delay_s, time_unit.name) + mark
    return [gain, _margin(linear.phase_deg, "deg"), delay, number_text(linear.sensitivity, ".3g"), disk, has]


def _margin(value: float, unit: str) -> str:
    """A margin with its unit. It is rounded down, so that one which just falls short never reads as met."""
    if math.isinf(value):
        return "unlimited"
    step = 10.0 ** (math.floor(math.log10(value)) + 1 - FEWEST_DIGITS) if value else 1.0
    rounded_down = math.floor(value / step + _ROUNDING) * step
    return f"{number_text(rounded_down, f'.{FEWEST_DIGITS}g')} {unit}"


def lacking(task: Task, check: MarginCheck) -> list[str]:
    """List the ways in which a controller lacks its margins.

    Args:
        task: The task, which gives the names and units.
        check: The controller's margins.

    Returns:
        A clause for each, or none if it has them.
    """
    linear = check.linear
    asked = check.asked
    clauses = []
    if linear is None:
        return ["it counts time or holds its actions, so it has no equilibrium at which margins are defined"]
    where = _at(task, linear.point)
    if not linear.stable or asked is None:
        return [] if linear.stable else [f"it is unstable at rest{where}"]
    if {"gain", "phase"} & set(check.lacking):
        has = f"{_margin(linear.disk_gain_db, 'dB')} and {_margin(linear.disk_phase_deg, 'deg')}"
        wanted = f"{asked.gain:g} dB and {math.degrees(asked.phase):g} deg"
        clauses.append(f"its disk margin at {linear.input} is {has}{where}, against {wanted}")
    if "sensitivity" in check.lacking:
        clauses.append(f"its peak sensitivity is {linear.sensitivity:.4g}, against {asked.sensitivity:g}")
    return [*clauses, *(_failure(task, each) for each in check.failures)]


def _at(task: Task, values: Mapping[str, float]) -> str:
    return f" with {point(task, list(values), list(values.values()))}" if values else ""


def _failure(task: Task, failure: Failure) -> str:
    gains = (
        f"{name} {100 * abs(gain - 1):.3g}% {'high' if gain > 1 else 'low'}" for name, gain in failure.gains.items()
    )
    delays = (f"the dead time of {name} at {duration(task, seconds)}" for name, seconds in failure.dead_times.items())
    errors = " and ".join([*gains, *delays])
    opening = f"with {errors}" if errors else "even with no input or delay error"
    if failure.case is None:
        return f"{opening} it is unstable at rest{_at(task, failure.point)}"
    return f"{opening} it {failure.fault.words}, {case(task, failure.case)}"


def lacks(task: Task, titles: Titles, name: str, check: MarginCheck) -> list[str]:
    """Say that a controller lacks its margins, and how.

    Args:
        task: The task, which gives the names and units.
        titles: What sentences call each controller that has a title, by its name.
        name: The controller's name.
        check: The controller's margins.

    Returns:
        One sentence, or none if it has them.
    """
    return [] if check.met else [f"{subject(titles, name)} lacks its margins: {'; '.join(lacking(task, check))}."]


def relaxations(check: MarginCheck) -> list[str]:
    """List the changes to the spec with which a controller would have its margins.

    Args:
        check: The controller's margins.

    Returns:
        Phrases such as "margins.gain to 4.5 dB". There are none if it has its margins, is not stable, or fails with no
        error.
    """
    if check.linear is None or {"stability", "runs"} & set(check.lacking):
        return []
    changes = {
        "gain": f"margins.gain to {_margin(check.linear.disk_gain_db, 'dB')}",
        "phase": f"margins.phase to {_margin(check.linear.disk_phase_deg, 'deg')}",
        "sensitivity": f"margins.sensitivity to {math.ceil(100 * check.linear.sensitivity) / 100:g}",
        "input_error": "margins.input_error",
        "delay_error": "margins.delay_error",
    }
    return [changes[key] for key in check.lacking]
