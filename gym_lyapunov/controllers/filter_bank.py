"""A fixed bank of filters, which gives a feedforward network the memory that it needs under output feedback."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Number, Numbers, Positive, Strict
from gym_lyapunov.symbolic import Layout, Vector, array
from gym_lyapunov.symbolic.angles import nearest_angle

INTEGRAL_LIMIT = 3.0
"""The size at which an integral stops, so that it cannot wind up."""


class FilteredSensor(Strict):
    """One measurement that a `FilterBank` remembers.

    Attributes:
        place: Its index in the reading.
        target: The index of its set-point in the reading. None takes its error from its nominal value.
        tolerance: The size of error that matters, in its own unit.
        integrated: Whether its error is integrated too.
        wraps: Whether it is an angle, whose changes are taken the short way round.
    """

    place: NonNegativeInt
    target: NonNegativeInt | None = None
    tolerance: Positive
    integrated: bool = False
    wraps: bool = False


class _Memory(NamedTuple):
    sensors: Vector  # each filter's low-pass of each measurement, in tolerances
    inputs: Vector  # each filter's low-pass of each scaled input
    integrals: Vector


class FilterBank(Strict):
    """First-order low-pass filters on the measurements and the inputs, and integrals of the errors.

    Its outputs are, in this order:

    1. each sensor's error;
    2. for each time constant, each measurement minus its low-pass, which acts as a filtered derivative;
    3. for each time constant, each input's low-pass, from which a policy can tell what is still in a dead time;
    4. the integral of the first outputs over the longest time constant, for the sensors that are `integrated`.

    The first two are in tolerances, and pass through asinh. That is linear within a tolerance and logarithmic far from
    it, so one policy sees both large steps and small errors.

    Attributes:
        sensors: The measurements that it remembers.
        time_constants: In samples, each at least 1. A filter with 1 holds the sample before.
        input_center: The value of each input that counts as 0.
        input_scale: The deviation of each input that counts as 1.
    """

    sensors: Annotated[tuple[FilteredSensor, ...], Field(min_length=1)]
    time_constants: Annotated[tuple[Annotated[Number, Field(ge=1)], ...], Field(min_length=1)]
    input_center: Numbers
    input_scale: Numbers

    @model_validator(mode="after")
    def _scales_fit(self) -> Self:
        same_shape = self.input_center.ndim == 1 and self.input_scale.shape == self.input_center.shape
        if not same_shape or (self.input_scale <= 0).any():
            raise InputError("input_center and input_scale need one value for each input, and scales must be positive")
        return self

    def check(self, n_read: int, n_inputs: int) -> None:
        """Refuse a controller that this bank does not fit.

        Args:
            n_read: The length of its reading.
            n_inputs: The number of its inputs.

        Raises:
            InputError: If an index lies beyond the reading, or the number of inputs differs.
        """
        highest = max(max(sensor.place, sensor.target or 0) for sensor in self.sensors)
        if highest >= n_read or len(self.input_center) != n_inputs:
            raise InputError(f"the filters must fit a reading of {n_read} values, and {n_inputs} inputs")

    @property
    def n_memory(self) -> int:
        """The number of entries in its memory."""
        return self._layout.size

    @property
    def size(self) -> int:
        """The number of its outputs."""
        return len(self.sensors) + self.n_memory

    def at_rest(self, deviations: Vector, u: Vector) -> Vector:
        """Compute the memory of a loop that has stood still.

        Args:
            deviations: The reading minus its nominal value.
            u: The input that has acted so far.

        Returns:
            The memory, with every filter at its input and the integrals at 0.
        """
        n_filters = len(self.time_constants)
        blank = self._layout.split(np.zeros(self.n_memory))
        filled = blank._replace(
            sensors=np.tile(self._measurements(deviations), n_filters), inputs=np.tile(self._scaled(u), n_filters)
        )
        return array(self._layout.join(filled))

    def outputs(self, deviations: Vector, memory: Vector) -> Vector:
        """Compute what a policy observes.

        Args:
            deviations: The reading minus its nominal value.
            memory: From the sample before.

        Returns:
            The outputs, of shape (size,).
        """
        now = self._layout.split(memory)
        high_passed = self._high_passed(deviations, now.sensors)
        return array([*self._errors(deviations), *np.arcsinh(high_passed).ravel(), *now.inputs, *now.integrals])

    def updated(self, deviations: Vector, u: Vector, memory: Vector) -> Vector:
        """Advance the filters by one sample.

        Args:
            deviations: The reading minus its nominal value.
            u: The input that is commanded in this sample.
            memory: From the sample before.

        Returns:
            The next memory.
        """
        now = self._layout.split(memory)
        gains = 1 / np.array(self.time_constants)[:, None]
        integrated = self._errors(deviations)[[sensor.integrated for sensor in self.sensors]]
        following = _Memory(
            sensors=now.sensors + (gains * self._high_passed(deviations, now.sensors)).ravel(),
            inputs=now.inputs + (gains * self._minus_low_passes(self._scaled(u), now.inputs)).ravel(),
            integrals=np.clip(now.integrals + gains.min() * integrated, -INTEGRAL_LIMIT, INTEGRAL_LIMIT),
        )
        return array(self._layout.join(following))

    def _high_passed(self, deviations: Vector, low_passes: Vector) -> Vector:
        """Each measurement minus its low-passes, in tolerances, with a row for each filter."""
        differences = self._minus_low_passes(self._measurements(deviations), low_passes)
        for place, sensor in enumerate(self.sensors):
            if sensor.wraps:
                differences[:, place] = nearest_angle(differences[:, place] * sensor.tolerance, 0.0) / sensor.tolerance
        return differences

    def _minus_low_passes(self, values: Vector, low_passes: Vector) -> Vector:
        """The differences, with a row for each filter."""
        return values - low_passes.reshape(len(self.time_constants), -1)

    def _measurements(self, deviations: Vector) -> Vector:
        return array([deviations[sensor.place] / sensor.tolerance for sensor in self.sensors])

    def _errors(self, deviations: Vector) -> Vector:
        set_points = [0.0 if each.target is None else deviations[each.target] / each.tolerance for each in self.sensors]
        return np.arcsinh(self._measurements(deviations) - array(set_points))

    def _scaled(self, u: Vector) -> Vector:
        return array((u - self.input_center) / self.input_scale)

    @property
    def _layout(self) -> Layout[_Memory]:
        n_filters = len(self.time_constants)
        return Layout(
            _Memory,
            sensors=n_filters * len(self.sensors),
            inputs=n_filters * len(self.input_center),
            integrals=sum(sensor.integrated for sensor in self.sensors),
        )
