"""How a controller's score holds up when the plant or the loop is not as specified."""

import math
from typing import Any

import numpy as np

from gym_lyapunov.analysis.cases import Cases
from gym_lyapunov.analysis.scoring import satisfactions
from gym_lyapunov.analysis.simulation import Disturbance
from gym_lyapunov.analysis.trials import Trials
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.tasks import Task

PARAMETER_CHANGE, BIAS_SHARE, NOISE_SHARE, MOST_PARAMETERS = 0.2, 0.01, 0.01, 8
_NO_OFFSET = 1e-9  # of the state's scale


def _round(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(value))
    return min((step * decade for step in (1, 2, 5, 10)), key=lambda option: abs(math.log(option / value)))


def _variable(task: Task) -> list[str]:
    """The uncertain parameters, then the other non-zero numbers that can be traced as symbols."""
    names = list(task.uncertain)
    for name, value in task.plant.params.items():
        if name not in names and type(value) in (int, float) and value and len(names) < MOST_PARAMETERS:
            try:
                task.plant.physics.traced([name])
            except InputError:  # such as a count of loop passes
                continue
            names.append(name)
    return names


def sweep(task: Task, controllers: dict[str, Controller], cases: Cases) -> list[dict[str, Any]]:
    """One row for each condition, with each controller's smallest satisfaction and its worst final offset.

    The offset is that of the first state that an objective names, or null if a limit was exceeded.
    """
    plant, names, n = task.plant, _variable(task), task.plant.n_states
    others = [float(plant.params[name]) for name in names[len(task.uncertain) :]]
    nominal = np.hstack([cases.values, np.tile(others, (len(cases.values), 1))])
    plants = {"as specified": nominal}
    for place, name in enumerate(names, n):
        ends = task.uncertain.get(name, (plant.params[name],) * 2)
        for end, sign in zip(ends, (-1, 1), strict=True):
            changed = nominal.copy()
            changed[:, place] = value = end + sign * PARAMETER_CHANGE * abs(end or ends[1] - ends[0])
            plants[f"{name} = {value:.4g}"] = changed
    bias = [_round(BIAS_SHARE * size) for size in task.scaling.u]
    loops = {
        "input bias "
        + ", ".join(f"{name} +{size:g}" for name, size in zip(plant.inputs, bias, strict=True)): Disturbance(
            bias=np.array(bias)
        ),
        f"sensor noise, {NOISE_SHARE:.0%} of each state's scale": Disturbance(noise=NOISE_SHARE * task.scaling.x),
        "one sample of delay": Disturbance(delay=1),
    }
    watched = next(
        (item.signal for item in task.objectives.values() if item.signal in plant.states), next(iter(plant.states))
    )
    place = list(plant.states).index(watched)
    rows = {label: {"condition": label, "signal": watched, "controllers": {}} for label in [*plants, *loops]}
    for name, controller in controllers.items():
        for disturbance, conditions in [
            (Disturbance(), plants),
            *((d, {label: nominal}) for label, d in loops.items()),
        ]:
            trials = Trials(task, lambda _, fixed=controller: fixed, 0, disturbance, names)  # type: ignore[misc]
            outcomes = trials.run(np.vstack(list(conditions.values())), longest=2 * task.scored_steps).regrouped(
                len(conditions)
            )
            offsets = outcomes.final[..., place] - task.rest.x[place]
            for i, (label, degrees) in enumerate(zip(conditions, satisfactions(task, cases, outcomes), strict=True)):
                offset = float(max(offsets[i], key=abs)) if (outcomes.survived[i] == 1).all() else None
                if offset is not None and abs(offset) < _NO_OFFSET * task.scaling.x[place]:
                    offset = 0.0
                rows[label]["controllers"][name] = {"min_satisfaction": float(degrees.min()), "offset": offset}  # type: ignore[index]
    return list(rows.values())
