"""Constraint back-off: an optimum lies on the edge of some band or limit, so the tuner aims a little inside them."""

from dataclasses import replace

import numpy as np

from gym_lyapunov.plants.output_limits import can_be_passed
from gym_lyapunov.tasks import Task

# With ranges or noise, this leaves room for the cases between the tuned ones.
_BAND_FRACTION = 0.97
_LIMIT_FRACTION = 0.98
_INTEGRATED_FRACTION = 0.997  # without, it is room for the integrator's error
_EXACT_FRACTION = 0.9999  # or, where the model is the plant by definition, for rounding


def backed_off(task: Task) -> Task:
    """Narrow a task's bands and limits slightly.

    Args:
        task: The task as it is specified.

    Returns:
        A copy to tune on. Its limits still hold every start.
    """
    cases = task.case_set
    has_ranges = (cases.boxes[:, 0] != cases.boxes[:, 1]).any(axis=1)  # noise is a range of seeds
    without_ranges = _INTEGRATED_FRACTION if task.plant.method == "rk4" else _EXACT_FRACTION
    objectives = dict(task.objectives)
    for (name, objective), judged in zip(task.objectives.items(), cases.judged.T, strict=True):
        if objective.settles and objective.band is not None:
            fraction = _BAND_FRACTION if has_ranges[judged].any() else without_ranges
            objectives[name] = objective.model_copy(update={"band": objective.band * fraction})
    fraction = _LIMIT_FRACTION if has_ranges.any() else without_ranges
    x = task.operating_point.x
    low, high = x + (task.plant.state_limits - x) * fraction
    low = np.minimum(low, cases.starts.min(axis=(0, 1)))
    high = np.maximum(high, cases.starts.max(axis=(0, 1)))
    limits = dict(zip(task.plant.states, np.column_stack([low, high]).tolist(), strict=True))
    return task.with_plant(replace(task.plant, states=limits, limits=_output_limits(task, fraction)), objectives)


def _output_limits(task: Task, fraction: float) -> dict[str, list[float]]:
    """The outputs' limits at a fraction of their distance from the nominal equilibrium. They still hold every other."""
    plant = task.plant
    if not plant.limits:
        return {}
    places = task.limited_places[plant.n_states :]
    nominal = task.nominal_signals[places]
    limits = np.transpose(list(plant.limits.values()))
    low, high = np.where(can_be_passed(plant)[:, plant.n_states :], nominal + (limits - nominal) * fraction, limits)
    at_rest = task.corner_points.signals[:, places]
    low = np.minimum(low, (limits[0] + at_rest.min(axis=0)) / 2)
    high = np.maximum(high, (limits[1] + at_rest.max(axis=0)) / 2)
    return dict(zip(plant.limits, np.column_stack([low, high]).tolist(), strict=True))
