"""Where a learned correction may act. Outside that, the controller that it corrects acts alone."""

from collections.abc import Iterable

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.schema import Range, Strict
from gym_lyapunov.symbolic import Value, Vector, array


class IndicatorBound(Strict):
    """On one entry of `load_indicators`."""

    place: NonNegativeInt
    limits: Range


class TrainedRange(Strict):
    """The starts, set-points, measured parameters and loads on which a correction was trained and checked.

    A network can do anything where it has not been. So from the first sample outside this range it is switched off,
    and it stays off until the loop has been back inside for `wait` samples and has had time to come to rest.

    Attributes:
        targets, parameters: The range of each set-point, and of each measured parameter.
        slack: By how much each of those may lie beyond its range, for rounding and for its sensor's errors.
        loads: The range of each parameter that stepped in training and has no sensor. It only informs.
        bounds: What stands for those loads, and for the sizes of the steps: the ranges that their indicators filled.
        starts: Boxes of measurements. If there are any, the first after a reset or a take-over must lie in one.
    """

    targets: dict[str, Range] = Field(default_factory=dict)
    parameters: dict[str, Range] = Field(default_factory=dict)
    slack: dict[str, float] = Field(default_factory=dict)
    loads: dict[str, Range] = Field(default_factory=dict)
    bounds: tuple[IndicatorBound, ...] = ()
    starts: tuple[dict[str, Range], ...] = ()
    wait: PositiveInt

    def check(self, base: Controller) -> None:
        require_known("target", self.targets, base.targets)
        require_known("sensor", [*self.parameters, *(name for box in self.starts for name in box)], base.measured)
        count = _count(base)
        if any(bound.place >= count for bound in self.bounds):
            raise InputError(f"the trained range bounds a value beyond the {count} that its base has")

    def tracking_errors(self, base: Controller) -> dict[str, tuple[float, float]]:
        """The bounds on each measured target less its measurement, which limit the size of a step either way."""
        names = [name for name in base.targets if name in base.measured]
        first = _count(base) - len(names)
        return {names[bound.place - first]: bound.limits for bound in self.bounds if bound.place >= first}

    def first_wait(self, base: Controller, reading: Vector) -> Value:
        """The samples for which the correction is off, if the loop starts with this reading."""
        if not self.starts:
            return 0.0
        distances = [
            _beyond((reading[base.measured.index(name)], ends) for name, ends in box.items()) for box in self.starts
        ]
        return np.where(np.min(array(distances)) > 0, float(self.wait), 0.0)[()]

    def waiting(self, base: Controller, reading: Vector, memory: Vector, so_far: Value) -> Value:
        """The samples for which the correction is still off, after this reading. `memory` is the base's."""
        y, targets = np.split(base.full_reading(reading), [len(base.measured)])
        values = [
            *((targets[base.targets.index(name)], self._widened(name, ends)) for name, ends in self.targets.items()),
            *((y[base.measured.index(name)], self._widened(name, ends)) for name, ends in self.parameters.items()),
        ]
        if self.bounds:
            indicators = load_indicators(base, reading, memory)
            values += [(indicators[bound.place], bound.limits) for bound in self.bounds]
        return np.where(_beyond(values) > 0, float(self.wait), np.maximum(so_far - 1, 0.0))[()]

    def _widened(self, name: str, ends: tuple[float, float]) -> tuple[float, float]:
        slack = self.slack.get(name, 0.0)
        return ends[0] - slack, ends[1] + slack


def _count(base: Controller) -> int:
    return len(load_indicators(base, base.rest_reading, base.initial(base.rest_reading)))


def _beyond(values: Iterable[tuple[Value, tuple[float, float]]]) -> Value:
    """Positive if any value lies outside its range."""
    return np.max(array([-1.0, *(np.maximum(low - value, value - high) for value, (low, high) in values)]))


def load_indicators(base: Controller, reading: Vector, memory: Vector) -> Vector:
    """All that could show a load or a step: its disturbances, its own errors, and each measured target's error."""
    y, targets = np.split(base.full_reading(reading), [len(base.measured)])
    tracking = [
        target - y[base.measured.index(name)]
        for name, target in zip(base.targets, targets, strict=True)
        if name in base.measured
    ]
    return array([*base.disturbances(memory), *base.estimate(reading, memory)[: base.n_errors], *tracking])
