"""The feedforward: the plant's equilibrium as a function of the set-points and the measured parameters."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from gym_lyapunov.errors import InputError, finite_array, require_known
from gym_lyapunov.schema import Numbers, Strict, stored_unless
from gym_lyapunov.symbolic import Value, Vector
from gym_lyapunov.symbolic.interpolation import interpolation_weights

ONE_POINT = np.ones(1)
"""The interpolation weights of a controller without a gain schedule."""


class SteadyStateTarget(NamedTuple):
    """The equilibrium that a controller steers to, for the present set-points and measured parameters.

    Attributes:
        x: The state there, of shape (n_states,).
        y: The measurements there, of shape (n_measured,).
        u: The input there, of shape (n_inputs,).
        weights: The interpolation weight of each point of the gain schedule, of shape (n_points,).
    """

    x: Vector
    y: Vector
    u: Vector
    weights: Vector

    def at(self, table: Vector) -> Vector:
        """Interpolate a scheduled gain at this operating point.

        Args:
            table: An entry for each point of the schedule along the first axis, or one entry for all.

        Returns:
            The entry here, without that axis.
        """
        return _interpolated(self.weights, table)


def _interpolated(weights: Vector, table: Vector) -> Vector:
    if len(table) == 1:
        return table[0]
    return (weights @ table.reshape(len(table), table[0].size)).reshape(table.shape[1:])


def _rising(points: np.ndarray) -> np.ndarray:
    if points.ndim != 1 or len(points) < 2 or (np.diff(points) <= 0).any():
        raise InputError("a schedule needs at least two rising points")
    return points


_Points = Annotated[Numbers, AfterValidator(_rising)]


class ScheduleAxis(Strict):
    """A measurement or a set-point on which gains are scheduled.

    Attributes:
        parameter: The name of that scheduling variable.
        points: Its breakpoints: at least two rising values.
        set_point: Whether it is the set-point of that name, and not the measurement.
    """

    parameter: str
    points: _Points
    set_point: bool = stored_unless(False)


class FeedforwardTable(Strict):
    """A lookup table for the nonlinear part of the equilibrium's dependence on one set-point.

    Attributes:
        target: The set-point's name.
        points: Its breakpoints: at least two rising values.
        excess: The true (x, y, u) at the equilibrium minus the linear feedforward, with a row for each breakpoint.
    """

    target: str
    points: _Points
    excess: Numbers


class Feedforward(Strict):
    """The equilibrium (x, y, u) as a function of the set-points and the measured parameters.

    It is `rest + slopes @ (those values - nominal)`, plus the tables in `bends`. `rest` and `slopes` have an entry for
    each point of the schedule's grid, in which the last axis changes fastest, and are interpolated between those.

    Attributes:
        targets: The names of the set-points.
        parameters: The names of the parameters that have a sensor.
        nominal: The nominal set-points, and then the nominal values of those parameters.
        schedule: The axes of the gain schedule. Without any, there is one point.
        rest: The equilibrium (x, y, u) at the nominal set-points, of shape (n_points, n_signals).
        slopes: Its Jacobian by the set-points and the parameters, of shape (n_points, n_signals, len(nominal)).
        bends: Lookup tables of the nonlinear remainder, each for one set-point.
        path: For a controller that follows paths, how far (x, y, u) lie from the equilibrium while the set-points move.
            It is the matrix from their rates, and then their accelerations, of shape (n_signals, 2 len(targets)).
    """

    targets: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    nominal: Numbers
    schedule: tuple[ScheduleAxis, ...] = ()
    rest: Numbers
    slopes: Numbers
    bends: tuple[FeedforwardTable, ...] = ()
    # A digest compares each field with a plain default, which an array does not allow.
    path: Numbers | None = Field(default_factory=lambda _: None, exclude_if=lambda path: path is None)

    @property
    def n_points(self) -> int:
        """The number of points in the schedule's grid."""
        return int(np.prod([len(axis.points) for axis in self.schedule]))

    def check(self, n_states: int, measured: Sequence[str], n_inputs: int) -> None:
        """Refuse names and shapes that do not fit a controller.

        Args:
            n_states: The number of the plant's states.
            measured: The names of the controller's measurements.
            n_inputs: The number of inputs.
        """
        require_known("sensor", self.parameters, measured)
        for axis in self.schedule:
            require_known("scheduling variable", [axis.parameter], self.targets if axis.set_point else measured)
        deviations = len(self.targets) + len(self.parameters)
        signals = n_states + len(measured) + n_inputs
        finite_array("feedforward.nominal", self.nominal, (deviations,))
        finite_array("feedforward.rest", self.rest, (self.n_points, signals))
        finite_array("feedforward.slopes", self.slopes, (self.n_points, signals, deviations))
        if self.path is not None:
            finite_array("feedforward.path", self.path, (signals, 2 * len(self.targets)))
        for table in self.bends:
            require_known("target", [table.target], self.targets)
            finite_array("feedforward.bends.excess", table.excess, (len(table.points), signals))

    def holding(self, places: Sequence[int], values: np.ndarray) -> "Feedforward":
        """Copy the feedforward, with some of its signals held constant.

        Args:
            places: Their indices in (x, y, u).
            values: The constant value of each.

        Returns:
            The copy.
        """
        equilibrium = self.rest.copy()
        equilibrium[:, places] = values
        jacobian = self.slopes.copy()
        jacobian[:, places] = 0.0
        moving = np.isin(np.arange(equilibrium.shape[1]), places, invert=True)
        tables = [{**dict(table), "excess": table.excess * moving} for table in self.bends]
        return Feedforward.model_validate({**dict(self), "rest": equilibrium, "slopes": jacobian, "bends": tables})

    def deviations(self, measured: Sequence[str], reading: Vector) -> Vector:
        """Compute how far the operating conditions are from nominal.

        Args:
            measured: The names of the measurements.
            reading: Their values, and then the set-points.

        Returns:
            The set-points and then the measured parameters, minus `nominal`.
        """
        places = [*range(len(measured), len(measured) + len(self.targets)), *map(measured.index, self.parameters)]
        return reading[places] - self.nominal

    def place_of(self, axis: ScheduleAxis, measured: Sequence[str]) -> int:
        """Find a scheduling variable in a reading.

        Args:
            axis: One of the `schedule`.
            measured: The names of the measurements.

        Returns:
            Its index.
        """
        return len(measured) + self.targets.index(axis.parameter) if axis.set_point else measured.index(axis.parameter)

    def steady(self, n_states: int, measured: Sequence[str], reading: Vector) -> SteadyStateTarget:
        """Compute the equilibrium for a reading.

        Args:
            n_states: The number of the plant's states.
            measured: The names of the measurements.
            reading: Their values, and then the set-points. Of the measurements, only the parameters and any
                scheduling variable count.

        Returns:
            The equilibrium, with the weights of the schedule there.
        """
        axes = [self._weights(axis.points, reading[self.place_of(axis, measured)]) for axis in self.schedule]
        weights = reduce(lambda first, second: (first[:, None] * second).ravel(), axes, ONE_POINT)  # their product
        signals = _interpolated(weights, self.rest)
        if len(self.nominal):
            signals = signals + self.deviations(measured, reading) @ _interpolated(weights, self.slopes).T
        for table in self.bends:
            target = reading[len(measured) + self.targets.index(table.target)]
            signals = signals + self._weights(table.points, target) @ table.excess
        x, y, u = np.split(signals, [n_states, n_states + len(measured)])
        return SteadyStateTarget(x, y, u, weights)

    def _weights(self, points: np.ndarray, value: Value) -> Vector:
        return interpolation_weights(points, value)
