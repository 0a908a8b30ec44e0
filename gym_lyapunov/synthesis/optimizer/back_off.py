"""Constraint back-off: an optimum lies on the edge of some band or limit, so the tuner aims a little inside them."""

from dataclasses import replace

import numpy as np

from gym_lyapunov.tasks import Task

# With ranges or noise, this leaves room for the cases between the tuned ones.
_BAND_FRACTION = 0.97
_LIMIT_FRACTION = 0.98
_INTEGRATED_FRACTION = 0.997  # without, it is room for the integrator's error
_EXACT_FRACTION = 0.9999  # or, where the model is the plant by definition, for rounding


def backed_off(task: Task) -> Task:
    """Narrow a task's bands and state limits slightly.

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
        if objective.band is not None:
            fraction = _BAND_FRACTION if has_ranges[judged].any() else without_ranges
            objectives[name] = objective.model_copy(update={"band": objective.band * fraction})
    fraction = _LIMIT_FRACTION if has_ranges.any() else without_ranges
    x = task.operating_point.x
    low, high = x + (task.plant.state_limits - x) * fraction
    low = np.minimum(low, cases.starts.min(axis=(0, 1)))
    high = np.maximum(high, cases.starts.max(axis=(0, 1)))
    limits = dict(zip(task.plant.states, np.column_stack([low, high]).tolist(), strict=True))
    return task.with_plant(replace(task.plant, states=limits), objectives)
