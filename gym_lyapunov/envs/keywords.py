"""Checks on the keywords of the built-in envs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from gym_lyapunov.envs.fixed import keywords_of
from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.loop import LoopSetup
from gym_lyapunov.loop.cases import CaseLayout
from gym_lyapunov.loop.sensors import Sensor
from gym_lyapunov.plants import Plant
from gym_lyapunov.plants.actuators import Actuator
from gym_lyapunov.schema import Range, Span

Starts = Mapping[str, float | str | Sequence[float | str]]
"""A number or a range for each named state."""


Noise = float | Mapping[str, float | str]
"""The standard deviation on every observed state, or on each named one."""


class Setup(NamedTuple):
    plant: Plant
    loop_setup: LoopSetup
    ranges: np.ndarray  # the rows (low, high) of the parameters that each episode draws

    def boxes(self, default: Starts, start: Starts | None) -> np.ndarray:
        return self.loop_setup.case_layout.box(_start_box(self.plant, default, start), self.ranges)[None]


def set_up(
    factory: Callable[..., Plant],
    physics: Mapping[str, object],
    noise: Noise,
    delay: float | str,
    env: Callable[..., object],
) -> Setup:
    """Among the physical keywords, a parameter may be a range. `env` takes the others, and feeds the suggestion."""
    require_known("keyword", physics, sorted(keywords_of(factory, env)))
    ranges = {}
    for name, value in physics.items():
        if isinstance(value, list | tuple | np.ndarray):
            with located(name):
                ranges[name] = TypeAdapter(Range).validate_python(value)
    plant = factory(**{**physics, **{name: sum(ends) / 2 for name, ends in ranges.items() if name in factory().params}})
    for name, end in ((name, end) for name, ends in ranges.items() for end in ends):
        factory(**{name: end})  # it refuses an impossible end
    if np.ndim(delay) or delay:
        with located(""):
            late = {
                name: Actuator.model_validate({"limits": ends, "delay": delay}) for name, ends in plant.inputs.items()
            }
        plant = replace(plant, actuators=late)
    with located("noise"):
        deviations = noise if isinstance(noise, Mapping) else dict.fromkeys(plant.states, noise)
        require_known("state", deviations, plant.states)
    with located(""):
        sensors = {name: Sensor.model_validate({"noise": deviations.get(name)}) for name in plant.states}
    case_layout = CaseLayout(plant, tuple(ranges), noisy=any(sensor.noise for sensor in sensors.values()))
    return Setup(plant, LoopSetup(case_layout, sensors), np.reshape(list(ranges.values()), (-1, 2)).T)


def _start_box(plant: Plant, default: Starts, start: Starts | None) -> np.ndarray:
    """Each entry is a number or a range; states named in neither mapping start at 0."""
    with located("start"):
        spans = TypeAdapter(dict[str, Span]).validate_python({**default, **_mapping(start)})
        require_known("state", spans, plant.states)
        box = np.array([spans.get(name, (0.0, 0.0)) for name in plant.states]).T
        if not plant.inside(box).all():
            raise InputError(f"{spans} exceeds the state limits. Move the start or widen the limits.")
    return box


def _mapping(start: object) -> Mapping[str, object]:
    if start is not None and not isinstance(start, Mapping):
        raise InputError("give a number or a [low, high] range for each state, by name")
    return start or {}
