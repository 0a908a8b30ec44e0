"""Figures, points and cases in words, in the spec's units."""

import decimal
from collections.abc import Sequence

import numpy as np

from gym_lyapunov.loop.cases import NO_SCENARIO
from gym_lyapunov.objectives import Objective
from gym_lyapunov.tasks.task import Task
from gym_lyapunov.tasks.units import PERCENT, Unit

_BOUND_DIGITS = 3
_LEAST_WHOLE = 1000  # from which a measure is given to the nearest whole number
_ROUNDING = 1e-15  # so that 12.3 in binary is not rounded up to 12.4
_HERTZ = Unit(name="Hz")
_OF_THE_STEP = Unit(name="% of the step", factor=100)  # a signal's own unit may be % too


def unit_of(task: Task, objective: Objective) -> Unit:
    """Find the unit in which an objective's measure is shown.

    Args:
        task: The task, which gives the signal's unit.
        objective: The objective.

    Returns:
        The unit, such as seconds for a settling time.
    """
    kind = objective.definition
    if kind.is_a_time:
        return task.time_unit
    if kind.is_a_fraction:
        return PERCENT
    if objective.relative:
        return _OF_THE_STEP
    own = task.unit(objective.signal)
    return Unit.model_construct(name=kind.unit(own.name), factor=own.factor).suiting(objective.bad)


def band(task: Task, objective: Objective) -> str:
    """Format an objective's band.

    Args:
        task: The task, which gives the signal's unit.
        objective: An objective that has a band.

    Returns:
        Text such as "0.5 K", "2% of the step" or "[-50, 60] mg/dl".
    """
    unit = _OF_THE_STEP if objective.relative else task.unit(objective.signal)
    half_width = objective.band or 0.0
    if objective.centre:
        return unit.span(objective.centre - half_width, objective.centre + half_width)
    return unit.figure(half_width)


def amount(task: Task, objective: Objective, value: float) -> str:
    """Format a value of an objective's measure.

    Args:
        task: The task, which gives the signal's unit.
        objective: The objective.
        value: The measure, in the plant's units.

    Returns:
        The value to four digits, or to the nearest whole number if that has more, with its unit.
    """
    unit = unit_of(task, objective)
    return unit.text(value, ",.4g" if abs(value * unit.factor) < _LEAST_WHOLE else ",.0f")


def rounded_up(value: float) -> float:
    """Round an upper bound up, so that it is still a bound.

    Args:
        value: The bound.

    Returns:
        The bound to three significant digits.
    """
    with decimal.localcontext(prec=_BOUND_DIGITS, rounding=decimal.ROUND_CEILING):
        return float(+decimal.Decimal(value))


def at_most(unit: Unit, bound: float) -> str:
    """Format an upper bound, so that it is still a bound in the unit in which it is shown.

    Args:
        unit: That unit.
        bound: The bound in the plant's units, already rounded up.

    Returns:
        The bound with its unit, rounded up again if that has a factor.
    """
    shown = bound if unit.factor == 1 else rounded_up(bound * unit.factor * (1 - _ROUNDING)) / unit.factor
    return unit.text(shown, ",.5g")


def point(task: Task, names: Sequence[str], values: Sequence[float], equilibrium: Sequence[float] = ()) -> str:
    """Format named values, such as "angle = 1, mass = 2".

    Args:
        task: The task, which gives the units.
        names: The names of signals or parameters.
        values: A value for each, in the plant's units.
        equilibrium: The equilibrium values of the first names. A value that equals its own is left out.

    Returns:
        The text, or "rest" if no value is left.
    """
    pairs = enumerate(zip(names, values, strict=True))
    moved = [
        (name, value) for place, (name, value) in pairs if place >= len(equilibrium) or value != equilibrium[place]
    ]
    return ", ".join(f"{name} = {task.unit(name).figure(value)}" for name, value in moved) or "rest"


def case(task: Task, values: Sequence[float]) -> str:
    """Describe a case in words.

    Args:
        task: The task.
        values: The case, in the task's `case_layout`.

    Returns:
        Text such as "from angle = 1, mass = 2", or "in warm (temperature to 55, gain = 0.8)".
    """
    case_layout = task.case_layout
    parts = task.case_layout.split(np.array(values))
    names = [*task.plant.states, *task.uncertain]
    start = point(
        task, names, [*case_layout.resolve_all(np.array(values)).x, *parts.uncertain], task.operating_point.x.tolist()
    )
    if not len(parts.scenario) or parts.scenario[0] == NO_SCENARIO:
        return f"from {start}"
    number = int(parts.scenario[0])
    name, scenario = list(task.scenarios.items())[number]
    levels = dict(zip([*case_layout.stepped, *case_layout.moved], [*parts.params, *parts.targets], strict=True))
    origins = dict(zip(case_layout.moved, parts.origins, strict=False))
    details = [f"{key} from {task.unit(key).figure(origins[key])}" for key in scenario.origin]
    for key, signal in scenario.signals.items():
        if signal.is_step or np.ptp(signal.level):
            details.append(f"{key} {'to' if signal.rests else 'about'} {task.unit(key).figure(levels[key])}")
    for draw, value in zip(case_layout.draws, parts.draws, strict=True):
        if draw.scenario == number and np.ptp(draw.ends):
            unit = {"frequency": _HERTZ, "time": task.time_unit}.get(draw.key, task.unit(draw.signal))
            details.append(f"{draw.key} of {draw.signal} = {unit.figure(value)}")
    if scenario.is_timed:
        details.append(f"at {task.time_unit.text(parts.event[0])}")
    if start != "rest":
        details.append(start)
    return f"in {name} ({', '.join(details)})" if details else f"in {name}"
