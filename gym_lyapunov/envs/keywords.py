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
    """The loop that the keywords of a paper's env describe.

    Attributes:
        plant: The plant, with its dead time. A parameter that has a range is at the middle of it.
        loop_setup: The sensors and the layout of a case.
        ranges: The rows (low, high) of the parameters that each episode draws, of shape (2, n_drawn).
    """

    plant: Plant
    loop_setup: LoopSetup
    ranges: np.ndarray

    def boxes(self, default: Starts, start: Starts | None) -> np.ndarray:
        """Build the box from which episodes draw their cases.

        Args:
            default: The env's own start, by state.
            start: The user's, whose entries replace those of `default`. A state that neither names starts at 0.

        Returns:
            The one box, of shape (1, 2, the size of a case).

        Raises:
            InputError: If `start` names an unknown state, or exceeds the state limits.
        """
        return self.loop_setup.case_layout.box(_start_box(self.plant, default, start), self.ranges)[None]


def set_up(
    factory: Callable[..., Plant],
    physics: Mapping[str, object],
    noise: Noise,
    delay: float | str,
    env: Callable[..., object],
) -> Setup:
    """Check the keywords of a paper's env, and build its loop.

    Args:
        factory: Makes the plant from the physical keywords.
        physics: Those keywords. A parameter may be a range (low, high).
        noise: The standard deviation on every state's sensor, or on each named one, in the state's unit.
        delay: The dead time of every input, in seconds or as text with a unit.
        env: The env's constructor, whose keywords are also suggested for a misspelt one.

    Returns:
        The plant, its sensors and the ranges of its parameters.

    Raises:
        InputError: If a keyword is unknown, or its value is impossible.
    """
    require_known("keyword", physics, sorted(keywords_of(factory, env)))
    ranges = {}
    for name, value in physics.items():
        if isinstance(value, list | tuple | np.ndarray):
            with located(name):
                ranges[name] = TypeAdapter(Range).validate_python(value)
    midpoints = {name: sum(ends) / 2 for name, ends in ranges.items() if name in factory().params}
    plant = factory(**{**physics, **midpoints})
    for name, ends in ranges.items():
        for end in ends:
            factory(**{name: end})  # it refuses an impossible end
    if np.ndim(delay) or delay:
        with located(""):
            delayed = {
                name: Actuator.model_validate({"limits": ends, "delay": delay}) for name, ends in plant.inputs.items()
            }
        plant = replace(plant, actuators=delayed)
    with located("noise"):
        deviations = noise if isinstance(noise, Mapping) else dict.fromkeys(plant.states, noise)
        require_known("state", deviations, plant.states)
    with located(""):
        sensors = {name: Sensor.model_validate({"noise": deviations.get(name)}) for name in plant.states}
    case_layout = CaseLayout(plant, tuple(ranges), noisy=any(sensor.noise for sensor in sensors.values()))
    return Setup(plant, LoopSetup(case_layout, sensors), np.reshape(list(ranges.values()), (-1, 2)).T)


def _start_box(plant: Plant, default: Starts, start: Starts | None) -> np.ndarray:
    """The rows (low, high) of the initial states. States named in neither mapping start at 0."""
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
