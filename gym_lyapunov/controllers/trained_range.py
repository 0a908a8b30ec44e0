"""Where a learned correction may act. Outside that, the controller that it corrects acts alone."""

from collections.abc import Iterable

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.schema import Range, Strict
from gym_lyapunov.symbolic import Value, Vector, array


class IndicatorBound(Strict):
    """The range that one entry of `disturbance_indicators` filled in training.

    Attributes:
        place: The entry's index.
        limits: Its (low, high).
    """

    place: NonNegativeInt
    limits: Range


class TrainedRange(Strict):
    """The starts, set-points, measured parameters and loads on which a correction was trained and checked.

    Nothing is known of a network outside its training data. So from the first sample outside this range it is switched
    off, and it stays off until the loop has been back inside for long enough to come to rest.

    Attributes:
        targets: The range of each set-point.
        parameters: The range of each measured parameter.
        slack: By how much each of those may lie beyond its range, for rounding and for its sensor's errors.
        loads: The range of each parameter that stepped in training and has no sensor. It is for information only.
        bounds: The ranges of the `disturbance_indicators`, which stand for those loads and for the sizes of steps.
        starts: Boxes of measurements. If there are any, the first reading after a reset or a bumpless transfer must lie
            in one.
        wait: The hold-off time: the number of samples inside the range after which the correction is switched on again.
    """

    targets: dict[str, Range] = Field(default_factory=dict)
    parameters: dict[str, Range] = Field(default_factory=dict)
    slack: dict[str, float] = Field(default_factory=dict)
    loads: dict[str, Range] = Field(default_factory=dict)
    bounds: tuple[IndicatorBound, ...] = ()
    starts: tuple[dict[str, Range], ...] = ()
    wait: PositiveInt

    def check(self, base: Controller) -> None:
        """Refuse names and indices that the corrected controller does not have.

        Args:
            base: The corrected controller.
        """
        require_known("target", self.targets, base.targets)
        require_known("sensor", [*self.parameters, *(name for box in self.starts for name in box)], base.measured)
        count = _n_indicators(base)
        if any(bound.place >= count for bound in self.bounds):
            raise InputError(f"the trained range bounds a value beyond the {count} that its base has")

    def tracking_errors(self, base: Controller) -> dict[str, tuple[float, float]]:
        """Give the bounds on the tracking errors, which limit the size of a set-point step either way.

        Args:
            base: The corrected controller.

        Returns:
            For each bounded set-point that has a sensor, the (low, high) of the set-point minus its measurement.
        """
        names = [name for name in base.targets if name in base.measured]
        first = _n_indicators(base) - len(names)
        return {names[bound.place - first]: bound.limits for bound in self.bounds if bound.place >= first}

    def first_wait(self, base: Controller, reading: Vector) -> Value:
        """Start the hold-off counter, after a reset or a bumpless transfer.

        Args:
            base: The corrected controller.
            reading: The first measurements, and then the set-points.

        Returns:
            The samples for which the correction is off, `wait` if the reading lies outside all `starts` and else 0.
        """
        if not self.starts:
            return 0.0
        distances = [
            _largest_violation((reading[base.measured.index(name)], ends) for name, ends in box.items())
            for box in self.starts
        ]
        return np.where(np.min(array(distances)) > 0, float(self.wait), 0.0)[()]

    def waiting(self, base: Controller, reading: Vector, memory: Vector, remaining: Value) -> Value:
        """Update the hold-off counter by one sample.

        Args:
            base: The corrected controller.
            reading: The measurements, and then the set-points.
            memory: The memory of `base`.
            remaining: The counter from the sample before.

        Returns:
            The samples for which the correction is still off. It is `wait` outside the range, and inside falls to 0.
        """
        y, targets, _ = base.split_reading(base.full_reading(reading))
        values = [
            *((targets[base.targets.index(name)], self._widened(name, ends)) for name, ends in self.targets.items()),
            *((y[base.measured.index(name)], self._widened(name, ends)) for name, ends in self.parameters.items()),
        ]
        if self.bounds:
            indicators = disturbance_indicators(base, reading, memory)
            values += [(indicators[bound.place], bound.limits) for bound in self.bounds]
        return np.where(_largest_violation(values) > 0, float(self.wait), np.maximum(remaining - 1, 0.0))[()]

    def _widened(self, name: str, ends: tuple[float, float]) -> tuple[float, float]:
        slack = self.slack.get(name, 0.0)
        return ends[0] - slack, ends[1] + slack


def _n_indicators(base: Controller) -> int:
    return len(disturbance_indicators(base, base.rest_reading, base.initial(base.rest_reading)))


def _largest_violation(values: Iterable[tuple[Value, tuple[float, float]]]) -> Value:
    """How far the worst value lies outside its range. It is positive only if one does."""
    return np.max(array([-1.0, *(np.maximum(low - value, value - high) for value, (low, high) in values)]))


def disturbance_indicators(base: Controller, reading: Vector, memory: Vector) -> Vector:
    """Collect the signals in which a load or a set-point step would show.

    Args:
        base: The corrected controller.
        reading: The measurements, and then the set-points.
        memory: The memory of `base`.

    Returns:
        Its `disturbances`, the errors of its `estimate`, and each measured set-point minus its measurement.
    """
    y, targets, _ = base.split_reading(base.full_reading(reading))
    tracking = [
        target - y[base.measured.index(name)]
        for name, target in zip(base.targets, targets, strict=True)
        if name in base.measured
    ]
    return array([*base.disturbances(memory), *base.estimate(reading, memory)[: base.n_errors], *tracking])
