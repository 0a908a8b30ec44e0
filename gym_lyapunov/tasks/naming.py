"""Figures, points and cases in words, in the spec's units."""

import decimal
from collections.abc import Sequence

import numpy as np

from gym_lyapunov.loop.cases import NO_SCENARIO
from gym_lyapunov.objectives import Objective
from gym_lyapunov.tasks.task import Task
from gym_lyapunov.tasks.units import Unit

_BOUND_DIGITS = 3


def unit_of(task: Task, objective: Objective) -> Unit:
    own = task.unit(objective.signal)
    return Unit.model_construct(
        name=objective.definition.unit(own.name), factor=1.0 if objective.settles else own.factor
    )


def amount(task: Task, objective: Objective, value: float) -> str:
    """Of an objective's measure."""
    return unit_of(task, objective).text(value, ",.5g")


def rounded_up(value: float) -> float:
    """To three digits, so that it is still a bound."""
    with decimal.localcontext(prec=_BOUND_DIGITS, rounding=decimal.ROUND_CEILING):
        return float(+decimal.Decimal(value))


def at_most(unit: Unit, bound: float) -> str:
    """A bound that is round in the function's own unit, and must stay a bound in another."""
    return unit.text(bound if unit.factor == 1 else rounded_up(bound * unit.factor) / unit.factor, ",.5g")


def point(task: Task, names: Sequence[str], values: Sequence[float], rest: Sequence[float] = ()) -> str:
    """The named values, without those at rest."""
    pairs = enumerate(zip(names, values, strict=True))
    moved = [(name, value) for place, (name, value) in pairs if place >= len(rest) or value != rest[place]]
    return ", ".join(f"{name} = {task.unit(name).text(value)}" for name, value in moved) or "rest"


def case(task: Task, values: Sequence[float]) -> str:
    """Such as "from angle = 1, mass = 2", or "in move with angle = 1, mass = 2"."""
    case_layout = task.case_layout
    parts = task.case_layout.split(np.array(values))
    start = point(
        task, [*task.plant.states, *task.uncertain], [*parts.x, *parts.uncertain], task.operating_point.x.tolist()
    )
    if not len(parts.scenario) or parts.scenario[0] == NO_SCENARIO:
        return f"from {start}"
    name, scenario = list(task.scenarios.items())[int(parts.scenario[0])]
    changes = dict(zip(case_layout.stepped, parts.params, strict=True))
    changes |= dict(zip(case_layout.moved, parts.knots[:: case_layout.n_knots], strict=True))
    stepped = [*scenario.params, *(key for key, profile in scenario.target.items() if len(profile.times) == 1)]
    details = [f"{key} to {task.unit(key).text(changes[key])}" for key in stepped] + (
        [] if start == "rest" else [start]
    )
    return f"in {name} ({', '.join(details)})" if details else f"in {name}"
