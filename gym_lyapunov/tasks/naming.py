"""Points and cases in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.loop.agenda import NO_SCENARIO

if TYPE_CHECKING:
    from gym_lyapunov.tasks.task import Task


def point(names: Sequence[str], values: Sequence[float], rest: Sequence[float] = ()) -> str:
    """The named values, without those at rest."""
    pairs = enumerate(zip(names, values, strict=True))
    shown = [f"{name} = {value:.4g}" for place, (name, value) in pairs if place >= len(rest) or value != rest[place]]
    return ", ".join(shown) or "rest"


def case(task: "Task", values: Sequence[float]) -> str:
    """Such as "from angle = 1, mass = 2", or "in move with angle = 1, mass = 2"."""
    agenda, parts = task.agenda, task.agenda.layout.split(np.array(values))
    start = point([*task.plant.states, *task.uncertain], [*parts.x, *parts.uncertain], task.rest.x.tolist())
    if not len(parts.scenario) or parts.scenario[0] == NO_SCENARIO:
        return f"from {start}"
    name, scenario = list(task.scenarios.items())[int(parts.scenario[0])]
    changes = dict(zip(agenda.stepped, parts.params, strict=True))
    changes |= dict(zip(agenda.moved, parts.knots[:: agenda.n_knots], strict=True))
    stepped = [*scenario.params, *(key for key, profile in scenario.target.items() if len(profile.times) == 1)]
    details = [f"{key} to {changes[key]:.4g}" for key in stepped] + ([] if start == "rest" else [start])
    return f"in {name} ({', '.join(details)})" if details else f"in {name}"
