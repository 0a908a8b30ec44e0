"""A task's cases, grouped by where they start and which objectives they count for."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop.cases import NO_SCENARIO

if TYPE_CHECKING:
    from gym_lyapunov.tasks.task import Task

START = "start"
"""What `in` calls the spec's own start."""


class CaseGroup(NamedTuple):
    name: str  # of the scenario, or of the objective whose own start this is
    box: np.ndarray
    objectives: list[str]


def case_groups(task: "Task") -> list[CaseGroup]:
    """The spec's own start, each scenario, and then the objectives' own starts. No box comes twice."""
    shared: list[CaseGroup] = []
    if task.start or not (task.scenarios or all(each.start is not None for each in task.objectives.values())):
        with located("start"):
            shared.append(CaseGroup(START, box_of(task, task.start), []))
    for number, (name, scenario) in enumerate(task.scenarios.items()):
        with located(f"scenarios.{name}.start"):
            shared.append(CaseGroup(name, box_of(task, scenario.start or {}, number), []))

    groups = list(shared) if task.start or task.scenarios else []
    for name, objective in task.objectives.items():
        with located(f"objectives.{name}.{'in' if objective.start is None else 'start'}"):
            require_known("scenario", objective.scenarios or (), [group.name for group in shared])
            own = [group for group in shared if group.name in (objective.scenarios or [group.name])]
            if objective.start is not None:
                own = [CaseGroup(name, box_of(task, objective.start), [])]
        for group in own:
            same = [known for known in groups if np.array_equal(known.box, group.box)]
            if not same:
                groups.append(group)
            (same or [group])[0].objectives.append(name)
    return groups


def box_of(task: "Task", start: Mapping[str, tuple[float, float]], scenario: int = NO_SCENARIO) -> np.ndarray:
    """States that `start` does not name are at their nominal rest."""
    require_known("state", start, task.plant.states)
    for name, (low, high) in start.items():
        limits = task.plant.states[name]
        if low < limits[0] or high > limits[1]:
            unit = task.unit(name)
            raise InputError(
                f"{name}: {unit.span(low, high)} exceeds the limits {unit.span(*limits)}. "
                f"Move the start or widen the limits.{unit.reminder}"
            )
    spans = [
        start.get(name, (value, value)) for name, value in zip(task.plant.states, task.operating_point.x, strict=True)
    ]
    return task.case_layout.box(np.transpose(spans), np.reshape(list(task.uncertain.values()), (-1, 2)).T, scenario)
