"""The phrases and cells that the terminal and the page share."""

import math
from collections.abc import Sequence

from gym_lyapunov.analysis.breach import Breach
from gym_lyapunov.analysis.replay import Continuous
from gym_lyapunov.analysis.scoring import Measures
from gym_lyapunov.objectives import Objective
from gym_lyapunov.tasks import Task

_NAMES = {"pid": "tuned PID", "lqr": "tuned LQR", "learned": "the learned controller"}
_FEWEST_DIGITS, _ALL_DIGITS = 3, 17


def title(name: str) -> str:
    return _NAMES.get(name, name)


def unsuited(name: str, why: str) -> str:
    return f"{name.upper()} does not suit this plant: {why}"


def describe(objective: Objective) -> str:
    """Such as "settle angle within 0.1: good 0.3 s, bad 1 s"."""
    band = f" within {objective.band:.4g}" if objective.band else ""
    good, bad = amount(objective, objective.good), amount(objective, objective.bad)
    return f"{objective.kind} {objective.signal}{band}: good {good}, bad {bad}"


def amount(objective: Objective, value: float) -> str:
    return f"{value:,.5g}{objective.unit}"


def measure(task: Task, name: str, found: Measures) -> str:
    """One objective's measure, or why it has none."""
    if math.isfinite(found.measures[name]):
        return amount(task.objectives[name], found.measures[name])
    return "not settled" if found.within_limits else "exceeds a limit"


def point(names: Sequence[str], values: Sequence[float], rest: Sequence[float] = ()) -> str:
    """The named values, without those at rest."""
    pairs = enumerate(zip(names, values, strict=True))
    shown = [f"{name} = {value:.4g}" for place, (name, value) in pairs if place >= len(rest) or value != rest[place]]
    return ", ".join(shown) or "rest"


def case(task: Task, values: Sequence[float]) -> str:
    return point([*task.plant.states, *task.uncertain], values, task.rest.x.tolist())


def breach(task: Task, name: str, found: Breach | None) -> list[str]:
    """Which state exceeds its limit, how far, and in which case; nothing if none does."""
    if found is None:
        return []
    if found.limit is None:
        what = f"{found.state} overflows or becomes NaN"
    elif found.reaches is None:
        what = f"{found.state} runs away beyond {found.limit:g}"
    else:
        what = f"{found.state} reaches {_told_apart(found.reaches, found.limit)} against {found.limit:g}"
    subject = title(name)
    if name in _NAMES:  # a user's own name stays as it is
        subject = subject[0].upper() + subject[1:]
    return [f"{subject} exceeds a limit by {found.time:.4g} s: {what}, from {case(task, found.case)}."]


def continuous(task: Task, name: str, found: Continuous | None) -> list[str]:
    """The figure of the differential equation itself, where the spec fixes the integrator."""
    if found is None:
        return []
    fixed = f"These figures are for {task.plant.integrator.description} a sample, as the spec asks."
    if found.score is None:
        return [f"{fixed} The continuous plant could not be simulated: {found.refusal}"]
    measures = ", ".join(f"{key} {measure(task, key, found.score)}" for key in task.objectives)
    figure = f"On the continuous plant, {title(name)} scores {found.score.min_satisfaction:.3f} ({measures})."
    return [f"{fixed} {figure}", *breach(task, name, found.score.breach)]


def _told_apart(value: float, other: float) -> str:
    """`value`, with as many digits as it takes to differ from the other."""
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS):
        if f"{value:.{digits}g}" != f"{other:.{digits}g}":
            return f"{value:.{digits}g}"
    return repr(value)
